"""Loading and timing, in the subject's own process."""

import gc
import resource
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any

from django.core.management import call_command
from django.db import NotSupportedError
from django.db.models import F

from resultql.storage.ledger import BLOCK_ROWS

from .dataset import Dataset
from .internals import empty_cache
from .operations import OPERATIONS, Operation
from .subjects import Subject
from .time_limit import CutOff, time_limit
from .trial import Trial

TURNS = 12  # at most; the search terms have no more variants
SLOW = 0.7  # seconds, beyond which an operation is not repeated

_trial: Trial


@dataclass
class Timing:
    """Medians, in seconds. After a cut-off, `seconds` is a lower bound."""

    seconds: float | None = None
    cold: float | None = None
    outcome: str = "done"  # or "cut off", "skipped", "refused", "failed"
    error: str | None = None
    longest_command: float | None = None
    peak_memory: int = 0  # of the process so far, in bytes
    answers: dict[int, Any] = field(default_factory=dict)  # by turn

    def __str__(self) -> str:
        if self.outcome == "cut off":
            return f"> {self.seconds:g} s"
        return duration(self.seconds) if self.outcome == "done" else self.outcome


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 0.001:
        return f"{seconds * 1e6:.0f} µs"
    return f"{seconds * 1e3:,.{1 if seconds < 0.1 else 0}f} ms"


def prepare(subject: Subject, data: Dataset, broker: str, kept: Path | None) -> float | None:
    """Returns Redis's bytes per result, as they were after loading: a snapshot packs tighter."""
    global _trial
    _trial = Trial(subject, data, subject.set_up(broker))
    call_command("migrate", verbosity=0)
    note = kept and kept.with_suffix(".memory")
    if kept and note and note.exists():
        subject.restore(kept)
        memory = int(note.read_text())
    else:
        empty = subject.memory() or 0
        subject.load(data.rows())
        subject.tidy()
        memory = (subject.memory() or 0) - empty
        if kept and note:
            subject.save(kept)
            note.write_text(str(memory))
    # Made now, and not while the clock runs.
    assert data.ids and (not subject.django_app or _trial.browser)
    gc.freeze()
    return memory / data.size or None


def measure(name: str, budget: float, cutoff: float) -> Timing:
    """Repeat an operation for about `budget` seconds. Only a peer is ever cut off."""
    operation, trial, timing = OPERATIONS[name], _trial, Timing()

    def series(turns: Iterable[int], before: Callable[[], object] = lambda: None) -> list[float]:
        samples, spent = [], 0.0
        for trial.turn in turns:
            before()
            start, trial.seconds = time.perf_counter(), 0.0
            with time_limit(0 if trial.ours else _allowed(operation, cutoff)):
                answer = operation.run(trial)
            if timing.answers.setdefault(trial.turn, answer) != answer:
                raise RuntimeError("The same question got two answers.")
            samples.append(trial.seconds)
            spent += time.perf_counter() - start
            if spent > (budget if len(samples) >= 3 else SLOW / 2):
                break
        return samples

    # The backend's targets are close, so its medians need more samples.
    budget *= 1 if operation.cached else 4
    trial.subject.longest_command()
    try:
        if trial.ours and operation.cached:
            _written_row()
            timing.cold = median(series([0] * 3, empty_cache))
            timing.seconds = median(series(range(1, TURNS), _write))
        else:
            samples = series([0])  # warms up, unless it is too slow to repeat
            if not operation.once and samples[0] < SLOW:
                samples = series(range(1, TURNS))
            timing.seconds = median(samples) or None
    except CutOff:
        timing.seconds, timing.outcome = _allowed(operation, cutoff), "cut off"
    except Exception as error:
        timing.outcome = "refused" if isinstance(error, NotSupportedError) else "failed"
        timing.error = f"{type(error).__name__}: {error}"[:300]
    trial.subject.settle()
    timing.longest_command = trial.subject.longest_command()
    timing.peak_memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    gc.collect()
    return timing


def _allowed(operation: Operation, cutoff: float) -> float:
    """The backend's operations do not grow with the table, and their set-up must finish."""
    return 120 if "stock" in operation.subjects else cutoff


@cache
def _written_row() -> Any:
    """One in the newest full block, as the very newest may be nearly empty and quick to fetch."""
    ids = _trial.results.values_list("task_id", flat=True)
    return _trial.results.filter(task_id=ids[min(BLOCK_ROWS, _trial.data.size // 2)])


def _write() -> None:
    """Make a cached block stale, through a field that no answer depends on."""
    _written_row().update(retries=F("retries") + 1)
