"""One run: load every subject at once, then time them one at a time and compare their answers."""

import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from resultql.cli.local_server import LocalServer

from . import timing, worker
from .answers import differences
from .dataset import Dataset
from .subjects import Subject
from .timing import Timing
from .trial import Operation


@dataclass
class Run:
    data: Dataset
    memory: dict[str, float | None] = field(default_factory=dict)  # per result, by subject
    timings: dict[str, dict[str, Timing]] = field(default_factory=dict)  # by operation and subject
    faults: list[str] = field(default_factory=list)


def run(
    data: Dataset,
    subjects: list[Subject],
    operations: list[Operation],
    *,
    keep: Path | None,
    budget: float,
    cutoff: float,
) -> Run:
    done, began = Run(data), time.monotonic()

    def say(text: str) -> None:
        print(f"[{data.label} {time.monotonic() - began:3.0f} s] {text}", file=sys.stderr)

    with ExitStack() as stack:
        broker = stack.enter_context(LocalServer()).url
        processes, loads = {}, {}
        for subject in subjects:
            file = keep and keep / f"{data.label}-{subject.key}.data"
            stack.enter_context(subject.serve(file if file and file.exists() else None))
            process = stack.enter_context(ProcessPoolExecutor(1, worker.PROCESSES))
            processes[subject] = process
            loads[subject] = process.submit(timing.prepare, subject, data, broker, file)
        for subject, load in loads.items():
            done.memory[subject.key] = load.result()
            say(f"{subject.title} is loaded")

        working, spared = set(), set()
        for operation in operations:
            found = done.timings[operation.name] = {}
            for subject in (each for each in subjects if each.key in operation.subjects):
                if operation.worker and subject not in working:
                    stack.enter_context(worker.running(subject, broker))
                    working.add(subject)
                if operation.kind and (subject, operation.kind) in spared:
                    found[subject.key] = Timing(outcome="skipped")
                    continue
                job = processes[subject].submit(timing.measure, operation.name, budget, cutoff)
                found[subject.key] = job.result()
                if found[subject.key].outcome == "cut off":
                    spared.add((subject, operation.kind))
                elif found[subject.key].outcome == "failed":
                    say(f"{subject.title} failed: {found[subject.key].error}")
            say(f"{operation.name}: " + ", ".join(f"{k} {v}" for k, v in found.items()))
            for fault in _faults(found):
                done.faults.append(f"{operation.name}: {fault}")
                say(f"FAULT: {fault}")
    return done


def _faults(found: dict[str, Timing]) -> list[str]:
    faults, first = [], {}
    if (ours := found.get("resultql")) and ours.error:
        faults.append(f"ResultQL {ours.outcome}: {ours.error}")
    for key, each in found.items():
        for turn, answer in each.answers.items():
            other, expected = first.setdefault(turn, (key, answer))
            if differing := next(differences(expected, answer), None):
                faults.append(f"{other} has {differing[0]!r:.200}, {key} {differing[1]!r:.200}")
                break
    return faults
