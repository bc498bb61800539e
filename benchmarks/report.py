"""Runs as Markdown tables and as JSON."""

import os
import platform
import subprocess
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from statistics import geometric_mean
from typing import Any

from resultql.cli.local_server import server_program
from tests.postgres import programs

from .operations import LANGUAGE, QUERIES, SECTIONS, WIDER_QUERIES
from .runner import Run
from .subjects import SUBJECTS
from .timing import Timing, duration
from .trial import Operation

OURS = "resultql"
MEAN_SPEEDUP, MEMORY_SHARE, LONGEST_COMMAND = 10, 0.7, 0.010
PACKAGES = ("django", "celery", "redis", "django-celery-results", "django-celery-results-redis")

LEGEND = """\
Times are medians. *Warm* follows a write that makes one cached block of columns stale, and *cold*
follows emptying the process's cache. A ratio is the faster peer's time over ResultQL's, or for the
Celery backend, the stock backend's. A peer is *skipped* after being cut off in similar work.
*Longest* is ResultQL's slowest Redis command."""


def preface(subjects: Iterable[str]) -> str:
    servers = [server_program(), *([programs() / "postgres"] if "sql" in subjects else [])]
    parts = [
        f"{os.cpu_count()} {platform.machine()} cores",
        f"Python {platform.python_version()}",
        *(
            " ".join(subprocess.check_output([x, "--version"], text=True).split()[:3])
            for x in servers
        ),
        *(f"{package} {version(package)}" for package in PACKAGES),
    ]
    return f"{', '.join(parts)}.\n\n{LEGEND}\n"


def markdown(run: Run) -> str:
    parts = [f"## {run.data.size:,} results, {run.data.shape}"]
    if OURS in run.memory:
        parts.append(table([["Target", "Measured", "Wanted", "Met"], *_summary(run)]))
    for title, section in SECTIONS.items():
        if operations := [each for each in section if each.name in run.timings]:
            parts += [f"### {title}", _section(run, operations)]
    parts += ["### Memory and blocking", table(list(_resources(run)))]
    if run.faults:
        parts += ["### Faults", "\n".join(f"- {fault}" for fault in run.faults)]
    return "\n\n".join(parts) + "\n"


def plain(run: Run) -> dict[str, Any]:
    operations = {
        name: {
            key: {field: value for field, value in vars(timing).items() if field != "answers"}
            for key, timing in found.items()
        }
        for name, found in run.timings.items()
    }
    return {
        "shape": run.data.shape,
        "size": run.data.size,
        "bytes_per_result": run.memory,
        "operations": operations,
        "faults": run.faults,
    }


def _section(run: Run, operations: list[Operation]) -> str:
    """Columns that would be empty are left out."""
    rows = [_row(operation, run.timings[operation.name]) for operation in operations]
    filled = [column for column in rows[0] if any(row[column] for row in rows)]
    return table([filled, *([row[column] for column in filled] for row in rows)])


def _row(operation: Operation, found: dict[str, Timing]) -> dict[str, str]:
    ours, peer, target = found.get(OURS, Timing()), _rival(operation, found), operation.target
    return {
        "Work": operation.name,
        "ResultQL": str(ours),
        "Cold": duration(ours.cold),
        **{each.title: str(found.get(key, "")) for key, each in SUBJECTS.items() if key != OURS},
        "Ratio": _ratio(peer, ours.seconds),
        "Cold ratio": _ratio(peer, ours.cold),
        "Target": target.label(peer.seconds) if target and peer and peer.seconds else "",
        "Met": _verdict(operation, found),
        "Longest": _command(ours.longest_command),
    }


def _rival(operation: Operation, found: dict[str, Timing]) -> Timing | None:
    if operation.target:
        peers = operation.target.peers
    else:
        peers = ("stock",) if "stock" in operation.subjects else ("sql", "redis")
    timed = (found[key] for key in peers if key in found and found[key].seconds)
    return min(timed, key=lambda timing: timing.seconds or 0, default=None)


def _ratio(peer: Timing | None, seconds: float | None) -> str:
    if not (peer and peer.seconds and seconds):
        return ""
    return ("> " if peer.outcome == "cut off" else "") + _times(peer.seconds / seconds)


def _verdict(operation: Operation, found: dict[str, Timing]) -> str:
    ours, peer = found.get(OURS), _rival(operation, found)
    if not (operation.target and ours and ours.seconds and peer and peer.seconds):
        return ""
    limit = operation.target.limit(peer.seconds)
    if ours.seconds > limit:
        return "unknown" if peer.outcome == "cut off" else "**no**"
    return "yes" if (ours.cold or 0) <= limit else "warm"


def _summary(run: Run) -> Iterator[list[str]]:
    operations = [x for section in SECTIONS.values() for x in section if x.name in run.timings]
    if verdicts := [v for x in operations if (v := _verdict(x, run.timings[x.name]))]:
        both, warm = verdicts.count("yes"), verdicts.count("yes") + verdicts.count("warm")
        measured = f"{warm} warm, {both} cold too"
        yield ["Operations on target", measured, str(len(verdicts)), _met(warm == len(verdicts))]
    for title, queries in ("main", QUERIES), ("all", QUERIES + WIDER_QUERIES + LANGUAGE):
        pairs = [
            (found["sql"].seconds, found[OURS].seconds, found[OURS].cold)
            for found in (run.timings.get(query.name, {}) for query in queries)
            if "sql" in found and found["sql"].seconds and found[OURS].seconds
        ]
        if pairs:
            mean = geometric_mean(sql / warm for sql, warm, _ in pairs)
            cold = geometric_mean(sql / cold for sql, _, cold in pairs)
            yield [
                f"Geometric mean against SQL, {title} queries ({len(pairs)})",
                f"{_times(mean)} warm, {_times(cold)} cold",
                f"{MEAN_SPEEDUP}×",
                _met(mean >= MEAN_SPEEDUP),
            ]
    if (ours := run.memory[OURS]) and (peer := run.memory.get("redis")):
        share, wanted = ours / peer, f"{MEMORY_SHARE}×"
        yield ["Memory against the Redis peer", _times(share), wanted, _met(share <= MEMORY_SHARE)]
    longest, name = _most(run, OURS, "longest_command")
    measured, wanted = f"{_command(longest)} ({name})", duration(LONGEST_COMMAND)
    yield ["Longest Redis command", measured, wanted, _met(longest <= LONGEST_COMMAND)]


def _resources(run: Run) -> Iterator[list[str]]:
    yield ["Subject", "Redis memory per result", "Longest Redis command", "Peak of the process"]
    for key, memory in run.memory.items():
        yield [
            SUBJECTS[key].title,
            f"{memory:,.0f} B" if memory else "",
            _command(_most(run, key, "longest_command")[0]) if memory else "",
            f"{_most(run, key, 'peak_memory')[0] / 1e6:,.0f} MB",
        ]


def _most(run: Run, key: str, measure: str) -> tuple[float, str]:
    """A subject's highest value, and the operation that had it."""
    values = ((getattr(x[key], measure) or 0, name) for name, x in run.timings.items() if key in x)
    return max(values, default=(0, ""))


def _command(seconds: float | None) -> str:
    return "< 1 ms" if seconds is not None and seconds < 0.001 else duration(seconds)


def _times(ratio: float) -> str:
    return f"{ratio:,.{0 if ratio >= 10 else 1 if ratio >= 2 else 2}f}×"


def _met(met: bool) -> str:
    return "yes" if met else "**no**"


def table(rows: list[list[str]]) -> str:
    rule = ["---", *["---:"] * (len(rows[0]) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], rule, *rows[1:]))
