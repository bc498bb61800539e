"""NumPy's arrays as Arrow's, in the same memory."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import nanoarrow as na
import numpy as np
from nanoarrow.c_array_stream import CArrayStream
from numpy.typing import NDArray

type Array = NDArray[Any]
type ArrowArray = Any

BYTE, CODE, NUMBER, TEXT = "uint8", "int32", "int64", "string_view"
_SCHEMAS = {name: na.c_schema(getattr(na, name)()) for name in (BYTE, CODE, NUMBER, TEXT)}

NULL = -(2**63)  # among numbers

# A view of a text is four 32-bit words. The first is its length. A short text fills the other
# three. For a longer one they are its first four bytes, a buffer's number, and an offset in that.
INLINE = 12
_LOW_BYTES = np.array([2 ** (8 * count) - 1 for count in range(9)], np.uint64)
_NULL_VIEW = 2**32  # Its first two words: no length, and yet a first byte.


def plain(values: Array) -> ArrowArray:
    """Integers without nulls."""
    return _array(values.dtype.name, len(values), None, values)


def numbers(values: Array) -> ArrowArray:
    return _array(NUMBER, len(values), values != NULL, values)


def texts(views: Array, buffers: Sequence[bytes]) -> ArrowArray:
    sizes = np.array([*map(len, buffers)])
    return _array(TEXT, len(views), views[:, 0] != _NULL_VIEW, views.ravel(), *buffers, sizes)


def joined_texts(parts: Sequence[Array], buffers: Sequence[bytes]) -> ArrowArray:
    """One array from the views into each of several buffers."""
    views = np.concatenate(parts)
    words, numbers = views.view(np.uint32), np.arange(len(parts), dtype=np.uint32)
    np.copyto(words[:, 2], numbers.repeat([*map(len, parts)]), where=words[:, 0] > INLINE)
    return texts(views, buffers)


def views(buffer: bytes, starts: Array, lengths: Array, present: Array) -> Array:
    """The views of some texts in a buffer, which must end with INLINE spare bytes."""
    words, lengths = np.ndarray(len(buffer) - 7, "<u8", buffer, strides=1), lengths * present
    head = words[starts] & _LOW_BYTES[np.minimum(lengths, 4)]
    tail = words[starts + 4] & _LOW_BYTES[np.clip(lengths - 4, 0, 8)]
    made = np.empty((len(starts), 2), np.uint64)
    made[:, 0] = np.where(present, lengths.astype(np.uint64) | head << 32, _NULL_VIEW)
    made[:, 1] = np.where(lengths <= INLINE, tail, starts.astype(np.uint64) << 32)
    return made


def _array(kind: str, size: int, present: Array | None, *buffers: Any) -> ArrowArray:
    bitmap = None if present is None or present.all() else np.packbits(present, bitorder="little")
    schema, nulls = _SCHEMAS[kind], 0 if bitmap is None else -1
    return na.c_array_from_buffers(schema, size, [bitmap, *buffers], nulls, validation_level="none")


class Batches:
    """An Arrow stream that can be read more than once, as DuckDB may do to bind a statement."""

    def __init__(self, kinds: Mapping[str, str]) -> None:
        self.names = list(kinds)
        self._schema, self._batches = _struct(tuple(kinds.items())), list[ArrowArray]()

    def add(self, size: int, columns: Sequence[ArrowArray]) -> None:
        self._batches.append(
            na.c_array_from_buffers(
                self._schema, size, [None], children=columns, validation_level="none"
            )
        )

    def __arrow_c_schema__(self) -> Any:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        stream = CArrayStream.from_c_arrays(self._batches, self._schema, validate=False)
        return stream.__arrow_c_stream__()


@lru_cache(maxsize=256)
def _struct(kinds: tuple[tuple[str, str], ...]) -> Any:
    return na.c_schema(na.struct({name: _SCHEMAS[kind] for name, kind in kinds}))
