"""Answers made of several walks: rows in the order of a tag, and the first and last date."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from resultql.storage.record import Row
from resultql.storage.schema import Role

from ... import ir
from ...execution import printing
from ...execution.catch_up import CatchUp
from ...execution.operators import Plan, Runner
from ...optimizer.predicates import Values, all_of, conjuncts
from ...optimizer.statistics import sole_field
from ...semantics import evaluator
from ..base import Selection, Summary
from .algebra import unions
from .walking import Walk, date_order, walks


def cheapest_walk(selection: Selection) -> Walk:
    return min(walks(selection), key=lambda walk: walk.cost)


@dataclass(eq=False, kw_only=True)
class WalkByTag(Plan):
    """A walk for each value in turn. Only the first is planned before it is needed."""

    key: ir.SortKey
    later: list[Values]
    rest: Selection

    def run(self, run: Runner) -> Iterator[Row]:
        yield from run(self.inputs[0])
        for value in self.later:
            yield from run(cheapest_walk(replace(self.rest, condition=value)))

    def title(self) -> str:
        return f"Take each value in turn, by {printing.sort_keys([self.key])}"

    def notes(self) -> list[str]:
        return [f"counts pass over earlier values; {len(self.later):,} more can follow"]


def tag_order(selection: Selection) -> Iterator[Plan]:
    """For a page in the order of a tag and then the date, if nothing but that tag is tested."""
    statistics, order, condition = selection.statistics, selection.order, selection.condition
    if not order or not isinstance(order[0].expr, ir.Column) or selection.limit is None:
        return
    tag = sole_field(order[0].expr, statistics.schema, Role.TAG)
    if not tag or not statistics.settled or not (counts := statistics.dictionary(tag)):
        return
    if date_order(order[1:], statistics) < len(order) - 1:
        return
    for part in conjuncts(condition):
        if not isinstance(part, Values) or part.field != tag:
            return
        counts = statistics.chosen(part)
    # Rows with a value that has no set are found as the complement of all the others.
    for unset in counts.keys() & {None, tag.common}:
        if not unions(Values(tag, frozenset({unset})), statistics):
            return

    stored = ({tag.name: value} for value in counts if counts[value])
    ordered = [row[tag.name] for row in evaluator.sort(stored, order[:1])]
    skipped = start = 0
    while start < len(ordered) - 1 and skipped + counts[ordered[start]] <= selection.offset:
        skipped, start = skipped + counts[ordered[start]], start + 1
    if not (values := [Values(tag, frozenset({value})) for value in ordered[start:]]):
        return
    rest = replace(selection, order=order[1:], offset=0)
    first = cheapest_walk(replace(rest, condition=values[0], offset=selection.offset - skipped))
    walked = 1 + min(len(values) - 1, selection.limit * len(counts) / sum(counts.values()))
    yield WalkByTag(
        key=order[0],
        later=values[1:],
        rest=rest,
        inputs=(first,),
        columns=first.columns,
        order=order,
        skipped=skipped + first.skipped,
        rows=selection.offset - skipped - first.skipped + selection.limit,
        cost=first.cost * walked,
    )


@dataclass(eq=False, kw_only=True)
class Extremes(Plan):
    """The least or greatest date is the score at which a walk starts."""

    query: ir.Aggregate
    date: str

    def run(self, run: Runner) -> Iterator[Row]:
        firsts = (next(iter(run(walk)), {}).get(self.date) for walk in self.inputs)
        yield dict(zip(self.query.output, firsts, strict=True))

    def title(self) -> str:
        return f"First scores give {printing.summary(self.query)}"


def extremes(summary: Summary) -> Iterator[Plan]:
    statistics, inputs = summary.statistics, []
    date = ir.Scan(statistics.schema).column(statistics.schema.order)
    if summary.keys:
        return
    for measure, where in zip(summary.measures, summary.wheres, strict=True):
        if measure.fold not in (ir.Fold.MIN, ir.Fold.MAX) or measure.argument != date:
            return
        order = (ir.SortKey(date, descending=measure.fold is ir.Fold.MAX),)
        condition = all_of([summary.condition, where])
        walk = cheapest_walk(replace(summary.selection, condition=condition, order=order, limit=1))
        if not walk.exact:
            return
        predicate = ir.And((summary.selection.predicate, measure.where))
        inputs.append(CatchUp.of(walk, statistics, predicate, whole=False))
    yield Extremes(
        query=summary.query,
        date=statistics.schema.order,
        inputs=tuple(inputs),
        columns=summary.columns,
        rows=1,
        cost=sum(each.cost for each in inputs),
    )
