import signal
import socket
import ssl
import subprocess
import sys
from contextlib import asynccontextmanager

import httpx
import pytest
import trio

import trio_mcp
from tests import peers
from tests.http_server.site import LISTEN, Site, call, mounted, text_of, under_hypercorn
from tests.httpd.sockets import Raw, tls_contexts

PROGRAM = """
import contextlib, trio, trio_mcp

@contextlib.asynccontextmanager
async def lifespan(server):
    yield
    print("closed")

server = trio_mcp.Server("program", lifespan=lifespan)

@server.tool
async def hang(ctx: trio_mcp.Context) -> None:
    await ctx.progress(1)
    await trio.sleep_forever()

server.run(port=0, shutdown_timeout=0.1)
"""
NGINX = """
daemon off; master_process off; pid pid; error_log stderr; events {}
http {
    access_log off;
    client_body_temp_path .; proxy_temp_path .;
    fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server { listen 127.0.0.1:%d; location / { proxy_pass http://127.0.0.1:%d; } }
}
"""


async def test_stopping_ends_listeners_and_lets_calls_finish(start, tools):
    site = await start(stop=(stop := trio.Event()), shutdown_timeout=600)
    session = await site.session()
    listening, standalone = await site.stream("subscriptions/listen", LISTEN), await session.get()
    calls = [await client.stream(*call("wait", before=1)) for client in (site, session)]
    stop.set()
    assert "result" in (await listening.rest())[-1]
    assert await standalone.rest() == []
    tools.release.set()
    assert [text_of((await events.rest())[-1]) for events in calls] == ["done", "done"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
async def test_a_signal_with_streams_open_is_a_quiet_exit(number):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", PROGRAM], **pipes) as process:  # noqa: ASYNC220
        try:
            async with httpx.AsyncClient(trust_env=False) as http:
                site = Site(http, process.stderr.readline().split()[3], None)
                session = await site.session()
                streams = [await client.stream(*call("hang")) for client in (site, session)]
                streams += [await site.stream("subscriptions/listen", LISTEN), await session.get()]
                process.send_signal(number)
                assert process.communicate(timeout=30) == ("closed\n", "")
                assert process.returncode == 0
        finally:
            process.kill()


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("workers", [1, 2])
def test_a_signal_ends_a_server_whose_lifespan_never_gets_going(workers):
    stuck = "    print('waiting', flush=True)\n    await trio.sleep_forever()\n    yield"
    program = PROGRAM.replace("    yield", stuck).replace("0.1", f"1, {workers=}, stateless=True")
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline().startswith(b"waiting")
            process.terminate()
            assert process.wait(30) == 0
        finally:
            process.kill()


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"session_timeout": None}, "`session_timeout` takes a number"),
        ({"max_body_size": "5"}, "`max_body_size` takes a number"),
        ({"ping_intervall": 1}, "Unknown HTTP option: ping_intervall"),
        ({"tls": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}, "a client's context"),
    ],
)
def test_a_setting_that_could_only_fail_later_is_refused_at_once(options, message, workers):
    with pytest.raises((TypeError, ValueError), match=message):
        trio_mcp.Server("a", stateless=True).run(port=0, workers=workers, **options)


def test_a_limit_is_a_number():
    with pytest.raises(TypeError, match=r"`grace`.*math\.inf"):
        trio_mcp.Limits(grace=None)


async def test_only_a_tcp_socket_is_served(tools):
    with socket.socket(socket.AF_UNIX) as sock, pytest.raises(ValueError, match="TCP"):
        await trio_mcp.serve_http(tools.server(), sock=sock)


async def test_cancelling_stops_calls_before_the_lifespan_ends_and_frees_the_port(start, tools):
    @asynccontextmanager
    async def lifespan(server):
        yield
        seen.append(tools.cancelled.is_set())

    seen, http = [], (await start()).http
    async with trio.open_nursery() as nursery:
        url = await nursery.start(trio_mcp.serve_http, tools.server(lifespan=lifespan))
        events = await (site := Site(http, url, None)).stream(*call("wait", before=1))
        nursery.cancel_scope.cancel()
    assert seen == [True]
    with pytest.raises(httpx.TransportError):
        await events.rest()
    assert (await (await start(port=site.port)).post()).status_code == 200


async def test_a_port_in_use_is_named(start, tools):
    port = (await start()).port
    with pytest.raises(trio_mcp.TransportError, match=f"port {port}"):
        await trio_mcp.serve_http(tools.server(), port=port)


async def test_tls_and_another_path(start, tmp_path):
    server_context, client_context = tls_contexts(tmp_path)
    url = (await start(tls=server_context, path="/")).url
    async with httpx.AsyncClient(verify=client_context, trust_env=False) as http:
        assert url.startswith("https://")
        assert (await Site(http, url, None).post()).status_code == 200


async def test_unfinished_uploads_are_bounded_together(start):
    site = await start(max_body_size=1000)
    head = b"POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    upload = head + b"Content-Length: 1000\r\n\r\n" + bytes(999)
    clients = []
    for _ in range(17):
        clients.append(await Raw.open(site.port, upload))
        await trio.testing.wait_all_tasks_blocked()
    assert (await clients[-1].rest()).startswith(b"HTTP/1.1 503")
    await (await site.raw()).until(b'"tools"')


async def test_a_mounted_app_that_was_not_started_names_the_fix(nursery, start, tools):
    server = tools.server()
    url = await nursery.start(under_hypercorn, mounted(trio_mcp.asgi_app(server), "/mcp"))
    site = Site((await start()).http, url + "/mcp/", server)
    response = await site.post()
    assert (response.status_code, "server.running()" in response.text) == (503, True)
    for _ in range(2):
        async with server.running():
            assert (await (await site.session()).post()).status_code == 200


async def test_behind_nginx_events_and_keep_alives_come_at_once(start, tools, tmp_path):
    site, port = await start(ping_interval=0.01), peers.free_port()
    (tmp_path / "nginx.conf").write_text(NGINX % (port, site.port))
    command = [peers.need("nginx"), "-e", "stderr", "-p", tmp_path, "-c", "nginx.conf"]
    with subprocess.Popen(command) as nginx:  # noqa: ASYNC220
        try:
            peers.wait_for_port(port, nginx)
            site.url = f"http://127.0.0.1:{port}/mcp"
            events = await site.stream(*call("wait", before=1))
            assert (await events.next())["method"] == "notifications/progress"
            assert (await anext(events.chunks)).startswith(b":")
            await events.close()
            await tools.cancelled.wait()
        finally:
            nginx.kill()


@pytest.mark.parametrize(
    ("fails_at", "expected"),
    [
        (None, ["startup.complete", "shutdown.complete"]),
        ("startup", ["startup.failed"]),
        ("shutdown", ["startup.complete", "shutdown.failed"]),
    ],
)
async def test_the_asgi_lifespan_reports_how_each_phase_went(tools, fails_at, expected):
    @asynccontextmanager
    async def lifespan(server):
        assert fails_at != "startup"
        yield
        assert fails_at != "shutdown"

    send, sent = trio.open_memory_channel(2)
    app = trio_mcp.asgi_app(tools.server(lifespan=lifespan))
    with send:
        await app({"type": "lifespan"}, trio.lowlevel.checkpoint, send.send)
    assert [message["type"].removeprefix("lifespan.") async for message in sent] == expected


async def test_a_slow_call_leaves_no_task_behind(site):
    def count(task):
        children = [child for nursery in task.child_nurseries for child in nursery.child_tasks]
        return task.name.startswith("trio_mcp.server.http") + sum(map(count, children))

    @site.server.tool
    async def nap() -> None:
        await trio.sleep(0.03)

    clients = site, await site.session()
    await trio.testing.wait_all_tasks_blocked(0.02)
    before = count(trio.lowlevel.current_root_task())
    for client in clients:
        await client.post(*call("nap"))
    await trio.testing.wait_all_tasks_blocked(0.02)
    assert count(trio.lowlevel.current_root_task()) == before


@pytest.mark.parametrize("is_watched", [False, True])
async def test_a_mounted_app_cancels_its_calls_when_the_server_stops(
    nursery, tools, mock_clock, is_watched, caplog
):
    server = tools.server()

    @server.tool
    async def plain() -> str:  # Without a `Context`, it runs in the task of the ASGI server.
        return await tools.wait(None)

    url = await nursery.start(under_hypercorn, mounted(trio_mcp.asgi_app(server), "/tools"))
    async with server.running():
        client = await Site(None, url + "/tools/mcp", server).raw(*call("plain"))
        await tools.started.acquire()
        for _ in range(3 * is_watched):
            await trio.testing.wait_all_tasks_blocked()
            mock_clock.jump(0.02)
        await trio.testing.wait_all_tasks_blocked()
    await trio.testing.wait_all_tasks_blocked()
    assert tools.cancelled.is_set()
    assert (await client.until(b"\r\n")).startswith(b"HTTP/1.1 503")
    assert not caplog.records
    await client.close()
