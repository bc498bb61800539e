"""Finding the keys of a partition with SCAN."""

from collections.abc import Iterator

from .keys import Partition, glob_escape
from .scripts import Script
from .server import Server

SCAN = Script("scan")

SCAN_STEP = 1000  # keys that one call looks at


def scan_steps(
    server: Server, partition: Partition, prefix: bytes, glob: bytes = b"*", step: int = SCAN_STEP
) -> Iterator[list[bytes]]:
    """For each call, the key names that it found, without `prefix`. A name may come again.

    A cursor means nothing to another process, so after a restart or a move it begins anew.
    """
    pattern, cursor, issuer = glob_escape(prefix) + glob, None, None
    while cursor != b"0":
        call = SCAN(partition.script_keys, cursor or 0, pattern, step)
        following, keys, process = server.call(call)
        process = process or server.faults
        cursor, issuer = None if cursor and process != issuer else following, process
        yield [key[len(prefix) :] for key in keys]
