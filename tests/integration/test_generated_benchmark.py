"""The benchmark of generated queries runs, and both stores give it the same answers."""

import subprocess
import sys

import pytest

from benchmarks.generated.queries import NOW, generate
from resultql.cli.demo.history import history
from tests.needs import lacking
from tests.postgres import programs
from tests.workers import ROOT

SAMPLES = list(history(100, end=NOW))


def queries(seed, repetition):
    return [generate(seed, number).query(repetition, SAMPLES) for number in range(300)]


def test_a_seed_gives_the_same_queries():
    assert queries(1, "first") == queries(1, "first")
    assert queries(1, "first") != queries(2, "first")


def test_each_repetition_has_new_parameters():
    pairs = zip(queries(1, "first"), queries(1, "second"), strict=True)
    assert sum(first != second for first, second in pairs) > 200


@pytest.fixture(scope="module")
def benchmark(tmp_path_factory):
    """Runs the command. The first run saves the data, and later ones reuse it."""
    if not programs():
        lacking("PostgreSQL is not installed, so the benchmark has no peer.")
    data = tmp_path_factory.mktemp("data")

    def run(*arguments):
        command = [sys.executable, "-m", "benchmarks.generated", "--size=300", f"--data={data}"]
        done = subprocess.run([*command, *arguments], cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_the_answers_agree(benchmark):
    output = benchmark("--queries=100", "--budget=0")
    assert "| Seed 1 | 100 |" in output
    assert "The answers agree." in output


def test_the_plans_of_chosen_queries_are_printed(benchmark):
    output = benchmark("--only", "2.3", "latest", "--plans")
    assert "[2.3]" in output
    assert "actual" in output
    assert "The answers agree." in output


def test_candidate_plans_are_compared(benchmark):
    assert "Regret: within 2x for" in benchmark("--queries=10", "--regret")
