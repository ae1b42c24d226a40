"""Answers in every form, and the ways in which one can fail to come."""

import gzip
import json
import tracemalloc

import pytest
import trio

from tests.http_client.scripted import LEGACY, MODERN, event, text
from trio_mcp import AuthError, HTTPError, ProtocolError, RemoteError, TransportError

pytestmark = pytest.mark.filterwarnings("error")
MIB = 2**20


async def cut_stream(request):
    await request.begin(b"data: {")


async def cut_json(request):
    await request.head(200, {"content-type": "application/json", "content-length": 99})


async def empty_stream(request):
    await request.begin()
    await request.end()


async def endless_error(request):
    await request.head(502, {"transfer-encoding": "chunked"})
    while True:
        await request.send(b"Bad gateway. " * 1000)


def status(code, body, headers=None):
    return lambda request: request.reply(code, body, headers)


JSON = {"content-type": "application/json"}
FAILURES = {
    "503": (status(503, b"<h1>Down</h1>"), HTTPError, "503.*<h1>Down</h1>"),
    "401": (status(401, b"Who?"), AuthError, r"401.*Who\?.*trio-mcp auth login http://127"),
    "403": (status(403, b"Never"), HTTPError, "403.*Never"),
    "429": (status(429, b"Slow down"), HTTPError, "429.*Slow down"),
    "202": (status(202, b"", JSON), HTTPError, "202"),
    "a page": (status(200, b"<p>Sign in</p>"), HTTPError, "200.*Sign in"),
    "bad JSON": (status(200, b"{oops", JSON), ProtocolError, "200.*oops"),
    "another id": (status(200, {"jsonrpc": "2.0", "id": 99, "result": {}}), ProtocolError, "99"),
    "not HTTP": (lambda r: r.stream.send_all(b"SSH-2.0\r\n\r\n"), TransportError, "Lost"),
    "nothing": (lambda r: r.stream.aclose(), TransportError, "Lost the connection"),
    "a cut stream": (cut_stream, TransportError, "Lost the connection"),
    "cut JSON": (cut_json, TransportError, "Lost the connection"),
    "an empty stream": (empty_stream, TransportError, "without an answer"),
    "an endless error": (endless_error, HTTPError, "502.*Bad gateway"),
    "brotli": (status(200, b"x", JSON | {"content-encoding": "br"}), ProtocolError, "encoding"),
    "bad gzip": (status(200, b"xyz", JSON | {"content-encoding": "gzip"}), ProtocolError, "compr"),
}


@pytest.mark.parametrize(("fail", "kind", "message"), FAILURES.values(), ids=FAILURES)
async def test_a_failure_concerns_only_its_own_call(server, nursery, fail, kind, message):
    has_failed = trio.Event()

    @server.on("tools/call")
    async def _(request):
        if request.params["name"] == "bad":
            return await fail(request)
        await has_failed.wait()
        await request.answer(text("good"))

    async def call_bad():
        await server.wait_for("tools/call")
        with pytest.raises(kind, match=message):
            await client.call_tool("bad")
        has_failed.set()

    async with server.connect() as client:
        nursery.start_soon(call_bad)
        assert (await client.call_tool("good")).text == "good"
    assert len(server.seen("tools/call")) == 2


async def test_an_http_error_has_the_details(modern):
    headers = {"Retry-After": "7", "WWW-Authenticate": "Bearer x"}
    modern.on("tools/call")(status(429, b"Later", headers))
    async with modern.connect() as client:
        with pytest.raises(HTTPError) as caught:
            await client.call_tool("a")
    error = caught.value
    assert (error.status, error.body, error.retry_after) == (429, "Later", 7)
    assert (error.www_authenticate, error.retryable, error.may_have_run) == (
        "Bearer x",
        True,
        False,
    )


async def test_a_missing_scope_is_an_auth_error(modern):
    challenge = 'Bearer error="insufficient_scope", scope="write"'
    modern.on("tools/call")(status(403, b"", {"WWW-Authenticate": challenge}))
    async with modern.connect() as client:
        with pytest.raises(AuthError) as caught:
            await client.call_tool("a")
    assert (caught.value.status, caught.value.www_authenticate) == (403, challenge)


async def test_an_error_whose_body_stalls_is_still_reported(modern, clock):
    @modern.on("tools/call")
    async def _(request):
        await request.head(503, {"content-length": 99})
        await request.stream.send_all(b"Dow")
        await request.hang()

    async with modern.connect() as client:
        with pytest.raises(HTTPError, match=r"503.*Dow"):
            await client.call_tool("a")


@pytest.mark.parametrize("code", [200, 400])
async def test_an_error_without_an_id_belongs_to_its_post(server, code):
    server.on("tools/call")(lambda r: r.reply(code, r.error(-32600, "Refused") | {"id": None}))
    async with server.connect() as client:
        with pytest.raises(RemoteError, match="Refused"):
            await client.call_tool("a")


async def test_json_is_read_with_a_bom_a_string_id_and_any_spelling_of_its_type(server):
    @server.on("tools/call")
    async def _(request):
        body = json.dumps(request.result(text("ok")) | {"id": str(request.id)}, indent=1)
        kind = {"content-type": "APPLICATION/JSON;charset=UTF-8"}
        await request.reply(200, body.encode("utf-8-sig"), kind)

    async with server.connect() as client:
        assert (await client.call_tool("a")).text == "ok"


@pytest.mark.parametrize("newline", [b"\n", b"\r", b"\r\n"])
async def test_event_streams_are_read_by_the_standard(server, newline):
    @server.on("tools/call")
    async def _(request):
        lines = json.dumps(request.result(text("a\u2028\x85b")), indent=1, ensure_ascii=False)
        answer = b"data: %b\n\n" % lines.encode().replace(b"\n", b"\ndata:")
        noise = b": comment\n\nevent: ping\ndata: 1\n\ndata: not JSON\n\n"
        body = b"\xef\xbb\xbf" + event(request.progress(1)) + event(id=1) + noise + answer
        await request.begin(*(bytes([byte]) for byte in body.replace(b"\n", newline)))
        await request.end()

    steps = []
    async with server.connect() as client:
        result = await client.call_tool("a", on_progress=lambda step, *_: steps.append(step))
    assert (result.text, steps) == ("a\u2028\x85b", [1])


async def test_a_large_event_may_follow_a_long_pause(server, clock):
    @server.on("tools/call")
    async def _(request):
        await trio.sleep(60)
        await request.begin()
        await trio.sleep(60)
        await request.end(event(request.result(text("x" * 20 * MIB))))

    async with server.connect() as client:
        assert (await client.call_tool("a")).text == "x" * 20 * MIB


async def test_the_answer_ends_a_call_whose_stream_stays_open(server, clock):
    @server.on("tools/call")
    async def _(request):
        await request.begin(event(request.result(text("ok"))))
        await request.hang()

    async with server.connect() as client:
        began = trio.current_time()
        assert (await client.call_tool("a")).text == "ok"
        assert trio.current_time() == began
        await server.seen("tools/call")[0].client_left.wait()
    assert not server.seen("notifications/cancelled")


async def send_as(request, form, data, encode=bytes, headers=None):
    if form == "json":
        return await request.reply(200, encode(data), JSON | (headers or {}))
    await request.begin(encode(b"data: %b\n\n" % data), headers=headers)
    await request.end()


@pytest.mark.parametrize("form", ["json", "events"])
async def test_compressed_answers_are_read(modern, form):
    def in_two_members(data):
        return gzip.compress(data[:9]) + gzip.compress(data[9:])

    @modern.on("tools/call")
    async def _(request):
        data = json.dumps(request.result(text("x" * MIB))).encode()
        await send_as(request, form, data, in_two_members, {"content-encoding": "gzip"})

    async with modern.connect() as client:
        assert (await client.call_tool("a")).text == "x" * MIB


@pytest.mark.parametrize("form", ["json", "events"])
async def test_an_answer_past_the_limit_fails_its_call(server, form):
    server.on("tools/call")(lambda request: send_as(request, form, b"x" * 2000))
    async with server.connect(max_message_size=1000) as client:
        with pytest.raises(ProtocolError, match=r"1000 bytes \(max_message_size\)"):
            await client.call_tool("a")
        assert await client.list_tools() == []


@pytest.mark.parametrize("kind", ["application/json", "text/event-stream"])
async def test_the_limit_bounds_the_memory_of_a_compressed_answer(modern, kind):
    packed = gzip.compress(b"x" * 50 * MIB)
    modern.on("tools/call")(status(200, packed, {"content-type": kind, "content-encoding": "gzip"}))
    async with modern.connect(max_message_size=MIB) as client:
        tracemalloc.start()
        try:
            with pytest.raises(ProtocolError, match="max_message_size"):
                await client.call_tool("a")
            assert tracemalloc.get_traced_memory()[1] < 5 * MIB
        finally:
            tracemalloc.stop()


async def test_a_read_whose_stream_is_cut_is_sent_once_more(server):
    server.on("tools/list")(cut_stream)
    async with server.connect() as client:
        with pytest.raises(TransportError):
            await client.list_tools()
    assert len(server.seen("tools/list")) == 2


async def test_a_modern_stream_is_never_resumed(modern):
    modern.on("tools/call")(lambda request: request.begin(event(id=1, retry=0)))
    async with modern.connect() as client:
        with pytest.raises(TransportError):
            await client.call_tool("a")
    assert modern.kinds == ["server/discover", "tools/call"]


async def check_withdrawn(server):
    (call,) = server.seen("tools/call")
    await call.client_left.wait()
    if server.era == "modern":
        assert server.kinds == ["server/discover", "tools/call"]
    else:
        notice = await server.wait_for("notifications/cancelled")
        assert notice.params == {"requestId": call.id}
        assert notice.headers["mcp-session-id"] == "s1"
        assert server.kinds[-2:] == ["notifications/cancelled", "DELETE"]
    await server.until(lambda: server.open_sockets == 0)


@pytest.mark.parametrize("is_streaming", [False, True])
async def test_cancelling_around_connect_reaches_the_server(server, is_streaming):
    @server.on("tools/call")
    async def _(request):
        if is_streaming:
            await request.begin(event(request.progress(1)) * 2)
        else:
            scope.cancel()
        await request.hang()

    with trio.CancelScope() as scope:
        async with server.connect() as client:
            await client.call_tool("a", on_progress=lambda *_: scope.cancel())
    assert scope.cancelled_caught
    await check_withdrawn(server)


async def report_and_hang(request):
    await request.begin(event(request.progress(1)))
    await request.hang()


async def test_an_error_in_a_callback_withdraws_the_call(server):
    server.on("tools/call")(report_and_hang)
    async with server.connect() as client:
        with pytest.raises(ZeroDivisionError):
            await client.call_tool("a", on_progress=lambda *_: 1 / 0)
    await check_withdrawn(server)


async def test_closing_fails_and_withdraws_the_calls_of_other_tasks(server):
    async def call():
        with pytest.raises(TransportError, match="closed"):
            await client.call_tool("a")

    server.on("tools/call")(lambda request: request.hang())
    async with trio.open_nursery() as nursery, server.connect() as client:
        nursery.start_soon(call)
        await server.wait_for("tools/call")
    await check_withdrawn(server)


async def test_a_call_may_be_cancelled_at_any_step(server):
    @server.on("tools/call")
    async def _(request):
        await request.begin(event(request.progress(1)))
        await request.end(event(request.result(text(request.params["name"]))))

    async def call(name):
        assert (await client.call_tool(name, on_progress=lambda *_: None)).text == name
        finished.append(name)

    finished = []
    async with server.connect() as client:
        for steps in range(60):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(call, f"cancelled after {steps}")
                for _ in range(steps):
                    await trio.lowlevel.checkpoint()
                nursery.cancel_scope.cancel()
            await call(f"next after {steps}")
    assert 60 < len(finished) < 120
    await server.until(lambda: server.open_sockets == 0)


async def test_a_callback_may_close_the_client(server):
    server.on("tools/call")(report_and_hang)
    async with server.connect() as client:
        with pytest.raises(TransportError, match="closed"):
            await client.call_tool("a", on_progress=lambda *_: client.aclose())
    await check_withdrawn(server)


async def test_calls_in_turn_share_a_socket(server):
    async with server.connect() as client:
        for name in "abc":
            assert (await client.call_tool(name)).text == name
    assert server.sockets == 1


async def test_a_socket_outlives_its_event_stream(server):
    @server.on("tools/call")
    async def _(request):
        await request.begin(event(request.result(text("ok"))))
        await request.end()

    async with server.connect() as client:
        for _ in range(20):
            await client.call_tool("a")
    assert server.sockets <= 3


async def test_calls_past_the_cap_wait_but_those_of_callbacks_do_not(modern, monkeypatch):
    monkeypatch.setattr("trio_mcp.client.http.turns.MAX_CALLS", 2)
    go, results = trio.Event(), []

    @modern.on("tools/call")
    async def _(request):
        await request.begin(event(request.progress(1)))
        await go.wait()
        await request.end(event(request.result(text("ok"))))

    async def call():
        result = await client.call_tool("a", on_progress=lambda *_: client.list_tools())
        results.append(result.text)

    async with modern.connect() as client, trio.open_nursery() as nursery:
        for _ in range(5):
            nursery.start_soon(call)
        await modern.wait_for("tools/list", 2)
        assert len(modern.seen("tools/call")) == 2
        go.set()
    assert results == ["ok"] * 5


async def test_each_era_has_its_headers(server):
    async with server.connect() as client:
        await client.call_tool("größe")
    headers = server.seen("tools/call")[0].headers
    assert headers["accept"] == "application/json, text/event-stream"
    assert {name[4:]: value for name, value in headers.items() if name.startswith("mcp-")} == {
        "modern": {
            "protocol-version": MODERN,
            "method": "tools/call",
            "name": "=?base64?Z3LDtsOfZQ==?=",
        },
        "legacy": {"protocol-version": LEGACY, "session-id": "s1"},
    }[server.era]


def tool(name, header):
    region = {"type": "string", "x-mcp-header": header}
    return {"name": name, "inputSchema": {"type": "object", "properties": {"region": region}}}


async def test_a_tool_that_needs_headers_is_listed_and_called_again(modern):
    modern.on("tools/list")(lambda request: request.answer({"tools": [tool("sql", "Region")]}))

    @modern.on("tools/call")
    async def _(request):
        if region := request.headers.get("mcp-param-region"):
            return await request.answer(text(region))
        await request.reply(400, request.error(-32020))

    async with modern.connect() as client:
        assert (await client.call_tool("sql", {"region": "eu"})).text == "eu"
        assert modern.kinds[1:] == ["tools/call", "tools/list", "tools/call"]
        with pytest.raises(RemoteError, match="32020"):
            await client.call_tool("sql")
        assert len(modern.seen("tools/call")) == 4


async def test_a_tool_with_a_bad_header_is_left_out_where_headers_count(server):
    tools = [tool("good", "Region"), tool("bad", "a b")]
    server.on("tools/list")(lambda request: request.answer({"tools": tools}))
    async with server.connect() as client:
        names = [tool.name for tool in await client.list_tools()]
    assert names == (["good"] if server.era == "modern" else ["good", "bad"])


async def test_with_all_turns_taken_a_task_can_be_cancelled(modern, monkeypatch):
    monkeypatch.setattr("trio_mcp.client.http.turns.MAX_CALLS", 1)
    modern.on("tools/call")(lambda request: request.hang())
    modern.on("tasks/cancel")(lambda request: request.answer({}))
    async with modern.connect() as client, trio.open_nursery() as nursery:
        nursery.start_soon(client.call_tool, "a")
        await modern.wait_for("tools/call")
        assert await client.request("tasks/cancel", {"taskId": "t"}) == {}
        nursery.cancel_scope.cancel()


async def test_notices_that_a_server_does_not_take_use_few_sockets(legacy, clock, monkeypatch):
    monkeypatch.setattr("trio_mcp.client.http.turns.MAX_NOTICES", 2)
    legacy.on("tools/call", "notifications/cancelled")(lambda request: request.hang())
    async with legacy.connect() as client:
        for _ in range(6):
            with trio.move_on_after(1):
                await client.call_tool("a")
        await trio.sleep(1)
        assert legacy.open_sockets == len(legacy.seen("notifications/cancelled")) == 2


async def test_a_task_is_cancelled_in_the_name_of_the_user_who_called(modern):
    stamps = {"createdAt": "2026-01-01T00:00:00Z", "lastUpdatedAt": "2026-01-01T00:00:00Z"}
    task = {"taskId": "t", "status": "working", "ttlMs": None, "pollIntervalMs": 1, **stamps}
    modern.on("tools/call")(lambda request: request.answer({"resultType": "task", **task}))

    @modern.on("tasks/get")
    async def _(request):
        scope.cancel()

    async with modern.connect() as client:
        with trio.CancelScope() as scope:
            await client.call_tool("a", headers={"Authorization": "Bearer ada"})
        assert (await modern.wait_for("tasks/cancel")).headers["authorization"] == "Bearer ada"


async def test_a_status_with_a_json_rpc_error_shows_only_its_message(server):
    server.on("tools/call")(lambda request: request.reply(503, request.error(1, "Come back later")))
    async with server.connect() as client:
        with pytest.raises(HTTPError, match=r"^HTTP 503: 'Come back later'$"):
            await client.call_tool("a")


async def test_a_header_mismatch_in_a_callback_does_not_repeat_the_call(modern):
    @modern.on("tools/call")
    async def _(request):
        if request.params["name"] != "pay":
            return await request.reply(400, request.error(-32020))
        await request.begin(event(request.progress(1)))

    async with modern.connect() as client:
        with pytest.raises(ProtocolError, match="32020"):
            await client.call_tool("pay", on_progress=lambda *_: client.call_tool("other"))
    assert [request.params["name"] for request in modern.seen("tools/call")].count("pay") == 1
