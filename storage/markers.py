"""Finding and reading the marker keys that `lua/markers.lua` writes."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import batched
from urllib.parse import unquote_to_bytes

from . import ledger
from .keys import Partition
from .layout import Markers
from .record import from_micros, to_bytes, to_text
from .scripts import Script, command
from .table import Table

CONFIRM = Script("confirm_markers")

SCAN_STEP = 3000  # larger than for records, as most keys are passed over
CONFIRM_STEP = 500
NULL = b"~"


def spell_tag(value: str | None) -> bytes:
    """Free of hyphens, which divide a name, and of all that is special in a pattern."""
    if value is None:
        return NULL
    return re.sub(rb"[^\w.\x80-\xff]", lambda found: b"%%%02X" % found[0][0], to_bytes(value))


def read_tag(part: bytes) -> str | None:
    return None if part == NULL else to_text(unquote_to_bytes(part))


def spell_date(micros: int) -> bytes:
    """Of fixed width, so that it sorts as the date does."""
    return from_micros(micros).strftime("%Y%m%dT%H%M%S.%f").encode()


def read_date(part: bytes) -> datetime:
    return datetime.fromisoformat(part.decode() + "Z")


class MarkerKeys(ledger.Located):
    def __init__(self, table: Table, partition: Partition, index: Markers) -> None:
        super().__init__(partition, index)
        self.table, self.index = table, index

    def scan(self, glob: bytes) -> Iterator[list[bytes]]:
        """Batches of names, without the label. A name may come twice, or be a stray."""
        prefix = self.stem + self.index.label.encode()
        yield from self.table.scan(self.partition, prefix, glob, SCAN_STEP)
        ledger.read(self.table, [(self, command("EXISTS", self.stem))])  # raises if it was retired

    def strays(self, names: Iterable[bytes]) -> set[bytes]:
        """Those that a vanished record left behind, which are removed on the way."""
        header = (self.index.name, self.index.label, len(self.index.tags) + 1)
        steps = batched(names, CONFIRM_STEP)
        calls = [(self, CONFIRM(self.partition.script_keys, *header, *some)) for some in steps]
        return {name for reply in ledger.read(self.table, calls) for name in reply}
