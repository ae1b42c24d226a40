import httpx
import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from tests.http_server.site import LEGACY, LISTEN, call, text_of


def error_of(response):
    return response.status_code, response.json()["error"]["code"]


async def test_an_answer_alone_is_plain_json_at_both_spellings_of_the_path(site):
    for suffix in ("", "/"):
        site.url += suffix
        response = await site.using(mcp_session_id="ignored").post(*call("echo", text="é"))
        assert (response.headers["content-type"], text_of(response.json())) == (
            "application/json",
            "é",
        )
        assert "mcp-session-id" not in response.headers


async def test_progress_makes_a_stream_that_the_answer_ends(site, tools):
    events = await site.stream(*call("wait", before=1, after=2))
    assert events.response.headers["content-type"] == "text/event-stream"
    assert events.response.headers["x-accel-buffering"] == "no"
    assert (await events.next())["params"]["progress"] == 0
    tools.release.set()
    *progress, answer = await events.rest()
    assert ([p["params"]["progress"] for p in progress], text_of(answer)) == ([1, 2], "done")
    assert events.parser.last_event_id == ""


async def test_a_connection_lives_on_after_calls_that_were_watched(site, caplog):
    @site.server.tool
    async def nap() -> str:
        await trio.sleep(0.1)
        return "rested"

    streams = [(await site.post(*call("nap"))).extensions["network_stream"] for _ in range(3)]
    assert len(set(streams)) == 1
    assert not caplog.records


@pytest.mark.parametrize("before", [0, 1])
async def test_a_disconnect_cancels_the_call(site, tools, before, caplog):
    client = await site.raw(*call("wait", before=before))
    await tools.started.acquire()
    await client.close()
    await tools.cancelled.wait()
    assert text_of((await site.post(*call("echo", text="a"))).json()) == "a"
    assert not caplog.records


async def test_a_listener_hears_of_a_change(site):
    events = await site.stream("subscriptions/listen", LISTEN)
    assert (await events.next())["method"] == "notifications/subscriptions/acknowledged"
    site.server.list_changed("tools")
    assert (await events.next())["method"] == "notifications/tools/list_changed"


async def test_a_quiet_call_gets_keep_alives_and_then_its_answer(start, runner, tools):
    events = await (await start(runner=runner, ping_interval=0.01)).stream(*call("wait"))
    for _ in range(2):
        assert (await anext(events.chunks)).startswith(b":\n\n")
    tools.release.set()
    assert list(map(text_of, await events.rest())) == ["done"]


async def test_a_client_that_never_reads_holds_its_call_back_and_is_dropped(
    start, tools, mock_clock
):
    site = await start(write_timeout=30)
    client = await site.raw(*call("flood"))
    await wait_all_tasks_blocked()
    assert 0 < tools.sent < 1000
    assert (await site.post()).status_code == 200
    mock_clock.autojump_threshold = 0.002
    await tools.cancelled.wait()
    await client.close()


async def test_a_context_variable_does_not_reach_the_next_call_on_a_connection(start):
    site = await start()
    assert [text_of((await site.post(*call("mark", text=t))).json()) for t in "ab"] == ["", ""]


@pytest.mark.parametrize(
    ("headers", "status", "media_type"),
    [
        ({"accept": None}, 200, "text/event-stream"),
        ({"accept": "*/*"}, 200, "text/event-stream"),
        ({"accept": "Text/*;q=0.5"}, 200, "text/event-stream"),
        ({"accept": "application/json"}, 200, "application/json"),
        ({"accept": "*/*, text/event-stream; q=0.0"}, 200, "application/json"),
        ({"accept": "text/plain"}, 406, "application/json"),
        ({"content_type": "APPLICATION/JSON;charset=UTF-8"}, 200, "text/event-stream"),
        ({"content_type": "text/plain"}, 415, "application/json"),
        ({"content_type": None}, 415, "application/json"),
    ],
)
async def test_media_types(start, tools, headers, status, media_type):
    tools.release.set()
    modern = await start()
    for site in (modern, await modern.session()):
        response = await site.using(**headers).post(*call("wait", before=1))
        assert (response.status_code, response.headers["content-type"]) == (status, media_type)
        assert ('"done"' in response.text) == (status == 200)


async def test_a_client_that_takes_one_media_type_gets_no_other(start):
    site = await start()
    events = await site.using(accept="text/event-stream").stream(*call("echo", text="a"))
    assert list(map(text_of, await events.rest())) == ["a"]
    refused = await site.using(accept="application/json").post("subscriptions/listen", LISTEN)
    assert refused.status_code == 406


@pytest.mark.parametrize(
    "change",
    [
        {"mcp-protocol-version": None},
        {"mcp-protocol-version": LEGACY},
        {"mcp-method": "tools/list"},
        {"mcp-name": None},
        {"mcp-name": "echo"},
        {"mcp-param-region": None},
        {"mcp-param-region": "us"},
    ],
)
async def test_headers_must_agree_with_the_body(start, change):
    site = (await start()).using(mcp_param_region="=?base64?ZXU=?=")
    request = site.build(*call("region", name="eu"), id="x")
    assert text_of((await site.http.send(request)).json()) == "eu"
    changed = site.using(**change).request("POST", request.content, request.headers)
    response = await site.http.send(changed)
    assert (error_of(response), response.json()["id"]) == ((400, -32020), "x")


async def test_a_repeated_header_cannot_say_two_things(start):
    site = await start()
    request = site.build(*call("echo"))
    request.headers = httpx.Headers([("mcp-name", "other"), *request.headers.items()])
    assert error_of(await site.http.send(request)) == (400, -32020)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (b"", (400, -32700)),
        (b'{"a": "\xff"}', (400, -32700)),
        (b'[{"jsonrpc":"2.0","id":1,"method":"ping"}]', (400, -32600)),
        (b'{"jsonrpc":"2.0","id":1,"result":{}}', (400, -32600)),
        (b'\xef\xbb\xbf{"jsonrpc":"2.0","id":1,"method":"tools/list"}', (400, -32602)),
        (b'{"jsonrpc":"2.0","id":1,"method":"tools/list","params":{"_meta":7}}', (400, -32602)),
    ],
)
async def test_a_bad_body_gets_its_error(start, body, expected):
    assert error_of(await (await start()).send("POST", body)) == expected


async def test_statuses(site):
    assert error_of(await site.post("no/such")) == (404, -32601)
    assert error_of(await site.post("initialize")) == (404, -32601)
    assert error_of(await site.using(mcp_protocol_version="3000-01-01").post()) == (400, -32022)
    assert (await site.post("notifications/other", id=None)).status_code == 202
    for verb in ("GET", "DELETE", "PUT"):
        assert (await site.send(verb)).status_code == 405


async def test_a_handshake_does_not_change_what_other_clients_get(start):
    site = await start()
    handshake = (await site.initialize()).request.content
    assert "mcp-session-id" in (await site.send("POST", handshake)).headers
    bare = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    assert error_of(await site.send("POST", bare)) == (400, -32602)


async def test_a_body_past_the_limit_is_refused(start, runner):
    site = await start(runner=runner, max_body_size=1000)
    response = await site.post(*call("echo", text="x" * 1000))
    assert (response.status_code, "limit of 1000 bytes" in response.text) == (413, True)
    assert (await site.post()).status_code == 200
