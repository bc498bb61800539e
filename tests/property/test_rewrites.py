"""Each rewrite, alone and with the others, preserves meaning. So does the algebra of conditions."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from resultql.compiler import ir
from resultql.compiler.optimizer import predicates
from resultql.compiler.optimizer.rewrites import RULES, rewrite
from resultql.compiler.semantics.evaluator import evaluate
from resultql.compiler.semantics.scalars import meaning
from resultql.storage.record import to_micros
from resultql.storage.schema import TASKS, Kind
from tests.property import strategies

SCHEMA = TASKS.with_tags(("tenant",))
few_rows = st.lists(strategies.rows, min_size=3, max_size=6, unique_by=lambda row: row["task_id"])


@given(few_rows, st.data())
def test_predicates_keep_all_three_values(rows, data):
    queries = strategies.Queries(SCHEMA, rows)
    on_calendar = queries.calendars().flatmap(lambda expr: queries.comparisons(expr, st.none()))
    for predicate in data.draw(st.tuples(queries.predicates(), on_calendar, on_calendar)):
        expected = list(map(meaning(predicate), rows))
        for rules in [RULES, *([rule] for rule in RULES)]:
            assert list(map(meaning(rewrite(predicate, rules)), rows)) == expected, rules


@given(few_rows, st.data())
def test_relations_keep_their_rows(rows, data):
    queries = strategies.Queries(SCHEMA, rows)
    twice = st.builds(ir.Filter, queries.filters(), queries.predicates())
    longest = (("longest", ir.Measure(ir.Fold.MAX, ir.Column("duration", ir.Type.DURATION))),)
    nested = queries.selections().map(lambda inner: ir.Aggregate(inner, (), longest))

    def answer(query):
        return Counter(tuple(row.items()) for row in evaluate(query, {"task": rows}))

    for query in data.draw(st.tuples(queries.summaries(), twice, nested, queries.combinations())):
        for rules in [RULES, *([rule] for rule in RULES)]:
            assert answer(rewrite(query, rules)) == answer(query), rules


def holds(condition, row):
    match condition:
        case predicates.AllOf(parts):
            return all(holds(part, row) for part in parts)
        case predicates.AnyOf(parts):
            return any(holds(part, row) for part in parts)
        case predicates.Values(field, values, negated):
            return (row[field.name] in values) != negated
        case predicates.Interval(field, low, high):
            if (value := row[field.name]) is None:
                return False
            return low <= (to_micros(value) if field.kind is Kind.TIMESTAMP else value) <= high
        case predicates.Test(expr):
            return meaning(expr)(row) is True


@given(few_rows, st.data())
def test_a_condition_holds_exactly_where_its_predicate_is_true(rows, data):
    predicate = data.draw(strategies.Queries(SCHEMA, rows).predicates())
    condition = predicates.condition_of(rewrite(predicate), SCHEMA)
    assert [holds(condition, row) for row in rows] == [meaning(predicate)(x) is True for x in rows]
