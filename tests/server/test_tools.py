import dataclasses
import enum
import functools
import logging
import threading
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

import msgspec
import pytest
import trio

from trio_mcp import (
    CapabilityError,
    Context,
    InvalidParamsError,
    RemoteError,
    RPCError,
    Server,
    ToolError,
    User,
    testing,
    types,
)


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Point(msgspec.Struct):
    x: float
    y: float | None = None


@dataclasses.dataclass
class Shape:
    corners: list[Point]
    colour: Colour = Colour.RED


class Label(TypedDict):
    text: str


class Tree(msgspec.Struct):
    value: int
    children: list[Tree] = []


async def test_a_value_is_both_text_and_structured(server, connect):
    @server.tool
    async def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    async with connect(server) as client:
        [tool] = await client.list_tools()
        result = await client.call_tool("add", {"a": 1, "b": 2.0})
        assert (client.server_info.name, client.instructions) == ("test", "Be brief.")
    assert (tool.name, tool.description) == ("add", "Add two numbers.")
    assert tool.output_schema["properties"] == {"result": {"type": "integer"}}
    assert (result.text, result.structured_content) == ("3", {"result": 3})


@pytest.mark.parametrize(
    ("hint", "value", "text", "structured"),
    [
        (str, "é", "é", None),
        (None, None, "", None),
        (bool, True, "true", {"result": True}),
        (str | None, "a", "a", {"result": "a"}),
        (int | None, None, "null", {"result": None}),
        (list[str], ["a"], '["a"]', {"result": ["a"]}),
        (list[str], [], "[]", {"result": []}),
        (dict[str, int], {"a": 1}, '{"a":1}', {"a": 1}),
        (Point, Point(1.5), '{"x":1.5,"y":null}', {"x": 1.5, "y": None}),
        (Label, {"text": "t"}, '{"text":"t"}', {"text": "t"}),
        (Colour, Colour.BLUE, '"blue"', {"result": "blue"}),
        (Path, Path("a"), '"a"', {"result": "a"}),
        (Any, (1, 2), "[1,2]", {"result": [1, 2]}),
        (Any, {"a": None}, '{"a":null}', {"a": None}),
        (str, "cut \udc80", "cut \ufffd", None),
        (list[str], ["\udc80"], '["\ufffd"]', {"result": ["\ufffd"]}),
    ],
)
async def test_return_values_match_their_schema(server, era, hint, value, text, structured):
    @server.tool
    async def give() -> hint:
        return value

    async with testing.connect(server, era=era) as client:
        await client.list_tools()
        result = await client.call_tool("give")
    assert (result.text, result.structured_content) == (text, structured)


async def test_images_audio_and_resources_can_be_returned(server, connect):
    image = types.ImageContent.from_bytes(b"\x89PNG", "image/png")
    audio = types.AudioContent.from_bytes(b"RIFF", "audio/wav")
    contents = types.TextResourceContents("notes://a", "hello")
    link = types.ResourceLink("notes://a", "a")

    @server.tool
    async def media() -> list[str | types.ContentBlock]:
        return ["see", image, audio, contents, link]

    async with connect(server) as client:
        [tool] = await client.list_tools()
        result = await client.call_tool("media")
    assert tool.output_schema is None
    embedded = types.EmbeddedResource(contents)
    assert result.content == [types.TextContent("see"), image, audio, embedded, link]
    assert result.content[1].to_bytes() == b"\x89PNG"


@pytest.mark.parametrize(
    ("hint", "value", "named"),
    [
        (Point, Point(float("nan")), "result.x"),
        (list[Point], [Point(1), Point(1, float("inf"))], r"result\[1\].y"),
        (float, float("inf"), "`result` is not a finite"),
        (int, "three", "Expected `int`"),
        (int, True, "Expected `int`"),
    ],
)
async def test_a_result_that_breaks_its_schema_is_a_tool_error(server, hint, value, named):
    @server.tool
    async def give() -> hint:
        return value

    async with testing.connect(server) as client:
        with pytest.raises(ToolError, match=named):
            await client.call_tool("give")


async def test_schemas_have_a_plain_root_and_references_only_for_recursion(server):
    @server.tool
    async def draw(shape: Shape, label: Label, size: Annotated[int, msgspec.Meta(ge=1)] = 2):
        """Draw a shape.

        It is filled.

        Args:
            shape: What to draw.
            size: How large.
        """
        return f"{shape.colour} {shape.corners[0].x} {label['text']} {size}"

    @server.tool
    async def total(tree: Tree) -> int:
        return tree.value + sum([await total(child) for child in tree.children])

    async with testing.connect(server) as client:
        drawing, totalling = await client.list_tools()
        arguments = {"shape": {"corners": [{"x": 1}], "colour": "blue"}, "label": {"text": "t"}}
        assert (await client.call_tool("draw", arguments)).text == "Colour.BLUE 1.0 t 2"
        tree = {"value": 1, "children": [{"value": 2, "children": [{"value": 3}]}]}
        assert (await client.call_tool("total", {"tree": tree})).text == "6"
        with pytest.raises(ToolError, match=r">= 1 - at `\$.size`"):
            await client.call_tool("draw", arguments | {"size": 0})
    schema = drawing.input_schema
    assert drawing.description == "Draw a shape.\n\nIt is filled."
    assert (schema["type"], schema["required"]) == ("object", ["shape", "label"])
    assert "$ref" not in str(schema)
    assert schema["properties"]["shape"]["description"] == "What to draw."
    assert sorted(schema["properties"]["shape"]["properties"]["colour"]["enum"]) == ["blue", "red"]
    assert totalling.input_schema["type"] == "object"
    assert list(totalling.input_schema["$defs"]) == ["Tree"]


@pytest.mark.parametrize(
    ("arguments", "received"),
    [
        ({"ids": "[4,5]", "note": "[4,5]", "n": None}, [[4, 5], "[4,5]", 3]),
        ({"ids": [4.0, "5"], "note": None, "n": "7"}, [[4, 5], None, 7]),
        ({"ids": [], "note": "null"}, [[], "null", 3]),
    ],
)
@pytest.mark.parametrize("from_hints", [True, False])
async def test_arguments_are_repaired_only_where_they_fail(server, from_hints, arguments, received):
    properties = {
        "ids": {"type": "array", "items": {"type": "integer"}},
        "note": {"type": ["string", "null"]},
        "n": {"type": "integer"},
    }
    plain = {"type": "object", "properties": properties, "required": ["ids", "note"]}

    @server.tool(**({} if from_hints else {"input_schema": plain}))
    async def f(ids: list[int], note: str | None, n: int = 3):
        return [ids, note, n]

    async with testing.connect(server) as client:
        result = await client.call_tool("f", arguments)
    assert result.text == msgspec.json.encode(received).decode()


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"cuont": 1}, "unknown field `cuont`. The arguments are: count, mode"),
        ({"count": "many"}, r"Expected `int`, got `str` - at `\$.count`"),
        ({"count": 1.5}, "got `float`"),
        ({"count": True}, "got `bool`"),
        ({"mode": "loud"}, "'loud'"),
    ],
)
async def test_bad_arguments_are_a_tool_error_that_names_them(server, connect, arguments, named):
    @server.tool
    async def f(count: int = 0, mode: Literal["quiet"] = "quiet") -> str:
        return "ran"

    async with connect(server) as client:
        with pytest.raises(ToolError, match=named):
            await client.call_tool("f", arguments)
        assert (await client.call_tool("f")).text == "ran"


async def test_a_plain_schema_checks_input_and_output(server, connect):
    schema = {"type": "object", "properties": {"n": {"minimum": 1}}, "required": ["n"]}
    output = {"type": "object", "properties": {"n": {"maximum": 5}}}

    @server.tool(input_schema=schema, output_schema=output)
    async def echo(**arguments):
        return arguments

    async with connect(server) as client:
        [tool] = await client.list_tools()
        assert (tool.input_schema, tool.output_schema) == (schema, output)
        result = await client.call_tool("echo", {"n": 1, "x-y": 2})
        assert result.structured_content == {"n": 1, "x-y": 2}
        with pytest.raises(ToolError, match=r"minimum of 1 - at `\$.n`"):
            await client.call_tool("echo", {"n": 0})
        with pytest.raises(ToolError, match="output schema"):
            await client.call_tool("echo", {"n": 6})


@pytest.mark.parametrize("error", [RuntimeError("dsn=secret"), SystemExit("dsn=secret")])
@pytest.mark.parametrize("kind", ["async", "thread", "context"])
async def test_an_unexpected_exception_is_masked_and_logged(server, era, caplog, error, kind):
    async def in_task():
        raise error

    def in_thread():
        raise error

    async def with_context(ctx: Context):
        raise error

    server.tool({"async": in_task, "thread": in_thread, "context": with_context}[kind], name="f")
    async with testing.connect(server, era=era) as client:
        result = await client.call_tool("f", check=False)
        await client.ping()
    assert result.is_error
    assert "secret" not in repr(result)
    assert [r.exc_info[1] for r in caplog.records if r.levelno == logging.ERROR] == [error]


async def test_tool_error_text_passes_even_out_of_a_nursery(server, connect):
    async def fail():
        raise ToolError("The folder is locked.")

    @server.tool
    async def nested():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(fail)

    async with connect(server) as client:
        with pytest.raises(ToolError, match=r"^The folder is locked\.$") as caught:
            await client.call_tool("nested")
    assert caught.value.result.is_error


async def test_clean_up_that_fails_during_a_cancellation_harms_nothing(server, connect):
    started, ended = trio.Event(), trio.Event()

    @server.tool
    async def messy(ctx: Context):
        try:
            started.set()
            await trio.sleep_forever()
        finally:
            ended.set()
            raise OSError("clean-up failed")

    async with connect(server) as client:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(client.call_tool, "messy")
            await started.wait()
            nursery.cancel_scope.cancel()
        await ended.wait()
        await client.ping()


async def test_a_deliberate_error_is_sent_but_an_upstream_one_is_not(server, connect):
    upstream = Server("upstream")

    @upstream.tool
    async def refuse():
        raise RPCError(4001, "Over quota", {"left": 0})

    @server.tool
    async def relay(what: str):
        async with testing.connect(upstream) as inner:
            await (inner.call_tool("refuse") if what == "error" else inner.list_prompts())

    server.tool(refuse)
    async with connect(server) as client:
        with pytest.raises(RemoteError) as caught:
            await client.call_tool("refuse")
        assert (caught.value.code, caught.value.data) == (4001, {"left": 0})
        for what in ("error", "capability"):
            with pytest.raises(ToolError, match="internal error"):
                await client.call_tool("relay", {"what": what})
        with pytest.raises(InvalidParamsError, match="Unknown tool: 'nothing'"):
            await client.call_tool("nothing")


async def test_plain_functions_run_in_threads_side_by_side(server, connect):
    barrier = threading.Barrier(3)

    @server.tool
    def meet() -> int:
        return barrier.wait()

    places = []

    async def call():
        places.append((await client.call_tool("meet")).text)

    async with connect(server) as client, trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(call)
    assert sorted(places) == ["0", "1", "2"]


async def test_methods_partials_and_wrapped_functions_are_tools(server):
    class Counter:
        async def __call__(self, n: int) -> int:
            return n + 1

        def double(self, n: int) -> int:
            return n * 2

    async def scale(n: int, by: int) -> int:
        return n * by

    @functools.wraps(scale)
    def wrapped(**arguments):
        return scale(**arguments)

    server.tool(Counter(), name="next")
    server.tool(Counter().double)
    server.tool(functools.partial(scale, by=3), name="triple")
    server.tool(wrapped)
    async with testing.connect(server) as client:
        calls = [("next", {}), ("double", {}), ("triple", {}), ("scale", {"by": 5})]
        texts = [(await client.call_tool(name, {"n": 4} | more)).text for name, more in calls]
        with pytest.raises(ToolError, match="unknown field `by`"):
            await client.call_tool("triple", {"n": 4, "by": 100})
    assert texts == ["5", "8", "12", "20"]


async def test_hints_are_published_and_do_not_gate_a_servers_own_tool(server, connect):
    @server.tool(destructive=True, idempotent=True, title="Purge", name="purge.all")
    async def purge() -> str:
        return "done"

    async with connect(server) as client:
        [tool] = await client.list_tools()
        assert (await client.call_tool("purge.all")).text == "done"
    assert tool.title == "Purge"
    assert tool.annotations == types.ToolAnnotations(destructive_hint=True, idempotent_hint=True)


@pytest.mark.parametrize("publish", [False, True])
async def test_a_tool_that_needs_approval_is_withheld_unless_published(publish):
    server = Server("gated", publish_gated=publish)
    server.tool(lambda: "ran", name="wipe", needs_approval=True)
    async with testing.connect(server) as client:
        assert len(await client.list_tools()) == publish
        if publish:
            assert (await client.call_tool("wipe")).text == "ran"
        else:
            with pytest.raises(InvalidParamsError, match="Unknown tool"):
                await client.call_tool("wipe")


async def test_scopes_filter_the_list_and_a_filtered_list_is_never_public():
    server = Server("scoped", cache_ttl=60, cache_scope="public")
    server.tool(lambda: "", name="read", scopes=["read"])
    server.tool(lambda: "", name="write", scopes="read write")
    async with testing.connect(server, user=User("ann", scopes={"read"})) as client:
        page = await client.list_page("tools")
        with pytest.raises(InvalidParamsError):
            await client.call_tool("write")
    assert ([tool.name for tool in page.tools], page.cache_scope) == (["read"], "private")


async def test_required_capabilities_are_checked_before_the_body_runs(server, connect):
    runs = []
    server.tool(lambda: runs.append(1), name="f", requires=["sampling"])
    async with connect(server) as client:
        with pytest.raises(CapabilityError, match="sampling") as caught:
            await client.call_tool("f")
    assert (caught.value.data, runs) == ({"requiredCapabilities": {"sampling": {}}}, [])


def _context_in_a_thread(ctx: Context): ...
def _variadic(*values: int): ...
def _keywords(**values: int): ...
def _opaque(lock: threading.Event): ...
def _opaque_result() -> threading.Event: ...
def _unresolved(value: Missing): ...  # noqa: F821
def _fine(): ...
def _generator():
    yield


@pytest.mark.parametrize(
    ("function", "options", "error", "named"),
    [
        (_context_in_a_thread, {}, TypeError, "async def"),
        (_variadic, {}, TypeError, "by name"),
        (_keywords, {}, TypeError, "input_schema"),
        (_opaque, {}, TypeError, "parameters of _opaque"),
        (_opaque_result, {}, TypeError, "return type"),
        (_unresolved, {}, TypeError, "Missing"),
        (_generator, {}, TypeError, "generator"),
        ("name", {}, TypeError, "keyword"),
        (_fine, {"name": "two words"}, ValueError, "not a tool name"),
        (_fine, {"name": "taken"}, ValueError, "already"),
        (_fine, {"readonly": True}, TypeError, "readonly"),
        (_fine, {"requires": ["magic"]}, ValueError, "magic"),
        (_fine, {"input_schema": {"type": "array"}}, ValueError, "object"),
        (_fine, {"input_schema": {"type": "object", "minProperties": "x"}}, ValueError, "schema"),
        (_fine, {"task": True, "rerun": True}, ValueError, "rerun"),
    ],
)
def test_misuse_is_refused_at_registration(server, function, options, error, named):
    server.tool(_fine, name="taken")
    with pytest.raises(error, match=named):
        server.tool(function, **options)


async def test_a_float_too_large_to_be_exact_is_not_taken_for_an_integer(server):
    @server.tool
    async def same(n: int) -> int:
        return n

    assert (await server.tools.call("same", '{"n": 2.0}')).text == "2"
    async with testing.connect(server) as client:
        arguments = {"n": msgspec.Raw(b"9007199254740993.0")}
        result = await client.call_tool("same", arguments, check=False)
    assert result.is_error
    assert "$.n" in result.text


async def test_a_list_of_blocks_may_be_empty(server):
    @server.tool
    async def pictures() -> list[types.ImageContent]:
        return []

    assert await server.tools.call("pictures") == types.CallToolResult([])


def test_a_callable_object_is_described_by_its_class(server):
    class Greeter:
        """Say hello."""

        async def __call__(self) -> str:
            return "hello"

    assert server.tools.add(Greeter()).definition.description == "Say hello."
