"""What a client makes of odd answers, and what it checks."""

import itertools
import math
from functools import partial

import pytest
import trio

import trio_mcp
from tests.client.helpers import (
    CANCELLED,
    Error,
    Fake,
    after,
    failure_of,
    in_turn,
    settle,
    text,
    tool,
    warnings_of,
)

CALL, LIST = "tools/call", "tools/list"


@pytest.mark.parametrize(
    "fields",
    [
        {"result": {"content": 7}},
        {"result": {"content": [{"type": "text"}]}},
        {"result": {"resultType": "riddle", "content": []}},
        {"result": {"resultType": "input_required"}},
        {"result": {"resultType": "task"}},
        {"result": []},
        {"result": None},
        {"error": "broken"},
        {"error": {"code": "x", "message": "y"}},
        {"jsonrpc": "1.0", "result": text("x")},
        {},
    ],
    ids=repr,
)
async def test_a_malformed_answer_fails_only_its_call(era, fields, autojump_clock):
    def answer(request):
        if request["params"]["name"] == "good":
            return after(1, text("fine"))(request)
        fake.send(id=request["id"], **fields)

    fake = Fake(era, {CALL: answer})
    async with fake.connect() as client, trio.open_nursery() as nursery:
        nursery.start_soon(failure_of, trio_mcp.ProtocolError, client.call_tool, "bad")
        assert (await client.call_tool("good")).text == "fine"
    assert None not in fake.methods


async def test_an_id_that_comes_back_as_a_string_finds_its_call(era):
    def answer(request):
        id, heard = str(request["id"]), {"progress": 1}
        fake.send(method="notifications/progress", params={"progressToken": id, **heard})
        fake.send(id=id, result=text("found"))

    progress = []
    async with (fake := Fake(era, {CALL: answer})).connect() as client:
        result = await client.call_tool("t", on_progress=lambda *args: progress.append(args))
    assert (result.text, progress) == ("found", [(1, None, None)])


@pytest.mark.parametrize("id_first", [True, False])
async def test_an_answer_past_the_limit_fails_its_call_and_names_the_limit(era, id_first):
    def answer(request):
        parts = [("id", request["id"]), ("result", text("x" * 5000))]
        fake.send(**dict(parts if id_first else parts[::-1]))

    async with (fake := Fake(era, {CALL: answer})).connect(max_message_size=2000) as client:
        with pytest.raises(trio_mcp.ProtocolError, match=r"2000 bytes \(max_message_size"):
            await client.call_tool("big")
        await client.ping()


@pytest.mark.parametrize(
    ("code", "kind", "retryable"),
    [
        (-32601, trio_mcp.CapabilityError, False),
        (-32021, trio_mcp.CapabilityError, False),
        (-32602, trio_mcp.InvalidParamsError, False),
        (-32600, trio_mcp.RemoteError, False),
        (-32603, trio_mcp.RemoteError, True),
    ],
)
async def test_an_error_answer_has_its_class(era, code, kind, retryable):
    async with (fake := Fake(era, {CALL: Error(code, {"why": 1})})).connect() as client:
        error = await failure_of(kind, client.call_tool, "t")
    assert (error.code, error.data, error.retryable) == (code, {"why": 1}, retryable)
    assert len(fake.find(CALL)) == 1


async def test_a_failure_that_the_tool_reports_raises_unless_check_is_false(era):
    async with Fake(era, {CALL: {**text("no luck"), "isError": True}}).connect() as client:
        error = await failure_of(trio_mcp.ToolError, client.call_tool, "t")
        assert (str(error), error.result.is_error) == ("no luck", True)
        assert (await client.call_tool("t", check=False)).is_error


@pytest.mark.parametrize("value", [math.nan, object()], ids=["NaN", "object"])
async def test_arguments_with_no_json_form_are_not_sent(era, value):
    async with (fake := Fake(era)).connect() as client:
        await failure_of(trio_mcp.EncodeError, client.call_tool, "t", {"x": value})
    assert CALL not in fake.methods


def pages(*cursors):
    """Page n holds the tool "tn", and names `cursors[n]` as the next."""

    def answer(request):
        cursor = request.get("params", {}).get("cursor")
        n = 0 if cursor is None else cursors.index(cursor) + 1
        return {"tools": [tool(f"t{n}")], "nextCursor": [*cursors, None][n]}

    return answer


async def names(client, **options):
    return [tool.name for tool in await client.list_tools(**options)]


async def test_every_page_is_listed_and_an_empty_cursor_is_a_cursor(era):
    async with Fake(era, {LIST: pages("a", "", "b")}).connect() as client:
        assert await names(client) == ["t0", "t1", "t2", "t3"]
        page = await client.list_page("tools", "a")
        assert (page.tools[0].name, page.next_cursor) == ("t1", "")


async def test_a_cursor_that_repeats_is_an_error_at_once(era):
    async with (fake := Fake(era, {LIST: pages("a", "b", "a")})).connect() as client:
        fake.script[LIST] = in_turn(*({"tools": [], "nextCursor": c} for c in "aba"))
        with pytest.raises(trio_mcp.ProtocolError, match="repeats the cursor 'a'"):
            await client.list_tools()


async def test_cursors_that_never_end_are_an_error_at_the_cap(era):
    numbers = itertools.count()
    fake = Fake(era, {LIST: lambda _: {"tools": [], "nextCursor": str(next(numbers))}})
    async with fake.connect() as client:
        with pytest.raises(trio_mcp.ProtocolError, match="max_pages"):
            await client.list_tools(max_pages=20)
    assert len(fake.find(LIST)) == 20


@pytest.mark.parametrize("then", ["again", "empty", "refused"])
async def test_only_a_legacy_server_may_end_a_list_with_an_empty_cursor(era, then):
    page = {"tools": [tool("t")], "nextCursor": ""}
    last = {"again": page, "empty": {**page, "tools": []}, "refused": Error(-32602)}[then]
    async with Fake(era, {LIST: in_turn(page, last)}).connect() as client:
        if era == "legacy":
            assert await names(client) == ["t"]
        else:
            await failure_of(trio_mcp.MCPError, client.list_tools)


@pytest.mark.parametrize(
    "bad",
    [{"name": "tenth"}, tool("tenth", description=7), tool("tenth", inputSchema={"type": "array"})],
)
async def test_one_malformed_tool_is_left_out_and_named(era, bad):
    good = [f"t{n}" for n in range(9)]
    listed = [*map(tool, good[:4]), bad, *map(tool, good[4:])]
    async with Fake(era, {LIST: {"tools": listed}}).connect() as client:
        assert await names(client) == good
        (warning,) = await warnings_of(client)
    assert "'tenth'" in warning


@pytest.mark.parametrize(
    ("result", "problem"),
    [
        ({"structuredContent": {"n": 1}}, None),
        ({"isError": True}, None),
        ({"structuredContent": {"n": "one"}}, "does not match its outputSchema"),
        ({}, "does not match its outputSchema"),
    ],
)
async def test_a_result_is_checked_against_a_known_output_schema(era, result, problem):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    script = {LIST: {"tools": [tool("t", outputSchema=schema)]}, CALL: {**text("x"), **result}}
    async with Fake(era, script).connect() as client:
        call = partial(client.call_tool, "t", check=False)
        await call()
        await client.list_tools()
        if problem:
            assert problem in str(await failure_of(trio_mcp.ProtocolError, call))
        else:
            assert (await call()).text == "x"


async def test_a_missing_capability_is_named_before_anything_is_sent(era):
    async with (fake := Fake(era, capabilities={})).connect() as client:
        await settle()
        before = len(fake.heard)
        for capability, use in [
            ("tools", partial(client.call_tool, "t")),
            ("tools", client.list_tools),
            ("prompts", partial(client.get_prompt, "p")),
            ("resources", partial(client.read_resource, "a://b")),
            ("resources", client.list_resource_templates),
            ("completions", partial(client.complete, "p", "a")),
            ("tools.listChanged", client.listen(tools=True).__aenter__),
            ("resources.subscribe", client.listen(uris=["a://b"]).__aenter__),
        ]:
            assert str(await failure_of(trio_mcp.CapabilityError, use)).endswith(capability)
    assert fake.heard[before:] == []


async def test_an_empty_object_declares_a_capability(era):
    async with Fake(era, {CALL: text("ran")}, capabilities={"tools": {}}).connect() as client:
        assert (await client.call_tool("t")).text == "ran"


async def test_a_list_is_reused_until_it_expires_changes_or_is_refreshed(autojump_clock):
    fake = Fake("modern", {LIST: {"tools": [tool("t")], "ttlMs": 5000}})
    async with fake.connect() as client:

        async def requests(**options):
            tools = await client.list_tools(**options)
            assert tools.pop().name == "t"
            return len(fake.find(LIST))

        assert await requests() == 1
        await trio.sleep(4.9)
        assert await requests() == 1
        await trio.sleep(0.2)
        assert await requests() == 2
        assert await requests(refresh=True) == 3
        fake.send(method="notifications/tools/list_changed")
        await settle()
        assert await requests() == 4
        await client.reset()
        assert await requests() == 5


@pytest.mark.parametrize("hint", [{}, {"ttlMs": 0}, {"ttlMs": -5}])
async def test_a_result_without_a_lifetime_is_not_reused(era, hint):
    async with (
        fake := Fake(era, {"resources/read": {"contents": [], **hint}})
    ).connect() as client:
        for _ in range(2):
            await client.read_resource("a://b")
    assert len(fake.find("resources/read")) == 2


async def test_an_answer_that_crossed_a_change_is_not_reused():
    def answer(request):
        fake.send(method="notifications/resources/updated", params={"uri": "a://b"})
        return {"contents": [], "ttlMs": 5000}

    async with (fake := Fake("modern", {"resources/read": answer})).connect() as client:
        for _ in range(2):
            await client.read_resource("a://b")
    assert len(fake.find("resources/read")) == 2


async def test_a_server_that_asks_for_nothing_for_ever_is_given_up(autojump_clock):
    async with Fake(
        "modern", {CALL: {"resultType": "input_required", "requestState": "s"}}
    ).connect() as client:
        await failure_of(trio_mcp.ProtocolError, client.call_tool, "t")


async def test_a_dead_wire_fails_a_call_that_is_between_two_polls(autojump_clock):
    task = {"resultType": "task", "taskId": "1", "status": "working", "pollIntervalMs": 600_000}
    task |= {"createdAt": "2026-01-01T00:00:00Z", "lastUpdatedAt": "2026-01-01T00:00:00Z"}
    fake = Fake("modern", {CALL: {**task, "ttlMs": None}})
    async with fake.connect() as client, trio.open_nursery() as nursery:
        nursery.start_soon(failure_of, trio_mcp.TransportError, client.call_tool, "t")
        await settle()
        fake.end.sink.close()
    assert trio.current_time() == 0


async def test_a_legacy_server_gets_an_answer_to_each_request():
    async with (fake := Fake("legacy")).connect(on_elicit=lambda _: True):
        fake.send(id="ping", method="ping")
        fake.send(id="unknown", method="no/such")
        fake.send(id="undeclared", method="roots/list")
        fake.send(id="malformed", method="elicitation/create", params={"message": 7})
        await settle()
    answers = {m["id"]: m.get("error", {}).get("code") for m in fake.heard if "method" not in m}
    assert answers == {"ping": None, "unknown": -32601, "undeclared": -32601, "malformed": -32602}


async def test_silence_fails_a_call_and_cancels_it(era, autojump_clock):
    async with (fake := Fake(era, {CALL: None, LIST: None})).connect(idle_timeout=5) as client:
        for use in (partial(client.call_tool, "t"), client.list_tools):
            assert "idle_timeout" in str(await failure_of(trio_mcp.TransportError, use))
        assert trio.current_time() == 10
        await client.ping()
    assert len(fake.find(CANCELLED)) == 2
