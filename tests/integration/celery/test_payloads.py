"""Values survive the store, and any stored text can be shown."""

import json
import pickle
import zlib
from base64 import b64decode, b64encode
from datetime import UTC, datetime
from decimal import Decimal

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kombu.exceptions import ContentDisallowed, DecodeError

from resultql.celery_integration import payloads
from resultql.celery_integration.payloads import JSON, MSGPACK, PICKLE, Codec, readable
from tests.rows import load, task

VALUES = [
    *(None, "", 0, 2**80, "a\0b", "\ud800", "日本 😀", "\\u65e5", b"\xff\0"),
    *(Decimal("1.10"), datetime(2026, 1, 2, tzinfo=UTC), {"k": [1.5, True]}, "日x" * 2**20),
]
BOTH = ["json", "pickle"]


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("serializer", BOTH)
def test_values_round_trip_to_a_reader_with_other_settings(new_app, serializer, compression):
    writer = new_app(result_serializer=serializer, result_compression=compression).backend
    reader = new_app(result_accept_content=BOTH).backend
    for number, value in enumerate(VALUES):
        writer.mark_as_done(f"t{number}", value)
        assert reader.get_result(f"t{number}") == value


def test_a_type_outside_the_accept_list_is_refused(new_app):
    new_app(result_serializer="pickle").backend.mark_as_done("t", 1)
    with pytest.raises(ContentDisallowed):
        new_app().backend.get_result("t")


def test_binary_payloads_are_spelt_as_upstream_does(new_app, store):
    new_app(result_serializer="pickle").backend.mark_as_done("t", {1})
    row = store.tasks.get("t")
    assert (row["content_type"], row["content_encoding"]) == (PICKLE, "binary")
    assert pickle.loads(b64decode(row["result"])) == {1}
    assert pickle.loads(b64decode(row["meta"])) == {"children": []}


def test_text_is_stored_so_that_it_can_be_searched(app, store):
    app.backend.mark_as_done("t", {"city": "東京 😀"})
    assert store.tasks.get("t")["result"] == '{"city": "東京 😀"}'


def test_a_corrupt_result_is_a_decode_error_and_corrupt_meta_is_none(app, store):
    load(store, [task("a", result="{"), task("b", result="1", meta="{", task_args="(1,")])
    with pytest.raises(DecodeError):
        app.backend.get_result("a")
    assert app.backend.get_result("b") == 1


@given(st.text(st.characters() | st.sampled_from('\\u"d8\ud83d\ude00')))
def test_readable_json_means_the_same_as_escaped_json(text):
    stored = Codec("json", None, {JSON}).dump(text).text
    assert json.loads(stored) == json.loads(json.dumps(text))
    stored.encode()  # no lone surrogate is left bare


def framed(data):
    return b64encode(payloads.COMPRESSED + b"application/x-gzip\0" + zlib.compress(data)).decode()


@pytest.mark.parametrize(
    ("text", "content_type", "encoding", "shown"),
    [
        ('{"a":["\\u65e5",1.10]}', JSON, "utf-8", '{\n  "a": [\n    "日",\n    1.10\n  ]\n}'),
        ("\"(1, 'a')\"", PICKLE, "binary", "(1, 'a')"),
        ('"\\ud800"', JSON, "utf-8", "\\ud800"),
        ("[NaN]", JSON, "utf-8", "[\n  NaN\n]"),
        ("{broken", JSON, "utf-8", "{broken"),
        (None, JSON, "utf-8", ""),
        (framed(b"[1]"), JSON, "binary", "[\n  1\n]"),
        (b64encode(msgspec.msgpack.encode([1])).decode(), MSGPACK, "binary", "[\n  1\n]"),
        ("gAQu", PICKLE, "binary", f"(3 bytes of {PICKLE}, not shown)"),
    ],
)
def test_readable(text, content_type, encoding, shown):
    assert readable(text, content_type, encoding) == shown


def test_readable_stays_within_its_bound():
    for text, encoding in (
        (framed(b"0" * 50 * 2**20), "binary"),
        ("[" * 900 + "1," * 100_000 + "1" + "]" * 900, "utf-8"),
    ):
        assert len(readable(text, JSON, encoding)) < 5 * payloads.MAX_READABLE_BYTES


@given(
    st.text() | st.binary().map(lambda data: b64encode(data).decode()) | st.binary().map(framed),
    st.sampled_from([JSON, MSGPACK, PICKLE, "", None]),
    st.sampled_from(["utf-8", "binary", "", None]),
)
def test_readable_never_raises(text, content_type, encoding):
    assert isinstance(readable(text, content_type, encoding), str)
