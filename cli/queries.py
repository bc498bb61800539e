"""The commands' questions, in the IR."""

from collections.abc import Sequence

from resultql.compiler import ir
from resultql.compiler.semantics.calendar import Unit

from .source import PAYLOADS, Source

PERIODS = {
    unit.name.lower(): unit for unit in (Unit.MINUTE, Unit.HOUR, Unit.DAY, Unit.WEEK, Unit.MONTH)
}
PERCENTILES = {"p50": 0.5, "p95": 0.95, "p99": 0.99}


def matching(source: Source, text: str) -> ir.Relation:
    return ir.Filter(source.scan, source.predicate(text)) if text.strip() else source.scan


def listing(
    source: Source, text: str, names: Sequence[str], sort: str | None, limit: int | None
) -> ir.Relation:
    rows = project(source, ir.Sort(matching(source, text), order(source, sort)), names)
    return ir.Limit(rows, limit) if limit else rows


def by_id(source: Source, id: str) -> ir.Relation:
    key = source.scan.column(source.scan.schema.key)
    rows = ir.Filter(source.scan, ir.Compare(ir.Op.EQ, key, ir.Literal(id)))
    return project(source, rows, source.fields)


def count(source: Source, text: str) -> ir.Relation:
    return ir.Aggregate(matching(source, text), (), (("count", ir.Measure(ir.Fold.COUNT)),))


def summary(source: Source, text: str, by: str) -> ir.Relation:
    """A row for each group: periods in order of time, and otherwise the largest first."""
    scan, fields = source.scan, source.fields
    names = dict.fromkeys(source.field(name, *PERIODS) for name in by.split(","))
    clock = ir.Local(scan.column("date_done"), source.zone)
    keys = {n: scan.column(n) if n in fields else ir.Trunc(PERIODS[n], clock) for n in names}
    failed = ir.Compare(ir.Op.EQ, scan.column("status"), ir.Literal("FAILURE"))
    duration = scan.column("duration")
    measures = {
        "count": ir.Measure(ir.Fold.COUNT),
        "failures": ir.Measure(ir.Fold.COUNT, where=failed),
        "mean": ir.Measure(ir.Fold.AVG, duration),
        **{n: ir.Measure(ir.Fold.PERCENTILE, duration, fraction=f) for n, f in PERCENTILES.items()},
        "max": ir.Measure(ir.Fold.MAX, duration),
    }
    groups = ir.Aggregate(matching(source, text), tuple(keys.items()), tuple(measures.items()))
    ranking = [*(name for name in names if name not in fields), "count", *names]
    return ir.Sort(groups, tuple(ir.SortKey(groups.output[n], n == "count") for n in ranking))


def project(source: Source, rows: ir.Relation, names: Sequence[str]) -> ir.Project:
    """Serialized values come with what it takes to decode them."""
    needed = [*names, "content_type", "content_encoding"] if PAYLOADS & set(names) else names
    return ir.Project(rows, tuple({name: source.scan.column(name) for name in needed}.items()))


def order(source: Source, sort: str | None) -> tuple[ir.SortKey, ...]:
    """Rows without a value come last. Ties go as in the sorted sets, by date and then by id."""
    schema = source.scan.schema
    given = [name.strip() for name in sort.split(",")] if sort else []
    descending = {source.field(name.lstrip("+-")): name.startswith("-") for name in given}
    descending.setdefault(schema.key, descending.setdefault(schema.order, True))
    required = {field.name for field in schema.fields if not field.nullable}
    return tuple(
        ir.SortKey(source.scan.column(name), down, nulls_first=None if name in required else False)
        for name, down in descending.items()
    )
