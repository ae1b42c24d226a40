"""Functions as tools: their hints, their threads, and their `Context`."""

import threading
import uuid
from pathlib import Path

import pytest
import trio

from trio_mcp import (
    CapabilityError,
    Context,
    InvalidParamsError,
    RemoteError,
    RPCError,
    Server,
    Toolbox,
    testing,
    types,
)


@pytest.mark.parametrize("value", ["a", 1, None, {"b": [1]}])
async def test_object_as_a_hint_takes_any_value(value):
    async def same(given: dict[str, object]) -> dict[str, object]:
        return given

    toolbox = Toolbox()
    toolbox.add(same)
    assert (await toolbox.call("same", {"given": {"a": value}})).structured_content == {"a": value}


async def test_a_path_is_read_from_text_only():
    async def stem(path: Path) -> str:
        return path.stem

    toolbox = Toolbox()
    toolbox.add(stem)
    assert (await toolbox.call("stem", {"path": "a/b.txt"})).text == "b"
    with pytest.raises(InvalidParamsError, match=r"Expected `str` - at `\$.path`"):
        await toolbox.call("stem", {"path": 1})


def test_a_docstring_without_parameters_is_the_description():
    def tidy() -> None:
        """Tidy up.

        Nothing is lost.
        """

    assert Toolbox().add(tidy).definition.description == "Tidy up.\n\nNothing is lost."


def test_a_tool_is_read_only_if_it_says_so_and_destroys_nothing():
    hints = [{}, {"read_only": True}, {"read_only": True, "destructive": True}]
    tools = [Toolbox().add(lambda: 1, name="f", **options) for options in hints]
    assert [tool.read_only for tool in tools] == [False, True, False]


async def test_what_a_plain_schema_lets_in_must_still_fit_the_function():
    toolbox = Toolbox()
    toolbox.add(lambda a: a, name="f", input_schema={"type": "object"})
    with pytest.raises(InvalidParamsError, match="unexpected keyword argument 'b'"):
        await toolbox.call("f", {"a": 1, "b": 2})


async def test_plain_functions_past_the_limit_wait_for_a_thread():
    toolbox, go_on, results = Toolbox(), threading.Event(), []
    toolbox.add(lambda: go_on.wait(), name="wait")

    async def call():
        results.append((await toolbox.call("wait")).text)

    async with trio.open_nursery() as nursery:
        for _ in range(70):
            nursery.start_soon(call)
        await trio.testing.wait_all_tasks_blocked()
        running = sum(thread.name == "wait" for thread in threading.enumerate())
        go_on.set()
    assert running <= 64
    assert results == ["true"] * 70


async def test_a_context_works_without_a_client():
    async def work(ctx: Context) -> list:
        await ctx.log("info", "dropped")
        await ctx.detach()
        await ctx.progress(1, 2)
        with pytest.raises(CapabilityError, match="roots"):
            await ctx.roots()
        return [ctx.params, ctx.meta, await ctx.ask()]

    toolbox, reports = Toolbox(), []
    toolbox.add(work)
    result = await toolbox.call("work", on_progress=lambda *report: reports.append(report))
    assert (result.text, reports) == ("[{},{},[]]", [(1, 2, None)])


async def test_a_question_can_be_started_in_a_nursery(era):
    server = Server("s")

    @server.tool
    async def ask(ctx: Context) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(ctx.elicit, "Which?", uuid.UUID)

    forms = []

    def on_elicit(params):
        forms.append(params.requested_schema["properties"])
        return {"value": str(uuid.UUID(int=1))}

    async with testing.connect(server, era=era, on_elicit=on_elicit) as client:
        await client.call_tool("ask")
    assert forms == [{"value": {"type": "string"}}]  # A form has no format "uuid".


async def test_a_malformed_answer_is_named():
    server = Server("s")

    @server.tool
    async def ask(ctx: Context) -> None:
        await ctx.roots(key="k")

    async with testing.connect(server, era="modern", roots=[]) as client:
        with pytest.raises(InvalidParamsError, match="not a valid ListRootsResult"):
            await client.request("tools/call", {"name": "ask", "inputResponses": {"k": {}}})


async def test_an_error_whose_data_has_no_json_form_is_masked():
    server = Server("s")

    @server.tool
    async def fail() -> None:
        raise RPCError(1, "No.", object())

    async with testing.connect(server) as client:
        with pytest.raises(RemoteError, match="Internal error"):
            await client.call_tool("fail")


async def test_a_sampled_list_of_one_block_reaches_an_old_server_as_that_block():
    server, image = Server("s"), types.ImageContent.from_bytes(b"a", "image/png")

    @server.tool
    async def draw(ctx: Context):
        return (await ctx.sample("Draw.")).content

    answer = types.CreateMessageResult("assistant", [image], "model")
    async with testing.connect(server, era="2025-06-18", on_sample=lambda _: answer) as client:
        assert (await client.call_tool("draw")).content == [image]
