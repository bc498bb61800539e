"""Each file in `golden` holds a query, its plan and its rows.

To add one, write a file with just the query. `UPDATE_GOLDEN=1 pytest tests/plans` adds the rest.
"""

import os
from datetime import timedelta
from pathlib import Path

import pytest
from django.db import models
from django.db.models import functions
from django.test import override_settings

from resultql.django_integration.conf import get_store
from resultql.django_integration.models import TaskResult
from resultql.storage.block_cache import cache
from tests.rows import NOON, load, task

GOLDEN = sorted(Path(__file__).with_name("golden").glob("*.txt"))
NAMES = {**vars(models), **vars(functions), "NOON": NOON, "timedelta": timedelta}
DIVIDER = "\n----\n"


def history():
    """6,000 results, a minute apart."""
    for n in range(6000):
        yield task(
            f"t{n:04}",
            seconds=60 * n,
            status="FAILURE" if n % 25 == 0 else "SUCCESS",
            task_name="report" if n % 200 == 0 else ("mail.send", "mail.bounce", "resize")[n % 3],
            worker=f"w{n % 4}",
            queue="celery",
            task_args=f"[{n * 7919 % 10007}]",
            result=f'"{n % 11}"',
            date_started=NOON + timedelta(seconds=60 * n - n % 9),
        )


@pytest.fixture(scope="module")
def loaded(server):
    options = {"URL": server.url, "KEY_PREFIX": "golden"}
    with override_settings(DJANGO_CELERY_RESULTS_REDIS=options):
        load(get_store(), history())
        yield options


@pytest.mark.parametrize("path", GOLDEN, ids=lambda path: path.stem)
def test_golden(loaded, path):
    source = path.read_text(encoding="utf-8").split(DIVIDER)[0].strip()
    driver = "raw" if path.stem.startswith("raw") else "indexed"
    with override_settings(DJANGO_CELERY_RESULTS_REDIS={**loaded, "DRIVER": driver}):
        query = eval(f"({source})", {**NAMES, "results": TaskResult.objects})
        cache.clear()
        plan = query.explain(verbose=path.stem.startswith("verbose"))
        actual = DIVIDER.join([source, plan, "\n".join(map(repr, query))]) + "\n"
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(actual, encoding="utf-8")
    assert actual == path.read_text(encoding="utf-8")
