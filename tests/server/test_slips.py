"""Slips of a server's author or of a model, which must not end in a leak or a wrong call."""

import dataclasses
import itertools
import json
import math
import pathlib
import threading
from contextlib import asynccontextmanager
from typing import Annotated, TypedDict

import msgspec
import pydantic
import pytest
import trio

import trio_mcp
from tests.server.wire import META, raw
from trio_mcp import Context, EncodeError, RemoteError, Server, ToolError, testing, types


@dataclasses.dataclass
class Public:
    name: str


@dataclasses.dataclass
class Private(Public):
    password: str


class Row(TypedDict):
    name: str


class Cat(msgspec.Struct, tag=True):
    name: str


class Safe(msgspec.Struct, tag=True):
    password: str


class Tree(msgspec.Struct):
    name: str
    children: list[Tree] = []


@dataclasses.dataclass
class Limited:
    n: pydantic.PositiveInt


@dataclasses.dataclass
class Account:
    is_admin: bool = dataclasses.field(default=False, init=False)


ANN = {"name": "ann"}
MORE = ANN | {"password": "secret"}
CAT = {"type": "Cat"}
# A hint, a value with a field that it lacks, and the same without.
SHAPES = [
    (Public, MORE, ANN),
    (Row, MORE, ANN),
    (Public | None, MORE, ANN),
    (list[Row], [ANN, MORE], [ANN, ANN]),
    (dict[str, Row], {"a": MORE}, {"a": ANN}),
    (tuple[int, Row], [1, MORE], [1, ANN]),
    (Cat | Safe, CAT | MORE, CAT | ANN),
    (Tree, ANN | {"children": [MORE]}, ANN | {"children": [ANN]}),
]


def hinted(function, **hints):
    function.__annotations__ = hints
    return function


@pytest.mark.parametrize(
    ("hint", "value", "sent"), [*SHAPES, (Public | types.CallToolResult, Private("ann", "x"), ANN)]
)
async def test_fields_outside_the_return_hint_are_not_sent(server, hint, value, sent):
    function = hinted(lambda: value, **{"return": hint})
    server.tool(function, name="get")
    server.resource("a://b", name="get")(function)
    async with testing.connect(server) as client:
        result = await client.call_tool("get")
        assert json.loads(result.text) == sent
        assert result.structured_content in (sent, {"result": sent})
        assert json.loads((await client.read_resource("a://b")).text) == sent


@pytest.mark.parametrize(("hint", "wrong", "right"), SHAPES)
async def test_an_unknown_field_is_refused_at_any_depth(server, hint, wrong, right):
    server.tool(hinted(lambda given: "ran", given=hint), name="take")
    assert (await server.tools.call("take", {"given": right})).text == "ran"
    for given in (wrong, json.dumps(wrong)):
        result = await server.tools.call("take", {"given": given}, check=False)
        assert "unknown field `password`. The fields of" in result.text


async def test_a_method_sends_only_the_fields_of_its_return_hint(server):
    server.method("acme/get")(hinted(lambda: Private("ann", "x"), **{"return": Public}))
    async with testing.connect(server, era="legacy") as client:
        assert await client.request("acme/get") == ANN


async def test_a_plain_dict_takes_any_field(server):
    server.tool(hinted(lambda given: given, given=dict, **{"return": dict}), name="same")
    assert (await server.tools.call("same", {"given": MORE})).structured_content == MORE


async def test_over_http_a_caller_who_is_no_user_has_no_scopes(server, era, caplog):
    server.tool(lambda: "secret", name="admin", scopes=["admin"])
    async with testing.connect(server, era=era, transport="http") as client:
        assert await client.list_tools() == []
        assert "nobody has the scopes for admin" in caplog.text
        with pytest.raises(trio_mcp.InvalidParamsError, match="Unknown tool"):
            await client.call_tool("admin")
    async with testing.connect(server, era=era) as client:
        assert (await client.call_tool("admin")).text == "secret"


@pytest.mark.parametrize(
    "ask",
    [
        lambda ctx: ctx.elicit("Delete?", bool),
        lambda ctx: ctx.ask(trio_mcp.Elicit("Delete?", bool)),
    ],
)
async def test_a_question_that_is_not_awaited_is_no_yes(server, caplog, ask):
    @server.tool
    async def purge(ctx: Context) -> str:
        return "deleted" if ask(ctx) else "kept"

    assert (await server.tools.call("purge", check=False)).is_error
    assert "needs `await`" in caplog.text


async def test_a_plain_list_is_a_choice(server):
    @server.tool
    async def pick(ctx: Context) -> str:
        return await ctx.elicit("Which?", ["a", "b"])

    async with testing.connect(server, answers=["b", "c"]) as client:
        assert (await client.call_tool("pick")).text == "b"
        with pytest.raises(trio_mcp.InvalidParamsError, match="does not fit"):
            await client.call_tool("pick")


@pytest.mark.parametrize("value", [None, 5, types.CallToolResult("hello")])
async def test_a_text_tool_must_return_text(server, value):
    server.tool(hinted(lambda: value, **{"return": str}), name="say")
    assert (await server.tools.call("say", check=False)).is_error


async def test_a_mutable_default_is_fresh_in_each_call(server):
    @server.tool
    async def grow(items: list[int] = [1]) -> int:  # noqa: B006
        items.append(2)
        return len(items)

    assert [(await server.tools.call("grow")).text for _ in range(2)] == ["2", "2"]


async def test_middleware_can_fail_a_tool_call_and_must_return_a_result(caplog):
    async def layer(ctx, call_next):
        if ctx.method == "tools/call":
            raise ToolError("Not today")
        result = await call_next(ctx)
        return None if ctx.method == "tools/list" else result

    server = Server("layered", middleware=[layer])
    server.tool(lambda: 1, name="one")
    server.method("acme/nothing")(lambda: None)
    async with testing.connect(server) as client:
        assert (await client.call_tool("one", check=False)).text == "Not today"
        assert (await client.request("acme/nothing"))["resultType"] == "complete"
        with pytest.raises(RemoteError):
            await client.list_tools()
    assert "must return what `call_next` gave it" in caplog.text


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (hinted(lambda n: n, n=Annotated[int, pydantic.Field(ge=0)]), "msgspec.Meta"),
        (hinted(lambda n: n, n=list[pydantic.PositiveInt]), "msgspec.Meta"),
        (hinted(lambda n: n, n=Limited), "msgspec.Meta"),
        (hinted(lambda n=pydantic.Field(1, ge=0): n, n=int), "msgspec.Meta"),  # noqa: B008
        (hinted(lambda n: n, n=Public | Limited), "tag=True"),
        (hinted(lambda n: n, n=list[Account]), "is_admin"),
        (lambda self: None, "method of an instance"),
        (lambda ctx: None, "trio_mcp.Context"),
    ],
)
def test_a_function_that_would_be_misread_is_refused(server, function, named):
    with pytest.raises(TypeError, match=named):
        server.tool(function, name="f")


async def bare_lifespan(server):
    yield


@pytest.mark.parametrize(
    ("option", "value"),
    [
        *[("version", 1.0), ("auth", "token"), ("store", "redis://"), ("limits", {})],
        *[("tools", [print]), ("middleware", print), ("lifespan", bare_lifespan)],
    ],
)
def test_a_server_option_of_the_wrong_type_is_named(option, value):
    with pytest.raises(TypeError, match=f"`{option}`"):
        Server("s", **{option: value})


@pytest.mark.parametrize("options", [{"timeout": "5"}, {"timeout": -1}, {"read_only": "yes"}])
def test_a_wrong_tool_option_is_named(server, options):
    with pytest.raises((TypeError, ValueError), match=f"`{next(iter(options))}`"):
        server.tool(lambda: 1, name="f", **options)


async def test_other_misuse_is_named(server):
    with pytest.raises(ValueError, match="needs a scheme"):
        server.resource("notes")(lambda: "")
    with pytest.raises(TypeError, match="`tls`"):
        await trio_mcp.serve_http(server, tls="cert.pem")
    with pytest.raises(TypeError, match="Unknown HTTP option: allowed_host"):
        trio_mcp.asgi_app(server, allowed_host="a")
    with pytest.raises(RuntimeError, match="serve_stdio"):
        server.run()


@pytest.mark.parametrize("field", ["name", "arguments"])
@pytest.mark.parametrize("rerun", [False, True])
async def test_bad_utf8_in_a_large_message_is_a_parse_error(server, field, rerun):
    async def echo(text: str, ctx: Context) -> str:
        return text

    server.tool(echo, rerun=rerun)
    text = msgspec.Raw(b'"%b\xff"' % (b"x" * 2**17))
    params = {"name": "echo", field: text if field == "name" else {"text": text}}
    async with raw(server) as wire:
        assert (await wire.request("tools/call", _meta=META, **params))["code"] == -32700


async def test_nan_is_found_beside_a_large_text(server):
    server.tool(lambda: 1, name="f")
    async with testing.connect(server) as client:
        with pytest.raises(EncodeError, match=r"arguments\.n"):
            await client.call_tool("f", {"text": "x" * 2**17, "n": [math.nan]})


async def test_the_lifespan_outlasts_the_thread_of_a_cancelled_call():
    steps, began, go_on = [], trio.Event(), threading.Event()

    @asynccontextmanager
    async def lifespan(server):
        yield
        steps.append("closed")

    server = Server("careful", lifespan=lifespan, limits=trio_mcp.Limits(grace=60))

    @server.tool
    def write() -> None:
        trio.from_thread.run_sync(began.set)
        go_on.wait()
        steps.append("written")

    async def call_and_leave():
        async with testing.connect(server) as client, trio.open_nursery() as calls:
            calls.start_soon(client.call_tool, "write")
            await began.wait()
            calls.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(call_and_leave)
        await began.wait()
        await trio.testing.wait_all_tasks_blocked()
        go_on.set()
    assert steps == ["written", "closed"]


@pytest.mark.parametrize("rerun", [False, True])
async def test_a_call_that_has_ended_cannot_ask(server, rerun):
    kept = []

    @server.tool(rerun=rerun)
    async def keep(ctx: Context) -> None:
        kept.append(ctx)

    async with testing.connect(server, answers=[True]) as client:
        await client.call_tool("keep")
        with pytest.raises(trio_mcp.CapabilityError, match=r"has ended|is running"):
            await kept[0].elicit("Still there?", bool)


async def test_a_rerun_whose_question_keeps_changing_fails_soon(server):
    numbers = itertools.count()

    @server.tool(rerun=True)
    async def restless(ctx: Context) -> str:
        return str(await ctx.elicit(f"Is it {next(numbers)}?", bool))

    async with testing.connect(server, answers=[True] * 3) as client:
        with pytest.raises(RemoteError, match="its question changes"):
            await client.call_tool("restless")


async def test_a_stateless_server_says_why_it_cannot_ask_a_legacy_client():
    server = Server("forgetful", stateless=True)

    @server.tool(rerun=True)
    async def confirm(ctx: Context) -> str:
        return str(await ctx.elicit("Sure?", bool))

    async with testing.connect(server, era="legacy", transport="http", answers=[True]) as client:
        with pytest.raises(trio_mcp.CapabilityError, match="stateless"):
            await client.call_tool("confirm")


@pytest.mark.parametrize("value", [{"a": math.nan}, pathlib.Path("notes.txt")])
async def test_a_resource_sends_no_stand_in_for_its_value(server, value):
    server.resource("a://b", name="b")(lambda: value)
    async with testing.connect(server) as client:
        with pytest.raises(RemoteError):
            await client.read_resource("a://b")
