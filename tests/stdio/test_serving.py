"""Our server on its standard streams, directly and by the portable path."""

import os
import signal
import socket
import subprocess
from functools import partial

import pytest
import trio

from tests.client.helpers import CANCELLED, assert_alive, failure_of
from tests.stdio.helpers import call, command, ours, posix, texts
from trio_mcp import RemoteError, TransportError, connect
from trio_mcp.testing import Recorder

run = partial(trio.run_process, capture_stdout=True, capture_stderr=True)


@pytest.fixture(params=["direct", "portable"])
def path(request):
    return request.param


async def test_a_tool_cannot_harm_the_protocol(path):
    async with connect(target := ours(path), on_wire=(wire := Recorder())) as client:
        for name in ("noisy", "hog", "echo"):
            await client.call_tool(name)
        await assert_alive(client)
    assert all("unreadable" not in message for message in wire.received)
    noise = [line[3:] for line in target.stderr if line.startswith("by ")]
    assert noise == ["print", "the old stdout", "descriptor", "a child that read ''"]


async def test_a_scope_around_connect_reaches_a_real_server(path, era):
    target, wire = ours(path), Recorder()

    async def use():
        async with connect(target, era=era, on_wire=wire) as client:
            await client.call_tool("hold")

    async with trio.open_nursery() as nursery:
        nursery.start_soon(use)
        await target.stderr.wait_for("holding")
        nursery.cancel_scope.cancel()
    assert wire.find(CANCELLED)[0]["params"]["requestId"] == wire.find("tools/call")[0]["id"]
    assert target.stderr[-2:] == ["cancelled", "cleaned up"]


async def test_large_messages_cross_in_both_directions_at_once(path):
    async def echo(text):
        assert (await client.call_tool("echo", {"text": text})).text == text

    async with connect(ours(path)) as client:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(echo, "x" * 20 * 2**20)
            for letter in "abcdefghijkl":
                nursery.start_soon(echo, letter * 2**20)
                nursery.start_soon(echo, letter)
        with pytest.raises(RemoteError, match=f"limit of {64 * 2**20} bytes"):
            await echo("x" * 64 * 2**20)
        await assert_alive(client)


async def test_untidy_input_gives_tidy_output(path):
    lines = [b"\xef\xbb\xbf", call(1)[:-1], b"\r\n\r\n \n", call(2, text="a\u2028b")[:-1]]
    done = await run(command(path), stdin=b"".join(lines))
    assert texts(done.stdout) == {1: "alive", 2: "a\u2028b"}


async def test_files_serve_as_stdin_and_stdout_and_calls_in_flight_finish(tmp_path):
    (tmp_path / "in").write_bytes(call(1, "linger") + call(2))
    with (tmp_path / "in").open("rb") as source, (tmp_path / "out").open("wb") as sink:
        await run(command(), stdin=source, stdout=sink, capture_stdout=False)
    assert texts((tmp_path / "out").read_bytes()) == {1: "finished", 2: "alive"}


@posix
async def test_a_terminal_serves_as_stdin_and_stays_blocking():
    keyboard, terminal = os.openpty()
    try:
        os.write(keyboard, call(1) + b"\x04")
        assert texts((await run(command(), stdin=terminal)).stdout) == {1: "alive"}
        assert os.get_blocking(terminal)
    finally:
        os.close(keyboard)
        os.close(terminal)


@posix
async def test_one_socket_serves_as_both_and_is_left_as_it_was_found():
    near, far = socket.socketpair()
    with near, far:
        near.sendall(call(1))
        near.shutdown(socket.SHUT_WR)
        await run(command(), stdin=far, stdout=far, capture_stdout=False)
        assert texts(near.recv(65536)) == {1: "alive"}
        assert os.get_blocking(far.fileno())


async def test_the_end_of_input_ends_the_server_even_with_a_thread_stuck(path):
    done = await run(command(path, "hasty"), stdin=call(1, "stuck") + call(2, "hold") + call(3))
    assert texts(done.stdout) == {3: "alive"}
    assert done.stderr.split()[-3:] == [b"cancelled", b"cleaned", b"up"]


async def test_a_closed_stdout_ends_the_server_quietly(path):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    async with trio.open_nursery() as nursery:
        process = await nursery.start(partial(trio.run_process, command(path), **pipes))
        await process.stdout.aclose()
        await process.stdin.send_all(call(1))
        assert b"".join([data async for data in process.stderr]).split()[2:] == [b"cleaned", b"up"]


@posix
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
async def test_a_signal_cancels_the_calls_and_ends_the_server_quietly(number):
    async def interrupt():
        await target.stderr.wait_for("holding")
        os.kill(int(*target.stderr.after("pid")), number)

    async with connect(target := ours()) as client, trio.open_nursery() as nursery:
        nursery.start_soon(interrupt)
        assert (await failure_of(TransportError, client.call_tool, "hold")).exit_code == 0
    assert target.stderr[1:] == ["holding", "cancelled", "cleaned up"]
