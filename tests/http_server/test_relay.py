"""Two workers in one process, on a store that can be made to fail."""

from functools import partial

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from tests.http_server.site import call, text_of
from trio_mcp import Context, MemoryStore, Server, TransportError, User, connect, serve_http
from trio_mcp.auth import StaticTokens


class Connection:
    """One worker's connection to the store."""

    def __init__(self, store):
        self.put, self.get, self._subscribe = store.put, store.get, store.subscribe
        self._publish, self.is_down = store.publish, False
        self.unheard = self.largest = 0

    async def subscribe(self, *args):
        if not self.is_down:
            with trio.CancelScope() as self.subscription:
                await self._subscribe(*args)
        raise TransportError("The store is away")

    async def publish(self, channel, message):
        if self.is_down:
            raise TransportError("The store is away")
        self.largest = max(self.largest, len(message))
        if self.unheard:
            self.unheard -= 1
            return False
        return await self._publish(channel, message)


@pytest.fixture
async def sessions(start, tools):
    """One session: at its own worker, and by way of the other."""
    store = MemoryStore()
    holder, other = [await start(tools.server(store=Connection(store))) for _ in range(2)]
    direct = await holder.session()
    return direct, other.using(**direct.headers)


async def pass_seconds(clock, seconds):
    for _ in range(seconds):
        await wait_all_tasks_blocked(0.005)
        clock.jump(1)


async def test_answers_streams_and_refusals_pass_between_workers(sessions, tools):
    _, relayed = sessions
    tools.release.set()
    text = "x" * 3 * 2**20
    assert text_of((await relayed.post(*call("echo", text=text))).json()) == text
    assert relayed.server.store.largest < 2**20
    progress, answer = await (await relayed.stream(*call("wait", text=text, before=1))).rest()
    assert (progress["params"]["progress"], text_of(answer)) == (0, text)
    assert (await relayed.using(accept="application/json").send("GET")).status_code == 406
    assert [(await relayed.send("DELETE")).status_code for _ in range(2)] == [200, 404]


async def test_a_worker_that_is_connecting_again_is_not_taken_for_dead(sessions):
    _, relayed = sessions
    relayed.server.store.unheard = 2
    assert (await relayed.post()).status_code == 200


async def test_a_task_that_was_reported_as_failed_is_stopped(nursery, mock_clock):
    store, stopped = MemoryStore(), []
    holder, other = (Server("a", store=Connection(store)) for _ in range(2))

    @holder.tool(task=True)
    async def hang(name: str) -> None:
        try:
            await trio.sleep_forever()
        finally:
            stopped.append(name)

    urls = [await nursery.start(serve_http, server) for server in (holder, other)]
    async with connect(urls[0]) as direct, connect(urls[1]) as relayed:
        asked, left = [await direct.start_tool("hang", {"name": n}) for n in ("asked", "left")]
        mock_clock.autojump_threshold = 0.05
        holder.store.is_down = True
        holder.store.subscription.cancel()
        assert await relayed.task(asked.id).status() == "failed"
        holder.store.is_down = False
        await trio.sleep(1)
        assert (await asked.status(), await left.status()) == ("failed", "working")
        assert stopped == ["asked"]
        other.store.unheard = 2
        assert await relayed.task(left.id).status() == "working"  # A new absence starts afresh.


async def test_a_relayed_request_has_the_same_user_and_time_to_finish(start, tools, nursery):
    store, stop, user = MemoryStore(), trio.Event(), User("ann", claims={"groups": ("a",)})
    servers = [tools.server(store=store, auth=StaticTokens({"t": user})) for _ in range(2)]

    @servers[0].tool
    async def last(ctx: Context) -> str:
        stop.set()
        await wait_all_tasks_blocked()
        assert (await relayed.post()).status_code == 404  # No new one is begun.
        return repr(ctx.user.claims)

    direct = await (await start(servers[0], stop=stop)).using(authorization="Bearer t").session()
    relayed = (await start(servers[1])).using(**direct.headers)
    assert text_of((await relayed.post(*call("last"))).json()) == repr(user.claims)


async def test_a_task_can_be_cancelled_while_its_worker_is_stopping(nursery):
    store, stop, stopped = MemoryStore(), trio.Event(), trio.Event()
    holder, other = (Server("a", store=store) for _ in range(2))

    @holder.tool(task=True)
    async def hang() -> None:
        try:
            await trio.sleep_forever()
        finally:
            stopped.set()

    @holder.tool
    async def last(id: str) -> None:
        stop.set()
        await wait_all_tasks_blocked()
        await relayed.task(id).cancel()
        await stopped.wait()

    urls = [await nursery.start(partial(serve_http, holder, stop=stop))]
    urls += [await nursery.start(serve_http, other)]
    async with connect(urls[0]) as direct, connect(urls[1]) as relayed:
        assert not (
            await direct.call_tool("last", {"id": (await direct.start_tool("hang")).id})
        ).text


async def test_a_quiet_relayed_stream_lasts(sessions, mock_clock):
    direct, relayed = sessions
    events = await relayed.get()
    await pass_seconds(mock_clock, 20)
    direct.server.list_changed("tools")
    assert (await events.next())["method"] == "notifications/tools/list_changed"


async def test_without_the_store_a_request_for_another_worker_gets_503(sessions):
    direct, relayed = sessions
    relayed.server.store.is_down = True
    response = await relayed.post()
    assert (response.status_code, "another worker" in response.text) == (503, True)
    assert (await direct.post()).status_code == 200


async def test_a_request_that_its_worker_gave_up_ends_though_others_go_on(
    sessions, tools, mock_clock, nursery
):
    direct, relayed = sessions
    statuses = []

    async def ask():
        response = await relayed.using(accept="application/json").post(*call("wait"))
        statuses.append(response.status_code)

    nursery.start_soon(ask)
    await tools.started.acquire()
    direct.server.store.is_down = True
    direct.server.list_changed("tools")
    await wait_all_tasks_blocked()
    direct.server.store.is_down = False
    events = await relayed.get()
    await pass_seconds(mock_clock, 9)
    assert statuses == [502]
    await events.close()
