"""Each command is timed from its start to its exit, with its output going to a pipe. Both call the
same trio-mcp server over HTTP, so only the command differs. `mcp`'s own command has no client, so
the peer there is FastMCP's. For `run`, each library serves its own file until the first answer.
"""

import subprocess
import sys
import time
from contextlib import nullcontext
from pathlib import Path

from benchmarks.harness import FASTMCP, MCP, OURS, Row, Target, WrongAnswer
from benchmarks.harness.servers import large_server, serving
from benchmarks.stdio_server import first_answer_ms
from tests import peers

ON_REQUEST = True


def command(name, *words):
    return [str(Path(sys.executable).with_name(name)), *map(str, words)]


def run_ms(words, expected):
    start = time.perf_counter()
    output = subprocess.run(words, capture_output=True, check=True).stdout
    elapsed = time.perf_counter() - start
    if expected.encode() not in output:
        raise WrongAnswer(f"no {expected!r} in {output[-300:]}")
    return 1000 * elapsed


def row(title, expected, verb, *words, targets=(), times=2):
    def side(*words):
        return nullcontext(lambda seconds: run_ms(command(*words), expected))

    theirs = "list" if verb == "inspect" else "call"
    sides = {OURS: side("trio-mcp", verb, *words), FASTMCP: side("fastmcp", theirs, *words)}
    targets = [Target(times, FASTMCP), *targets]
    return Row(title, "ms", sides, targets, lower_is_better=True, max_rounds=2)


def growth(size, make):
    """Ten times the input may take fifteen times as long, as in the other scenarios."""
    yield (small := make(size // 10, ()))
    yield make(size, [Target(0.067, small)])


def rows():
    def served(program, file):
        words = command(program, "run", peers.HERE / file)
        return nullcontext(lambda seconds: first_answer_ms(words))

    sides = {OURS: served("trio-mcp", "trio_server.py"), MCP: served("mcp", "mcp_server.py")}
    yield Row("run, to the first answer", "ms", sides, [Target(2, MCP)], True, max_rounds=3)

    with serving(large_server(OURS)) as (url, _):

        def table(size, targets):
            words = "call", url, "table", f"length={size}"
            return row(f"call, {size:,} rows", f"product {size - 1}", *words, targets=targets)

        def image(size, targets):
            words = "call", url, "image", f"mib={size}", "--json"
            return row(f"call --json, a {size} MiB image", "/f7/", *words, targets=targets, times=1)

        def progress(size, targets):
            words = "call", url, "count", f"steps={size}"
            return row(f"call, {size:,} progress reports", "done", *words, targets=targets)

        def tools(size, targets):
            run_ms(command("trio-mcp", "call", url, "stock", "kind=tools", f"count={size}"), "")
            last = f"search_{size - 1}"
            return row(f"inspect, {size:,} tools", last, "inspect", url, targets=targets)

        yield row("call", "42", "call", url, "add", "a=20", "b=22")
        yield row("read", "HELLO", "read", url, "shout://hello")
        yield from growth(10_000, table)
        yield from growth(20, image)
        yield from growth(10_000, progress)
        yield from growth(5000, tools)
        yield row("inspect --json, 5,000 tools", "search_4999", "inspect", url, "--json")
        yield row("call, among 5,000 tools", "42", "call", url, "add", "a=20", "b=22")
