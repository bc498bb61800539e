"""ResultQL and django-celery-results with the same rows, both reachable from this process."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path

from django.core.management import call_command

from resultql.cli.demo.history import history
from resultql.storage.record import Row

from ..dataset import Dataset
from ..subjects import SHARED, SQL, ResultQL, Subject, set_up_django
from .queries import NOW

SAMPLES = 2000


class Stores:
    def __init__(self, ours: ResultQL, peer: SQL, size: int) -> None:
        self.ours, self.peer = ours, peer
        spread = peer.model.objects.filter(id__in=range(1, size + 1, max(size // SAMPLES, 1)))
        self.samples: list[Row] = list(spread.order_by("id").values(*SHARED))
        later = history(1_000_000, days=1, end=NOW + timedelta(days=1), seed=1)
        self._new_tasks = (row for row in later if row["status"] in ("SUCCESS", "FAILURE"))
        self._written: list[str] = []

    def write_task(self) -> None:
        """Store a new task's PENDING row in both stores, and then its result."""
        task = next(self._new_tasks)
        finished = {name: task[name] for name in SHARED if name != "task_id"}
        known = ("task_id", "task_name", "task_args", "task_kwargs", "date_created")
        pending = {name: task[name] for name in known} | {"date_done": task["date_created"]}
        for model in (self.ours.model, self.peer.model):
            # A raw save keeps the given dates, which must be the same in both stores.
            model(**pending, status="PENDING").save_base(raw=True, force_insert=True)
            model.objects.filter(task_id=task["task_id"]).update(**finished)
        self._written.append(task["task_id"])

    def remove_written_tasks(self) -> None:
        """Without this, a long run would make a small store noticeably larger."""
        for model in (self.ours.model, self.peer.model):
            model.objects.filter(task_id__in=self._written).delete()
        self._written.clear()


@contextmanager
def running(size: int, folder: Path | None) -> Iterator[Stores]:
    """Start and fill both servers. Data is saved in `folder`, or taken from it if it is there."""
    data, ours, peer = Dataset("steady", size, NOW), ResultQL(), SQL()
    files: dict[Subject, Path] = {}
    saved = False
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        files = {peer: folder / f"{data.label}.postgres", ours: folder / f"{data.label}.rdb"}
        saved = all(file.exists() for file in files.values())
    with ExitStack() as stack:
        for subject in (peer, ours):
            stack.enter_context(subject.serve(files[subject] if saved else None))
        set_up_django(ours, peer)
        logging.getLogger("resultql.slow_query").disabled = True
        for subject in (peer, ours):
            if saved:
                subject.restore(files[subject])
                continue
            if subject is peer:
                call_command("migrate", peer.django_app, verbosity=0)
            subject.load(data.rows())
            subject.tidy()
            if folder:
                subject.save(files[subject])
        yield Stores(ours, peer, size)
