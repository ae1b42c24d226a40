"""HTTP/1.1 as servers really speak it, and the sockets that carry it."""

import json
import socket
import struct
from functools import partial

import httpx
import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from tests.http_client.scripted import MODERN, text
from tests.httpd.sockets import tls_contexts
from trio_mcp import HTTP, MCPError, TransportError, connect
from trio_mcp.types import Implementation

pytestmark = pytest.mark.filterwarnings("error")
LARGE = Implementation("x" * 20 * 2**20, "1")
OK = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n"


def sized(body, head=OK):
    return head + b"content-length: %d\r\n\r\n" % len(body) + body


def chunked(body, end=b"0\r\n\r\n"):
    return OK + b"transfer-encoding: chunked\r\n\r\n%x;a=b\r\n%b\r\n%b" % (len(body), body, end)


def answering(form, keeps_socket=True, step=2**20):
    async def answer(request):
        data = form(json.dumps(request.result(text(request.params["name"]))).encode())
        for start in range(0, len(data), step):
            await request.stream.send_all(data[start : start + step])
        request.is_complete = keeps_socket

    return answer


#: Each form, and whether its socket can carry another request.
FORMS = {
    "with a length": (sized, True),
    "with trailers": (lambda body: chunked(body, b"0\r\ncontent-type: x\r\n\r\n"), True),
    "after hints": (lambda body: b"HTTP/1.1 103 X\r\ncontent-type: x\r\n\r\n" + sized(body), True),
    "with bare line feeds": (lambda body: sized(body).replace(b"\r", b""), True),
    "with no reason": (lambda body: sized(body).replace(b" OK", b""), True),
    "with padded values": (lambda body: sized(body).replace(b"json", b"json \t", 1), True),
    "with a folded value": (lambda body: sized(body, OK + b"a: b\r\n c\x7f\r\n"), True),
    "with a padded chunk size": (lambda body: chunked(body).replace(b";a=b", b"  "), True),
    "up to the end": (lambda body: OK + b"\r\n" + body, False),
    "in version 1.0": (lambda body: sized(body).replace(b"1.1", b"1.0", 1), False),
    "saying close": (lambda body: sized(body, OK + b"Connection: close\r\n"), False),
}


@pytest.mark.parametrize("step", [1, 2**20])
@pytest.mark.parametrize(("form", "keeps_socket"), FORMS.values(), ids=FORMS)
async def test_a_response_is_read_in_each_form(modern, form, keeps_socket, step):
    modern.on("tools/call")(answering(form, keeps_socket, step))
    async with modern.connect() as client:
        assert [(await client.call_tool(name)).text for name in "abc"] == [*"abc"]
    assert modern.sockets == (1 if keeps_socket else 3)


@pytest.mark.parametrize("extra", [b"junk", sized(b'{"jsonrpc":"2.0","id":null,"error":{}}')])
@pytest.mark.parametrize("is_late", [False, True])
async def test_what_follows_a_response_answers_no_later_call(modern, extra, is_late):
    modern.on("tools/call")(answering(lambda body: sized(body) + (b"" if is_late else extra)))
    async with modern.connect() as client:
        for name in "ab":
            assert (await client.call_tool(name)).text == name
            if is_late:
                await wait_all_tasks_blocked()
                await modern.requests[-1].stream.send_all(extra)
    assert modern.sockets == 2


async def test_a_socket_that_the_server_closed_while_it_was_idle_is_not_used(modern):
    modern.on("tools/call")(answering(sized, keeps_socket=False))
    async with modern.connect() as client:
        for name in "ab":
            assert (await client.call_tool(name)).text == name
            await modern.until(lambda: modern.open_sockets == 0)


async def test_a_socket_that_we_said_would_close_is_not_used_again(modern):
    async with connect(HTTP(modern.url, headers={"Connection": "Close"})) as client:
        await client.call_tool("a")
    assert modern.sockets == 2


BROKEN = {
    "endless headers": (lambda _: OK + b"a: b\r\n" * 30_000, "headers exceed"),
    "an endless header": (lambda _: OK + b"a: " + b"b" * 200_000, "headers exceed"),
    "endless trailers": (lambda b: chunked(b, b"0\r\n" + b"a: b\r\n" * 50_000), "headers exceed"),
    "endless hints": (lambda _: b"HTTP/1.1 102 X\r\n\r\n" * 20_000, "headers exceed"),
    "a bad chunk": (lambda body: chunked(body, b"zz\r\n"), "not valid HTTP"),
    "two lengths": (lambda body: sized(body, OK + b"content-length: 1\r\n"), "not valid HTTP"),
    "an upgrade": (
        lambda _: b"HTTP/1.1 101 X\r\nconnection: upgrade\r\nupgrade: x\r\n\r\n",
        "not valid HTTP",
    ),
}


@pytest.mark.parametrize(("form", "message"), BROKEN.values(), ids=BROKEN)
async def test_a_broken_response_fails_its_call_while_the_server_is_still_there(
    modern, form, message
):
    @modern.on("tools/call")
    async def _(request):
        await answering(form, keeps_socket=False)(request)
        await request.hang()

    async with modern.connect() as client:
        with pytest.raises(TransportError, match=message):
            await client.call_tool("a")
        assert await client.list_tools() == []


async def serving(nursery, handler):
    (listener,) = await nursery.start(partial(trio.serve_tcp, handler, 0, host="127.0.0.1"))
    return f"http://127.0.0.1:{listener.socket.getsockname()[1]}/mcp"


async def test_the_text_of_an_early_refusal_is_read_over_tls(nursery, tmp_path):
    async def refuse(plain):
        stream = trio.SSLStream(plain, ours, server_side=True, https_compatible=True)
        await stream.receive_some(100)
        await stream.send_all(b"HTTP/1.1 413 X\r\ncontent-length: 9\r\n\r\n")
        await wait_all_tasks_blocked()
        await stream.send_all(b"Too large")
        await trio.sleep_forever()

    ours, theirs = tls_contexts(tmp_path)
    target = HTTP((await serving(nursery, refuse)).replace("http", "https"), verify=theirs)
    with pytest.raises(MCPError, match=r"413.*Too large"):
        async with connect(target, era="modern", info=LARGE):
            pass


async def test_a_response_that_breaks_while_a_flow_reads_it_is_our_error(modern):
    class Reading(httpx.Auth):
        requires_response_body = True

    @modern.on("tools/call")
    async def _(request):
        await request.begin(b"data")
        request.stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        await wait_all_tasks_blocked()

    async with connect(HTTP(modern.url, auth=Reading())) as client:
        with pytest.raises(TransportError, match="reset"):
            await client.call_tool("a")


async def test_a_flow_may_cancel_the_call_or_replace_its_body(modern):
    def sign(request):
        if b"never" in request.content:
            scope.cancel()
        request.stream = httpx.ByteStream(body := request.content.replace(b"old", b"newer"))
        request.headers["content-length"] = str(len(body))
        return request

    async with connect(HTTP(modern.url, auth=httpx.FunctionAuth(sign))) as client:
        with trio.CancelScope() as scope:
            await client.call_tool("never")
        assert (await client.call_tool("old")).text == "newer"
    assert len(modern.seen("tools/call")) == 1


@pytest.mark.parametrize("then", [wait_all_tasks_blocked, trio.sleep_forever])
async def test_a_refusal_is_read_although_the_server_takes_no_more_of_the_body(nursery, then):
    async def refuse(stream):
        await stream.receive_some(100)
        await stream.send_all(sized(b"Too large", b"HTTP/1.1 413 X\r\n"))
        await then()

    with pytest.raises(MCPError, match=r"413.*Too large"):
        async with connect(await serving(nursery, refuse), era="modern", info=LARGE):
            pass


async def test_a_large_request_is_finished_although_its_response_has_begun(nursery):
    async def answer_late(stream):
        await stream.send_all(OK + b"\r\n")
        while not (await stream.receive_some()).endswith(b"}"):
            pass
        result = {"supportedVersions": [MODERN], "capabilities": {}, "instructions": "Read"}
        await stream.send_all(json.dumps({"jsonrpc": "2.0", "id": 1, "result": result}).encode())

    async with connect(await serving(nursery, answer_late), info=LARGE) as client:
        assert client.instructions == "Read"


async def test_a_flow_cannot_break_a_header_in_two(modern):
    def sign(request):
        request.headers["x-user"] = "ann\r\nx-admin: hush"
        return request

    with pytest.raises(TransportError, match=r"A header for \S+ is not valid$") as caught:
        async with connect(HTTP(modern.url, auth=httpx.FunctionAuth(sign))):
            pass
    assert (caught.value.may_have_run, modern.requests) == (False, [])


@pytest.mark.parametrize("method", ["HEAD", "PUT"])
async def test_a_flow_may_make_any_request_of_its_own(modern, method):
    async def parts():
        yield b'{"method": "PUT"}'

    class Asking(httpx.Auth):
        requires_response_body = True

        def auth_flow(self, request):
            answer = yield httpx.Request(method, modern.url, content=content())
            request.headers["x-key"] = answer.headers["x-key"]
            yield request

    content = parts if method == "PUT" else bytes
    modern.on("PUT")(lambda request: request.reply(200, b"", {"x-key": "k"}))
    modern.on("HEAD")(lambda request: request.head(200, {"x-key": "k", "content-length": 9}))
    async with connect(HTTP(modern.url, auth=Asking())) as client:
        assert (await client.call_tool("a")).text == "a"
    assert modern.seen("tools/call")[0].headers["x-key"] == "k"
