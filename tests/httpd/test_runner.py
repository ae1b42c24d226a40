import ssl
from functools import partial

import httpx
import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from tests.httpd.sockets import Raw, tls_contexts
from trio_mcp._httpd.runner import bind, serve
from trio_mcp._httpd.settings import RunnerSettings

START = {"type": "http.response.start", "status": 200}
CHUNKED = b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"


def body(data, more=False):
    return {"type": "http.response.body", "body": data, "more_body": more}


def post(data, path=b"/", extra=b""):
    head = b"POST %b HTTP/1.1\r\nHost: a\r\n%bContent-Length: %d\r\n\r\n"
    return head % (path, extra, len(data)) + data


class App:
    """Echoes the body in angle brackets; some paths do something else first."""

    def __init__(self):
        self.scopes = []
        self.gone = trio.Event()
        self.release = trio.Event()

    async def __call__(self, scope, receive, send):
        self.scopes.append(scope)
        path, data, more = scope["path"], b"", True
        if path == "/early":
            await send({**START, "status": 401})
            return await send(body(b""))
        while more:
            message = await receive()
            if message["type"] == "http.disconnect":
                return
            data, more = data + message["body"], message["more_body"]
        if path == "/crash":
            raise RuntimeError("secret")
        await send({**START, "headers": [(b"x", data)] if path == "/header" else []})
        if path in ("/stream", "/watch", "/slow"):
            await send(body(b"first", more=True))
        if path == "/slow":
            await self.release.wait()
        if path == "/watch":
            assert await receive() == {"type": "http.disconnect"}
            return self.gone.set()
        if path == "/flood":
            with pytest.raises(OSError):
                while True:
                    await send(body(bytes(2**20), more=True))
            return self.gone.set()
        await send(body(b"<%b>" % data))


@pytest.fixture
async def app():
    return App()


@pytest.fixture
def start(nursery, app):
    def start(tls=None, stop=None, **settings):
        listener = bind("127.0.0.1", 0)
        nursery.start_soon(
            partial(serve, app, listener, settings=RunnerSettings(**settings), tls=tls, stop=stop)
        )
        return listener.getsockname()[1]

    return start


@pytest.fixture
def clock(mock_clock):
    """Jumps whenever the sockets are quiet."""
    mock_clock.autojump_threshold = 0.002
    return mock_clock


async def test_one_connection_serves_many_requests(start, app):
    async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{start()}") as client:
        for data in (b"", b"a", bytes(3 * 2**20)):
            assert (await client.post("/a%20b?c=%20", content=data)).content == b"<%b>" % data
        assert (await client.get("/stream")).content == b"first<>"
        assert (await client.head("/")).content == b""
        assert "date" in (await client.get("/")).headers
    assert len({scope["client"] for scope in app.scopes}) == 1
    assert (app.scopes[0]["path"], app.scopes[0]["query_string"]) == ("/a b", b"c=%20")


@pytest.mark.parametrize("step", [1, 1000])
async def test_pipelined_requests_are_answered_in_order_however_they_are_cut(start, app, step):
    chunked = CHUNKED + b"1\r\nb\r\n2;x=y\r\ncd\r\n0\r\nTrailer-Name: x\r\n\r\n"
    data = post(b"a") + chunked + post(b"e", b"http://a/z", b"Padded: \tv \r\n") + b"junk\r\n\r\n"
    client = await Raw.open(start())
    for i in range(0, len(data), step):
        await client.send(data[i : i + step])
        await wait_all_tasks_blocked()
    for marker in (b"<a>", b"<bcd>", b"<e>", b"HTTP/1.1 400"):
        await client.until(marker)
    assert app.scopes[2]["path"] == "/z"
    assert dict(app.scopes[2]["headers"]) == {
        b"host": b"a",
        b"padded": b"v",
        b"content-length": b"1",
    }


async def test_an_offer_to_upgrade_is_ignored_and_the_body_kept(start):
    offer = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\n"
    client = await Raw.open(start(), post(b"a", extra=offer) + post(b"b", extra=offer))
    assert (await client.until(b"<a>")).startswith(b"HTTP/1.1 200")
    assert (await client.until(b"<b>")).startswith(b"HTTP/1.1 200")


async def test_an_old_client_gets_a_stream_that_ends_with_the_connection(start):
    client = await Raw.open(start(), b"GET /stream HTTP/1.0\r\n\r\n")
    assert (await client.rest()).endswith(b"connection: close\r\n\r\nfirst<>")


async def test_the_body_is_invited_only_when_the_app_wants_it(start):
    port, expect = start(), b"Expect: 100-continue\r\n"
    client = await Raw.open(port, post(b"a", extra=expect)[:-1])
    assert await client.until(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
    await client.send(b"a")
    await client.until(b"<a>")
    refused = await Raw.open(port, post(b"a", b"/early", expect)[:-1])
    assert (await refused.rest()).startswith(b"HTTP/1.1 401")


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (post(bytes(2**21)), 413),
        (CHUNKED + b"40\r\n%b\r\n" % bytes(64) * 20, 413),
        (post(b"", extra=b"X: " + b"a" * 2**18 + b"\r\n"), 431),
        (CHUNKED + b"0\r\nX: " + b"a" * 2**18, 431),
        (CHUNKED + b"zz\r\n", 400),
        (post(b"a", extra=b"Content-Length: 2\r\n"), 400),
        (post(b"a", extra=b"Transfer-Encoding: chunked\r\n"), 400),
        (b"\x16\x03\x01", 400),
        (b"CONNECT a:1 HTTP/1.1\r\n\r\n", 501),
        (post(b"", b"/crash"), 500),
        (post(b"a\r\nSet-Cookie: b", b"/header"), 500),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_what_cannot_be_served_gets_a_status_and_others_go_on(start, request_bytes, status):
    port = start(max_body_size=1000)
    answer = await (await Raw.open(port, request_bytes)).rest()
    assert answer.startswith(b"HTTP/1.1 %d" % status)
    assert b"secret" not in answer
    await (await Raw.open(port, post(b"ok"))).until(b"<ok>")


@pytest.mark.parametrize("pipelined", [b"", post(b"next")])
async def test_the_app_learns_that_its_client_left(start, app, pipelined):
    client = await Raw.open(start(), post(b"", b"/watch"))
    await client.until(b"first")
    await client.send(pipelined)
    await wait_all_tasks_blocked()
    assert not app.gone.is_set()
    await client.close()
    await app.gone.wait()


@pytest.mark.parametrize("opening", [b"", b"GET / HTTP/1.1\r\nX: ", post(bytes(1000))[:-1000]])
async def test_a_client_that_drips_is_dropped(start, clock, opening):
    client = await Raw.open(start(read_timeout=4), opening or b"\r\n")
    with trio.fail_after(12), pytest.raises(trio.BrokenResourceError):
        while True:
            await trio.sleep(1)
            await client.send(b"a" if opening else b"\r\n")


async def test_a_slow_but_steady_upload_and_a_long_call_outlast_the_deadline(start, clock, app):
    client = await Raw.open(start(read_timeout=2), post(bytes(80_000), b"/slow")[:-80_000])
    for _ in range(8):
        await trio.sleep(1)
        await client.send(bytes(10_000))
    await trio.sleep(8)
    app.release.set()
    await client.until(b"\0>")


async def test_an_idle_connection_is_closed(start, clock):
    client = await Raw.open(start(keep_alive_timeout=5), post(b"a"))
    with trio.fail_after(10):
        assert (await client.rest()).endswith(b"<a>")


async def test_a_client_that_never_reads_is_dropped(start, clock, app):
    client = await Raw.open(start(write_timeout=5), post(b"", b"/flood"))
    with trio.fail_after(60):
        await app.gone.wait()
    await client.close()


async def test_at_the_cap_idle_connections_make_room_and_busy_ones_do_not(start):
    port = start(max_connections=2)
    clients = []
    for data in (b"GET / HT", post(b"", b"/watch"), post(b"", b"/watch")):
        clients.append(await Raw.open(port, data))
        await wait_all_tasks_blocked()
    assert await clients[0].rest() == b""
    await clients[2].until(b"first")
    assert (await (await Raw.open(port)).rest()).startswith(b"HTTP/1.1 503")


async def test_stopping_closes_the_idle_finishes_the_running_and_drops_the_endless(
    start, mock_clock, app
):
    stop = trio.Event()
    port = start(stop=stop, shutdown_timeout=5)
    idle, slow, endless = [
        await Raw.open(port, post(b"a", path)) for path in (b"/", b"/slow", b"/watch")
    ]
    await wait_all_tasks_blocked()
    stop.set()
    await idle.rest()
    with pytest.raises(OSError):
        await Raw.open(port)
    app.release.set()
    assert (await slow.rest()).endswith(b"<a>\r\n0\r\n\r\n")
    mock_clock.jump(5)
    assert (await endless.rest()).endswith(b"first\r\n")


async def test_tls(start, app, tmp_path):
    server_context, client_context = tls_contexts(tmp_path)
    port = start(tls=server_context)
    assert b"200" not in await (await Raw.open(port, post(b"plain"))).rest()
    url = f"https://127.0.0.1:{port}"
    async with httpx.AsyncClient(verify=ssl.create_default_context()) as distrustful:
        with pytest.raises(httpx.ConnectError):
            await distrustful.get(url)
    async with httpx.AsyncClient(verify=client_context) as client:
        assert (await client.post(url, content=bytes(2**20))).content == b"<%b>" % bytes(2**20)
        async with client.stream("GET", url + "/watch") as response:
            assert response.status_code == 200
        await app.gone.wait()
    assert app.scopes[0]["scheme"] == "https"


async def test_two_servers_can_share_a_listening_socket(nursery):
    listener, stop, apps = bind("127.0.0.1", 0), trio.Event(), [App(), App()]
    port = listener.getsockname()[1]
    nursery.start_soon(serve, apps[0], listener.dup())
    nursery.start_soon(partial(serve, apps[1], listener, stop=stop))
    while not all(app.scopes for app in apps):
        await (await Raw.open(port, post(b"a"))).until(b"<a>")
    stop.set()
    await wait_all_tasks_blocked()
    await (await Raw.open(port, post(b"b"))).until(b"<b>")
