import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trio_mcp._protocol.sse import KEEP_ALIVE, EventParser, ServerEvent, encode_event
from trio_mcp.errors import ProtocolError

seeded = settings(derandomize=True, max_examples=300, deadline=None, database=None)
FRAGMENTS = [b"data", b"id", b"event", b"retry", b":", b" ", b"\r", b"\n", b"\n\n", b"7", b"\0"]
FRAGMENTS += [b"\xef\xbb\xbf", b"\xff", b"data: x\n", "\u2028".encode()]


def read(*chunks, **options):
    parser = EventParser(**options)
    events = [event for chunk in chunks for event in parser.feed(chunk)]
    return events, parser.last_event_id, parser.retry


@pytest.mark.parametrize(
    ("stream", "events", "last_id", "retry"),
    [
        (b"data: a\n\n", [ServerEvent(b"a")], "", None),
        (
            b"\xef\xbb\xbfdata:a\r\rdata:  b\r\n\r\n",
            [ServerEvent(b"a"), ServerEvent(b" b")],
            "",
            None,
        ),
        (b": note\ndata: a\ndata\ndata: b\n\n" + KEEP_ALIVE, [ServerEvent(b"a\n\nb")], "", None),
        (
            b"event: endpoint\ndata: /x\n\ndata:\n\n",
            [ServerEvent(b"/x", "endpoint"), ServerEvent(b"")],
            "",
            None,
        ),
        (b"id: 1\nretry: 500\ndata:\n\n", [ServerEvent(b"")], "1", 500),
        (b"id: 1\n\nid: 2\ndata: cut short\n", [], "1", None),
        (b"id: 1\n\nid: a\0b\nretry: 1.5\nretry: -1\nother: x\n\n", [], "1", None),
        (b"id: 1\n\nid\n\n", [], "", None),
        (
            "data: a\u2028\x0b\x0c\x85b\n\n".encode(),
            [ServerEvent("a\u2028\v\f\x85b".encode())],
            "",
            None,
        ),
    ],
)
def test_streams_are_read_as_the_standard_says(stream, events, last_id, retry):
    assert read(stream) == (events, last_id, retry)


@seeded
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=40).map(b"".join), st.integers(1, 7))
def test_cutting_the_stream_changes_nothing(stream, size):
    chunks = [part for i in range(0, len(stream), size) for part in (stream[i : i + size], b"")]
    assert read(*chunks) == read(stream)


@seeded
@given(st.lists(st.sampled_from(FRAGMENTS)).map(b"".join), st.integers(0, 10**6))
def test_an_encoded_event_reads_back(data, number):
    expected = ServerEvent(re.sub(rb"\r\n?", b"\n", data))
    assert read(encode_event(data, str(number), number)) == ([expected], str(number), number)


def test_an_id_outlives_a_reconnection():
    assert read(b"data: a\n\n", last_event_id="4")[1] == "4"


def test_a_large_event_arrives_whole():
    chunks = [b"data: ", *[b"x" * 4096] * 5120, b"\n\n"]
    assert read(*chunks, limit=20 * 2**20)[0] == [ServerEvent(b"x" * 20 * 2**20)]


@pytest.mark.parametrize("chunk", [b"x" * 10, b"data: x\n", b"data\n"])
def test_an_event_past_the_limit_is_refused(chunk):
    with pytest.raises(ProtocolError, match="limit of 100 bytes"):
        read(*[chunk] * 200, limit=100)
