"""How values are spelt in a row's text fields.

As in django-celery-results, `result` and `meta` are serialized by the row's `content_type`, and are
in base64 when its `content_encoding` is "binary". `task_args` and `task_kwargs` are JSON in every
row, so that they can be searched and outlive a change of serializer.
"""

import bz2
import json
import lzma
import re
import zlib
from base64 import b64decode, b64encode
from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
from kombu import compression
from kombu.exceptions import DecodeError, EncodeError
from kombu.serialization import registry
from kombu.utils import json as kombu_json

from resultql.storage.record import to_bytes

JSON, MSGPACK, PICKLE = (
    "application/json",
    "application/x-msgpack",
    "application/x-python-serialize",
)
UTF8, BINARY = "utf-8", "binary"

# Celery's framing of a compressed payload: this, the method's content type, NUL, the data.
COMPRESSED = b"\0celery-compressed\0"
MAX_READABLE_BYTES = 2**20
_INFLATERS: dict[str, Callable[[], Any]] = {
    "application/x-gzip": zlib.decompressobj,
    "application/x-bz2": bz2.BZ2Decompressor,
    "application/x-lzma": lzma.LZMADecompressor,
}

_JSON_ENCODER = kombu_json.JSONEncoder()
_JSON_DECODER = json.JSONDecoder(object_hook=kombu_json.object_hook)

# An escaped backslash, or a run of escaped characters that are neither ASCII nor lone surrogates.
_ESCAPES = re.compile(
    r"\\\\|(?:\\u(?!00[0-7]|d[89a-f])[0-9a-f]{4}|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})++"
)


class ResultTooLarge(EncodeError):  # type: ignore[misc]
    """A worker turns any `EncodeError` into the task's failure."""


class Payload(NamedTuple):
    text: str
    content_type: str
    content_encoding: str


class Codec:
    """Writes with one serializer, and reads whichever of the accepted ones a row names."""

    def __init__(self, serializer: str, method: str | None, accept: Collection[str]) -> None:
        self._type, encoding, self._serialize = registry._encoders[serializer]
        self._encoding = BINARY if method else encoding
        self._method, self._accept = method, accept
        # Kombu builds a JSON encoder or decoder for each value, which takes longer than using it.
        if self._serialize is kombu_json.dumps:
            self._serialize = _JSON_ENCODER.encode
        self._reads_json = JSON in accept and registry._decoders.get(JSON) is kombu_json.loads

    def dump(self, value: Any) -> Payload:
        try:
            data = self._serialize(value)
            if self._method:
                data, method = compression.compress(data, self._method)
                data = b"%s%s\0%s" % (COMPRESSED, method.encode(), data)
            if self._encoding == BINARY:
                text = b64encode(to_bytes(data) if isinstance(data, str) else data).decode()
            else:
                text = data if isinstance(data, str) else data.decode(self._encoding)
        except Exception as error:  # a serializer may raise anything
            raise EncodeError(error) from error
        return Payload(unescaped(text) if self._type == JSON else text, self._type, self._encoding)

    @cached_property
    def childless(self) -> str:
        """The `meta` of most rows."""
        return self.dump({"children": []}).text

    def load(self, text: str | None, content_type: str, content_encoding: str) -> Any:
        if not text:
            return None
        try:
            if content_encoding != BINARY and content_type == JSON and self._reads_json:
                return _JSON_DECODER.decode(text)
            if content_encoding == BINARY:
                method, data = _unframe(b64decode(text))
                data = compression.decompress(data, method) if method else data
            else:
                data = text.encode(content_encoding or UTF8, "surrogatepass")
        except Exception as error:  # as may a decompressor
            raise DecodeError(error) from error
        return registry.loads(data, content_type, content_encoding, accept=self._accept)


def to_json(value: Any, **options: Any) -> str:
    return unescaped(kombu_json.dumps(value, **options) if options else _JSON_ENCODER.encode(value))


def from_json(text: str | None) -> Any:
    """The value of `task_args` or `task_kwargs`, or the text itself where that is not JSON."""
    try:
        return text and _JSON_DECODER.decode(text)
    except ValueError, TypeError, ArithmeticError, RecursionError:
        return text


def check_size(payload: Payload, limit: int) -> None:
    text = payload.text
    size = len(text) if text.isascii() else len(to_bytes(text))
    if size > limit:
        raise ResultTooLarge(
            f"The result takes {size:,} bytes, and MAX_RESULT_BYTES allows {limit:,}. "
            "Return a reference to the data, or raise the limit."
        )


def readable(text: str | None, content_type: str | None, content_encoding: str | None) -> str:
    """A payload field for people to read. Never unpickles and never raises."""
    if not text:
        return ""
    try:
        if content_encoding == BINARY and not text.startswith(('"', "[", "{")):
            return _readable_bytes(b64decode(text, validate=True), content_type)
        return _pretty(text)
    except Exception:  # stored text can be anything, and each decoder has its own errors
        return text


def _readable_bytes(stored: bytes, content_type: str | None) -> str:
    method, data = _unframe(stored)
    summary = f"({len(stored):,} bytes of {content_type}, not shown)"
    if content_type == PICKLE or (method and method not in _INFLATERS):
        return summary
    if method:
        data = _INFLATERS[method]().decompress(data, MAX_READABLE_BYTES + 1)
    if content_type == MSGPACK:
        if len(data) > MAX_READABLE_BYTES:
            return summary
        return _pretty(msgspec.json.encode(msgspec.msgpack.decode(data)).decode())
    if len(data) > MAX_READABLE_BYTES:
        return unescaped(data[:MAX_READABLE_BYTES].decode(errors="replace")) + "… (cut)"
    try:
        return _pretty(data.decode())
    except UnicodeDecodeError:
        return summary


def _pretty(text: str) -> str:
    """A JSON string, such as the repr of some arguments, is shown without its quoting."""
    if len(text) > MAX_READABLE_BYTES:
        return text
    try:
        value = json.loads(text)
    except ValueError:
        return text
    if not isinstance(value, str) or not value:
        # Formatting the text, not the value, keeps each number as it was written.
        value = unescaped(_indented(text, value))
    return str(value.encode(errors="backslashreplace").decode())


def _indented(text: str, value: Any) -> str:
    """Unless the nesting is so deep that the indentation would dwarf the text."""
    level, depth, spaces = [value], 0, 0
    while level:
        nests = (each for each in level if isinstance(each, list | dict))
        level = [item for nest in nests for item in (nest.values() if type(nest) is dict else nest)]
        depth += 1
        spaces += 2 * depth * len(level)
    if spaces > 2 * MAX_READABLE_BYTES:
        return text
    try:
        return msgspec.json.format(text, indent=2)
    except ValueError:  # NaN, or a lone surrogate
        return json.dumps(value, indent=2)


def _unframe(data: bytes) -> tuple[str | None, bytes]:
    if not data.startswith(COMPRESSED):
        return None, data
    method, _, body = data[len(COMPRESSED) :].partition(b"\0")
    return method.decode(), body


def unescaped(text: str) -> str:
    r"""The same JSON with 日本 for \u65e5\u672c, so that it can be read and searched."""
    if "\\u" not in text:
        return text
    return _ESCAPES.sub(lambda run: run[0] if run[0] == "\\\\" else json.loads(f'"{run[0]}"'), text)
