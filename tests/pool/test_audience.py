"""Who hears the logs and notifications that a server behind the proxy sends to nobody by name."""

import math
import shlex
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trio

from tests.pool.test_proxy import proxy
from trio_mcp import RemoteError, connect, testing

PUPPET = shlex.join([sys.executable, str(Path(__file__).with_name("puppet_server.py"))])


def log(word, level="error"):
    return {"method": "notifications/message", "params": {"level": level, "data": word}}


def news(word):
    return {"method": "puppet/news", "params": {"data": word}}


@asynccontextmanager
async def hearing(target, era="legacy", **options):
    """A client, whose `until(word)` gives the words that it heard before that one."""
    send, words = trio.open_memory_channel(math.inf)

    async def until(last):
        heard = []
        while (word := await words.receive()) != last:
            heard.append(word)
        return heard

    async with connect(
        target,
        era=era,
        on_log=lambda params: send.send_nowait(params.data),
        on_notification=lambda method, params: send.send_nowait(params["data"]),
        **options,
    ) as client:
        client.until = until
        yield client


@pytest.fixture
def url():
    with proxy("http", PUPPET, "--era", "legacy") as url:
        yield url


@pytest.mark.parametrize("kind", [log, news])
async def test_what_is_said_during_a_call_reaches_its_caller_only(url, era, kind):
    async with hearing(url, era) as ada, hearing(url) as bo:
        await ada.request("work", {"say": [kind("a"), kind("b")]})
        with pytest.raises(RemoteError):
            await ada.request("fail", {"say": [kind("c"), kind("d")]})
        await bo.notify("idle", {"say": [news("end")]})
        assert await bo.until("end") == []
        assert await ada.until("d") == ["a", "b", "c"]


async def test_what_is_said_between_calls_reaches_each_session_at_its_level(url):
    async with hearing(url, log_level="debug") as ada, hearing(url, log_level="error") as bo:
        said = [log("fine", "debug"), log("bad"), news("same"), news("same"), news("end")]
        await ada.notify("idle", {"say": said})
        assert await ada.until("end") == ["fine", "bad", "same", "same"]
        assert await bo.until("end") == ["bad", "same", "same"]
        await bo.request("work", {"say": [log("fine", "debug"), log("end")]})
        assert await bo.until("end") == []


async def test_a_log_keeps_the_fields_that_the_proxy_does_not_know(url):
    said, wire = log("end"), testing.Recorder()
    said["params"]["colour"] = "red"
    async with hearing(url, on_wire=wire) as ada:
        await ada.notify("idle", {"say": [said]})
        await ada.until("end")
    assert [heard["params"] for heard in wire.find(said["method"])] == [said["params"]]


async def until_heard(client, method):
    while method not in (await client.request("work"))["heard"]:
        pass


async def test_what_may_belong_to_another_client_is_dropped(url, era):
    said, wire = {"say": [log("secret"), news("secret")]}, testing.Recorder()
    async with hearing(url, era, on_wire=wire) as ada, hearing(url, on_wire=wire) as bo:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(ada.request, "hang", {"say": [log("hanging")]})
            await ada.until("hanging")
            await bo.request("work", said)
            nursery.cancel_scope.cancel()
        await until_heard(bo, "notifications/cancelled")
        await bo.request("work", said)
        await bo.notify("idle", said)
        # Updates share the session's queue, so this one comes after anything that was let through.
        async with bo.listen(uris=["note://a"]) as changes:
            update = {"method": "notifications/resources/updated", "params": {"uri": "note://a"}}
            await bo.request("work", {"say": [update]})
            await anext(changes)
    assert "secret" not in str(wire.received)


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_a_client_with_several_calls_in_flight_still_hears(transport):
    with proxy(transport, PUPPET, "--era", "legacy") as target:
        async with hearing(target) as ada, trio.open_nursery() as nursery:
            nursery.start_soon(ada.request, "hang", {"say": [log("hanging")]})
            await ada.until("hanging")
            await ada.request("work", {"say": [log("a"), log("b"), log("end")]})
            assert await ada.until("end") == ["a", "b"]
            nursery.cancel_scope.cancel()


async def test_a_subscription_upstream_lasts_as_long_as_the_clients(url, era):
    async with connect(url, era=era) as client:
        with pytest.raises(RemoteError, match="4242"):
            async with client.listen(uris=["no://such"]):
                pass
        async with client.listen(uris=["note://a"]):
            assert "resources/unsubscribe" not in (await client.request("work"))["heard"]
        await until_heard(client, "resources/unsubscribe")
