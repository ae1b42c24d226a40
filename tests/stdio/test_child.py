"""The client and its subprocess."""

import json
import logging
import os
import signal
import subprocess
import sys
from functools import partial

import pytest
import trio

import trio_mcp
from tests.client.helpers import assert_alive, cancel_when, failure_of, warnings_of
from tests.stdio.helpers import HERE, is_running, posix, script
from trio_mcp import TransportError, connect
from trio_mcp._stream import process
from trio_mcp.server import runtime


@pytest.mark.parametrize("flags", [[], ["untidy"], ["untidy", "trickle"]], ids=str)
async def test_untidy_lines_read_like_clean_ones(flags):
    async with connect(script(*flags)) as client:
        text = "é\u2028😀\x85"
        assert (await client.call_tool("echo", {"text": text})).text == text
        assert await warnings_of(client) == []


async def test_a_long_line_arrives_and_one_past_the_limit_fails_only_its_call():
    async with connect(script()) as client:
        long = await client.call_tool("echo", {"text": "x", "times": 20 * 2**20})
        assert len(long.text) == 20 * 2**20
        with pytest.raises(trio_mcp.ProtocolError, match=f"limit of {64 * 2**20} bytes"):
            await client.call_tool("echo", {"text": "x", "times": 64 * 2**20})
        await assert_alive(client)


async def test_a_banner_is_skipped_and_reported():
    async with connect(target := script("banner")) as client:
        await assert_alive(client)
        warnings = await warnings_of(client)
    assert ["the server logs to stdout" in warning for warning in warnings] == [True] * 4
    assert "Welcome to v1" in warnings[0]
    assert len(target.stderr.after("pid")) == 1


@posix
@pytest.mark.parametrize("flags", [[], ["grandchild"]], ids=str)
async def test_an_exit_at_start_is_reported_with_its_code_and_stderr(flags):
    target = script("stillborn", *flags)
    with pytest.raises(TransportError, match=r"(?s)code 1.*No such module: widgets") as caught:
        async with connect(target):
            pass
    assert caught.value.exit_code == 1
    assert len(target.stderr.after("pid")) == 2
    assert not any(map(is_running, target.stderr.after("grandchild")))


@posix
@pytest.mark.parametrize("flags", [[], ["grandchild"], ["runaway"]], ids=str)
async def test_an_exit_mid_call_fails_every_call_until_a_reset(flags):
    async def call(name):
        error = await failure_of(TransportError, client.call_tool, name)
        assert (error.exit_code, error.may_have_run) == (3, True)
        assert error.stderr.endswith("last words\n")
        assert "last words" in str(error)

    target = script(*flags)
    try:
        async with connect(target) as client:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(call, "hold")
                await target.stderr.wait_for("heard tools/call")
                await call("exit")
            error = await failure_of(TransportError, client.call_tool, "echo")
            assert (error.exit_code, error.may_have_run) == (3, False)
            await client.reset()
            await assert_alive(client)
    finally:
        # It left the process group, and with that the client's reach.
        for pid in target.stderr.after("grandchild") if "runaway" in flags else ():
            os.kill(int(pid), signal.SIGKILL)


async def test_a_child_that_closes_its_output_fails_the_call():
    async with connect(script()) as client:
        assert "closed its output" in str(
            await failure_of(TransportError, client.call_tool, "mute")
        )


async def test_a_flood_on_stderr_reaches_the_sink_whole():
    async with connect(target := script()) as client:
        await client.call_tool("flood")
    assert target.stderr.count("x" * 99) == 20_000
    assert "".join(target.stderr).count("y") == 2**20
    assert max(map(len, target.stderr)) < 2**18


async def test_stderr_goes_to_a_logger_by_default(caplog):
    caplog.set_level(logging.INFO, "trio_mcp.stderr")
    async with connect(script(stderr=None)):
        pass
    assert any("heard initialize" in message for message in caplog.messages)


async def test_a_failing_sink_is_logged_and_harms_nothing(caplog):
    async with connect(script(stderr=lambda line: 1 / 0)) as client:
        await assert_alive(client)
    assert "`stderr` failed" in caplog.messages


def test_our_client_waits_as_long_as_our_server_may_clean_up():
    assert trio_mcp.Limits().grace + runtime.CLEANUP_TIME <= process.EXIT_GRACE + process.TERM_GRACE


@posix
async def test_a_cancelled_client_leaves_nothing_of_a_stubborn_family(monkeypatch, caplog):
    monkeypatch.setattr("trio_mcp._stream.process.EXIT_GRACE", 0.5)
    monkeypatch.setattr("trio_mcp._stream.process.TERM_GRACE", 0.5)
    target, connected = script("stubborn", "grandchild"), trio.Event()

    async def use():
        async with connect(target) as client:
            connected.set()
            await client.call_tool("hold")

    await cancel_when(connected, use)
    assert target.stderr[-3:] == ["heard notifications/cancelled", "EOF", "TERM"]
    assert not is_running(*target.stderr.after("grandchild"))
    assert "and is killed" in caplog.text
    with pytest.raises(ProcessLookupError):
        os.kill(int(*target.stderr.after("pid")), 0)


@posix
async def test_no_descriptor_or_process_is_left_however_early_the_client_is_cancelled():
    async with connect(script()):
        pass
    before, target = os.listdir("/dev/fd"), script()
    for passes in (0, 1, 2, 3, 5, 8, 30, 300):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio_mcp.run_client, target)
            for _ in range(passes):
                await trio.lowlevel.checkpoint()
            nursery.cancel_scope.cancel()
    async with connect(target) as client:
        await client.reset()
        await failure_of(TransportError, client.call_tool, "exit")
    assert os.listdir("/dev/fd") == before
    assert not any(map(is_running, target.stderr.after("pid")))


async def test_the_child_gets_the_basics_and_its_own_settings_only(monkeypatch, tmp_path):
    monkeypatch.setenv("PARENT_SECRET", "hunter2")
    async with connect(script(env={"K": "v"}, cwd=tmp_path)) as client:
        seen = json.loads((await client.call_tool("surroundings")).text)
    assert (seen["env"]["K"], seen["env"]["PATH"]) == ("v", os.environ["PATH"])
    assert "PARENT_SECRET" not in seen["env"]
    assert tmp_path.samefile(seen["cwd"])


@pytest.mark.parametrize(
    ("target", "named"),
    [
        (trio_mcp.Stdio("no-such-command"), "no-such-command"),
        (trio_mcp.Stdio(sys.executable, cwd="no-such-folder"), "no-such-folder"),
    ],
)
async def test_a_command_that_cannot_start_is_named(target, named):
    error = await failure_of(TransportError, connect(target).__aenter__)
    assert named in str(error)
    assert not error.may_have_run


@pytest.mark.parametrize("flag", ["exit-on-probe", "exit-after-error", "exit-after-silence"])
async def test_a_child_that_the_probe_kills_is_started_again_once(flag):
    async with connect(target := script(flag), probe_timeout=0.1) as client:
        await assert_alive(client)
    _, second = target.stderr.after("pid")
    assert target.stderr[target.stderr.index(f"pid {second}") + 1] == "heard initialize"


HOST = """
import signal, sys, trio, trio_mcp

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts without it.

async def main():
    show = lambda line: print(line, flush=True)
    target = trio_mcp.Stdio(sys.executable, ["-S", sys.argv[1]], stderr=show)
    async with trio_mcp.connect(target) as client:
        await client.call_tool("hold")

try:
    trio.run(main)
except KeyboardInterrupt:
    print("bare")
"""


@posix
async def test_a_real_ctrl_c_cancels_the_call_stops_the_child_and_comes_out_bare(nursery):
    command = [sys.executable, "-c", HOST, HERE / "script.py"]
    host = await nursery.start(partial(trio.run_process, command, stdout=subprocess.PIPE))
    output = b""
    while b"heard tools/call" not in output:
        output += await host.stdout.receive_some()
    host.send_signal(signal.SIGINT)
    async for data in host.stdout:
        output += data
    assert output.endswith(b"bare\n")
    assert not is_running(output.split()[1].decode())
