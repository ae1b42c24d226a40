import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from tests.http_server.site import call, text_of
from trio_mcp import Limits

CHANGED = {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}


@pytest.fixture
async def session(site):
    return await site.session()


async def cut_after_first_message(session, **arguments):
    events = await session.stream(*call("wait", before=1, **arguments))
    await events.next()
    await events.close()
    await wait_all_tasks_blocked(0.05)  # the server notices a disconnect within that quiet
    return events.parser.last_event_id


async def test_a_session_lasts_from_initialize_to_delete(session, tools):
    assert (await session.post("notifications/initialized", id=None)).status_code == 202
    assert text_of((await session.post(*call("echo", text="a"))).json()) == "a"
    unknown = await session.post("no/such")
    assert (unknown.status_code, unknown.json()["error"]["code"]) == (200, -32601)
    assert (await session.using(mcp_protocol_version=None).post()).status_code == 200
    assert (await session.using(mcp_protocol_version="1999").post()).status_code == 400
    assert (await session.using(mcp_session_id=None).post()).status_code == 400
    standalone, running = await session.get(), await session.stream(*call("wait", before=1))
    assert (await session.send("DELETE")).status_code == 200
    await tools.cancelled.wait()
    assert (await standalone.rest(), len(await running.rest())) == ([], 1)
    for response in (await session.post(), await session.send("GET"), await session.send("DELETE")):
        assert response.status_code == 404


async def test_a_failed_handshake_makes_no_session(start):
    response = await (await start()).using(mcp_protocol_version=None).post("initialize")
    assert response.json()["error"]["code"] == -32602
    assert "mcp-session-id" not in response.headers


async def test_two_posts_with_one_id_each_get_their_own_answer(session, tools):
    first, second = [await session.stream(*call("wait", text=t, before=1), id=7) for t in "ab"]
    tools.release.set()
    assert [text_of((await events.rest())[-1]) for events in (first, second)] == ["a", "b"]


async def test_a_notice_cancels_the_call_with_exactly_that_id(session, tools):
    number, string = [await session.stream(*call("wait", before=1), id=id) for id in (7, "7")]
    for id in (8, 7):
        await session.post("notifications/cancelled", {"requestId": id}, id=None)
    assert ["result" in message for message in await number.rest()] == [False]
    tools.release.set()
    assert text_of((await string.rest())[-1]) == "done"


async def test_a_disconnect_cancels_nothing_and_the_stream_can_be_resumed(session, tools):
    last_id = await cut_after_first_message(session, after=2)
    tools.release.set()
    await tools.finished.wait()
    resumed = await session.get(last_id)
    *progress, answer = await resumed.rest()
    assert ([p["params"]["progress"] for p in progress], text_of(answer)) == ([1, 2], "done")
    assert (await session.get(resumed.parser.last_event_id)).status == 204
    assert not tools.cancelled.is_set()


async def test_resuming_takes_over_from_a_connection_that_seems_alive(session, tools):
    old = await session.stream(*call("wait", before=1))
    await old.next()
    new = await session.get(old.parser.last_event_id)
    assert await old.rest() == []
    tools.release.set()
    assert list(map(text_of, await new.rest())) == ["done"]


async def test_what_is_no_longer_kept_or_is_another_sessions_cannot_be_resumed(start, tools):
    site = await start(max_replay_size=5000)
    session, other = await site.session(), await site.session()
    last_id = await cut_after_first_message(session, after=100)
    assert (await other.get(last_id)).status == 400
    tools.release.set()
    await tools.finished.wait()
    for id in (last_id, "junk", last_id + "9" * 5000):
        assert (await session.get(id)).status == 400


@pytest.mark.parametrize(("version", "primed"), [("2025-11-25", True), ("2025-06-18", False)])
async def test_only_a_revision_that_knows_priming_gets_it(start, tools, version, primed):
    tools.release.set()
    response = await (await (await start()).session(version)).post(*call("wait", before=1))
    assert ("data: \n" in response.text, "retry: " in response.text) == (primed, True)


async def test_a_question_goes_on_the_stream_of_its_call(session):
    events = await session.stream(*call("confirm"))
    question = await events.next()
    answer = {"action": "accept", "content": {"value": True}}
    posted = await session.send("POST", {"jsonrpc": "2.0", "id": question["id"], "result": answer})
    assert (posted.status_code, text_of(await events.next())) == (202, "True")


async def test_a_question_that_cannot_be_put_or_answered_fails_its_call(start):
    session = await (await start()).session()
    response = await session.using(accept="application/json").post(*call("confirm"))
    assert response.json()["result"]["isError"]
    events = await session.stream(*call("confirm"))
    malformed = {"jsonrpc": "2.0", "id": (await events.next())["id"], "error": 7}
    assert (await session.send("POST", malformed)).status_code == 400
    assert (await events.next())["result"]["isError"]


async def test_changes_wait_for_the_standalone_stream_and_go_to_the_newest(session):
    session.server.list_changed("tools")
    first = await session.get()
    assert await first.next() == CHANGED
    second = await session.get()
    session.server.list_changed("tools")
    assert (await first.rest(), await second.next()) == ([], CHANGED)


async def test_a_listener_whose_events_were_lost_is_told_that_all_changed(start):
    session = await (await start(max_replay_size=1)).session()
    events = await session.get()
    events.parser.feed(await anext(events.chunks))
    last_id = events.parser.last_event_id
    session.server.list_changed("tools")
    await events.next()
    resumed = await session.get(last_id)
    assert CHANGED in [await resumed.next() for _ in range(3)]


async def test_a_batch_is_served_in_one_revision_only(start):
    site = await start()
    note = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    batch = [{"jsonrpc": "2.0", "id": id, "method": "ping"} for id in (1, 2)] + [note, 7]
    session = await site.session("2025-03-26")
    answers = (await session.send("POST", batch)).json()
    assert {a.get("id"): "result" in a for a in answers} == {1: True, 2: True, None: False}
    assert (await session.send("POST", [note])).status_code == 202
    assert (await session.send("POST", [])).status_code == 400
    assert (await (await site.session()).send("POST", batch)).status_code == 400


async def test_an_abandoned_session_expires_with_its_calls(start, tools, mock_clock):
    site = await start(session_timeout=10)
    abandoned, used, listening = [await site.session() for _ in range(3)]
    stream = await listening.get()
    await (await abandoned.stream(*call("wait", before=1))).close()
    for _ in range(6):
        await wait_all_tasks_blocked()
        mock_clock.jump(4)
        assert (await used.post()).status_code == 200
    assert tools.cancelled.is_set()
    assert [(await s.post()).status_code for s in (abandoned, listening)] == [404, 200]
    await stream.close()


async def test_at_the_cap_the_longest_idle_session_gives_way_and_a_busy_one_never(start):
    site = await start(max_sessions=2)
    first, second = await site.session(), await site.session()
    await first.post()
    third = await site.session()
    assert [(await s.post()).status_code for s in (first, second, third)] == [200, 404, 200]
    streams = [await first.get(), await third.get()]
    assert (await site.initialize()).status_code == 503
    assert [stream.status for stream in streams] == [200, 200]


async def test_calls_that_outlive_their_connections_are_capped(start, tools):
    session = await (await start(tools.server(limits=Limits(max_calls=1)))).session()
    last_id = await cut_after_first_message(session)
    assert "limit 1" in (await session.post()).json()["error"]["message"]
    tools.release.set()
    await (await session.get(last_id)).rest()
    assert "result" in (await session.post()).json()


async def test_a_stateless_server_needs_no_session(start, tools):
    site = await start(tools.server(stateless=True))
    assert "mcp-session-id" not in (await site.initialize()).headers
    client = site.using(mcp_protocol_version="2025-11-25")
    assert text_of((await client.post(*call("echo", text="a"))).json()) == "a"
    assert (await client.post("notifications/initialized", id=None)).status_code == 202
    assert [(await client.send(verb)).status_code for verb in ("GET", "DELETE")] == [405, 405]
    assert await cut_after_first_message(client) == ""
    with trio.fail_after(30):
        await tools.cancelled.wait()


async def test_what_a_session_cannot_take(start):
    session = await (await start()).session("2025-03-26")
    assert (await session.using(accept="application/json").send("GET")).status_code == 406
    malformed = await session.post("tools/call", {"name": 7})
    assert (malformed.status_code, malformed.json()["error"]["code"]) == (200, -32602)
    handshake = {"jsonrpc": "2.0", "id": 1, "method": "initialize"}
    assert "part of a batch" in (await session.send("POST", [handshake])).text
    unreadable = {"jsonrpc": "2.0", "id": 1, "error": 7}
    assert (await session.send("POST", [unreadable])).status_code == 202


async def test_a_quiet_call_is_primed_and_kept_alive_and_can_be_resumed(start, runner, tools):
    session = await (await start(runner=runner, ping_interval=0.01)).session()
    events = await session.stream(*call("wait"))
    events.parser.feed(await anext(events.chunks))
    assert (await anext(events.chunks)).startswith(b":\n\n")
    await events.close()
    resumed = await session.get(events.parser.last_event_id)
    tools.release.set()
    assert list(map(text_of, await resumed.rest())) == ["done"]


async def test_a_client_that_takes_only_events_gets_its_answers_so(start):
    session = await (await start()).using(accept="text/event-stream").session()
    events = await session.stream(*call("echo", text="a"))
    assert list(map(text_of, await events.rest())) == ["a"]
