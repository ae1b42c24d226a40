"""MCP messages as raw bytes, and a stdio driver that costs far less than any server it drives."""

import itertools
import json
import os
import subprocess
import time
from contextlib import contextmanager

import msgspec

from benchmarks.harness import WrongAnswer, expect

MODERN, LEGACY = "2026-07-28", "2025-11-25"
_CLIENT = {"name": "benchmark", "version": "1.0"}
_META = {
    "io.modelcontextprotocol/protocolVersion": MODERN,
    "io.modelcontextprotocol/clientInfo": _CLIENT,
    "io.modelcontextprotocol/clientCapabilities": {},
}
NUMBER = "%d"


def template(method, params, era="modern", **meta):
    """A request for the % operator: its id, and each NUMBER after it, is a slot."""
    if era == "modern":
        meta |= _META
    params = params | {"_meta": meta} if meta else params
    request = {"jsonrpc": "2.0", "id": NUMBER, "method": method, "params": params}
    return json.dumps(request, separators=(",", ":")).replace(f'"{NUMBER}"', NUMBER).encode()


def call_template(name, arguments, era="modern", **meta):
    return template("tools/call", {"name": name, "arguments": arguments}, era, **meta)


def add_template(era):
    """Filled with (id, id), so that the right answer, id + 1, differs for every call."""
    return call_template("add", {"a": NUMBER, "b": 1}, era)


_HELLO = {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": _CLIENT}
INITIALIZE = template("initialize", _HELLO, "legacy") % 0
INITIALIZED = b'{"jsonrpc":"2.0","method":"notifications/initialized"}'


class _Text(msgspec.Struct, gc=False):
    text: str


class _Result(msgspec.Struct, rename="camel", gc=False):
    content: list[_Text]
    structured_content: dict | None = None
    is_error: bool = False


class _Answer(msgspec.Struct, gc=False):
    id: int
    result: _Result


_decode_lines = msgspec.json.Decoder(_Answer).decode_lines


def _answers(lines):
    try:
        return _decode_lines(lines)
    except msgspec.DecodeError as error:
        raise WrongAnswer(f"{error}: {lines[:300]}") from None


class StdioDriver:
    def __init__(self, process, era):
        self.process = process
        self._era = era
        self._add = add_template(era) + b"\n"
        self._ids = itertools.count(1)
        self._rest = b""
        if era == "legacy":
            self._send(INITIALIZE + b"\n")
            expect(json.loads(self._lines())["result"]["protocolVersion"], LEGACY)
            self._send(INITIALIZED + b"\n")

    def _send(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def _lines(self):
        chunks = [self._rest]
        while chunk := os.read(self.process.stdout.fileno(), 2**16):
            lines, newline, rest = chunk.rpartition(b"\n")
            if newline:
                self._rest = rest
                return b"".join([*chunks, lines])
            chunks.append(chunk)
        raise EOFError("the server closed its output")

    def add(self, in_flight, seconds):
        """Keep `in_flight` calls going, and return calls per second. Zero seconds is one batch."""
        waiting, done, free = set(), 0, in_flight
        start = time.perf_counter()
        while free or waiting:
            if free:
                ids = list(itertools.islice(self._ids, free))
                waiting.update(ids)
                self._send(b"".join([self._add % (id, id) for id in ids]))
            answers = _answers(self._lines())
            for answer in answers:
                waiting.remove(answer.id)
                result, total = answer.result, answer.id + 1
                expect(
                    (result.content[0].text, result.structured_content, result.is_error),
                    (str(total), {"result": total}, False),
                )
            done += len(answers)
            free = len(answers) if time.perf_counter() - start < seconds else 0
        return done / (time.perf_counter() - start)

    def echo(self, text, seconds):
        """Echo the text, one call at a time, and return calls per second."""
        head, tail = call_template("echo", {"text": text}, self._era).split(NUMBER.encode(), 1)
        elapsed = 0  # Without the driver's own building and checking, which at this size count.
        for done, id in enumerate(self._ids, 1):
            request = b"%b%d%b\n" % (head, id, tail)
            start = time.perf_counter()
            self._send(request)
            line = self._lines()
            elapsed += time.perf_counter() - start
            [answer] = _answers(line)
            expect((answer.id, answer.result.content[0].text), (id, text))
            if elapsed >= seconds:
                return done / elapsed


@contextmanager
def drive(command, era="modern"):
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield StdioDriver(process, era)
        finally:
            process.kill()


def prose(size):
    """ASCII text of this many bytes, with a line break to escape now and then."""
    line = "The quick brown fox jumps over the lazy dog, and then it runs back to its den.\n"
    return (line * (size // len(line) + 1))[:size]
