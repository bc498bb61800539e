"""`then()`: a thread, or under gevent a greenlet, that fulfils the results that have callbacks.

Celery registers every member of every group in the same way as a result with a callback, and does
not tell the backend of a callback on a group. So results are held weakly and cost no subscription
until a look at their promises finds a callback of the user's. The thread ends when none is left.
"""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Any
from weakref import ref

from celery import states
from celery.result import ResultSet
from vine import barrier

from resultql.storage.errors import StoreError
from resultql.storage.record import Row
from resultql.storage.store import Store

from .waiting import Watch

logger = logging.getLogger("resultql.backend")

TICK, LOOK_AGAIN = 0.02, 1.0  # seconds

type Hold = Callable[[], Any]  # gives a result, or None once a weakly held one has gone


class Callbacks:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._arrivals: deque[Hold] = deque()
        self._forgotten: deque[str] = deque()
        self._running = threading.Lock()
        # Only the thread changes these.
        self._quiet: list[Hold] = []
        self._awaited: dict[str, list[Hold]] = {}

    def add(self, result: Any, weak: bool) -> None:
        self._arrivals.append(ref(result) if weak else lambda: result)
        self._start()

    def forget(self, task_id: str) -> None:
        if task_id in self._awaited:
            self._forgotten.append(task_id)

    def drain_events(self, timeout: float | None = None) -> None:
        """For code that drives `then()` by hand, as Celery's Redis backend requires."""
        time.sleep(TICK if timeout is None else min(timeout, TICK))

    def _start(self) -> None:
        if self._arrivals and self._running.acquire(blocking=False):
            threading.Thread(target=self._run, name="resultql-callbacks", daemon=True).start()

    def _run(self) -> None:
        try:
            with closing(Watch(self._store)) as watch:
                look_at = time.monotonic() + LOOK_AGAIN
                while self._arrivals or self._quiet or self._awaited:
                    self._turn(watch)
                    if time.monotonic() >= look_at:
                        self._look_again(watch)
                        look_at = time.monotonic() + LOOK_AGAIN
        finally:
            self._running.release()
        self._start()  # for one that arrived as the loop ended

    def _turn(self, watch: Watch) -> None:
        # A callback is attached just after its result arrives, so arrivals sit out one turn.
        arrived, until = len(self._arrivals), time.monotonic() + TICK
        try:
            while watch.ids and (left := until - time.monotonic()) > 0:
                for row in watch.wait(left):
                    if row["status"] in states.READY_STATES:
                        for hold in self._drop(row["task_id"], watch):
                            if (result := hold()) is not None:
                                _fulfil(result, row)
        except StoreError as error:
            logger.warning("Callbacks are waiting for Redis: %s", error)
            until += LOOK_AGAIN
        if not watch.ids:
            watch.close()
        time.sleep(max(until - time.monotonic(), 0))
        self._sort((self._arrivals.popleft() for _ in range(arrived)), watch)
        while self._forgotten:
            self._drop(self._forgotten.popleft(), watch)

    def _look_again(self, watch: Watch) -> None:
        quiet, self._quiet = self._quiet, []
        self._sort(quiet, watch)
        for task_id, holds in list(self._awaited.items()):
            if not any(_wanted(hold()) for hold in holds):
                self._drop(task_id, watch)

    def _sort(self, holds: Iterable[Hold], watch: Watch) -> None:
        for hold in holds:
            result = hold()
            if _wanted(result):
                self._awaited.setdefault(str(result.id), []).append(hold)
                watch.add([str(result.id)])
            elif result is not None and not result._cache:
                self._quiet.append(ref(result))

    def _drop(self, task_id: str, watch: Watch) -> list[Hold]:
        watch.drop(task_id)
        return self._awaited.pop(task_id, [])


def _fulfil(result: Any, row: Row) -> None:
    lock = threading.RLock()
    with lock:
        _firing[id(result)] = lock
        try:
            if not result._cache:
                result._maybe_set_cache(result.backend.meta_of(row))
        except Exception:
            logger.exception("A callback of task %s failed.", result.id)
        finally:
            del _firing[id(result)]


def give_way(result: Any) -> None:
    """Wait if the thread is firing this result's callbacks, which would otherwise fire twice.

    A result that is being finalized is not being fired, so a finalizer never waits here.
    """
    if lock := _firing.get(id(result)):
        with lock:
            pass


def _wanted(result: Any) -> bool:
    return result is not None and not result._cache and _has_callback(result.on_ready)


def _has_callback(promise: Any) -> bool:
    """Whether anything but a group listens, or else anything listens to such a group."""
    for listener in filter(None, list(promise.listeners)):
        if not isinstance(listener, barrier):
            return True
        for step in filter(None, list(listener.p.listeners)):
            method = step.fun() if getattr(step, "weak", False) else step
            group = getattr(method, "__self__", None)
            if _has_callback(group.on_ready) if isinstance(group, ResultSet) else method:
                return True
    return False


_by_store: dict[Store, Callbacks] = {}
_firing: dict[int, Any] = {}
os.register_at_fork(after_in_child=_by_store.clear)
os.register_at_fork(after_in_child=_firing.clear)


def callbacks_for(store: Store) -> Callbacks:
    return _by_store.get(store) or _by_store.setdefault(store, Callbacks(store))
