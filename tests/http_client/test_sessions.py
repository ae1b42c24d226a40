"""The legacy era: sessions, resumption, the standalone stream, and the server's own requests."""

from itertools import pairwise

import pytest
import trio

from tests.http_client.scripted import LEGACY, TOOLS_CHANGED, event, text
from trio_mcp import CapabilityError, HTTPError, TransportError

pytestmark = pytest.mark.filterwarnings("error")
FORM = {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}
QUESTION = {"jsonrpc": "2.0", "id": "q", "method": "elicitation/create", "params": FORM}


async def hold_open(request):
    await request.begin()
    await request.hang()


async def test_a_session_is_named_in_each_request_and_deleted_at_the_end(legacy):
    async with legacy.connect(era="legacy") as client:
        await client.call_tool("a")
        assert client.session_id == "s1"
    assert legacy.kinds == ["initialize", "notifications/initialized", "tools/call", "DELETE"]
    names = ("mcp-session-id", "mcp-protocol-version")
    sent = [tuple(map(request.headers.get, names)) for request in legacy.requests]
    assert sent == [(None, None)] + [("s1", LEGACY)] * 3


async def test_without_a_session_there_is_none_to_lose_or_delete(legacy):
    legacy.on("initialize")(lambda request: request.answer(legacy.greeting()))
    legacy.on("tools/call")(lambda request: request.reply(404))
    async with legacy.connect(era="legacy") as client:
        with pytest.raises(HTTPError, match="404"):
            await client.call_tool("a")
        assert client.session_id is None
    assert legacy.kinds == ["initialize", "notifications/initialized", "tools/call"]


async def test_closing_does_not_wait_for_a_silent_server(legacy, clock):
    legacy.on("DELETE", "tools/call", "notifications/cancelled")(lambda request: request.hang())
    with trio.move_on_after(1):
        async with legacy.connect() as client:
            await client.call_tool("a")
    await legacy.until(lambda: legacy.open_sockets == 0)
    assert legacy.kinds[-1] == "DELETE"
    assert trio.current_time() <= 5


@pytest.mark.parametrize("gone", [(404, b""), (400, b"Bad Request: No valid session ID provided")])
async def test_five_calls_share_one_new_session(legacy, gone):
    @legacy.on("tools/call")
    async def _(request):
        await legacy.wait_for("tools/call", 5)
        is_old = request.headers["mcp-session-id"] == "s1"
        await (request.reply(*gone) if is_old else legacy.default(request))

    async def call(name):
        assert (await client.call_tool(name)).text == name

    async with legacy.connect() as client:
        async with trio.open_nursery() as nursery:
            for name in "abcde":
                nursery.start_soon(call, name)
        assert client.session_id == "s2"
    assert len(legacy.seen("tools/call")) == 10
    assert ["mcp-session-id" in r.headers for r in legacy.seen("initialize")] == [False, False]
    events = [event async for event in client.events()]
    assert [event.kind for event in events[:3]] == ["connected", "disconnected", "connected"]
    assert "session" in events[1].reason


async def test_a_session_that_is_always_gone_is_an_error(legacy):
    legacy.on("tools/call")(lambda request: request.reply(404))
    async with legacy.connect() as client:
        with pytest.raises(TransportError, match="session") as caught:
            await client.call_tool("a")
    assert (len(legacy.seen("tools/call")), caught.value.may_have_run) == (2, False)


async def test_an_unknown_method_does_not_end_the_session(legacy):
    legacy.on("x/y")(lambda request: request.reply(404, request.error(-32601)))
    async with legacy.connect() as client:
        with pytest.raises(CapabilityError):
            await client.request("x/y")
    assert legacy.sessions == 1


@pytest.mark.parametrize("retry", [0, 30, 2500])
async def test_a_cut_stream_resumes_after_exactly_the_retry_time(legacy, clock, retry):
    @legacy.on("tools/call")
    async def _(request):
        await request.begin(event(request.progress(1), id="e1", retry=retry), b"id: e2\ndata: {")

    @legacy.on("GET")
    async def _(request):
        await request.begin(event(legacy.seen("tools/call")[0].result(text("ok")), id="e2"))
        await request.end()

    steps = []
    async with legacy.connect() as client:
        result = await client.call_tool("a", on_progress=lambda step, *_: steps.append(step))
    (post,), (get,) = legacy.seen("tools/call"), legacy.seen("GET")
    assert (result.text, steps) == ("ok", [1])
    assert (get.headers["last-event-id"], get.headers["mcp-session-id"]) == ("e1", "s1")
    assert get.time - post.time == pytest.approx(retry / 1000)
    assert not legacy.seen("notifications/cancelled")


async def test_a_server_may_be_polled_for_as_long_as_it_asks(legacy, clock):
    @legacy.on("tools/call", "GET")
    async def _(request):
        await request.begin(event(id="e1", retry=500))
        answer = event(legacy.seen("tools/call")[0].result(text("ok")))
        await request.end(*[answer] * (len(legacy.seen("GET")) == 12))

    async with legacy.connect() as client:
        assert (await client.call_tool("a")).text == "ok"
    assert trio.current_time() == pytest.approx(6)


@pytest.mark.parametrize(("status", "tries"), [(404, 1), (405, 1), (503, 6)])
async def test_a_call_that_cannot_resume_fails_and_is_not_sent_again(legacy, clock, status, tries):
    legacy.on("tools/call")(lambda request: request.begin(event(id="e1")))
    legacy.on("GET")(lambda request: request.reply(status))
    async with legacy.connect() as client:
        with pytest.raises(TransportError, match=str(status)) as caught:
            await client.call_tool("a")
    assert caught.value.may_have_run
    assert (len(legacy.seen("tools/call")), len(legacy.seen("GET"))) == (1, tries)


async def test_listeners_share_one_stream_which_closes_after_the_last(legacy):
    legacy.on("GET")(hold_open)
    async with legacy.connect() as client:
        await client.call_tool("a")
        assert not legacy.seen("GET")
        async with client.listen(tools=True) as first:
            async with client.listen(tools=True) as second:
                (get,) = legacy.seen("GET")
                await get.send(event(TOOLS_CHANGED))
                assert (await anext(first)).kind == (await anext(second)).kind == "tools"
            await get.send(event(TOOLS_CHANGED))
            await anext(first)
        await get.client_left.wait()


async def test_with_a_callback_the_stream_is_open_before_the_first_call(legacy):
    legacy.on("GET")(hold_open)

    @legacy.on("tools/call")
    async def _(request):
        await legacy.seen("GET")[0].send(event(QUESTION))
        await request.answer(text((await legacy.wait_for("response")).message["result"]["action"]))

    async with legacy.connect(on_elicit=lambda params: True) as client:
        assert (await client.call_tool("a")).text == "accept"


async def test_a_stream_that_holds_back_its_headers_holds_up_nothing_for_long(legacy, clock):
    legacy.on("GET")(lambda request: request.hang())
    async with legacy.connect(roots=[]) as client, client.listen(tools=True):
        assert (await client.call_tool("a")).text == "a"
    assert trio.current_time() <= 2


@pytest.mark.parametrize("status", [404, 405])
async def test_a_server_may_decline_the_stream(legacy, clock, status):
    legacy.on("GET")(lambda request: request.reply(status))
    async with legacy.connect(roots=[]) as client:
        await trio.sleep(1000)
        assert (await client.call_tool("a")).text == "a"
        assert len(legacy.seen("GET")) == 1
        with pytest.raises(CapabilityError, match=str(status)):
            async with client.listen(tools=True):
                pass
    assert legacy.sessions == 1
    assert "warning" not in [event.kind async for event in client.events()]


@pytest.mark.parametrize("start", [b":\n", event(id=1, retry=0)])
async def test_a_stream_that_keeps_dropping_is_given_up(legacy, clock, start):
    legacy.on("GET")(lambda request: request.begin(start))
    async with legacy.connect() as client:
        with pytest.raises(TransportError, match="broke 7 times"):
            async with client.listen(tools=True) as changes:
                async for _ in changes:
                    pass
        assert (await client.call_tool("a")).text == "a"
    pauses = [b.time - a.time for a, b in pairwise(legacy.seen("GET"))]
    assert pauses[1:] == pytest.approx([0.5, 1, 2, 4, 8])


async def test_a_stream_that_lasts_may_drop_again_and_again(legacy, clock):
    @legacy.on("GET")
    async def _(request):
        await request.begin(event(id=len(legacy.seen("GET"))))
        await trio.sleep(60)
        await request.send(*[event(TOOLS_CHANGED)] * (request.headers.get("last-event-id") == "9"))

    async with legacy.connect() as client, client.listen(tools=True) as changes:
        await anext(changes)
        assert len(legacy.seen("GET")) >= 10


async def test_a_gap_that_cannot_be_replayed_counts_as_a_change(legacy, clock):
    legacy.on("GET")(lambda r: r.begin() if len(legacy.seen("GET")) == 1 else hold_open(r))
    async with legacy.connect() as client, client.listen(tools=True) as changes:
        assert (await anext(changes)).kind == "tools"


@pytest.mark.parametrize("was_open", [False, True])
async def test_a_listener_outlives_its_session(legacy, clock, was_open):
    @legacy.on("GET", "ping")
    async def _(request):
        if request.headers["mcp-session-id"] == "s2":
            await request.begin(event(TOOLS_CHANGED))
            return await request.hang()
        is_first = request is legacy.seen("GET")[0]
        await (request.begin() if was_open and is_first else request.reply(404))

    async with legacy.connect() as client, client.listen(tools=True) as changes:
        await anext(changes)
        assert client.session_id == "s2"


async def test_a_question_is_answered_by_a_post(legacy):
    @legacy.on("tools/call")
    async def _(request):
        await request.begin(event(QUESTION))
        await legacy.wait_for("response")
        await request.end(event(request.result(text("ok"))))

    async with legacy.connect(on_elicit=lambda params: None) as client:
        assert (await client.call_tool("a", headers={"X-User": "ada"})).text == "ok"
    (answer,) = legacy.seen("response")
    assert (answer.id, answer.message["result"]) == ("q", {"action": "decline"})
    assert (answer.headers["mcp-session-id"], answer.headers["x-user"]) == ("s1", "ada")


async def test_a_call_fails_if_our_answer_is_refused(legacy):
    legacy.on("response")(lambda request: request.reply(500))

    @legacy.on("tools/call")
    async def _(request):
        await request.begin(event(QUESTION))
        await request.hang()

    async with legacy.connect(on_elicit=lambda params: True) as client:
        with pytest.raises(TransportError, match=r"answer did not reach.*500"):
            await client.call_tool("a")


@pytest.mark.parametrize("who", ["server", "caller"])
async def test_a_question_ends_when_either_side_gives_up(legacy, who):
    asked, stopped = trio.Event(), trio.Event()

    async def on_elicit(params):
        asked.set()
        try:
            await trio.sleep_forever()
        finally:
            stopped.set()

    @legacy.on("tools/call")
    async def _(request):
        await request.begin(event(QUESTION))
        await asked.wait()
        if who == "caller":
            return scope.cancel()
        notice = {"method": "notifications/cancelled", "params": {"requestId": "q"}}
        await request.send(event({"jsonrpc": "2.0", **notice}))
        await stopped.wait()
        await request.end(event(request.result(text("ok"))))

    async with legacy.connect(on_elicit=on_elicit) as client:
        with trio.CancelScope() as scope:
            await client.call_tool("a")
        await stopped.wait()
    assert not legacy.seen("response")


async def test_a_batch_is_read_in_the_revision_that_has_them(legacy):
    legacy.on("initialize")(lambda request: request.answer(legacy.greeting("2025-03-26")))
    legacy.on("tools/call")(lambda r: r.reply(200, [r.progress(1), r.result(text("ok"))]))
    steps = []
    async with legacy.connect() as client:
        result = await client.call_tool("a", on_progress=lambda step, *_: steps.append(step))
    assert (result.text, steps) == ("ok", [1])


async def test_a_client_with_only_callbacks_replaces_its_session_too(legacy, clock):
    @legacy.on("GET", "ping")
    async def _(request):
        is_old = request.headers["mcp-session-id"] == "s1"
        await (request.reply(404) if is_old else request.begin(event(QUESTION)))

    async with legacy.connect(on_elicit=lambda params: True):
        assert (await legacy.wait_for("response")).headers["mcp-session-id"] == "s2"


async def test_sessions_that_are_lost_at_once_are_not_replaced_for_ever(legacy, clock):
    legacy.on("GET", "ping")(lambda request: request.reply(404))
    async with legacy.connect(roots=[]):
        await trio.sleep(1000)
    assert legacy.sessions == 7


async def test_a_gap_empties_the_cache(legacy, clock):
    legacy.on("GET")(hold_open)
    legacy.on("tools/list")(lambda request: request.answer({"tools": [], "ttlMs": 10**6}))
    async with legacy.connect(roots=[]) as client:
        await client.list_tools()
        assert client.statistics().cached_results == 1
        await legacy.seen("GET")[0].stream.send_eof()
        await trio.sleep(5)
        assert client.statistics().cached_results == 0


async def test_the_ids_of_sessions_and_events_need_not_be_ascii(legacy, clock):
    legacy.on("initialize")(lambda r: r.answer(legacy.greeting(), {"Mcp-Session-Id": "é"}))
    legacy.on("tools/call")(lambda request: request.begin(event(id="ü")))
    legacy.on("GET")(lambda r: r.begin(event(legacy.seen("tools/call")[0].result(text("ok")))))
    async with legacy.connect() as client:
        assert (await client.call_tool("a")).text == "ok"
    headers = legacy.seen("GET")[0].headers
    assert (headers["mcp-session-id"], headers["last-event-id"]) == ("é", "ü")


async def test_with_all_turns_taken_a_callback_can_call_and_a_notice_gets_out(legacy, monkeypatch):
    monkeypatch.setattr("trio_mcp.client.http.turns.MAX_CALLS", 1)
    legacy.on("GET")(hold_open)
    legacy.on("tools/call")(lambda request: request.hang())

    async def on_elicit(params):
        await client.ping()

    async with legacy.connect(on_elicit=on_elicit) as client, trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(client.call_tool, "a")
        await legacy.wait_for("tools/call")
        await legacy.seen("GET")[0].send(event(QUESTION))
        await legacy.wait_for("response")
        nursery.cancel_scope.cancel()
    assert len(legacy.seen("tools/call")) == len(legacy.seen("notifications/cancelled")) == 1


async def test_a_lost_session_in_a_callback_does_not_repeat_the_call(legacy):
    legacy.on("ping")(lambda request: request.reply(404))
    legacy.on("tools/call")(lambda request: request.begin(event(request.progress(1))))
    async with legacy.connect() as client:
        with pytest.raises(TransportError, match="session") as caught:
            await client.call_tool("pay", on_progress=lambda *_: client.ping())
    assert (len(legacy.seen("tools/call")), caught.value.may_have_run) == (1, True)
