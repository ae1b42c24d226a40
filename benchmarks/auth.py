"""The same server, open and behind `JWTVerifier`, under wrk with 32 connections. The keys come from
a local issuer. The load uses one ES256 token, so its signature is checked once and then remembered,
as a real client's is. The second row is that check alone, in one process, on tokens never seen.
"""

import logging
import sys
import time
from contextlib import contextmanager

import trio

from benchmarks.harness import Row, Target, expect, wrk
from benchmarks.harness.servers import serving

SERVER = [sys.executable, "-m", "tests.auth.server"]


def run_issuer():
    from tests.auth import issuer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    return issuer.run_issuer()


@contextmanager
def open_calls():
    with serving(SERVER) as (url, _):
        yield wrk.load(url)


@contextmanager
def checked_calls():
    import httpx

    with run_issuer() as issuer, serving([*SERVER, "--issuer", issuer.url]) as (url, _):
        expect(httpx.post(url, json={}, trust_env=False).status_code, 401)
        token = issuer.sign("alice", url, scope="read")
        yield wrk.load(url, headers={"Authorization": f"Bearer {token}"})


@contextmanager
def first_checks():
    from trio_mcp.auth import JWTVerifier

    async def measure(seconds):
        verifier = JWTVerifier(issuer.url, "notes")
        await verifier.verify(issuer.sign("first", "notes"))
        tokens = [issuer.sign(str(n), "notes") for n in range(round(4000 * seconds))]
        start = time.perf_counter()
        for n, token in enumerate(tokens):
            expect((await verifier.verify(token)).id, str(n))
        return len(tokens) / (time.perf_counter() - start)

    with run_issuer() as issuer:
        yield lambda seconds: trio.run(measure, seconds)


def rows():
    sides = {"JWT": checked_calls(), "open": open_calls()}
    yield Row("JWT-checked calls", "calls/s", sides, [Target(0.7, "open")], effort=2)
    yield Row("First check of a token", "tokens/s", {"ES256": first_checks()}, [])
