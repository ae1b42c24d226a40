"""Mistakes that people make at first, each refused at once in words that say what to do."""

import sys
from pathlib import Path

import httpx
import pytest

import trio_mcp
from tests.client.helpers import Bench, failure_of
from trio_mcp import HTTP, Stdio, connect

URL = "http://127.0.0.1:1/mcp"


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: connect(Path("server.py")), "pass Stdio"),
        (lambda: connect("localhost:8000/mcp"), "starts with http://"),
        (lambda: connect(URL, token="t"), "pass it to HTTP"),
        (lambda: connect(URL, timeout=5), "cancel scope"),
        (lambda: connect(URL, log_level="INFO"), "one of debug, info"),
        (lambda: connect(URL, on_elicit=True), "`on_elicit` takes a function"),
        (lambda: connect(URL, idle_timeout="5"), "`idle_timeout` takes a number"),
        (lambda: connect(HTTP(URL, auth="t")), "pass `token=`"),
        (lambda: connect(Stdio(["python", "server.py"])), "`command` and each of `args`"),
        (lambda: connect(Stdio("python", ["server.py", 8000])), "each of `args`"),
        (lambda: connect(Stdio("python", env={"KEY": None})), "KEY is a NoneType"),
        (lambda: connect(Stdio("python", stderr=sys.stderr)), "`stderr` takes a function"),
    ],
)
async def test_a_wrong_argument_is_named(make, words):
    with pytest.raises((TypeError, ValueError), match=words):
        async with make():
            pass


async def test_a_command_line_in_place_of_a_command_gets_a_hint():
    with pytest.raises(trio_mcp.TransportError, match="arguments go in `args`"):
        async with connect(Stdio("no-such-program server.py")):
            pass


def test_outside_trio_the_error_names_trio():
    with pytest.raises(RuntimeError, match=r"trio\.run"):
        connect(Bench()).__aenter__().send(None)


async def test_a_fault_in_an_auth_flow_is_a_plain_error():
    class Faulty(httpx.Auth):
        def auth_flow(self, request):
            yield {}["token"]

    with pytest.raises(trio_mcp.TransportError, match=r"KeyError.*token"):
        async with connect(HTTP(URL, auth=Faulty())):
            pass


@pytest.mark.parametrize("arguments", ['{"text": "a"}', ["ab"]])
async def test_arguments_must_be_a_mapping(arguments):
    async with connect(Bench()) as client:
        assert "mapping" in str(await failure_of(TypeError, client.call_tool, "echo", arguments))


def asking(kind):
    server = trio_mcp.Server("asking")

    @server.tool
    async def ask(ctx: trio_mcp.Context) -> str:
        return repr(await ctx.elicit("Well?", kind))

    return server


SURE = {"type": "object", "properties": {"sure": {"type": "boolean", "default": True}}}
SPAM = {"type": "object", "properties": {"spam": {"type": "boolean", "default": False}}}


@pytest.mark.parametrize(
    ("kind", "answer", "got"),
    [(bool, True, True), (bool, False, None), (str, "Ann", "Ann"), (SURE, True, {"sure": True})],
)
async def test_a_form_of_one_field_takes_a_bare_answer(era, kind, answer, got):
    async with connect(asking(kind), era=era, on_elicit=lambda _: answer) as client:
        assert (await client.call_tool("ask")).text == repr(got)


async def test_a_bare_yes_neither_ticks_a_box_that_is_off_nor_leaves_it_so():
    async with connect(asking(SPAM), on_elicit=lambda _: True) as client:
        assert "spam" in str(await failure_of(TypeError, client.call_tool, "ask"))


@pytest.mark.parametrize("answer", [{"action": "decline"}, {"sur": False}])
async def test_an_answer_with_other_fields_is_never_a_yes(era, answer, caplog):
    async with connect(asking(SURE), era=era, on_elicit=lambda _: answer) as client:
        error = await failure_of((TypeError, trio_mcp.MCPError), client.call_tool, "ask")
    assert "To decline, return None" in f"{error}{caplog.text}"


async def test_a_missing_task_id_and_a_missing_sample_are_named():
    server = trio_mcp.Server("asking")

    @server.tool
    async def ask(ctx: trio_mcp.Context) -> str:
        return (await ctx.sample("Why?")).text

    async with trio_mcp.connect(server, on_sample=lambda params: None) as client:
        with pytest.raises(TypeError, match="`id`"):
            client.task(None)
        with pytest.raises(TypeError, match="`on_sample` returned None"):
            await client.call_tool("ask")
