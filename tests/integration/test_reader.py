"""The streaming read: its order, its laziness, and its bounds in rows and bytes."""

from itertools import count, islice

import pytest
from django.db.models import Max
from django.db.models.functions import Length

from resultql.django_integration.models import TaskResult
from resultql.storage.config import Config
from resultql.storage.server import Meter, meter
from resultql.storage.store import Store
from tests.memory import MEGABYTE, load_large, memory_below
from tests.rows import load, task


@pytest.mark.parametrize("partitions", [1, 16])
@pytest.mark.parametrize("first", [None, 1, 3000])
def test_rows_of_any_size_come_in_the_order_of_their_ids(options, partitions, first):
    store = Store(Config.parse({**options, "PARTITIONS": partitions}))
    sizes = {f"t{n}": 5 * MEGABYTE if n % 400 == 7 else n % 9 * 3000 for n in range(900) if n % 50}
    load(store, [task(id, result="x" * size) for id, size in sizes.items()])
    ids, missing = [f"t{n * 7 % 900}" for n in range(1000)], []
    rows = store.tasks.read(ids, ("result",), first=first, on_missing=missing.extend)
    found = [(row["task_id"], len(row["result"])) for row in rows]
    assert found == [(id, sizes[id]) for id in ids if id in sizes]
    assert missing == [id for id in ids if id not in sizes]


@pytest.mark.parametrize(("first", "taken"), [(3, 3), (None, 750)])
def test_ids_are_taken_as_they_are_needed(store, first, taken):
    load(store, [task(f"t{n}") for n in range(3)])
    numbers = count()
    rows = store.tasks.read((f"t{n}" for n in numbers), first=first)
    assert [row["task_id"] for row in islice(rows, 3)] == ["t0", "t1", "t2"]
    assert next(numbers) == taken


def test_small_rows_come_hundreds_to_a_round_trip(store):
    load(store, rows := [task(f"t{n}", result="x" * 500) for n in range(2250)])
    ids = [row["task_id"] for row in rows]
    store.tasks.get_many(ids[:1])  # loads the script
    token = meter.set(used := Meter())
    assert len(list(store.tasks.read(ids))) == 2250
    meter.reset(token)
    assert used.round_trips == 5


@pytest.mark.parametrize("partitions", [1, 64])
def test_large_results_are_read_a_few_at_a_time(orm, options, partitions):
    load_large(Store(Config.parse({**options, "PARTITIONS": partitions})), 120)
    assert TaskResult.objects.filter(task_args__contains="x").count() == 0  # imports DuckDB
    with memory_below(25):
        starts = [row.result[:3] for row in TaskResult.objects.iterator(chunk_size=1)]
        assert TaskResult.objects.filter(result__contains="07").count() == 12
        assert TaskResult.objects.order_by("-result").values_list("pk").first() == ("t119",)
        assert TaskResult.objects.aggregate(most=Max(Length("result"))) == {"most": MEGABYTE}
    assert starts == [f"{number:03}" for number in reversed(range(120))]
