"""The state of a chord in Redis: who has reported what, and who may send the body.

A member's first report counts, and later ones do not. The report that completes the chord claims
it in the same step. The claim is a lease, renewed while its holder lives, so that a member which is
delivered again, or is reported lost, takes over from a worker that died before sending the body.

Members are sent only after their chord has been opened. So a report that finds no state shows that
the state has been lost, and it claims the chord in order to fail the body.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum
from secrets import token_hex
from typing import Any, NamedTuple
from zlib import crc32

import msgspec

from resultql.storage.changes import milliseconds
from resultql.storage.errors import StoreError
from resultql.storage.record import to_bytes, to_text
from resultql.storage.scripts import Argument, Script, command
from resultql.storage.store import Store

from .expiry import UNFINISHED
from .payloads import Payload
from .results import SEPARATOR

STEP, PARTS = Script("chord", __package__), Script("parts", __package__)

LEASE = 5.0  # seconds

# The header as the body must receive it: a task id, or a list of shapes for a group.
type Shape = str | list[Any]


class Claim(Enum):
    WAITING = 0  # for other members, or the body has been sent
    CLAIMED = 1
    TAKEN = 2
    LOST = 3  # claimed, but what was known of the chord has gone


class Part(NamedTuple):
    task_id: str
    position: int | None  # in the header
    state: str
    payload: Payload

    def encode(self) -> bytes:
        position = "" if self.position is None else str(self.position)
        return SEPARATOR.join(map(to_bytes, (self.task_id, position, self.state, *self.payload)))

    @classmethod
    def decode(cls, data: bytes) -> Part:
        task_id, position, state, *payload = map(to_text, data.split(SEPARATOR))
        return cls(task_id, int(position) if position else None, state, Payload(*payload))


class Chord:
    def __init__(self, store: Store, group_id: str, lifetime: float) -> None:
        name = to_bytes(group_id)
        stem = b"%s:{c%x}:chord:" % (to_bytes(store.config.key_prefix), crc32(name))
        self._keys = (stem + b"state:" + name, stem + b"parts:" + name)
        self._server, self._lifetime = store.server, lifetime
        self._token = token_hex(8)

    def open(self, shape: Shape | None) -> None:
        self._step("open", "shape", msgspec.json.encode(shape))

    def set_size(self, size: int) -> None:
        self._step("open", "size", size)

    def prolong(self) -> None:
        self._step("prolong")

    def add(self, task_id: str | None) -> None:
        self._step("add", to_bytes(task_id or self._token))

    def report(self, part: Part) -> Claim | None:
        """The claim, if the caller is now the one to send or fail the body."""
        member = to_bytes(f"{part.position}:{part.task_id}")
        arguments = (member, part.encode(), self._token, milliseconds(LEASE))
        claim, limit = self._step("report", *arguments), time.monotonic() + LEASE + 0.5
        # Either the holder finishes, or its lease runs out, or it renews the lease and is alive.
        while claim is Claim.TAKEN and time.monotonic() < limit:
            time.sleep(0.05)
            claim = self._step("report", *arguments)
        return claim if claim in (Claim.CLAIMED, Claim.LOST) else None

    def renew(self) -> bool:
        return self._step("renew", self._token, milliseconds(LEASE)) is Claim.CLAIMED

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the claim for the block. Unless that is interrupted, the chord is then done."""
        ended = threading.Event()

        def keep() -> None:
            while not ended.wait(LEASE / 4):
                with suppress(StoreError):
                    self.renew()

        threading.Thread(target=keep, name="resultql-chord", daemon=True).start()
        try:
            yield
            remembered = milliseconds(min(self._lifetime or UNFINISHED, UNFINISHED))
            with suppress(StoreError):  # an error would have this member reported once more
                self._server.call(STEP(self._keys, "close", remembered, self._token))
        finally:
            ended.set()

    def parts(self) -> list[Part]:
        """In header order. Those with the same position, or none, are in order of arrival."""
        parts: list[Part] = []
        while some := self._server.call(PARTS(self._keys, len(parts))):
            parts += map(Part.decode, some)
        return sorted(parts, key=lambda part: (part.position is None, part.position or 0))

    def shape(self) -> list[Shape] | None:
        stored = self._server.call(command("HGET", self._keys[0], "shape"))
        return msgspec.json.decode(stored) if stored else None

    def _step(self, name: str, *arguments: Argument) -> Claim:
        call = STEP(self._keys, name, milliseconds(self._lifetime), *arguments)
        return Claim(self._server.call(call))
