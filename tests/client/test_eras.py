"""Era detection, against scripted servers. Those that exit are in tests/stdio."""

from contextlib import asynccontextmanager

import pytest
import trio

import trio_mcp
from tests.client.helpers import (
    CANCELLED,
    LEGACY,
    MODERN,
    Bench,
    Error,
    Fake,
    after,
    assert_alive,
    discovered,
    in_turn,
    initialized,
)
from trio_mcp.testing import Recorder, connect

DISCOVER = "server/discover"


def unsupported(*versions):
    return Error(-32022, {"supported": list(versions), "requested": MODERN})


@pytest.mark.parametrize(
    "reaction",
    [
        *map(Error, (-32601, -32602, -32600, -32603, -32000, 7)),
        {},
        [],
        discovered([LEGACY]),
        discovered(["2099-01-01"]),
        discovered([]),
    ],
    ids=repr,
)
async def test_an_answer_that_is_not_modern_leads_straight_to_initialize(reaction, autojump_clock):
    fake = Fake("legacy", {DISCOVER: reaction})
    async with fake.connect() as client:
        assert (client.era, client.protocol_version) == ("legacy", LEGACY)
    assert fake.methods == [DISCOVER, "initialize", "notifications/initialized"]
    assert trio.current_time() == 0


async def test_an_error_with_a_null_id_leads_straight_to_initialize(autojump_clock):
    error = {"code": -32600, "message": "Not initialized"}
    fake = Fake("legacy", {DISCOVER: lambda _: fake.send(id=None, error=error)})
    async with fake.connect() as client:
        assert (client.era, trio.current_time()) == ("legacy", 0)


async def test_silence_leads_to_initialize_after_the_probe_timeout(autojump_clock):
    fake = Fake("legacy", {DISCOVER: None})
    async with fake.connect(probe_timeout=7) as client:
        assert (client.era, trio.current_time()) == ("legacy", 7)
    assert CANCELLED not in fake.methods


@pytest.mark.parametrize(
    "to_initialize",
    [None, after(60, initialized()), after(27.5, Error(-32601)), unsupported(MODERN)],
    ids=["silence", "accepted later", "refused just before", "refused with -32022"],
)
async def test_a_slow_modern_server_connects_as_modern(to_initialize, autojump_clock):
    async def cold(request):
        await trio.sleep_until(30)
        return discovered()

    async with Fake("modern", {DISCOVER: cold, "initialize": to_initialize}).connect() as client:
        assert client.protocol_version == MODERN


async def test_a_slow_server_that_initialize_locked_connects_as_legacy(autojump_clock):
    replies = in_turn(discovered(), Error(-32600))

    async def discover(request):
        await trio.sleep_until(30)
        return replies(request)

    fake = Fake("legacy", {DISCOVER: discover, "initialize": after(29, initialized())})
    async with fake.connect() as client:
        assert client.era == "legacy"


async def test_our_server_does_not_lock_its_era_on_a_probe_or_a_fallback(autojump_clock):
    async def cold(ctx, call_next):
        await trio.sleep_until(30 + (ctx.method == "initialize"))
        return await call_next(ctx)

    wire = Recorder()
    async with connect(Bench(middleware=[cold]), on_wire=wire) as client:
        assert wire.find("initialize")
        await trio.sleep(5)
        assert client.era == "modern"
        await assert_alive(client)


async def test_an_unsupported_version_is_retried_once_even_with_the_same_one():
    fake = Fake("modern", {DISCOVER: in_turn(unsupported(MODERN), discovered())})
    async with fake.connect() as client:
        assert client.era == "modern"
    assert fake.methods == [DISCOVER, DISCOVER]


async def test_an_unsupported_version_leads_to_a_shared_legacy_one():
    script = {DISCOVER: unsupported("2025-06-18"), "initialize": initialized("2025-06-18")}
    async with (fake := Fake("legacy", script)).connect() as client:
        assert client.protocol_version == "2025-06-18"
    assert fake.find("initialize")[0]["params"]["protocolVersion"] == "2025-06-18"


@pytest.mark.parametrize(
    ("script", "theirs", "probes"),
    [
        ({DISCOVER: unsupported("2099-01-01")}, "2099-01-01", 1),
        ({DISCOVER: unsupported(MODERN)}, MODERN, 2),
        ({"initialize": initialized("1999-01-01")}, "1999-01-01", 1),
    ],
)
async def test_without_a_shared_version_the_error_lists_both_sides(script, theirs, probes):
    fake = Fake("legacy", script)
    with pytest.raises(trio_mcp.ProtocolError, match=f"server speaks.*{theirs}.*client.*{LEGACY}"):
        async with fake.connect():
            pass
    assert len(fake.find(DISCOVER)) == probes


async def test_a_pinned_era_sends_only_its_own_handshake():
    async with (fake := Fake("legacy")).connect(era="legacy"):
        assert DISCOVER not in fake.methods
    with pytest.raises(trio_mcp.ProtocolError, match=MODERN):
        async with (fake := Fake("legacy")).connect(era="modern"):
            pass
    assert fake.methods == [DISCOVER]


async def test_a_server_that_never_answers_is_given_up(autojump_clock):
    with pytest.raises(trio_mcp.TransportError, match="connect_timeout"):
        async with Fake("legacy", {DISCOVER: None, "initialize": None}).connect():
            pass


class Refusing:
    """A transport that fails the probe with `error`, and accepts `initialize`."""

    probe_timeout = 2

    def __init__(self, error):
        self.error, self.methods = error, []

    @asynccontextmanager
    async def open(self, connection):
        yield self

    async def request(self, outgoing):
        self.methods.append(outgoing.method)
        if outgoing.method == DISCOVER:
            raise self.error
        return trio_mcp.codec.Response(outgoing.id, trio_mcp.codec.encode(initialized()))

    async def notify(self, notification):
        pass


@pytest.mark.parametrize("status", [400, 404, 405, 406])
async def test_a_junk_http_4xx_leads_to_initialize(status):
    async with trio_mcp.connect(Refusing(trio_mcp.HTTPError(status, {}, "<html>"))) as client:
        assert client.era == "legacy"


@pytest.mark.parametrize(
    "error",
    [
        trio_mcp.AuthError("Sign in", status=401),
        *(trio_mcp.HTTPError(status, {}, "no") for status in (403, 429, 500, 503)),
        trio_mcp.TransportError("Connection refused", may_have_run=False),
    ],
    ids=str,
)
async def test_a_failure_of_the_wire_says_nothing_about_the_era(error):
    with pytest.raises(type(error), match=str(error)):
        async with trio_mcp.connect(target := Refusing(error)):
            pass
    assert target.methods == [DISCOVER]
