"""Answers made of several walks: rows in the order of a tag, and the first and last date."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from resultql.storage.record import Row, from_micros
from resultql.storage.schema import Role

from ... import ir
from ...execution import printing
from ...execution.operators import Plan, Runner
from ...optimizer.predicates import Values, all_of, conjuncts
from ...optimizer.statistics import sole_field
from ...semantics import evaluator
from ..base import Access, Selection, Summary
from .algebra import unions
from .walking import Walk, date_order, walks


def cheapest_walk(selection: Selection) -> Access:
    return min(walks(selection), key=lambda access: access.plan.cost)


@dataclass(eq=False, kw_only=True)
class WalkByTag(Plan):
    """A walk for each value in turn. Only the first is planned before it is needed."""

    key: ir.SortKey
    later: list[Values]
    rest: Selection

    def run(self, run: Runner) -> Iterator[str]:
        yield from run(self.inputs[0])
        for value in self.later:
            yield from run(cheapest_walk(replace(self.rest, condition=value)).plan)

    def title(self) -> str:
        return f"Take each value in turn, by {printing.sort_keys([self.key])}"

    def notes(self) -> list[str]:
        return [f"counts pass over earlier values; {len(self.later):,} more can follow"]


def tag_order(selection: Selection) -> Iterator[Access]:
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

    ordered = [row[tag.name] for row in evaluator.sort(({tag.name: x} for x in counts), order[:1])]
    skipped = start = 0
    while start < len(ordered) - 1 and skipped + counts[ordered[start]] <= selection.offset:
        skipped, start = skipped + counts[ordered[start]], start + 1
    if not (values := [Values(tag, frozenset({value})) for value in ordered[start:]]):
        return
    rest = replace(selection, order=order[1:], offset=0)
    first = cheapest_walk(replace(rest, condition=values[0], offset=selection.offset - skipped))
    walked = 1 + min(len(values) - 1, selection.limit * len(counts) / sum(counts.values()))
    plan = WalkByTag(
        key=order[0],
        later=values[1:],
        rest=rest,
        inputs=(first.plan,),
        rows=selection.offset - skipped - first.skipped + selection.limit,
        cost=first.plan.cost * walked,
    )
    yield Access(plan, True, sorted_by=len(order), skipped=skipped + first.skipped)


@dataclass(eq=False, kw_only=True)
class Extremes(Plan):
    """The least or greatest date is the score at which a walk starts."""

    query: ir.Aggregate

    def run(self, run: Runner) -> Iterator[Row]:
        row = {}
        for name, walk in zip(self.query.output, self.inputs, strict=True):
            assert isinstance(walk, Walk)
            first = next(walk.entries(), None)
            row[name] = first and from_micros(int(first[0]))
        yield row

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
        access = cheapest_walk(Selection(statistics, condition, order, 0, 1, summary.cautious))
        if not access.exact:
            return
        inputs.append(access.plan)
    cost = sum(each.cost for each in inputs)
    yield Extremes(query=summary.query, inputs=tuple(inputs), rows=1, cost=cost)
