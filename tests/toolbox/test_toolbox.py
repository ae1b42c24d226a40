import re

import pytest
import trio

from trio_mcp import (
    ApprovalError,
    CapabilityError,
    Context,
    HTTPError,
    InvalidParamsError,
    ProtocolError,
    Server,
    Toolbox,
    ToolError,
    TransportError,
    testing,
    types,
)


def notes():
    server = Server("notes", instructions="Be brief.")
    server.ran = []

    @server.tool(read_only=True)
    async def total(ids: list[int], note: str | None = None, times: int = 3) -> str:
        server.ran.append("total")
        return f"{sum(ids) * times} {note}"

    @server.tool(destructive=True)
    async def purge() -> str:
        server.ran.append("purge")
        return "purged"

    @server.tool
    async def fail() -> str:
        raise ToolError("No luck.")

    return server


class Flaky:
    """A source whose one tool raises each of `errors` and then works."""

    instructions = None

    def __init__(self, *errors, name="t", schema=None):
        hints = types.ToolAnnotations(read_only_hint=True, idempotent_hint=True)
        self.tools = [types.Tool(name, schema or {"type": "object"}, annotations=hints)]
        self.errors, self.times = list(errors), []

    async def list_tools(self, refresh=False):
        return self.tools

    async def call_tool(self, name, arguments, check, forward_to):
        self.times.append(trio.current_time())
        if self.errors:
            raise self.errors.pop(0)
        return types.CallToolResult([types.TextContent(name)])


async def test_local_and_remote_tools_take_the_same_call(era):
    def double(n: int) -> int:
        return 2 * n

    toolbox = Toolbox()
    toolbox.add(double)
    async with testing.connect(notes(), era=era) as client:
        await toolbox.add_from(client, prefix="n", exclude={"fail"})
        assert [tool.name for tool in toolbox] == ["double", "n_total", "n_purge"]
        assert (await toolbox.call("double", {"n": "21"})).text == "42"
        slips = {"ids": "[4,5]", "note": "[4,5]", "times": None}
        assert (await toolbox.call("n_total", slips)).text == "27 [4,5]"
        assert (await toolbox.call("n_total", '{"ids": [1]}')).text == "3 None"
        assert toolbox.instructions == "Tools named n_*:\nBe brief."


@pytest.mark.parametrize(
    ("name", "arguments", "error", "words"),
    [
        ("total", {"ids": [1], "nite": "x"}, InvalidParamsError, "nite"),
        ("total", {"ids": "many"}, InvalidParamsError, "ids"),
        ("total", '{"ids": [1', InvalidParamsError, "not a JSON object"),
        ("total", "[1]", InvalidParamsError, "not a JSON object"),
        ("nothing", {}, InvalidParamsError, "Unknown tool"),
        ("fail", "", ToolError, "No luck"),
    ],
)
async def test_what_a_model_could_put_right_is_raised_or_returned(name, arguments, error, words):
    toolbox = Toolbox()
    async with testing.connect(server := notes()) as client:
        await toolbox.add_from(client)
        with pytest.raises(error, match=words):
            await toolbox.call(name, arguments)
        result = await toolbox.call(name, arguments, check=False)
        assert result.is_error and words in result.text
        with trio.CancelScope() as scope:
            scope.cancel()
            await toolbox.call(name, arguments, check=False)
        assert scope.cancelled_caught and server.ran == []


async def test_a_local_exception_is_masked_and_kept_as_the_cause():
    async def leak() -> str:
        raise RuntimeError("dsn=secret")

    toolbox = Toolbox()
    toolbox.add(leak)
    with pytest.raises(ToolError) as caught:
        await toolbox.call("leak")
    assert "secret" not in str(caught.value)
    assert isinstance(caught.value.__cause__, RuntimeError)


async def test_a_clash_adds_nothing_and_suggests_a_prefix():
    toolbox = Toolbox()
    async with testing.connect(notes()) as client:
        await toolbox.add_from(client, include={"fail"})
        with pytest.raises(ValueError, match=r"'fail'.*prefix"):
            await toolbox.add_from(client)
        assert len(toolbox) == 1
        await toolbox.add_from(client, include=iter(["total"]))
        await toolbox.refresh(client)
        assert [tool.name for tool in toolbox] == ["fail", "total"]


@pytest.mark.parametrize(
    "options", [{"include": {"totl"}}, {"rules": {"totl": {"needs_approval": True}}}]
)
async def test_a_misspelt_name_in_the_options_is_refused(options):
    async with testing.connect(notes()) as client:
        with pytest.raises(ValueError, match="no tool named totl"):
            await Toolbox().add_from(client, **options)


@pytest.mark.parametrize("answer", [None, False, "yes", 1])
async def test_only_true_approves(answer):
    toolbox = Toolbox(approve=None if answer is None else lambda tool, arguments: answer)
    async with testing.connect(server := notes()) as client:
        await toolbox.add_from(client)
        with pytest.raises(ApprovalError, match="purge"):
            await toolbox.call("purge", check=False)
    assert server.ran == []


async def test_the_caller_has_the_last_word_on_approval(autojump_clock):
    asked = []

    async def approve(tool, arguments):
        asked.append((tool.name, arguments))
        await trio.sleep(600)  # A person's time is not the tool's.
        return True

    toolbox = Toolbox(approve=approve, timeout=5)
    async with testing.connect(server := notes()) as client:
        rules = {"purge": {"needs_approval": False}}
        await toolbox.add_from(client, needs_approval=True, rules=rules)
        await toolbox.call("purge")
        await toolbox.call("total", {"ids": "[1]"})
    assert asked == [("total", {"ids": [1]})]
    assert server.ran == ["purge", "total"]


async def test_a_deadline_cancels_the_remote_tool(era, autojump_clock):
    server, stopped = Server("slow"), trio.Event()

    @server.tool
    async def hang() -> str:
        try:
            await trio.sleep_forever()
        finally:
            stopped.set()

    toolbox = Toolbox(timeout=100)
    async with testing.connect(server, era=era) as client:
        await toolbox.add_from(client, timeout=2)
        with pytest.raises(ToolError, match="within 2 s"):
            await toolbox.call("hang")
        await stopped.wait()


async def test_the_budget_ends_calls():
    toolbox = Toolbox(max_calls=2)
    await toolbox.add_from(source := Flaky())
    results = [await toolbox.call("t", check=False) for _ in range(3)]
    assert [result.text for result in results] == ["t", "t", "The budget of 2 tool calls is spent"]
    assert len(source.times) == 2


@pytest.mark.parametrize(
    ("error", "retry_safe", "tries"),
    [
        (TransportError("cut"), False, 1),
        (TransportError("cut"), True, 3),
        (TransportError("refused", may_have_run=False), False, 3),
        (HTTPError(503, {}, ""), False, 1),
        (HTTPError(429, {}, ""), False, 3),
        (HTTPError(429, {"Retry-After": "3600"}, ""), True, 1),
        (HTTPError(404, {}, ""), True, 1),
        (ToolError("no"), True, 1),
    ],
)
async def test_only_what_is_retryable_and_safe_is_retried(error, retry_safe, tries, autojump_clock):
    toolbox = Toolbox()
    await toolbox.add_from(source := Flaky(*[error] * 5), retry_safe=retry_safe)
    with pytest.raises(type(error)):
        await toolbox.call("t")
    assert len(source.times) == tries


async def test_retries_back_off_and_heed_retry_after(autojump_clock):
    toolbox = Toolbox(retries=3)
    errors = TransportError("a"), TransportError("b"), HTTPError(429, {"Retry-After": "7"}, "")
    await toolbox.add_from(source := Flaky(*errors), retry_safe=True)
    assert (await toolbox.call("t")).text == "t"
    a, b, c, d = source.times
    assert 0 < b - a < c - b and d - c == pytest.approx(7)


async def test_following_keeps_the_options_and_what_was_removed(era, nursery):
    toolbox, changed = Toolbox(), trio.Event()
    async with testing.connect(server := notes(), era=era) as client:
        await nursery.start(
            lambda task_status: toolbox.follow(client, prefix="n", task_status=task_status)
        )
        toolbox.remove("n_purge")
        toolbox.watchers.append(changed.set)
        server.tools.remove("fail")
        server.tool(lambda: "new", name="new", destructive=True)
        await changed.wait()
        assert [tool.name for tool in toolbox] == ["n_total", "n_new"]
        assert toolbox["n_new"].needs_approval


@pytest.mark.parametrize("name", ["files/read.text", "é" * 3, "x" * 128, "plain-name_1"])
async def test_exported_names_are_accepted_by_the_apis_and_by_call(name):
    toolbox = Toolbox()
    await toolbox.add_from(Flaky(name=name))
    [openai], [anthropic] = toolbox.for_openai(), toolbox.for_anthropic()
    exported, schema = anthropic["name"], {"type": "object", "properties": {}}
    assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", exported)
    assert anthropic == {"name": exported, "description": "", "input_schema": schema}
    function = {"name": exported, "description": "", "parameters": schema}
    assert openai == {"type": "function", "function": function}
    assert (await toolbox.call(exported)).text == name
    with pytest.raises(ValueError, match="already"):
        await toolbox.add_from(Flaky(name=exported))


async def test_alternatives_at_the_root_are_flattened_for_export_and_still_checked():
    branches = [{"properties": {key: {"type": "string"}}, "required": [key]} for key in "ab"]
    toolbox = Toolbox()
    await toolbox.add_from(Flaky(schema={"type": "object", "oneOf": branches}))
    properties = {"a": {"type": "string"}, "b": {"type": "string"}}
    assert toolbox.for_anthropic()[0]["input_schema"] == {
        "type": "object",
        "properties": properties,
    }
    with pytest.raises(InvalidParamsError):
        await toolbox.call("t", {"a": "1", "b": "2"})


async def test_an_export_keeps_each_alternative_of_a_shared_field():
    cat, dog = ({"properties": {"kind": {"const": kind}}} for kind in ("cat", "dog"))
    schema = {"type": "object", "oneOf": [cat, {"$ref": "#/$defs/dog"}], "$defs": {"dog": dog}}
    await (toolbox := Toolbox()).add_from(Flaky(schema=schema))
    properties = toolbox.for_anthropic()[0]["input_schema"]["properties"]
    assert properties == {"kind": {"anyOf": [{"const": "cat"}, {"const": "dog"}]}}


@pytest.mark.parametrize(
    ("field", "value", "problem"),
    [
        ({"type": "string", "format": "uri"}, "https://a.invalid/Z\xfcrich", None),
        ({"type": "string", "pattern": r"^\w+$"}, "Jos\xe9", None),
        ({"type": "string", "pattern": r"^\w+$"}, "a b", "does not match"),
        ({"type": "object", "additionalProperties": {"type": "string"}}, {"B": None}, "null"),
        ({"type": "integer"}, "9007199254740993.0", "integer"),
        ({"anyOf": [{"type": "object", "required": ["zip"]}, {"type": "null"}]}, {}, "zip"),
    ],
)
async def test_a_remote_schema_is_read_as_its_server_would(field, value, problem):
    draft = "http://json-schema.org/draft-07/schema#"
    schema = {"$schema": draft, "type": "object", "properties": {"a": field}}
    [tool] = await Toolbox().add_from(Flaky(schema=schema))
    if problem is None:
        assert tool.prepare({"a": value}) == {"a": value}
    else:
        with pytest.raises(InvalidParamsError, match=problem):
            tool.prepare({"a": value})


@pytest.mark.parametrize("publish_gated", [False, True])
async def test_a_gateway_withholds_what_needs_approval(publish_gated):
    toolbox = Toolbox()
    async with testing.connect(server := notes()) as upstream:
        await toolbox.add_from(upstream)
        gateway = Server("gateway", tools=toolbox, publish_gated=publish_gated)
        async with testing.connect(gateway) as client:
            assert ("purge" in [tool.name for tool in await client.list_tools()]) == publish_gated
            if publish_gated:
                await client.call_tool("purge")
            else:
                with pytest.raises(InvalidParamsError, match="Unknown tool"):
                    await client.call_tool("purge")
    assert server.ran == ["purge"] * publish_gated


@pytest.mark.parametrize("upstream_era", testing.ERAS)
async def test_progress_questions_and_cancellation_pass_a_gateway(era, transport, upstream_era):
    server, names, stopped = Server("far"), [], trio.Event()

    @server.tool
    async def visit(ctx: Context) -> str:
        try:
            names.append(await ctx.elicit("Who?", str))
            await ctx.progress(1, 2, "half")
            await trio.sleep_forever()
        finally:
            stopped.set()

    def on_progress(*report):
        names.append(report)
        scope.cancel()

    can_ask = types.ClientCapabilities(elicitation=types.ElicitationCapability())
    toolbox = Toolbox()
    async with testing.connect(server, era=upstream_era, capabilities=can_ask) as upstream:
        await toolbox.add_from(upstream)
        gateway = Server("gateway", tools=toolbox)
        async with testing.connect(gateway, era=era, transport=transport, answers=["Bo"]) as client:
            with trio.CancelScope() as scope:
                await client.call_tool("visit", on_progress=on_progress)
            await stopped.wait()
    assert names == ["Bo", (1, 2, "half")]


async def test_a_toolbox_with_a_person_asks_before_its_own_destructive_tool():
    toolbox = Toolbox(approve=lambda tool, arguments: False)
    toolbox.add(lambda: "ran", name="wipe", destructive=True)
    toolbox.add(lambda: "ran", name="trusted", destructive=True, needs_approval=False)
    with pytest.raises(ApprovalError):
        await toolbox.call("wipe")
    assert (await toolbox.call("trusted")).text == "ran"
    async with testing.connect(Server("published", tools=toolbox)) as client:
        assert (await client.call_tool("wipe")).text == "ran"


def test_an_exported_property_keeps_what_a_reference_says_of_it():
    base = {"properties": {"n": {"type": "integer"}}}
    branch = {"$ref": "#/$defs/base", "properties": {"n": {"description": "How many"}}}
    schema, toolbox = {"type": "object", "$defs": {"base": base}, "allOf": [branch]}, Toolbox()
    toolbox.add(lambda n: n, name="count", input_schema=schema)
    properties = toolbox.for_anthropic()[0]["input_schema"]["properties"]
    assert properties == {"n": {"type": "integer", "description": "How many"}}


async def test_following_a_list_that_never_changes_only_adds_it():
    source, toolbox = Flaky(), Toolbox()

    def listen(tools):
        raise CapabilityError("It has no notifications.")

    source.listen = listen
    await toolbox.follow(source)
    assert "t" in toolbox


async def test_following_outlasts_a_clash(nursery, caplog):
    toolbox, changed = Toolbox(), trio.Event()
    own = toolbox.add(lambda: "own", name="new")
    async with testing.connect(server := notes()) as client:
        await nursery.start(toolbox.follow, client)
        toolbox.watchers.append(changed.set)
        server.tool(lambda: "theirs", name="new")
        await trio.testing.wait_all_tasks_blocked()
        assert "Keeping the tools as they were" in caplog.text
        server.tools.remove("new")
        server.tools.remove("fail")
        await changed.wait()
    assert (toolbox["new"], "fail" in toolbox) == (own, False)


async def test_a_remote_tool_with_an_unusable_schema_is_not_called():
    toolbox = Toolbox()
    await toolbox.add_from(source := Flaky(schema={"type": "object", "minProperties": "x"}))
    with pytest.raises(ProtocolError, match="Cannot check the arguments of 't'"):
        await toolbox.call("t")
    assert source.times == []


async def test_a_fault_in_a_source_is_not_taken_for_a_failure_of_its_tool():
    toolbox = Toolbox()
    await toolbox.add_from(Flaky(KeyError("bug")))
    with pytest.raises(KeyError):
        await toolbox.call("t", check=False)
