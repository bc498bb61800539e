"""Aggregates over a single tag, answered from its counts alone."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

from resultql.storage.record import Row
from resultql.storage.schema import Field, Role

from .. import ir
from ..execution import printing
from ..execution.catch_up import changed_ids
from ..execution.operators import Assumption, Overrun, Plan, Runner
from ..optimizer import costs
from ..optimizer.predicates import EVERYTHING, NOTHING, Condition, Values, all_of
from ..optimizer.rewrites import is_volatile
from ..semantics.evaluator import Groups
from ..semantics.scalars import meaning
from .base import Backend, Summary


@dataclass(eq=False, kw_only=True)
class TagCounts(Plan):
    reads_index = True

    summary: Summary
    tag: Field | None

    def run(self, run: Runner) -> Iterator[Row]:
        summary, groups = self.summary, Groups(self.summary.query)
        if not _at_one_moment(summary) and changed_ids(
            summary.statistics, summary.statistics.journal(), exact=False
        ):
            raise Overrun(Assumption.FEW_CHANGES)  # A row may be counted under two values, or none.
        keys, name = [meaning(key) for key in summary.keys], self.tag.name if self.tag else ""
        group_of = cache(lambda value: groups.by_key[tuple([key({name: value}) for key in keys])])
        for value in self._counts(summary.condition):
            group_of(value)  # a group exists though no measure counts any of its rows
        for at, (measure, where) in enumerate(zip(summary.measures, summary.wheres, strict=True)):
            argument = meaning(measure.argument)
            for value, rows in self._counts(all_of([summary.condition, where])).items():
                if (given := argument({name: value})) is None:
                    continue
                if measure.fold is ir.Fold.COUNT and not measure.distinct:
                    group_of(value)[at].merge(rows, None)
                else:
                    group_of(value)[at].add(given)
        return groups.rows()

    def _counts(self, condition: Condition) -> Mapping[str | None, int]:
        statistics = self.summary.statistics
        if isinstance(condition, Values):
            counts = statistics.chosen(condition)
        elif condition == NOTHING:
            counts = {}
        else:
            counts = (self.tag and statistics.dictionary(self.tag)) or {None: statistics.rows}
        return {value: rows for value, rows in counts.items() if rows}

    def title(self) -> str:
        tested = printing.where(self.summary.condition)
        return f"Counters give {printing.summary(self.summary.query)}{tested}"

    def notes(self) -> list[str]:
        sent = f"HSCAN or HMGET counts:{self.tag.name}" if self.tag else "HLEN places"
        return [f"{sent}, already read for planning"]


class Counters(Backend):
    def summarize(self, summary: Summary) -> Iterator[Plan]:
        statistics = summary.statistics
        exprs = [*summary.keys, *(measure.argument for measure in summary.measures)]
        fields = {statistics.schema.by_name[c.name] for expr in exprs for c in expr.columns}
        for condition in (summary.condition, *summary.wheres):
            if isinstance(condition, Values):
                fields.add(condition.field)
            elif condition not in (EVERYTHING, NOTHING):
                return
        if (
            statistics.ledgers
            and statistics.settled
            and (
                _at_one_moment(summary)
                or Assumption.FEW_CHANGES not in summary.selection.distrusted
            )
            and len(fields) <= 1
            and all(field.role is Role.TAG and statistics.holds(field) for field in fields)
            and all(map(_follows_from_counts, summary.measures))
            and not any(map(is_volatile, exprs))
        ):
            tag = fields.pop() if fields else None
            values = len(statistics.dictionary(tag) or ()) if tag else 0
            cost = (values + len(summary.measures)) * costs.DICTIONARY_VALUE
            yield TagCounts(
                summary=summary,
                columns=summary.columns,
                tag=tag,
                rows=values if summary.keys else 1,
                cost=cost,
            )


def _at_one_moment(summary: Summary) -> bool:
    return all(census.atomic for census in summary.statistics.census)


def _follows_from_counts(measure: ir.Measure) -> bool:
    return measure.distinct or measure.fold in (ir.Fold.COUNT, ir.Fold.MIN, ir.Fold.MAX)
