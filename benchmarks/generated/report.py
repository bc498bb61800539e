"""Measurements as Markdown."""

from statistics import geometric_mean

from ..report import table
from ..timing import duration
from .timing import Measurement, Series

WORST = 10
NOTICEABLE = 0.010  # seconds of PostgreSQL's time, above which being behind matters


def entry(measurement: Measurement) -> str:
    """One query with its times and its code."""
    warm, cold = _times(measurement.warm), _times(measurement.cold)
    label, query = measurement.template.label, measurement.warm.typical_query
    return f"- [{label}] warm {warm}; cold {cold}\n  `{query}`"


def markdown(measurements: list[Measurement]) -> str:
    """Queries with a fault are left out of the figures, since their times mean nothing."""
    sound = [each for each in measurements if not each.fault]
    parts = []
    if generated := [each for each in sound if each.template.seed is not None]:
        parts += _generated(generated)
    if named := [each for each in sound if each.template.seed is None]:
        parts += ["### The named queries", "\n".join(map(entry, named))]
    faults = [f"- [{each.template.label}] {each.fault}" for each in measurements if each.fault]
    parts += ["### Faults", "\n".join(faults)] if faults else ["The answers agree."]
    return "\n\n".join(parts)


def _generated(measurements: list[Measurement]) -> list[str]:
    groups: dict[str, list[Measurement]] = {}
    for each in measurements:
        groups.setdefault(f"Seed {each.template.seed}", []).append(each)
    if len(groups) > 1:
        groups["All"] = measurements
    heading = ["", "Queries", "Warm", "Cold", "Behind, warm", "Behind, cold", "Cut off"]
    rows = [[name, *_figures(group)] for name, group in groups.items()]
    ranked = sorted(measurements, key=lambda each: each.warm.ratio)
    parts = [
        "### The generated queries",
        "*Warm* and *cold* are geometric means of PostgreSQL's time over ResultQL's. *Behind*\n"
        "counts the queries more than 2× behind where PostgreSQL takes over 10 ms. A query that\n"
        "was cut off counts as taking the timeout, and its answer is not checked.",
        table([heading, *rows]),
        "### The worst, warm",
        "\n".join(map(entry, ranked[:WORST])),
    ]
    if others := [each for each in ranked[WORST:] if _is_behind(each.warm)]:
        parts += ["### The others that are behind, warm", "\n".join(map(entry, others))]
    return parts


def _figures(measurements: list[Measurement]) -> list[str]:
    both = [each.warm for each in measurements], [each.cold for each in measurements]
    return [
        str(len(measurements)),
        *(f"{geometric_mean(series.ratio for series in each):.2f}×" for each in both),
        *(str(sum(map(_is_behind, each))) for each in both),
        str(sum(each.warm.cut_off or each.cold.cut_off for each in measurements)),
    ]


def _is_behind(series: Series) -> bool:
    return series.peer > NOTICEABLE and series.ratio < 0.5


def _times(series: Series) -> str:
    times = f"{duration(series.ours)} against {duration(series.peer)}"
    return f"{series.ratio:.3g}× ({times}{', cut off' if series.cut_off else ''})"
