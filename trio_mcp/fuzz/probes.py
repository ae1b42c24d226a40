"""Cases below the level of any one tool: ids, framing, encodings, headers and the handshake.

None of them says what should happen; `expect` works that out from the bytes.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .._protocol import headers as names
from .case import (
    ABSENT,
    BATCHING,
    CANCELLED,
    CAPABILITIES,
    LEGACY,
    LISTEN,
    LISTS,
    META,
    MISSING_URI,
    VERSION,
    Case,
    Message,
    Writer,
    cancel,
    encode,
    notification,
    put,
    step,
    walk,
)
from .catalog import Catalog
from .expect import read, right_headers
from .shapes import LOG_LEVELS
from .subjects import Subject
from .target import Target
from .values import MISFITS, STRINGS, Dice

UNKNOWN = "trio-mcp-fuzz-unknown"
_HOLE = "trio-mcp-fuzz-hole"
_ODD_NAMES = (UNKNOWN, "", "__proto__", "constructor", "toString", "\xe9", UNKNOWN * 300)
_IDS: tuple[Any, ...] = (
    "12",
    "a",
    "",
    -1,
    2**31,
    2**32 + 7,
    2**53 - 1,
    2**53 + 1,
    "007",
    "1.0",
    "null",
    " a ",
)
_IDS += ("\xe9\U0001f600", 'a"\\\n', "__proto__", "A" * 300, "b" * 5000, -(2**31) - 1, 2**63 - 1)
_BAD_IDS: tuple[Any, ...] = (None, True, 1.5, [], {}, [1], {"a": 1}, 1e30, 2**64, 10**30)
_WRONG: tuple[Any, ...] = (ABSENT, None, [], 7, "", {}, True)
_BAD_VALUES = (
    *(b'"\xc3\x28"', b'"\xff\xfe"', b'"\xed\xa0\x80"', b'"\xf0\x9f"', b'"a\0b"', b'"a\tb"'),
    *(rb'"\ud83d"', rb'"\udc00\ud83d"', rb'"\u0000"', rb'"\u12"', rb'"\x"', rb'"\ud83d\ude00"'),
    *(b"NaN", b"Infinity", b"-Infinity", b"1e999", b"-0", b"01", b"1e-999", b"9" * 5000),
    *('"\u2028\u2029\x85"'.encode(), b'{"a":1,"a":2}', b"[1,]", b"'a'", b""),
    *(b"[" * n + b"]" * n for n in (25, 100, 300, 1100, 5000, 100_000)),
    *(b'{"a":' * n + b"1" + b"}" * n for n in (300, 5000)),
)
_GARBAGE: tuple[bytes, ...] = (
    b"",
    b" ",
    b"\t\r",
    b"{",
    b"}",
    b"[",
    b"null",
    b"true",
    b"7",
    b'"a"',
    b"{}",
    b"[]",
)
_GARBAGE += (b"[1]", b"[[]]", b"[{}]", b"[null]", b"hello", b"\0", b"\xff\xfe", b"\x04", b"\x1a")
_GARBAGE += (b"Content-Length: 2\r\n\r\n{}", b"[" * 100_000, b'{"jsonrpc":"2.0"}')
_RAW = b"POST {path} HTTP/1.1\r\nhost: {host}\r\ncontent-type: application/json\r\n"
_BAD_HTTP = (
    *(b"\0\xff\r\n\r\n", b"POST {path} HTTP/9.9\r\n\r\n", _RAW[:20], _RAW + b"\r\n"),
    *(_RAW + b"content-length: %b\r\n\r\n{" % n for n in (b"100", b"-1", b"a", b"9" * 30)),
    _RAW + b"transfer-encoding: chunked\r\n\r\nzz\r\n{}\r\n0\r\n\r\n",
    _RAW + b"x-a: " + b"a" * 100_000 + b"\r\n\r\n",
)


@dataclass
class Kit:
    """What every source of cases draws on."""

    catalog: Catalog
    writer: Writer
    subjects: list[Subject]
    target: Target

    @property
    def lists(self) -> list[str]:
        return [method for method in LISTS if self.catalog.declares(method)]

    @property
    def quick(self) -> list[Subject]:
        return [subject for subject in self.subjects if subject.is_quick]

    @property
    def uris(self) -> list[str]:
        return list(self.catalog.items["resources/list"])[:5] or [MISSING_URI]

    def kinds(self, dice: Dice) -> Iterator[dict[str, Any]]:
        """One valid request for each method, made only when it is wanted."""
        request = self.writer.request
        yield self.writer.ping()
        yield from (request(method) for method in self.lists)
        for subject in {subject.method: subject for subject in self.quick}.values():
            yield subject.request(self.writer, subject.example(dice), progress=True)
        if not self.writer.modern:
            yield request("logging/setLevel", {"level": dice.pick(LOG_LEVELS)})
            for verb in ("subscribe", "unsubscribe"):
                yield request(f"resources/{verb}", {"uri": dice.pick(self.uris)})

    def any_request(self, dice: Dice) -> dict[str, Any]:
        if (quick := self.quick) and dice.random() < 0.7:
            subject: Subject = dice.pick(quick)
            return subject.request(self.writer, subject.example(dice), progress=dice.random() < 0.5)
        return dict(dice.pick(list(self.kinds(dice))))

    def renumber(self, request: dict[str, Any]) -> dict[str, Any]:
        request = request | {"id": (number := self.writer.next_id())}
        if "progressToken" in request["params"].get("_meta", {}):
            return dict(put(request, ("params", "_meta", "progressToken"), number))
        return request

    def carrying(self, raw: bytes, dice: Dice) -> Iterator[bytes]:
        """Requests with `raw` in place of a value: one that is ignored, and one that is used."""
        yield _fill(put(self.writer.ping(), ("params", "x"), _HOLE), raw)
        subjects = dice.sample(self.quick, len(self.quick))
        # A tool that writes might keep a large value, which would slow down the rest of the run.
        for subject in sorted(subjects, key=lambda s: len(raw) > 2**16 and not s.read_only):
            arguments = subject.bases[-1]
            texts = [name for name, value in arguments.items() if value == "a"]
            if subject.method == "tools/call" and (texts or not raw.startswith(b'"')):
                holed = arguments | {dice.pick(texts or [*arguments, "x"]): _HOLE}
                yield _fill(subject.request(self.writer, holed), raw)
                return


def _fill(request: Any, raw: bytes) -> bytes:
    return encode(request).replace(encode(_HOLE), raw)


def _parts(request: dict[str, Any]) -> list[Any]:
    """The paths that belong to the protocol. Arguments are for the subject's own search."""
    return [p for p, _ in walk(request) if p and p != ("id",) and "arguments" not in p[:-1]]


def protocol(kit: Kit, dice: Dice) -> Iterator[Case]:
    """The likeliest to find something come first."""
    writer, request = kit.writer, kit.writer.request
    for method in (UNKNOWN, "tools/unknown", "TOOLS/LIST", "rpc.a", "$/a", "a b", *_ODD_NAMES[1:]):
        yield Case.of(request(method))
    yield from (Case.of(writer.ping(id)) for id in (*_IDS, *_BAD_IDS))
    yield from (Case.of(put(writer.ping(), ("params",), params)) for params in _WRONG)
    for method in (f"notifications/{UNKNOWN}", "notifications/roots/list_changed", UNKNOWN, "ping"):
        yield Case.of(notification(method))
        yield Case.of(notification(method, {}))
    yield Case.of(cancel(writer.next_id()))
    yield Case.of(notification("notifications/progress", {"progressToken": "a", "progress": 1}))
    yield from (Case.of(notification(CANCELLED, {"requestId": id})) for id in _BAD_IDS)
    yield from (Case.of(notification(CANCELLED, params)) for params in _WRONG)
    yield from (Case.of(put(valid, ("id",), ABSENT)) for valid in kit.kinds(dice))
    stray: list[dict[str, Any]] = [
        {"result": {}},
        {"error": {"code": -1, "message": "a"}},
        {"error": 7},
    ]
    for member in stray:
        for id in (writer.next_id(), None):
            yield Case.of({"jsonrpc": "2.0", "id": id, **member})
    for name in _ODD_NAMES:
        yield Case.of(request("tools/call", {"name": name, "arguments": {}}))
        yield Case.of(request("prompts/get", {"name": name}))
    for uri in (MISSING_URI, "", "a", "a:", "a://[", "a://%zz", "a:\0", "a:" + "a" * 5000):
        yield Case.of(request("resources/read", {"uri": uri}))
    for method in LISTS:
        for cursor in (UNKNOWN, "", "-1", "0", "1", "9" * 30, "LTE=", "e30=", "\xe9", "a" * 5000):
            yield Case([step(request(method, {"cursor": cursor}), manner="abandon")])
    if writer.modern:
        yield from _versions(kit)
    if kit.target.url:
        yield from _headers(kit, dice)
    yield from (Case.of(garbage) for garbage in _GARBAGE)
    yield from _framing(kit)
    for size in (70_000, 900_000, 3 * 2**20, 11 * 2**20) if kit.target.is_local else (70_000,):
        *_, data = kit.carrying(b'"' + b"a" * size + b'"', dice)
        yield Case([step(data)], needs=size / 2**23)
    for raw in _BAD_VALUES:
        yield from (Case.of(data) for data in kit.carrying(raw, dice))
    yield from (Case.of(_fill(writer.ping(_HOLE), raw)) for raw in _BAD_VALUES[:8])
    for valid in kit.kinds(dice):
        for path in _parts(valid):
            for value in _WRONG:
                yield Case.of(put(kit.renumber(valid), path, value))
    yield Case.of(writer.ping() | {"jsonrpc": "1.0"})
    yield Case.of(writer.ping() | {"result": {}})
    if kit.target.url and kit.target.is_local:
        for raw in _BAD_HTTP:
            yield Case([step(Message(raw, verb="RAW"), wait=False, pause=0.01)])


def _versions(kit: Kit) -> Iterator[Case]:
    for method in kit.lists or ["server/discover"]:
        for version in ("2099-01-01", "1900-01-01", "", "a"):
            yield Case.of(kit.writer.request(method, {"_meta": {VERSION: version}}))
        yield Case.of(put(kit.writer.request(method), ("params", "_meta", CAPABILITIES), ABSENT))
    for wanted in (*_WRONG, {"toolsListChanged": 7}, {"resourceSubscriptions": [None]}):
        listen = kit.writer.request(LISTEN, put({}, ("notifications",), wanted))
        yield Case([step(listen, wait=False, pause=0.01), step(cancel(listen["id"]))])
    yield Case.of(kit.writer.request("ping", {"_meta": {META + "logLevel": "a"}}))


def _framing(kit: Kit) -> Iterator[Case]:
    def ping() -> bytes:
        return encode(put(kit.writer.ping(), ("params", "_meta"), meta))

    meta = kit.writer.ping()["params"].get("_meta", {}) | {"a": "\xe9\U0001f600"}
    for before, after in ((b"", b"\r"), (b" \t", b" "), (b"\xef\xbb\xbf", b""), (b"\n\n", b"")):
        yield Case.of(before + ping() + after)
    yield from (Case([step(ping(), chunk=size)]) for size in (3, 50))
    yield Case.of(json.dumps(dict(reversed(kit.writer.ping().items()))).encode())
    yield Case.of(json.dumps(kit.writer.ping(), indent=1).encode())
    yield Case.of(ping() + ping())
    yield Case.of(ping()[:-9])
    yield Case.of(ping().decode().encode("utf-16"))
    yield Case.of(ping()[:-1] + b',"id":%d}' % kit.writer.next_id())
    yield _batch(kit.writer)
    yield Case.of(b"[%b,7]" % ping())


def _batch(writer: Writer) -> Case:
    return Case.of(encode([writer.ping(), notification(f"notifications/{UNKNOWN}"), writer.ping()]))


def _headers(kit: Kit, dice: Dice) -> Iterator[Case]:
    def changed(request: dict[str, Any], name: str, value: str | None) -> Case:
        return Case.of(Message(encode(kit.renumber(request)), {name: value}))

    ping, revision = kit.writer.ping(), kit.catalog.revision
    for origin in (
        "http://fuzz.invalid",
        "http://localhost.fuzz.invalid",
        "http://127.0.0.1.fuzz.invalid",
    ):
        yield changed(ping, "origin", origin)
    odd: dict[str, tuple[str | None, ...]] = {
        "origin": ("null", "", "http://["),
        "host": ("fuzz.invalid", None),
        "accept": (None, "*/*", "text/html", "application/json", "text/event-stream", ";;"),
        "content-type": (
            None,
            "text/plain",
            "APPLICATION/JSON;charset=UTF-8",
            "application/json;charset=a",
        ),
        "content-encoding": ("gzip",),
        "last-event-id": ("a", "-1"),
        names.SESSION: (UNKNOWN, "", "\xe9", "../a", "a" * 5000),
    }
    for name, values in odd.items():
        yield from (changed(ping, name, value) for value in values)
    calls = [
        s.request(kit.writer, s.bases[-1]) for s in kit.quick if kit.catalog.bindings.get(s.name)
    ]
    for valid in (*kit.kinds(dice), *calls):
        for name in right_headers(
            read(Message(encode(valid)), revision, kit.catalog), revision, kit.catalog
        ):
            wrong = ("1900-01-01", "a") if name == names.VERSION else (UNKNOWN, "=?base64?!?=")
            yield from (changed(valid, name, value) for value in (None, *wrong))
    yield from (Case.of(Message(b"", verb=verb)) for verb in ("GET", "PUT", "OPTIONS", "PATCH"))
    yield Case.of(Message(b"", {"last-event-id": "a"}, "GET"))
    yield Case.of(Message(b"", {names.SESSION: UNKNOWN}, "DELETE"))


def lifecycle(kit: Kit) -> Iterator[Case]:
    """Cases that each use up a legacy session."""
    writer, own = kit.writer, kit.catalog.revision

    def hello(revision: Any = own) -> dict[str, Any]:
        return writer.initialize(revision, {})

    yield Case([step(hello("1900-01-01"))], bare=True)
    early = [writer.request(method) for method in ("ping", "tools/list")]
    yield Case([step(*early, notification("notifications/initialized")), step(hello())], bare=True)
    flawed = [put(hello(), ("params", n), v) for n in hello()["params"] for v in (ABSENT, None, 7)]
    yield Case([*(step(message, pause=0.002) for message in flawed), step(hello())], bare=True)
    yield Case(
        [step(writer.ping(0)), step(hello(), notification("notifications/initialized"))], own
    )
    if kit.target.url:
        yield Case([step(Message(b"", verb="DELETE")), step(writer.ping())], own)
    for revision in (BATCHING, *(r for r in LEGACY if r != BATCHING)):
        # Streamable HTTP came after the first revision.
        if revision < own and not (kit.target.url and revision == LEGACY[0]):
            calls = [subject.request(writer, subject.bases[-1]) for subject in kit.quick[:40]]
            steps = [step(request) for request in (*map(writer.request, kit.lists), *calls)]
            yield Case(steps + _batch(writer).steps * (revision == BATCHING), revision)


def mutations(kit: Kit, dice: Dice) -> Iterator[Case]:
    """Valid requests, damaged at random in their structure or their bytes."""
    while True:
        request, roll = kit.any_request(dice), dice.random()
        if roll < 0.15:
            number = kit.writer.next_id()
            ids = (-number, str(number), number * 2**32, f"{dice.text()}-{number}")
            yield Case.of(request | {"id": dice.pick(ids)})
        elif roll < 0.25 and kit.lists:
            listing = kit.writer.request(dice.pick(kit.lists), {"cursor": dice.text()})
            yield Case([step(listing, manner="abandon")])
        elif roll < 0.8:
            for _ in range(dice.pick((1, 1, 2))):
                request = _damage(request, dice)
            yield Case.of(request)
        else:
            data = encode(request)
            # The id and what is called stay, lest another request or another tool be named.
            fixed = max(data.find(b'"params"'), data.find(b'"arguments"'))
            at = dice.randrange(fixed, len(data))
            junk = dice.pick((b"", b"\0", b"\xff", b"\xc3", b'"', b"\\", b"{", b"]", b",", b"\r"))
            # A letter less could turn a reserved host name into a real one.
            cut = dice.pick((0, len(data)) if data[at : at + 1].isalnum() else (0, 1, len(data)))
            yield Case.of(data[:at] + junk + data[at + cut :])


def _damage(request: dict[str, Any], dice: Dice) -> dict[str, Any]:
    path = dice.pick(_parts(request))
    value = dice.pick((ABSENT, dice.pick(MISFITS), dice.anything(), dice.pick(STRINGS)))
    if path[-1] in ("name", "method") and isinstance(value, str | list):
        value = dice.pick(_ODD_NAMES[:-1])
    elif dice.random() < 0.2 and isinstance(request.get("params"), dict):
        member = dice.pick(
            ("cursor", "requestState", "inputResponses", "context", "__proto__", "x")
        )
        path = ("params", member)
    return dict(put(request, path, value))
