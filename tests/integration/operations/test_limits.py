"""The limits that docs/operations.md states, as a user of the ORM meets them."""

from itertools import islice

import pytest
from django.db import NotSupportedError
from django.db.models import F, Q, signals

from resultql.celery_integration import export
from resultql.cli import follow, output
from resultql.cli.source import locate
from resultql.compiler.semantics import evaluator
from resultql.django_integration.models import TaskResult
from tests.integration.operations.probes import many
from tests.memory import MEGABYTE, load_large, memory_below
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


@pytest.fixture
def large(orm):
    load_large(orm, 100)
    assert not TaskResult.objects.filter(retries=1).exists()  # imports NumPy
    return TaskResult.objects


@pytest.mark.parametrize("value", [F("result"), "y" * MEGABYTE], ids=["copied", "constant"])
def test_an_update_of_large_values_goes_a_few_rows_at_a_time(large, value):
    with memory_below(40):
        assert large.update(meta=value) == 100
    assert large.filter(meta=value).count() == 100


def test_so_does_a_delete_with_signals(large):
    sizes = []

    def note(instance, **details):
        sizes.append(len(instance.result))

    signals.post_delete.connect(note, sender=TaskResult)
    try:
        with memory_below(40):
            assert large.filter(result__endswith="x").delete()[0] == 100
    finally:
        signals.post_delete.disconnect(note, sender=TaskResult)
    assert sizes == [MEGABYTE] * 100


@pytest.fixture
def source(options):
    return locate(groups=False, url=options["URL"], prefix=options["KEY_PREFIX"])


def test_so_does_the_command_lines_output(large, source, monkeypatch):
    printed = []
    monkeypatch.setattr(output.click, "echo", lambda text, nl: printed.append(len(text)))
    with memory_below(40):
        rows = source.rows(source.scan)
        assert output.Export(export.json_lines, 0).print(source, ["result"], rows) == 100
    assert sum(printed) > 100 * MEGABYTE


def test_so_does_tail(large, source, client):
    def announce(greeting):
        for number in range(100):
            client.publish(source.store.tasks.record_key(f"t{number:03}"), "SUCCESS")

    with memory_below(40):
        rows = (row for batch in follow.matches(source, "", ["result"], announce) for row in batch)
        assert [int(row["result"][:3]) for row in islice(rows, 100)] == list(range(100))
