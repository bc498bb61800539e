import subprocess
import sys

from tests.workers import ROOT


def test_a_few_tasks_are_measured_on_both_backends():
    options = ["--tasks=50", "--turns=2", "--worker-names=20"]
    command = [sys.executable, "-m", "benchmarks.task_life", *options]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    rows = [line.split(" | ") for line in run.stdout.splitlines()[2:]]
    assert len(rows) == 4
    assert all(int(figure.replace(",", "")) > 0 for row in rows for figure in row[2:4])
