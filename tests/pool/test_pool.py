import json
import os
import signal
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trio

import trio_mcp
from tests import peers
from tests.pool.programs import FIXTURE, config_file, entry
from trio_mcp import (
    ApprovalError,
    AuthError,
    Change,
    InvalidParamsError,
    Server,
    TransportError,
    open_pool,
)
from trio_mcp.auth import StaticTokens, StoredAuth


async def until(events, kind):
    """The events up to the next one of this kind."""
    seen = []
    async for event in events:
        seen.append(event)
        if event.kind == kind:
            return seen
    raise AssertionError(f"no {kind} in {seen}")


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def adder():
    server = Server("adder")
    server.tool(lambda a, b: a + b, name="add")
    return server


async def test_the_reference_servers_work_side_by_side_and_one_is_killed_mid_call(tmp_path):
    (tmp_path / "a.txt").write_text("hello")
    pid_file = tmp_path / "pid"
    noting_pid = ["sh", "-c", 'echo $$ > "$0"; exec "$@"', str(pid_file)]
    config = config_file(
        tmp_path,
        fs=peers.filesystem_server(tmp_path),
        all=[*noting_pid, *peers.everything_server()],
        time=peers.time_server(),
    )

    def kill(*_):
        os.kill(int(pid_file.read_text()), signal.SIGKILL)

    async with open_pool(config) as pool:
        call, events = pool.toolbox.call, pool.events()
        assert (await call("fs_read_text_file", {"path": f"{tmp_path}/a.txt"})).text == "hello"
        with pytest.raises(ApprovalError):
            await call("fs_write_file", {"path": f"{tmp_path}/a.txt", "content": "lost"})
        slow = {"duration": 100, "steps": 1000}
        with pytest.raises(TransportError, match="exited with code -9") as caught:
            await call("all_trigger-long-running-operation", slow, on_progress=kill)
        assert caught.value.may_have_run
        now = await call("time_get_current_time", {"timezone": "UTC"})
        assert json.loads(now.text)["timezone"] == "UTC"
        assert "42" in (await call("all_get-sum", {"a": "20", "b": 22})).text
        lost = (await until(events, "disconnected"))[-1]
        assert lost.server == "all" and "code -9" in lost.reason
        prefixes = [tool.name.partition("_")[0] for tool in pool.toolbox]
        assert list(dict.fromkeys(prefixes)) == ["fs", "all", "time"]
    assert not is_running(int(pid_file.read_text()))
    assert (tmp_path / "a.txt").read_text() == "hello"


async def test_broken_and_silent_servers_harm_no_other(tmp_path):
    config = config_file(
        tmp_path,
        missing=["no-such-program"],
        crashing=[sys.executable, "-c", "raise SystemExit('bad key')"],
        silent=[sys.executable, "-c", "import sys; sys.stdin.read()"],
        unset={"command": "${NO_SUCH_VARIABLE}"},
        refused={"url": f"http://127.0.0.1:{peers.free_port()}/mcp"},
        good=entry(FIXTURE, env={"GIVEN": "yes"}, disabledTools=["die"]),
    )
    async with open_pool(config, wait=0, max_restarts=0) as pool:
        assert (await pool.toolbox.call("good_variable", {"name": "GIVEN"})).text == "yes"
        assert "good_die" not in pool.toolbox
        with pytest.raises(InvalidParamsError, match="'missing' is down: Cannot start"):
            await pool.toolbox.call("missing_tool")
        reasons = {"crashing": "bad key", "unset": "NO_SUCH_VARIABLE", "refused": "Cannot connect"}
        for name, reason in reasons.items():
            with pytest.raises(trio_mcp.MCPError, match=reason):
                await pool.client(name)
        assert pool.states == {
            **dict.fromkeys(["missing", *reasons], "failed"),
            "silent": "starting",
            "good": "connected",
        }


async def test_listeners_and_tools_are_restored_after_a_restart(tmp_path, era):
    async with open_pool(config_file(tmp_path, s=FIXTURE), era=era) as pool:
        call, events, client = pool.toolbox.call, pool.events(), await pool.client("s")
        async with pool.listen("s", uris=["note://a"]) as changes:
            await call("s_grow")
            await until(events, "tools_changed")
            assert "s_grown" in pool.toolbox
            with pytest.raises(TransportError, match="out of cheese"):
                await call("s_die")
            kinds = [event.kind for event in await until(events, "connected")]
            assert kinds == ["disconnected", "tools_changed", "connected"]
            assert "s_grown" not in pool.toolbox
            assert await anext(changes) == Change("resource", "note://a")  # for the gap
            await client.call_tool("touch")
            assert await anext(changes) == Change("resource", "note://a")
            await call("s_grow")
            await until(events, "tools_changed")
        before = await call("s_pid")
        assert await pool.restart("s") is client
        assert (await call("s_pid")).text != before.text
    assert [event.kind async for event in events][-1] == "connected"


class Unreliable:
    """A target in memory that can be cut, and refuses to connect while `is_down`."""

    is_down = False

    def __init__(self, runtime):
        self.inner, self.tries = trio_mcp.client.targets.InMemory(runtime), []

    @asynccontextmanager
    async def open(self, connection):
        self.tries.append(trio.current_time())
        if self.is_down:
            raise TransportError("It is down", may_have_run=False)
        self.cut = lambda: connection.end(TransportError("It was cut"))
        async with self.inner.open(connection) as transport:
            yield transport


async def test_restarts_back_off_and_have_a_budget(autojump_clock):
    async with adder().running() as server:
        target = Unreliable(server.runtimes.find())
        async with open_pool(targets={"s": target}, max_restarts=4) as pool:
            events = pool.events()
            for _ in range(10):  # Losses that are far apart use up nothing.
                await until(events, "connected")
                await trio.sleep(100)
                target.cut()
            await until(events, "connected")
            async with pool.listen("s", tools=True) as changes:
                await trio.sleep(100)
                target.is_down, target.tries = True, [trio.current_time()]
                target.cut()
                assert (await until(events, "failed"))[-1].reason == "It is down"
                assert [change async for change in changes] == []
            pauses = [b - a for a, b in zip(target.tries, target.tries[1:], strict=False)]
            assert pauses == [0.25, 0.5, 1, 2]
            assert (await anext(events)).kind == "tools_changed" and len(pool.toolbox) == 0
            target.is_down = False
            await pool.restart("s")
            assert (await pool.toolbox.call("s_add", {"a": 1, "b": 2})).text == "3"


async def test_a_server_that_needs_sign_in_waits_for_it(nursery):
    server = adder()
    server.auth = StaticTokens({"a-token-for-this-test": trio_mcp.User("bo")})
    url = await nursery.start(trio_mcp.serve_http, server)
    async with open_pool({"servers": {"s": {"url": url}}}) as pool:
        assert (await anext(pool.events())).kind == pool.states["s"] == "sign_in_needed"
        with pytest.raises(AuthError):
            await pool.client("s")
        with pytest.raises(AuthError):
            await pool.toolbox.call("s_add", {"a": 1, "b": 2})
        await StoredAuth(url).save_token("a-token-for-this-test")
        assert (await pool.toolbox.call("s_add", {"a": 1, "b": 2})).text == "3"


async def test_an_http_server_that_dies_is_reported_and_found_again(era):
    with peers.serving(FIXTURE) as (url, process):
        async with open_pool({"servers": {"s": {"url": url}}}, era=era) as pool:
            events = pool.events()
            await until(events, "connected")
            process.kill()
            process.wait()
            with pytest.raises(TransportError):
                await pool.toolbox.call("s_pid")
            await until(events, "disconnected")
            again = await trio.lowlevel.open_process(process.args)
            try:
                await until(events, "connected")
                assert (await pool.toolbox.call("s_pid")).text == str(again.pid)
            finally:
                again.kill()
                await again.wait()


async def test_options_go_by_server_and_a_clash_fails_only_the_latecomer():
    asker = Server("asker")

    @asker.tool
    async def ask(ctx: trio_mcp.Context) -> str:
        return await ctx.elicit("Who?", str)

    async with open_pool(
        targets={"my asker": asker, "a": adder(), "b": adder()},
        tools={"a": {"prefix": ""}, "b": {"prefix": ""}},
        options_for=lambda name: {"on_elicit": lambda params: {"value": name}},
    ) as pool:
        assert (await pool.toolbox.call("my_asker_ask")).text == "my asker"
        assert sorted(pool.states.values()) == ["connected", "connected", "failed"]
        assert (await pool.toolbox.call("add", {"a": 1, "b": 2})).text == "3"


async def test_an_exception_leaves_the_block_bare_and_no_process_behind(tmp_path):
    with pytest.raises(KeyError):
        async with open_pool(config_file(tmp_path, s=FIXTURE)) as pool:
            pid = int((await pool.toolbox.call("s_pid")).text)
            raise KeyError
    assert not is_running(pid)


def test_the_example_host_runs_on_its_config():
    peers.need_module("mcp_server_time")
    host = Path(__file__).parents[2] / "examples" / "agent_host.py"
    lines = """notes_save {"name": "a", "text": "milk"}
        notes_erase {"name": "a"}
        n
        notes_load {"name": "a"}"""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        [sys.executable, host],
        input=lines,
        text=True,
        capture_output=True,
        env=os.environ | {"PATH": path},
        check=True,
    )
    assert "time_get_current_time" in done.stdout
    assert "was not approved" in done.stdout and "milk" in done.stdout


async def test_a_disabled_tool_that_the_server_lacks_is_reported(tmp_path):
    config = config_file(tmp_path, a=entry(FIXTURE, disabledTools=["a_die", "variable"]))
    async with open_pool(config, wait=60) as pool:
        warning = (await until(pool.events(), "warning"))[-1]
        assert "['a_die']" in warning.reason
        assert "a_variable" not in pool.toolbox


async def test_a_config_may_say_which_tools_to_include_and_exclude(tmp_path):
    chosen = entry(FIXTURE, includeTools=["pid", "die"], excludeTools=["die"])
    async with open_pool(config_file(tmp_path, a=chosen), wait=60) as pool:
        assert [tool.name for tool in pool.toolbox] == ["a_pid"]


async def test_a_misspelt_exclusion_exposes_nothing(tmp_path):
    tools = {"a": {"exclude": ["a_die"]}}
    async with open_pool(config_file(tmp_path, a=FIXTURE), tools=tools, wait=60) as pool:
        assert list(pool.toolbox) == []
        with pytest.raises(trio_mcp.MCPError, match="no tool named a_die"):
            await pool.client("a")


async def test_a_closed_pool_restarts_nothing(autojump_clock):
    async with open_pool(targets={"s": adder()}) as pool:
        pass
    with trio.fail_after(1), pytest.raises(trio_mcp.MCPError, match="was closed"):
        await pool.restart("s")


async def test_tools_and_instructions_keep_the_configs_order(autojump_clock):
    @asynccontextmanager
    async def slowly(server):
        await trio.sleep(10)
        yield

    slow, quick = adder(), adder()
    slow.lifespan, slow.instructions, quick.instructions = slowly, "Slow.", "Quick."
    async with open_pool(targets={"slow": slow, "quick": quick}) as pool:
        assert pool.states == {"slow": "starting", "quick": "connected"}
        pool.toolbox.add(is_running)
        await pool.ready()
        assert [tool.name for tool in pool.toolbox] == ["is_running", "slow_add", "quick_add"]
        assert pool.toolbox.instructions.split()[3::4] == ["Slow.", "Quick."]


async def test_a_new_tool_that_clashes_leaves_the_tools_as_they_were():
    server = adder()
    async with open_pool(targets={"s": server}) as pool:
        pool.toolbox.add(is_running, name="s_taken")
        server.tool(lambda: 1, name="taken")
        warning = (await until(pool.events(), "warning"))[-1]
        assert "Keeping the tools as they were" in warning.reason
        assert [tool.name for tool in pool.toolbox] == ["s_taken", "s_add"]
