"""The limits that docs/operations.md states, as a user of the ORM meets them."""

import pytest
from django.db import NotSupportedError
from django.db.models import Q

from resultql.compiler.semantics import evaluator
from resultql.django_integration.models import TaskResult
from tests.integration.operations.probes import many
from tests.rows import load


def nested(levels):
    condition = Q(retries=0)
    for level in range(levels):
        condition = condition | Q(retries=level) if level % 2 else condition & ~Q(worker=str(level))
    return condition


def test_an_in_list(orm):
    load(orm, many(10))
    ids = [f"t{number}" for number in range(1_000_001)]
    assert TaskResult.objects.filter(pk__in=ids[:20_000]).count() == 10
    with pytest.raises(NotSupportedError, match="at most 1,000,000 values"):
        TaskResult.objects.filter(pk__in=ids).count()


@pytest.mark.parametrize("levels", [110, 250])
def test_the_depth_of_a_predicate(orm, levels):
    load(orm, [{**row, "retries": 0} for row in many(10)])
    assert TaskResult.objects.filter(nested(90)).count() == 10
    with pytest.raises(NotSupportedError, match="more than 100 levels"):
        TaskResult.objects.filter(nested(levels)).count()


def test_a_long_chain_is_not_deep(orm):
    load(orm, many(10))
    either = Q(*(Q(task_name=f"job.{n}", status="FAILURE") for n in range(500)), _connector=Q.OR)
    assert TaskResult.objects.filter(either).count() == 3


def test_a_sort_in_memory(orm, monkeypatch):
    monkeypatch.setattr(evaluator, "MAX_SORTED_ROWS", 50)
    load(orm, many(100))
    by_payload = TaskResult.objects.order_by("result", "pk")
    assert [row.pk for row in by_payload[:2]] == ["t0", "t1"]
    assert len(TaskResult.objects.order_by("-date_done")) == 100
    with pytest.raises(NotSupportedError, match="At most 50 rows can be sorted"):
        list(by_payload)
