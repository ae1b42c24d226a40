import tracemalloc
from codecs import BOM_UTF8
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from trio_mcp._protocol.framing import LineSplitter, Oversized

PIECES = [b"\n", b"\r\n", b"\r", b" ", BOM_UTF8, b"{}", "\u2028".encode(), b"x" * 700]


def split(chunks, limit):
    splitter = LineSplitter(limit)
    return [(type(line), line) for chunk in [*chunks, b"\n"] for line in splitter.feed(chunk)]


@given(
    st.lists(st.sampled_from(PIECES) | st.binary(max_size=5), max_size=30).map(b"".join),
    st.sampled_from([3, 20, 1500, 10**6]),
    st.data(),
)
def test_the_lines_are_the_same_however_the_bytes_are_cut(stream, limit, data):
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)))))
    whole = split([stream], limit)
    assert split([stream[a:b] for a, b in pairwise([0, *cuts, len(stream)])], limit) == whole
    assert split([bytes([byte]) for byte in stream], limit) == whole


def test_untidy_input_reads_like_clean_input():
    first, second = '{"a":"\u2028\x85"}'.encode(), b"{}"
    untidy = BOM_UTF8 + first + b"\r\n\r\n  \n" + second
    assert split([untidy], 100) == [(bytes, first), (bytes, second)]


def test_a_line_past_the_limit_is_reported_once_and_the_next_is_whole():
    lines = split([b"a" * 10 + b"\n", b"b" * 11, b"b" * 50, b"\nc"], 10)
    assert lines == [(bytes, b"a" * 10), (Oversized, b"b" * 10), (bytes, b"c")]


def test_an_endless_line_in_small_pieces_takes_bounded_memory():
    splitter = LineSplitter(50_000)
    tracemalloc.start()
    try:
        reports = sum(len(splitter.feed(b"%02d" % (n % 100))) for n in range(75_000))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert reports == 1
    assert peak < 100_000
