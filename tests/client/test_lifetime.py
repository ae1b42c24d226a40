"""Opening, resetting and closing a client, and what comes out of its block."""

import gc
import inspect
import itertools
from contextlib import asynccontextmanager
from functools import partial

import pytest
import trio
import trio.testing

import trio_mcp
from tests.client.helpers import (
    Bench,
    End,
    Fake,
    Hold,
    assert_alive,
    cancel_when,
    channel_pair,
    failure_of,
    initialized,
    settle,
    tasks_below,
    text,
)
from trio_mcp import TransportError, codec
from trio_mcp.client.transport import SessionLost
from trio_mcp.testing import Recorder, connect


async def test_the_client_knows_its_server(era, transport):
    async with connect(Bench(instructions="Be kind"), era=era, transport=transport) as client:
        assert (client.server_info.name, client.server_info.version) == ("bench", "1.0")
        assert (client.era, client.instructions) == (era, "Be kind")
        assert bool(client.session_id) == ((era, transport) == ("legacy", "http"))


@pytest.mark.parametrize(
    ("target", "options", "kind"),
    [
        ("python server.py", {}, ValueError),
        (7, {}, TypeError),
        (Bench(), {"timeout": 5}, TypeError),
        (Bench(), {"era": "new"}, ValueError),
        (Bench(), {"on_wire": Hold().wait}, TypeError),
    ],
)
async def test_misuse_is_refused_at_once(target, options, kind):
    await failure_of(kind, trio_mcp.connect(target, **options).__aenter__)


@pytest.mark.parametrize(
    "error",
    [KeyError("x"), ExceptionGroup("mine", [KeyError("x")]), KeyboardInterrupt(), SystemExit(3)],
    ids=repr,
)
async def test_an_exception_leaves_the_block_as_it_was_raised(era, transport, error):
    with pytest.raises(type(error)) as caught:
        async with connect(Bench(), era=era, transport=transport):
            raise error
    assert repr(caught.value) == repr(error)
    assert caught.value.__context__ is None


async def interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("place", ["tool", "tool's nursery", "question", "log", "reader", "writer"])
async def test_ctrl_c_comes_out_bare_whichever_task_it_lands_in(era, place):
    server = Bench()

    @server.tool
    async def crash(nested: bool) -> None:
        if not nested:
            await interrupt()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(interrupt)

    class Interrupted(End):
        async def send(self, value):
            await (interrupt if place == "writer" and b"hold" in value else super().send)(value)

        async def receive(self):
            value = await super().receive()
            return await interrupt() if place == "reader" and b"alive" in value else value

    with pytest.raises(KeyboardInterrupt):
        if place in ("reader", "writer"):
            fake = Fake(era, {"tools/call": text("alive")})
            fake.target = Interrupted(fake.target.sink, fake.target.source)
            async with fake.connect() as client:
                await client.call_tool("hold")
        else:
            async with connect(server, era=era, on_elicit=interrupt, on_log=interrupt) as client:
                await client.call_tool(
                    *{"question": ["ask"], "log": ["chatter", {"count": 1}]}.get(
                        place, ["crash", {"nested": place != "tool"}]
                    )
                )
                await trio.sleep_forever()
    assert tasks_below() == []


async def test_a_closed_client_refuses_calls_for_good(era, transport):
    async with connect(Bench(), era=era, transport=transport) as client:
        pass
    for use in (client.ping, client.reset, client.listen(tools=True).__aenter__):
        error = await failure_of(TransportError, use)
        assert (error.retryable, error.may_have_run) == (False, False)
    await client.aclose()
    assert tasks_below() == []


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
async def test_clients_close_from_any_task_in_any_order(era, order):
    async with trio.open_nursery() as nursery:
        clients = [
            await nursery.start(partial(trio_mcp.run_client, Bench(), era=era)) for _ in order
        ]
        for step, n in enumerate(order):
            async with trio.open_nursery() as closers:
                closers.start_soon(clients[n].aclose)
                closers.start_soon(trio.aclose_forcefully, clients[n])
            for other in order[step + 1 :]:
                await assert_alive(clients[other])


@pytest.mark.parametrize("action", ["aclose", "reset"])
async def test_a_callback_may_close_or_reset_the_client(era, transport, action):
    async def on_elicit(params):
        await getattr(client, action)()
        await trio.sleep_forever()

    async with connect(Bench(), era=era, transport=transport, on_elicit=on_elicit) as client:
        await failure_of(TransportError, client.call_tool, "ask")
        if action == "reset":
            await assert_alive(client)


@pytest.mark.parametrize("passes", range(0, 40, 3))
async def test_closing_at_any_moment_of_a_reset_ends_it(era, passes):
    async def reset():
        try:
            await client.reset()
        except TransportError as error:
            assert not error.retryable

    async with connect(Bench(), era=era) as client, trio.open_nursery() as nursery:
        nursery.start_soon(reset)
        for _ in range(passes):
            await trio.lowlevel.checkpoint()
            assert client.session_id is None
        await client.aclose()
    assert not (await failure_of(TransportError, client.ping)).retryable


async def test_concurrent_resets_share_one_handshake_that_none_can_cancel(era, transport):
    server, wire = Bench(), Recorder()
    async with connect(server, era=era, transport=transport, on_wire=wire) as client:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(failure_of, TransportError, client.call_tool, "hold")
            await server.held.began.wait()
            nursery.start_soon(cancel_when, server.held.cancelled, client.reset)
            for _ in range(5):
                nursery.start_soon(client.reset)
            await server.held.cancelled.wait()
            await assert_alive(client)
        assert client.statistics().handshakes == 2
    assert len(wire.find("initialize" if era == "legacy" else "server/discover")) == 2
    events = [(event.kind, event.reason) async for event in client.events()]
    assert events[1::2] == [("disconnected", f"The client was {x}") for x in ("reset", "closed")]
    assert events[::2] == [("connected", f"Speaking revision {client.protocol_version}")] * 2


async def test_a_dead_wire_fails_calls_listeners_and_questions_at_once(era, autojump_clock):
    server, person, (ours, theirs) = Bench(), Hold(), channel_pair()

    async def listen():
        async with client.listen(tools=True) as changes:
            await anext(changes)

    async with trio.open_nursery() as outer:
        outer.start_soon(trio_mcp.serve_stream, server, theirs)
        async with trio_mcp.connect(ours, era=era, on_elicit=person.wait) as client:
            async with trio.open_nursery() as nursery:
                for use in ([listen], [client.call_tool, "hold"], [client.call_tool, "ask"]):
                    nursery.start_soon(failure_of, TransportError, *use)
                await settle()
                theirs.sink.close()
            assert (trio.current_time(), person.cancelled.is_set()) == (0, True)
            assert not (await failure_of(TransportError, client.ping)).may_have_run
    reasons = [event.reason async for event in client.events() if event.kind == "disconnected"]
    assert reasons == ["The server closed the connection"]


async def test_an_exception_in_a_given_channel_is_the_reason_that_calls_fail():
    class Broken(End):
        async def receive(self):
            raise RuntimeError("frayed")

    ours, _ = channel_pair()
    with pytest.raises(TransportError, match="frayed"):
        async with trio_mcp.connect(Broken(ours.sink, ours.source)):
            pass


async def test_a_target_that_is_slow_to_open_is_cancelled_at_once(autojump_clock):
    class Slow:
        @asynccontextmanager
        async def open(self, connection):
            yield await trio.sleep_forever()

    with trio.move_on_after(1):
        async with trio_mcp.connect(Slow()):
            pass
    assert trio.current_time() == 1


async def test_a_session_that_could_not_be_replaced_is_tried_for_again():
    replies = [
        initialized(),
        SessionLost("Gone", may_have_run=False),
        TransportError("Down"),
        initialized(),
        {},
    ]

    class Flaky:
        @asynccontextmanager
        async def open(self, connection):
            yield self

        async def request(self, outgoing):
            if isinstance(reply := replies.pop(0), Exception):
                raise reply
            return codec.Response(outgoing.id, codec.encode(reply))

        async def notify(self, notification):
            pass

    async with trio_mcp.connect(Flaky(), era="legacy") as client:
        assert str(await failure_of(TransportError, client.ping)) == "Down"
        await client.ping()
    assert replies == []


async def tcp_pair():
    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    async with listener:
        return await trio.testing.open_stream_to_socket_listener(listener), await listener.accept()


@pytest.mark.parametrize(
    "pair",
    [tcp_pair, trio.testing.memory_stream_pair, trio.testing.lockstep_stream_pair, channel_pair],
)
async def test_a_stream_or_channel_is_a_target_and_is_closed_with_the_client(era, pair):
    ours, theirs = await pair() if pair is tcp_pair else pair()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(trio_mcp.serve_stream, Bench(), theirs)
        async with trio_mcp.connect(ours, era=era) as client:
            large = "é\u2028" * 2**19
            assert (await client.call_tool("echo", {"text": large})).text == large
            await client.reset()
            await assert_alive(client)
    await failure_of(trio.ClosedResourceError, getattr(ours, "send_all", None) or ours.send, b"x")


async def test_every_public_async_method_checkpoints(era):
    server = Bench(cache_ttl=60)
    server.prompt(lambda: "text", name="p")
    server.resource("a://b", name="b")(lambda: "text")
    server.completion(lambda params: [])
    arguments = {
        "call_tool": ["echo"],
        "start_tool": ["echo"],
        "list_page": ["tools"],
        "read_resource": ["a://b"],
        "get_prompt": ["p"],
        "complete": ["p", "x"],
        "request": ["tools/list"],
        "notify": ["custom/news"],
        "set_roots": [[]],
    }
    async with connect(server, era=era, roots=[]) as client:
        task = await client.start_tool("echo")
        methods = [
            partial(method, *arguments.get(name, ()))
            for owner in (task, client)
            for name, method in inspect.getmembers(owner, inspect.iscoroutinefunction)
            if not name.startswith("_") and name != "aclose"
        ]
        assert len(methods) > 15
        for use in (*methods, client.events().__anext__, client.aclose):
            for _ in range(2):  # The second time, many come from the cache.
                with trio.testing.assert_checkpoints():
                    await use()


async def test_calls_leave_no_objects_behind(era):
    async def work():
        for _ in range(100):
            await client.call_tool("chatter", {"count": 1}, on_progress=lambda *_: None)
            await client.call_tool("ask")
            async with client.listen(tools=True), trio.open_nursery() as nursery:
                nursery.start_soon(client.call_tool, "hold")
                await settle()
                nursery.cancel_scope.cancel()
            await client.reset()
        await settle()
        gc.collect()
        return len(gc.get_objects())

    options = {"on_elicit": lambda _: None, "on_log": lambda _: None, "idle_timeout": 60}
    async with connect(Bench(), era=era, **options) as client:
        before = await work()
        # Each reset adds two events to a history that is bounded.
        assert await work() - before < 200 + 100
