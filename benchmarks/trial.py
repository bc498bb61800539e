"""What an operation is, and what it has to work with in a subject's process."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from celery import Celery
from django.contrib.auth import get_user_model
from django.test import Client

from .dataset import Dataset
from .subjects import ResultQL, Subject


@dataclass
class Trial:
    subject: Subject
    data: Dataset
    app: Celery
    turn: int = 0  # which repetition this is
    seconds: float = 0.0

    @contextmanager
    def timed(self, items: int = 1) -> Iterator[None]:
        """The part of an operation that counts, as the time for one of its `items`."""
        start = time.perf_counter()
        yield
        self.seconds = (time.perf_counter() - start) / items

    @property
    def ours(self) -> bool:
        return isinstance(self.subject, ResultQL)

    @cached_property
    def results(self) -> Any:
        return self.subject.model.objects

    @property
    def admin_url(self) -> str:
        return f"/admin/{self.subject.model._meta.app_label}"

    @cached_property
    def browser(self) -> Client:
        client = Client()
        client.force_login(get_user_model().objects.create_superuser("admin"))
        client.get(f"{self.admin_url}/groupresult/")  # compiles the templates
        return client


@dataclass(frozen=True)
class Target:
    """ResultQL must take at most `limit(t)`, where `t` is the time of the fastest of `peers`."""

    label: Callable[[float], str]
    limit: Callable[[float], float]
    peers: tuple[str, ...] = ("sql", "redis")


@dataclass(frozen=True)
class Operation:
    """`run` returns an answer, which must be the same for every subject at the same turn."""

    name: str
    run: Callable[[Trial], Any]
    target: Target | None = None
    kind: str | None = None  # a peer that was cut off is spared the rest of that kind
    subjects: tuple[str, ...] = ("resultql", "sql", "redis")
    cached: bool = True  # so ResultQL is timed both cold and warm
    once: bool = False
    worker: bool = False
