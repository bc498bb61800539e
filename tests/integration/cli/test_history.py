from collections import Counter
from datetime import timedelta

from resultql.cli.demo.history import history, load
from resultql.storage.schema import exception_in
from tests.rows import NOON


def test_is_seeded_and_in_order_of_time():
    rows = list(history(2000, days=3, end=NOON))
    assert rows == list(history(2000, days=3, end=NOON))
    assert rows != list(history(2000, days=3, end=NOON, seed=1))
    dates = [row["date_done"] for row in rows]
    assert dates == sorted(dates)
    assert NOON - timedelta(days=3) <= dates[0] < dates[-1] <= NOON


def test_follows_its_parameters():
    shape = {"names": 400, "workers": 500, "short_lived": True, "failures": 0.2}
    rows = list(history(10_000, argument_length=300, **shape))
    names = Counter(row["task_name"] for row in rows).most_common()
    assert 380 < len(names) <= 400
    assert 1.7 < names[0][1] / names[1][1] < 2.3
    early, late = ({row["worker"] for row in part} - {None} for part in (rows[:4000], rows[6000:]))
    assert early.isdisjoint(late)
    assert {len(row["task_kwargs"]) for row in rows} == {300}
    failures = [row for row in rows if row["status"] == "FAILURE"]
    assert 1850 < len(failures) < 2150
    assert all(row["exception"] == exception_in(row["traceback"]) for row in failures)


def test_rows_are_stored_as_they_are(store):
    rows = {row["task_id"]: row for row in history(600)}
    load(store.tasks, iter(rows.values()))
    stored = store.tasks.get_many(list(rows))
    assert {id: {name: stored[id][name] for name in row} for id, row in rows.items()} == rows
