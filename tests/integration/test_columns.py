"""Queries through the ORM, each on every plan that the planner could choose for it."""

from datetime import timedelta
from functools import partial
from itertools import count

import pytest
from django.db import DataError
from django.db.models import Count, DurationField, ExpressionWrapper, F, Subquery, Sum

from resultql.compiler import engine
from resultql.compiler.planner import Planner
from resultql.django_integration.models import TaskResult
from resultql.storage.changes import Change, Now
from resultql.storage.journal import Journal
from tests.memory import load_large, memory_below
from tests.property.checking import load_scattered
from tests.rows import load, task

TASKS = TaskResult.objects


def answers(question):
    """The answer of the cheapest plans, then of the second cheapest, and so on to the last."""
    offered = [1]

    def choose(position, ranked):
        offered.append(len(ranked))
        return ranked[min(position, len(ranked) - 1)]

    for position in count():
        if position == max(offered):
            return
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(engine, "Planner", partial(Planner, choose=partial(choose, position)))
            yield question()


WORKERS = TASKS.values("worker")
FAILED = WORKERS.filter(status="FAILURE")


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ({"worker__in": WORKERS.order_by("-date_started", "pk")[:3]}, 4),
        ({"worker__in": WORKERS.order_by("status", "date_done").distinct("status")}, 4),
        ({"worker__in": WORKERS.order_by().difference(FAILED.order_by())}, 8),
        ({"worker__in": WORKERS.order_by().intersection(FAILED.order_by())}, 4),
        ({"worker": Subquery(WORKERS.order_by("date_created")[11:12])}, 2),
        ({"worker__in": WORKERS.annotate(n=Count("pk")).filter(n=2).values("worker")}, 12),
    ],
)
def test_a_subquery_whose_rows_are_chosen_by_other_columns(orm, condition, expected):
    rows = [task(f"t{n:02}", n, worker=f"w{n // 2}") for n in range(12)]
    rows[2]["status"] = rows[5]["status"] = "FAILURE"
    load_scattered(orm, rows)
    assert set(answers(lambda: TASKS.filter(**condition).count())) == {expected}


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [(r"[^\s\S]a", 0), (r"[^\s\S]|a", 2), (r"(a$|b)(\s)", 2), (r"((a$|b)\s)", 2), (r"(a$|c)", 2)],
)
def test_a_regular_expression_that_duckdb_could_misread(orm, pattern, expected):
    load(orm, [task(text, result=text) for text in ("a", "a\n", "b ")])
    assert set(answers(TASKS.filter(result__regex=pattern).count)) == {expected}


@pytest.mark.parametrize(
    "question",
    [
        lambda rows: len(rows.order_by("worker").values_list("pk")),
        lambda rows: len(rows.order_by("worker", "pk").distinct("worker", "pk").values("status")),
        lambda rows: sum(1 for _ in rows.order_by("worker").iterator(chunk_size=1)),
        lambda rows: rows.delete()[0],
    ],
    ids=["list", "distinct", "iterator", "delete"],
)
def test_a_text_that_only_the_filter_reads_is_not_held(orm, question):
    load_large(orm, 60)
    assert not TASKS.filter(retries=1).exists()  # imports NumPy
    with memory_below(40):
        assert question(TASKS.filter(result__contains="x")) == 60


def test_a_row_that_moves_before_the_offset_stays_out(orm, monkeypatch):
    load(orm, [task(f"t{n}", n) for n in range(10)])
    read = Journal.read

    def write_and_read(journal):
        orm.tasks.write(Change("t9", {"date_done": Now()}))
        return read(journal)

    monkeypatch.setattr(Journal, "read", write_and_read)
    oldest = TASKS.values_list("pk", flat=True)[7:]
    assert set(answers(lambda: tuple(oldest.all()))) == {("t2", "t1", "t0")}


def test_a_sum_that_is_out_of_range_is_a_data_error_on_every_plan(orm):
    load(orm, [task(f"t{n}", n, retries=1) for n in range(3)])
    ages = ExpressionWrapper(F("retries") * timedelta.max, DurationField())

    def question():
        with pytest.raises(DataError):
            TASKS.aggregate(total=Sum(ages))
        return True

    assert all(answers(question))
