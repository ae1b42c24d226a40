"""The same server in one process under wrk with 32 connections, with its state in memory and with
a Redis store on loopback. The health endpoint must show it connected before the load starts.
"""

import sys
from contextlib import contextmanager

from benchmarks.harness import Row, Target, expect, wrk
from benchmarks.harness.servers import serving
from tests import peers


def command(*options):
    return [sys.executable, "-m", "trio_mcp", "run", f"{peers.trio_server()[-1]}:server", *options]


@contextmanager
def in_memory():
    with serving(command()) as (url, _):
        yield wrk.load(url)


@contextmanager
def on_redis():
    import httpx

    store = [
        peers.need("redis-server"),
        "--bind",
        "127.0.0.1",
        "--save",
        "",
        "--logfile",
        "/dev/null",
    ]
    with serving(store) as (address, _):
        redis_url = address.replace("http", "redis").removesuffix("/mcp")
        with serving(command("--redis", redis_url)) as (url, _):
            health = httpx.get(url.replace("/mcp", "/health"), trust_env=False, timeout=30)
            expect(health.json()["store"], True)
            yield wrk.load(url)


def rows():
    sides = {"Redis": on_redis(), "memory": in_memory()}
    yield Row("Ordinary calls with Redis on", "calls/s", sides, [Target(0.9, "memory")], effort=2)
