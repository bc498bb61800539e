"""The tasks that test workers run. `workers.make_app` registers them as `tests.tasks.<name>`."""

import os
import signal
import sys
import time
from pathlib import Path

from celery import chord, shared_task
from celery.exceptions import Ignore, Reject


@shared_task
def add(x, y):
    return x + y


@shared_task
def echo(value=None, **others):
    return value


@shared_task
def repeat(text, times):
    return text * times


@shared_task
def fail(message="boom", times=1):
    raise ValueError(message * times)


class Declined(Exception):
    """Cannot be unpickled."""

    def __init__(self, card, reason):
        super().__init__(f"{card}: {reason}")


@shared_task
def decline():
    raise Declined("visa", "expired")


@shared_task
def nap(seconds, value=None):
    time.sleep(seconds)
    return value


def _wait_for(path):
    while not Path(path).exists():
        time.sleep(0.005)


@shared_task(bind=True)
def gated(self, gate, value=None):
    """Reports the state WAITING, and returns once the file `gate` exists."""
    self.update_state(state="WAITING")
    _wait_for(gate)
    return value


@shared_task(bind=True)
def progress(self, steps, gate):
    _wait_for(gate)
    for step in range(steps):
        self.update_state(state="PROGRESS", meta={"step": step})
    return steps


@shared_task
def note(value, path):
    """Appends a line to a file, so that a test can count the runs."""
    with open(path, "a") as notes:
        notes.write(f"{value!r}\n")
    return value


@shared_task
def note_error(request, error, traceback, path):
    note((str(error), repr(error.__cause__)), path)


@shared_task(bind=True, max_retries=None)
def flaky(self, failures, countdown=0, secret=None):
    if self.request.retries < failures:
        raise self.retry(exc=KeyError("again"), countdown=countdown)
    return self.request.retries


@shared_task(bind=True, max_retries=1)
def exhaust(self, secret=None, wrap=False):
    try:
        raise self.retry(countdown=0)
    except self.MaxRetriesExceededError as error:
        if wrap:
            raise ValueError("gave up") from error
        raise


@shared_task(bind=True)
def overtaken(self):
    """Its retry fails before this attempt has stored RETRY."""
    if self.request.retries:
        raise ValueError("for good")
    retry = self.retry(countdown=0, throw=False)
    while self.backend.get_state(self.request.id) != "FAILURE":
        time.sleep(0.005)
    raise retry


@shared_task(bind=True)
def overtaken_by_ignore(self):
    """Its retry raises Ignore before this attempt has stored RETRY."""
    backend = self.backend  # This loads it, if this is the first task of a quiet worker's process.
    if self.request.retries:
        raise Ignore
    self.update_state(state="STARTED")
    retry = self.retry(countdown=0, throw=False)
    while backend.task_result_exists(self.request.id):
        time.sleep(0.005)
    raise retry


@shared_task(ignore_result=True)
def unheard(value=None):
    return value


@shared_task(bind=True, ignore_result=True, store_errors_even_if_ignored=True)
def unheard_retry(self, gate):
    if not self.request.retries:
        raise self.retry(countdown=0)
    _wait_for(gate)


@shared_task(bind=True)
def ignore(self, state=None):
    if state:
        self.update_state(state=state)
    raise Ignore


@shared_task(bind=True, acks_late=True)
def act(self, *steps):
    """Takes each step in turn. A step is a list: its name below, and then its arguments."""

    def throw(error):
        raise error

    actions = {
        "state": lambda state, meta=None: self.update_state(state=state, meta=meta),
        "wait": _wait_for,
        "touch": lambda path: Path(path).touch(),
        "raise": lambda: throw(ValueError("boom")),
        "ignore": lambda: throw(Ignore()),
        "reject": lambda requeue: throw(Reject("no", requeue=requeue)),
        "retry": lambda options: self.request.retries or self.retry(**options),
        "replace": lambda signature: self.replace(self.app.signature(signature)),
        "die": lambda: os.kill(os.getpid(), signal.SIGKILL),
        "exit": sys.exit,
    }
    for name, *arguments in steps:
        if name == "return":
            return arguments[0]
        actions[name](*arguments)
    return None


@shared_task(bind=True, ignore_result=True)
def unheard_flaky(self, countdown):
    raise self.retry(countdown=countdown)


@shared_task(bind=True)
def move(self, queue, secret=None):
    """Retries once, in another queue."""
    if not self.request.retries:
        raise self.retry(countdown=0, queue=queue)
    return self.request.retries


@shared_task(bind=True)
def annotate(self, **meta):
    self.request.meta = meta


@shared_task(bind=True)
def become(self, signature):
    return self.replace(self.app.signature(signature))


@shared_task(bind=True)
def enlist(self, value):
    self.add_to_chord(echo.s(value + 1))
    return value


@shared_task
def start_chord(size):
    return chord(echo.s(n) for n in range(size))(echo.s()).id


@shared_task(acks_late=True, reject_on_worker_lost=True)
def die_once(marker, value=None):
    if not Path(marker).exists():
        Path(marker).touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return value


@shared_task
def loaded(*modules):
    return [name for name in modules if name in sys.modules]
