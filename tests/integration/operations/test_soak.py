import subprocess
import sys

from tests.workers import ROOT


def test_a_short_soak():
    command = [sys.executable, "-m", "benchmarks.soak", "--seconds=2", "--ttl=0.5", "--rate=200"]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "Longest command" in run.stdout
    assert "no drift" in run.stdout
