"""Coverage-guided fuzzing of our own parsers: python fuzz/parsers.py NAME -max_total_time=120

It needs atheris, and takes libFuzzer's options. Each harness is a plain function of bytes that
raises on a fault, so the tests run them too.
"""

import json
import re
import sys
import tempfile
from contextlib import nullcontext, suppress
from pathlib import Path
from urllib.parse import quote

if __name__ == "__main__":
    import atheris

with atheris.instrument_imports(include=["trio_mcp"]) if __name__ == "__main__" else nullcontext():
    from trio_mcp import DecodeError, ProtocolError, codec, types
    from trio_mcp._httpd.messages import RequestParser
    from trio_mcp._protocol.framing import LineSplitter, Oversized
    from trio_mcp._protocol.sse import EventParser, encode_event
    from trio_mcp._protocol.uri_template import UriTemplate


def _cuts(data):
    """The input whole, and in pieces of a size that its first byte picks."""
    size, data = (data[0] % 7 + 1 if data else 1), data[1:]
    return [data], [data[at : at + size] for at in range(0, len(data), size)]


def envelope(data):
    """Only DecodeError escapes, and what was read is written as one line that reads the same."""
    with suppress(DecodeError):
        codec.split_batch(data)
    try:
        message = codec.decode(data)
    except DecodeError as error:
        assert error.id is None or type(error.id) in (int, str)
        return
    line = codec.encode(message)
    assert b"\n" not in line and b"\r" not in line
    assert codec.encode(codec.decode(line)) == line
    with suppress(RecursionError):
        assert json.loads(line, parse_int=str)["jsonrpc"] == "2.0"
    payload = getattr(message, "params", None) or getattr(message, "result", None)
    for kind in (types.CallToolResult, types.ListToolsResult, types.CallToolRequestParams):
        with suppress(DecodeError):
            assert b"\n" not in codec.encode(codec.parse(payload, kind))


def framing(data):
    """Lines do not depend on the cuts, and are those that a plain split gives."""
    limit = 40
    lines = []
    for line in data[1:].split(b"\n"):
        if len(line) > limit:
            lines.append((True, line[:limit].removeprefix(b"\xef\xbb\xbf")))
        elif line := line.removeprefix(b"\xef\xbb\xbf").strip():
            lines.append((False, line))
    for pieces in _cuts(data):
        splitter = LineSplitter(limit)
        got = [line for piece in (*pieces, b"\n") for line in splitter.feed(piece)]
        assert [(isinstance(line, Oversized), bytes(line)) for line in got] == lines


def sse(data):
    """Events do not depend on the cuts, and any payload survives a round trip."""
    outcomes = []
    for pieces in _cuts(data):
        parser = EventParser(60)
        try:
            events = [event for piece in pieces for event in parser.feed(piece)]
            outcomes.append((events, parser.last_event_id, parser.retry))
        except ProtocolError:
            outcomes.append(None)
    assert outcomes[0] == outcomes[1]
    [event] = EventParser().feed(encode_event(data))
    assert event.data.rstrip(b"\n") == re.sub(rb"\r\n?", b"\n", data).rstrip(b"\n")


def uri_template(data):
    """A match gives every variable, and a URI made from the template matches it."""
    text, _, uri = data.decode(errors="replace").partition(" ")
    try:
        template = UriTemplate(text)
    except ValueError:
        return
    if (values := template.match(uri)) is not None:
        assert set(template.required) <= set(values) <= {*template.required, *template.optional}
    value = quote(uri, safe="")
    literals = re.sub(r"\{[^{}]*\}", "", text)
    if uri and not set(value) & set(literals) and "?" not in literals:
        made = re.sub(r"\{\+?\w+\}", value, re.sub(r"\{\?[\w,]+\}$", "", text))
        assert template.match(made) == dict.fromkeys(template.required, uri)


def http(data):
    """Nothing escapes, bodies keep to the limit, and requests do not depend on the cuts."""
    outcomes = []
    for pieces in _cuts(data):
        parser = RequestParser(50)
        for piece in pieces:
            parser.feed(piece)
        assert all(len(b"".join(request.body)) <= 50 for request in parser.requests)
        whole = [r for r in parser.requests if r.complete]
        outcomes.append([(r.method, r.target, r.headers, b"".join(r.body)) for r in whole])
        parser.close()
    assert outcomes[0] == outcomes[1]


SEEDS = {
    envelope: [
        b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a","arguments":{"b":1.0}}}',
        rb'{"jsonrpc":"2.0","id":"\ud83d","result":{"content":[{"type":"text","text":"\ud83d"}]}}',
        b'{"jsonrpc":"2.0","id":2.0,"result":{"tools":[{"name":"a","inputSchema":{},"title":null}]}}',
        b'[{"jsonrpc":"2.0","id":null,"error":{"code":-1,"message":"a","data":[1e999]}}]',
    ],
    framing: [b"\1\xef\xbb\xbf{}\r\n\n " + b"a" * 40 + b"\nb"],
    sse: [b"\2\xef\xbb\xbfid: 1\r\nretry: 5\revent: a\ndata: b\ndata\n: c\n\n"],
    uri_template: [b"a://{b}/{+c}.{d}{?e,f} a://x/y/z.t?e=%20", b"a:{b} XY"],
    http: [
        b"\3POST /a?b HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\n{}GET / HTTP/1.0\r\n\r\n",
        b"\0POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n"
        b"1;a\r\nb\r\n0\r\nC: d\r\n\r\n",
        b"\5POST / HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: h2c\r\n"
        b"Content-Length: 1\r\n\r\na",
    ],
}

if __name__ == "__main__":
    harnesses = {harness.__name__: harness for harness in SEEDS}
    if len(sys.argv) < 2 or sys.argv[1] not in harnesses:
        sys.exit(f"usage: parsers.py {'|'.join(harnesses)} [libFuzzer options]")
    chosen, corpus = harnesses[sys.argv[1]], tempfile.mkdtemp(prefix="trio-mcp-corpus-")
    for number, seed in enumerate(SEEDS[chosen]):
        Path(corpus, str(number)).write_bytes(seed)
    atheris.Setup([sys.argv[0], "-max_total_time=120", *sys.argv[2:], corpus], chosen)
    atheris.Fuzz()
