"""The proxy as a real process, between each pair of eras and transports."""

import json
import shlex
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest
import trio

from tests import peers
from tests.pool.programs import FIXTURE, ODD_SERVER, SERVER, TRIO_MCP, config_file
from trio_mcp import (
    Change,
    InvalidParamsError,
    RemoteError,
    RPCError,
    Stdio,
    ToolError,
    connect,
    testing,
)

upstream_eras = pytest.mark.parametrize("upstream_era", testing.ERAS)


@contextmanager
def proxy(transport, *words):
    command = [*TRIO_MCP, "proxy", *words]
    if transport == "stdio":
        yield Stdio(command[0], command[1:])
        return
    with peers.serving(command) as (url, process):
        try:
            yield url
        finally:
            process.terminate()
            assert process.wait() == 0


@upstream_eras
@pytest.mark.parametrize("way", ["stdio to http", "http to stdio"])
async def test_every_feature_passes(era, upstream_era, way):
    far, near = way.split(" to ")
    command, steps = peers.trio_server("--tour"), []
    with ExitStack() as stack:
        target = shlex.join(command)
        if far == "http":
            target, _ = stack.enter_context(peers.serving(command))
        async with connect(
            stack.enter_context(proxy(near, target, "--era", upstream_era)),
            era=era,
            on_elicit=lambda params: {"name": "Bo"},
            on_sample=lambda params: params.messages[0].text[::-1],
            roots=["file:///r"],
        ) as client:
            assert (client.server_info.name, client.era) == ("peer", era)
            assert (await client.call_tool("add", {"a": 1, "b": 2})).text == "3"
            await client.call_tool("count", {"steps": 2}, on_progress=lambda *p: steps.append(p))
            assert steps == [(1, 2, None), (2, 2, None)]
            assert (await client.call_tool("greet")).text == "Hello, Bo"
            assert (await client.call_tool("sample", {"text": "ab"})).text == "ba"
            assert (await client.call_tool("roots")).text == "file:///r"
            assert (await client.read_resource("shout://a")).text == "A"
            assert (await client.get_prompt("review", {"code": "x"})).text == "Review x"
            with pytest.raises(ToolError, match="It went wrong"):
                await client.call_tool("fail")
            with pytest.raises(InvalidParamsError, match="Unknown tool"):
                await client.call_tool("nothing")
            with pytest.raises(RPCError) as caught:
                await client.read_resource("no://such")
            assert caught.value.code == (-32002 if era == upstream_era == "legacy" else -32602)
            async with client.listen(tools=True) as changes:
                await client.call_tool("grow")
                assert await anext(changes) == Change("tools")
            with trio.CancelScope() as scope:
                await client.call_tool("hang", on_progress=lambda *_: scope.cancel())
            assert (await client.call_tool("hang_stopped")).text == "stopped"


@upstream_eras
async def test_unknown_fields_methods_and_errors_pass(era, upstream_era):
    wire = testing.Recorder()
    with proxy("stdio", shlex.join([sys.executable, ODD_SERVER, upstream_era])) as target:
        async with connect(target, era=era, on_wire=wire, on_log=lambda _: None) as client:
            hello = wire.received[0]["result"]
            assert hello["capabilities"]["telepathy"] == {"range": 3} and hello["motto"] == "Onward"
            assert "newt" in json.dumps(hello)
            assert (await client.request("tools/list"))["tools"][0]["colour"] == "red"
            params = {"name": "t", "extra": None, "_meta": {"x/trace": 1}}
            result = await client.request("tools/call", params, on_progress=lambda *_: None)
            assert result["content"] == [{"type": "text", "text": "t", "font": "serif"}]
            assert result["got"]["extra"] is None and result["got"]["_meta"]["x/trace"] == 1
            assert ("protocolVersion" in json.dumps(result["got"])) == (upstream_era == "modern")
            assert ("resultType" in result) == (era == "modern")
            assert wire.find("notifications/progress")[0]["params"]["eta"] == 5
            assert wire.find("notifications/message")[0]["params"]["tint"] == 2
            assert wire.find("odd/news")[0]["params"] == {"n": 1}
            await client.notify("odd/wave", {"hand": "left"})
            result = await client.request("odd/heard")
            assert result["heard"][-1]["params"]["hand"] == "left" and result["big"] == 2**70
            with pytest.raises(RemoteError) as caught:
                await client.request("odd/nothing")
            error = caught.value
            assert (error.code, error.message, error.data) == (4242, "Odd", {"why": [1]})
            if era == upstream_era == "legacy":
                assert result["heard"][0]["capabilities"] == {}
                assert (
                    "odd/question" in (await client.request("odd/ask"))["reply"]["error"]["message"]
                )
                assert wire.find("odd/question")[0]["params"] == {"riddle": 1}


@upstream_eras
async def test_a_server_that_dies_is_started_again_with_its_subscriptions(era, upstream_era):
    with proxy("http", SERVER, "--era", upstream_era) as url:
        async with connect(url, era=era) as client, client.listen(uris=["note://a"]) as changes:
            await client.call_tool("touch")
            assert await anext(changes) == Change("resource", "note://a")
            with pytest.raises(RemoteError, match="exited with code -9") as caught:
                await client.call_tool("die")
            assert "cheese" not in str(caught.value)
            assert await anext(changes) == Change("resource", "note://a")  # for the gap
            await client.call_tool("touch")
            assert await anext(changes) == Change("resource", "note://a")


@upstream_eras
async def test_giving_up_during_a_question_cancels_the_call(era, upstream_era):
    async def give_up(params):
        scope.cancel()
        await trio.sleep_forever()

    with proxy("stdio", SERVER, "--era", upstream_era) as target:
        async with connect(target, era=era, on_elicit=give_up) as client:
            with trio.CancelScope() as scope:
                await client.call_tool("hang", {"asks": True})
            await client.call_tool("hang_stopped")
    assert scope.cancelled_caught


async def test_tasks_and_mirrored_headers_pass(era):
    with peers.serving(FIXTURE) as (url, _), proxy("stdio", url) as target:
        async with connect(target, era=era, on_elicit=lambda _: {"value": "Bo"}) as client:
            task = await client.start_tool("job")
            assert (task.id is not None) == (era == "modern")
            assert (await task.result()).text == "Done for Bo"
            assert (await client.call_tool("routed", {"region": "north"})).text == "north"


@pytest.mark.parametrize("is_same_client", [True, False])
async def test_a_question_of_no_known_call_never_reaches_another_client(era, is_same_client):
    asked, is_hanging = [], trio.Event()

    def on_elicit(params):
        asked.append(params.message)
        return {"size": "small", "count": 1}

    async def hang(client):
        await client.call_tool("hang", on_progress=lambda *_: is_hanging.set())

    with proxy("stdio" if is_same_client else "http", SERVER, "--era", "legacy") as target:
        async with (
            connect(target, era=era, on_elicit=on_elicit) as first,
            connect(target, era=era, on_elicit=on_elicit) as second,
            trio.open_nursery() as nursery,
        ):
            nursery.start_soon(hang, first)
            await is_hanging.wait()
            result = await (first if is_same_client else second).call_tool("order", check=False)
            nursery.cancel_scope.cancel()
    assert asked == ["What will it be?"] * is_same_client
    assert bool(result.is_error) != is_same_client


async def test_the_filesystem_server_gets_its_clients_roots(tmp_path):
    (root := tmp_path / "root").mkdir()
    is_updated = trio.Event()
    with proxy("stdio", shlex.join(peers.filesystem_server(tmp_path))) as target:
        target.stderr = lambda line: "Updated allowed directories" in line and is_updated.set()
        async with connect(target, era="legacy", roots=[root]) as client:
            await is_updated.wait()
            assert (await client.call_tool("list_allowed_directories")).text.endswith(str(root))


def test_the_official_client_tours_the_official_server_through_it(era):
    def tour(*target):
        return json.loads(subprocess.check_output(peers.ts_client(era, *target)))

    server, other = peers.ts_server("--tour"), "legacy" if era == "modern" else "modern"
    assert tour(*TRIO_MCP, "proxy", shlex.join(server), "--era", other) == tour(*server)


async def test_with_only_a_config_all_servers_are_one(tmp_path, era):
    config = config_file(
        tmp_path, a=FIXTURE, all=peers.everything_server(), bad=["no-such-program"]
    )
    answer = {"size": "large", "count": 2}
    with proxy("stdio", "--config", config) as target:
        async with connect(target, era=era, on_elicit=lambda params: answer) as client:
            assert "count=2" in (await client.call_tool("a_order")).text
            assert "hi" in (await client.call_tool("all_echo", {"message": "hi"})).text
            assert "a_purge" not in [tool.name for tool in await client.list_tools()]
            assert "Use with care." in client.instructions
            assert (await client.get_prompt("a_review", {"code": "x"})).text == "Review x"
            assert "all_args-prompt" in [prompt.name for prompt in await client.list_prompts()]
            completion = await client.complete("all_completable-prompt", "department", "Eng")
            assert completion.values == ["Engineering"]
            assert (await client.read_resource("shout://a")).text == "A"
            assert (
                "Resource 1" in (await client.read_resource("demo://resource/dynamic/text/1")).text
            )
            with pytest.raises(RPCError, match="not found"):
                await client.read_resource("no://such")
            async with client.listen(tools=True, uris=["note://a"]) as changes:
                await client.call_tool("a_touch")
                while await anext(changes) != Change("resource", "note://a"):
                    pass
                await client.call_tool("a_grow")
                while "a_grown" not in [tool.name for tool in await client.list_tools()]:
                    await anext(changes)


async def test_the_question_of_a_cancelled_call_never_reaches_another_client(era):
    asked = []
    with proxy("http", SERVER, "--era", "legacy") as url:
        async with connect(url, era=era) as first:
            with trio.CancelScope() as scope:
                await first.call_tool("hang", on_progress=lambda *_: scope.cancel())
            await first.call_tool("hang_stopped")
        async with connect(url, era=era, on_elicit=asked.append) as second:
            assert (await second.call_tool("order", check=False)).is_error
    assert asked == []
