"""Rare turns: misuse, malformed requests, a failing store, and a runtime that stops first."""

import msgspec
import pytest
import trio

from tests.server.wire import META, raw
from trio_mcp import (
    Context,
    InvalidParamsError,
    MemoryStore,
    RateLimit,
    RemoteError,
    RPCError,
    Server,
    ToolError,
    TransportError,
    testing,
    types,
)


async def nothing() -> None:
    pass


def twice(decorator):
    decorator(nothing)
    decorator(nothing)


@pytest.mark.parametrize(
    ("slip", "error", "named"),
    [
        (lambda _: Server("s", page_size=0), ValueError, "`page_size` must be at least 1"),
        (lambda _: Server("s", state_keys=["short"]), ValueError, "at least 32 characters"),
        (lambda _: RateLimit(0), ValueError, "must be positive"),
        (lambda server: twice(server.prompt), ValueError, "already a prompt named 'nothing'"),
        (lambda server: twice(server.resource("a://b")), ValueError, "already a resource a://b"),
        (lambda server: server.resource("a://b")("text"), TypeError, "Expected a function"),
        (lambda server: server.completion(nothing), TypeError, "one CompleteRequestParams"),
        (lambda server: server.run(host="::1"), TypeError, "host only applies to HTTP"),
    ],
)
def test_misuse_is_named(server, slip, error, named):
    with pytest.raises(error, match=named):
        slip(server)


async def test_malformed_requests_say_what_is_wrong(server):
    server.tool(nothing)
    server.prompt(nothing)
    server.resource("a://b")(nothing)
    server.completion(lambda params: [])
    future = META | {"io.modelcontextprotocol/protocolVersion": "2999-01-01"}
    plain = META | {"io.modelcontextprotocol/clientCapabilities": {}}
    completion = {"ref": {"type": "ref/prompt", "name": "x"}, "argument": {"name": "", "value": ""}}
    cases = [
        ("resources/read", {}, "`uri` is missing"),
        ("prompts/get", {}, "`name` is missing"),
        ("completion/complete", completion, "Unknown prompt: 'x'"),
        ("tools/call", {"name": 7}, "Expected `str | null`"),
        ("tools/call", {"name": 7, "_meta": future}, "Unsupported protocol version"),
        ("subscriptions/listen", {"notifications": {"taskIds": ["x"]}, "_meta": plain}, "tasks"),
    ]
    async with raw(server) as wire:
        for method, params, named in cases:
            assert named in (await wire.request(method, **params))["message"]
        assert (await wire.call("nothing", None))["content"] == []


async def test_prompts_and_resources_may_return_whole_results(server):
    contents = types.ResourceContents("a://other", "text")
    server.resource("a://whole")(lambda: types.ReadResourceResult([contents]))
    server.resource("a://one")(lambda: contents)
    server.resource("a://two")(lambda: [contents, contents])
    server.prompt(lambda: types.GetPromptResult([], "Mine"), name="whole")
    server.prompt(lambda: 7, name="number")
    async with testing.connect(server) as client:
        for name, count in [("whole", 1), ("one", 1), ("two", 2)]:
            assert (await client.read_resource(f"a://{name}")).contents == [contents] * count
        assert (await client.get_prompt("whole")).description == "Mine"
        with pytest.raises(RemoteError, match="Internal error"):
            await client.get_prompt("number")


async def test_a_removed_template_gives_way_to_the_next(server):
    server.resource("a://b/{x}")(lambda x: "near")
    async with testing.connect(server) as client:
        assert (await client.read_resource("a://b/c")).contents[0].text == "near"
        server.resource("a://{+x}")(lambda x: "far")
        assert (await client.read_resource("a://d")).contents[0].text == "far"
        server.remove_resource("a://b/{x}")
        assert (await client.read_resource("a://b/c")).contents[0].text == "far"
        server.remove_resource("a://{+x}")
        with pytest.raises(InvalidParamsError, match="not found"):
            await client.read_resource("a://b/c")


async def test_a_wrong_log_level_fails_the_call(server, caplog):
    @server.tool
    async def loud(ctx: Context):
        await ctx.log("warn", "x")

    async with testing.connect(server) as client:
        assert (await client.call_tool("loud", check=False)).is_error
    assert "'warn' is not a log level" in caplog.text


async def test_a_tool_error_in_middleware_refuses_other_methods_with_its_text():
    async def refuse(ctx, call_next):
        raise ToolError("Closed today")

    async with raw(Server("closed", middleware=[refuse])) as wire:
        assert await wire.request("tools/list") == {"code": -32603, "message": "Closed today"}


async def test_a_block_that_joined_a_runtime_is_cancelled_when_that_stops(server):
    async def join(task_status):
        async with server.running():
            task_status.started()
            await trio.sleep_forever()
        left.set()

    left = trio.Event()
    async with trio.open_nursery() as nursery, server.running():
        await nursery.start(join)
        assert len(list(server.runtimes)) == 1
    assert left.is_set()


class OneRecord(MemoryStore):
    """Gives the same record for every key, and is down while it has none."""

    record = None

    async def put(self, key, value, ttl):
        await self.get(key)
        self.record = value

    async def get(self, key):
        if self.record is None:
            raise TransportError("It is down")
        return self.record


async def test_a_task_says_what_is_wrong_with_its_store():
    server = Server("stored", store=(store := OneRecord()))
    server.tool(nothing, task=True)
    task = {"taskId": "x", "status": "working", "createdAt": "", "lastUpdatedAt": "", "ttlMs": 1}
    async with raw(server) as wire:
        assert (await wire.call("nothing", {}))["message"] == "Cannot start the task. It is down"
        assert server.statistics().tasks == 0
        for record, named in [
            (None, "Cannot look up the task. It is down"),
            ({"version": 2}, "stored in format 2, and this worker reads 1"),
            ({"version": 1, "owner": "ann", "task": task}, "unknown or has expired"),
            ({"version": 1, "owner": None, "task": task}, "stopped before its end"),
        ]:
            store.record = record and msgspec.json.encode(record)
            assert named in str(await wire.request("tasks/get", taskId="x"))


async def test_a_task_whose_result_has_no_json_form_fails(server):
    @server.tool(task=True)
    async def odd() -> types.CallToolResult:
        return types.CallToolResult([], meta={"value": object()})

    async with testing.connect(server) as client:
        task = await client.start_tool("odd")
        with pytest.raises(RPCError, match="Internal error"):
            await task.result()
        assert await task.status() == "failed"
