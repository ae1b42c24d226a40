import pytest
import trio
import trio.testing

from tests.server.wire import META, raw
from trio_mcp import (
    CapabilityError,
    Context,
    Elicit,
    InvalidParamsError,
    Limits,
    MemoryStore,
    RateLimit,
    RemoteError,
    RPCError,
    Server,
    ToolError,
    testing,
)


class Job:
    def __init__(self, **options):
        self.server = Server("jobs", **options)
        self.started, self.release, self.stopped = trio.Event(), trio.Event(), trio.Event()
        self.server.tool(self.work, task=True)

    async def work(self, ctx: Context, size: int = 0) -> str:
        try:
            await ctx.progress(1, 2, "halfway")
            self.started.set()
            await self.release.wait()
            return "done" + " " * size
        finally:
            self.stopped.set()


async def test_call_tool_follows_a_task_and_a_legacy_client_just_waits(connect, era):
    job, wire, messages = Job(), testing.Recorder(), []

    def on_progress(progress, total, message):
        messages.append(message)
        job.release.set()

    async with connect(job.server, on_wire=wire) as client:
        assert (await client.call_tool("work", on_progress=on_progress)).text == "done"
    assert messages == ["halfway"]
    assert bool(wire.find("tasks/get")) == (era == "modern")


@pytest.mark.parametrize("scope_encloses_connect", [False, True])
async def test_a_cancel_scope_becomes_tasks_cancel(transport, scope_encloses_connect):
    job, wire = Job(), testing.Recorder()
    inner, outer = trio.CancelScope(), trio.CancelScope()
    scope = outer if scope_encloses_connect else inner
    async with job.server.running():
        with outer:
            async with testing.connect(job.server, transport=transport, on_wire=wire) as client:
                with inner:
                    await client.call_tool("work", on_progress=lambda *_: scope.cancel())
        await job.stopped.wait()
    assert len(wire.find("tasks/cancel")) == 1


async def test_a_caller_can_leave_and_its_user_alone_can_come_back(transport):
    job = Job()
    async with job.server.running():
        async with testing.connect(job.server, transport=transport, user="ann") as client:
            id = (await client.start_tool("work")).id
        for is_finished in (False, True):
            async with testing.connect(job.server, transport=transport, user="bob") as client:
                for action in (client.task(id).status, client.task(id).cancel):
                    with pytest.raises(InvalidParamsError, match="unknown"):
                        await action()
            async with testing.connect(job.server, transport=transport, user="ann") as client:
                assert await client.task(id).status() == ("completed" if is_finished else "working")
                job.release.set()
                assert (await client.task(id).result()).text == "done"


async def test_leaving_result_does_not_cancel_but_cancel_does():
    job = Job()
    async with testing.connect(job.server) as client:
        task = await client.start_tool("work")
        with trio.CancelScope() as scope:
            await task.result(on_progress=lambda *_: scope.cancel())
        assert await task.status() == "working"
        await task.cancel()
        with pytest.raises(ToolError, match="cancelled"):
            await task.result()
        assert job.stopped.is_set()


async def test_start_tool_takes_an_immediate_answer_too(server, connect):
    server.tool(lambda: "now", name="quick")
    async with connect(server) as client:
        task = await client.start_tool("quick")
        assert (task.id, await task.status()) == (None, "completed")
        assert (await task.result()).text == "now"


async def test_a_task_takes_its_answers_one_at_a_time(server):
    @server.tool(task=True)
    async def pair(ctx: Context) -> list[int]:
        return await ctx.ask(Elicit("a", int, key="a"), Elicit("b", int, key="b"))

    async def answer(key, value):
        answers = {key: {"action": "accept", "content": {"value": value}}}
        await wire.request("tasks/update", taskId=id, inputResponses=answers)
        await trio.testing.wait_all_tasks_blocked()
        return await wire.request("tasks/get", taskId=id)

    async with raw(server) as wire:
        id = (await wire.call("pair", {}))["taskId"]
        assert list((await answer("never asked", 0))["inputRequests"]) == ["a", "b"]
        assert list((await answer("b", 2))["inputRequests"]) == ["a"]
        assert (await answer("b", 9))["status"] == "input_required"
        assert (await answer("a", 1))["result"]["structuredContent"] == {"result": [1, 2]}


async def test_a_call_can_ask_first_and_then_detach_and_ask_again(server, transport):
    @server.tool(requires=["tasks"])
    async def slow(ctx: Context) -> list[str]:
        first = await ctx.elicit("First?", str)
        await ctx.detach()
        return [first, await ctx.elicit("Second?", str)]

    wire = testing.Recorder()
    async with testing.connect(server, transport=transport, answers="ab", on_wire=wire) as client:
        assert (await client.call_tool("slow")).text == '["a","b"]'
    assert (len(wire.find("tools/call")), len(wire.find("tasks/update"))) == (2, 1)
    async with testing.connect(server, era="legacy") as client:
        with pytest.raises(CapabilityError, match="tasks"):
            await client.call_tool("slow")


async def test_failures_keep_their_kind(server):
    @server.tool(task=True)
    def fail(how: str):
        raise {"tool": ToolError("No."), "rpc": RPCError(7, "Seven"), "bug": KeyError("secret")}[
            how
        ]

    async with testing.connect(server) as client:
        with pytest.raises(ToolError, match=r"No\."):
            await client.call_tool("fail", {"how": "tool"})
        with pytest.raises(ToolError, match=r"^fail failed with an internal error$"):
            await client.call_tool("fail", {"how": "bug"})
        task = await client.start_tool("fail", {"how": "rpc"})
        with pytest.raises(RemoteError, match="Seven"):
            await task.result()
        assert await task.status() == "failed"


async def test_tasks_are_capped_and_expire(autojump_clock):
    job = Job(limits=Limits(max_tasks=1, task_ttl=60))
    async with testing.connect(job.server) as client:
        task = await client.start_tool("work")
        with pytest.raises(RemoteError, match="limit 1"):
            await client.start_tool("work")
        for _ in range(3):
            await trio.sleep(50)
            assert await task.status() == "working"
        await job.stopped.wait()
        await trio.sleep(1)
        assert (await task.status(), job.server.statistics().tasks) == ("cancelled", 0)
        await trio.sleep(60)
        with pytest.raises(InvalidParamsError, match="expired"):
            await task.status()


async def test_a_result_that_the_store_cannot_take_is_still_served():
    job = Job(store=MemoryStore(max_size=2000))
    job.release.set()
    async with testing.connect(job.server) as client:
        assert len((await client.call_tool("work", {"size": 5000})).text) == 5004


async def test_task_requests_need_the_extension(server):
    meta = META | {"io.modelcontextprotocol/clientCapabilities": {}}
    async with raw(server) as wire:
        assert (await wire.request("tasks/get", taskId="x", _meta=meta))["code"] == -32021


async def test_a_call_that_detaches_between_two_rounds_keeps_its_result(autojump_clock):
    server = Server("impatient")

    @server.tool
    async def work(ctx: Context) -> str:
        with trio.move_on_after(1):
            await ctx.elicit("Really?", bool)
        await ctx.detach()
        return "done"

    async with raw(server) as wire:
        asked = await wire.call("work", {})
        await trio.sleep(2)
        task = await wire.call("work", {}, asked, {})
        ended = await wire.request("tasks/get", taskId=task["taskId"])
    assert ended["result"]["content"][0]["text"] == "done"


async def test_a_task_reports_the_same_progress_in_both_eras(server, connect):
    heard, steps = trio.Event(), []

    @server.tool(task=True)
    async def work(ctx: Context) -> None:
        await ctx.progress(50, 100)
        await heard.wait()

    async with connect(server) as client:
        await client.call_tool("work", on_progress=lambda *step: (steps.append(step), heard.set()))
    assert steps == [(50, 100, None)]


async def test_what_a_task_logs_goes_to_the_servers_own_log(server, caplog):
    @server.tool(task=True)
    async def work(ctx: Context) -> None:
        await ctx.log("error", "3 rows were skipped")

    async with testing.connect(server) as client:
        await client.call_tool("work")
    assert [(r.levelname, "3 rows" in r.message) for r in caplog.records] == [("ERROR", True)]


async def test_a_task_is_followed_through_polls_that_fail(autojump_clock):
    failures = [RPCError(-32603, "The store is away")] * 3

    async def flaky(ctx, call_next):
        if ctx.method == "tasks/get" and failures:
            raise failures.pop()
        return await call_next(ctx)

    server = Server("flaky", middleware=[flaky])
    server.tool(lambda: "done", name="work", task=True)
    async with testing.connect(server) as client:
        assert (await client.call_tool("work")).text == "done"
    assert not failures


async def test_a_running_task_is_polled_and_cancelled_past_the_rate_limit(mock_clock):
    server, stopped = Server("limited", middleware=[RateLimit(1, burst=2)]), trio.Event()

    @server.tool(task=True)
    async def work() -> None:
        try:
            await trio.sleep_forever()
        finally:
            stopped.set()

    async with testing.connect(server) as client:
        task = await client.start_tool("work")
        assert [await task.status() for _ in range(5)] == ["working"] * 5
        with pytest.raises(RPCError, match="Too many requests"):
            await client.task("unknown").status()
        await task.cancel()
        await stopped.wait()
