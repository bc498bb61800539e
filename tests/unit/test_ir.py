"""An ill-typed node cannot be built, and the evaluator follows SQL's three-valued logic."""

from datetime import UTC, datetime

import pytest

from resultql.compiler import ir, limits
from resultql.compiler.errors import IllTyped, TooLarge
from resultql.compiler.semantics import evaluator
from resultql.compiler.semantics.calendar import Unit
from resultql.compiler.semantics.functions import SUBTRACT
from resultql.compiler.semantics.scalars import meaning
from resultql.storage.schema import GROUPS, TASKS

SCAN = ir.Scan(TASKS)
TEXT, DATE = SCAN.column("worker"), SCAN.column("date_done")


@pytest.mark.parametrize(
    "build",
    [
        lambda: ir.Compare(ir.Op.EQ, TEXT, DATE),
        lambda: ir.Compare(ir.Op.LT, DATE, ir.Literal(datetime(2026, 1, 1))),
        lambda: ir.In(TEXT, frozenset({1})),
        lambda: ir.Not(TEXT),
        lambda: ir.And((ir.TRUE, DATE)),
        lambda: ir.Match(ir.Pattern.CONTAINS, DATE, TEXT),
        lambda: ir.Call(SUBTRACT, (TEXT, TEXT)),
        lambda: ir.Case(((ir.TRUE, TEXT),), DATE),
        lambda: ir.Trunc(Unit.DAY, DATE),
        lambda: ir.Local(TEXT, UTC),
        lambda: ir.Literal(object()),
        lambda: ir.Measure(ir.Fold.SUM, TEXT),
        lambda: ir.Filter(SCAN, TEXT),
        lambda: ir.Filter(ir.Scan(GROUPS), ir.IsNull(TEXT)),
        lambda: ir.Sort(ir.Project(SCAN, (("worker", DATE),)), (ir.SortKey(TEXT),)),
        lambda: ir.Project(SCAN, (("a", TEXT), ("a", DATE))),
        lambda: ir.Limit(SCAN, -1),
        lambda: ir.Combine(ir.SetOp.UNION, (SCAN, ir.Scan(GROUPS))),
    ],
)
def test_an_ill_typed_node_is_refused(build):
    with pytest.raises(IllTyped):
        build()


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        (ir.And((ir.UNKNOWN, ir.FALSE)), False),
        (ir.And((ir.UNKNOWN, ir.TRUE)), None),
        (ir.Or((ir.UNKNOWN, ir.TRUE)), True),
        (ir.Or((ir.UNKNOWN, ir.FALSE)), None),
        (ir.Not(ir.UNKNOWN), None),
        (ir.Compare(ir.Op.EQ, ir.Literal(None), ir.Literal(None)), None),
        (ir.In(ir.Literal("a"), frozenset({"b", None})), None),
        (ir.In(ir.Literal("b"), frozenset({"b", None})), True),
        (ir.In(ir.Literal(None), frozenset()), False),
        (ir.Match(ir.Pattern.EQUALS, ir.Literal("ß"), ir.Literal("SS"), True), False),
    ],
)
def test_three_valued_logic(expr, expected):
    assert meaning(expr)({}) is expected


def test_nesting_past_the_limit_is_refused():
    expr = ir.TRUE
    for _ in range(limits.MAX_DEPTH - 1):
        expr = ir.Not(expr)
    with pytest.raises(TooLarge, match="nested"):
        ir.Not(expr)


def test_a_sort_past_the_limit_is_refused_unless_few_rows_are_kept(monkeypatch):
    monkeypatch.setattr(evaluator, "MAX_SORTED_ROWS", 10)
    rows, keys = [{"worker": f"{n:02}"} for n in range(30)], [ir.SortKey(TEXT, descending=True)]
    assert evaluator.sort(rows, keys, keep=2) == [{"worker": "29"}, {"worker": "28"}]
    with pytest.raises(TooLarge, match="sorted in memory"):
        evaluator.sort(rows, keys)
