"""What is and is not held against a server, as exchanges of bytes."""

import json

import pytest

from trio_mcp.fuzz.case import MODERN, Case, Message, encode
from trio_mcp.fuzz.catalog import Catalog
from trio_mcp.fuzz.judge import Judge


def rpc(**members):
    return {"jsonrpc": "2.0", **members}


def call(id=1, **params):
    return rpc(id=id, method="tools/call", params={"name": "t", "arguments": {}} | params)


def done(id=1, **result):
    return rpc(id=id, result={"content": []} | result)


def error(id, code):
    return rpc(id=id, error={"code": code, "message": "No"})


def progress(value):
    return rpc(method="notifications/progress", params={"progressToken": 5, "progress": value})


CANCEL = rpc(method="notifications/cancelled", params={"requestId": 1})
TRACKED = call(_meta={"progressToken": 5})
LIST = rpc(id=1, method="tools/list")


def judge(sent, received, revision="2025-11-25"):
    """The failing checks, with those that silence would break."""
    catalog = Catalog(revision, {"tools": {}}, complete=True)
    catalog.tools["t"] = {"name": "t", "inputSchema": {"type": "object"}}
    ledger = Judge(catalog, revision)
    ledger.begin(Case([]))
    for message in sent:
        ledger.enter(ledger.read(Message(encode(message))))
    for message in received:
        ledger.received(encode(message))
    silent = {request.owed for request in ledger.owed.values()} - {"malformed-request"}
    return {violation.check for violation in ledger.violations if violation.fails} | silent


@pytest.mark.parametrize("number", [2**63 - 1, 2**63])
async def test_a_tool_that_fails_on_an_integer_of_any_size_is_warned_of(number):
    ledger = Judge(Catalog("2025-11-25", {"tools": {}}), "2025-11-25")
    ledger.begin(Case([]))
    ledger.enter(ledger.read(Message(encode(call(arguments={"id": number})))))
    content = [{"type": "text", "text": "t failed with an internal error"}]
    ledger.received(encode(done(content=content, isError=True)))
    assert [(found.check, found.fails) for found in ledger.violations] == [
        ("internal-error", False)
    ]


async def test_an_answer_too_deep_to_validate_is_not_judged():
    deep = b"[" * 24_000 + b"]" * 24_000
    answer = b'{"jsonrpc":"2.0","id":1,"result":{"content":%b}}'
    assert judge([call()], [answer % b"[[]]"]) == {"message-shape"}
    assert judge([call()], [answer % deep]) == set()


ALLOWED = {
    "silence on garbage": ([b"{"], []),
    "silence on an unreadable id": ([call(1.5), call(None), call(2**53 + 1)], []),
    "an error with a null id": ([b"{"], [error(None, -32700)]),
    "an error with no id": (
        [rpc(id=1, method="ping", params=[])],
        [rpc(error=error(1, 1)["error"])],
    ),
    "an ignored batch": ([[call(1), call(2)]], []),
    "a served batch": ([[call(1), call(2)]], [[done(1), done(2)]]),
    "refused deep input": (
        [call(arguments=json.loads('{"a":' * 99 + "1" + "}" * 99))],
        [error(None, -32600)],
    ),
    "a tolerated bad encoding": ([encode(call(x="?")).replace(b"?", b"\xff")], [done()]),
    "an echo of bad bytes": (
        [encode(call(x="?")).replace(b"?", b"\xff")],
        [encode(done(x="?")).replace(b"?", b"\xff")],
    ),
    "an escaped lone surrogate": ([call()], [done(x="\ud83d")]),
    "isError": ([call()], [done(isError=True)]),
    "isError for an unknown tool": ([call(name="trio-mcp-fuzz")], [done(isError=True)]),
    "a response just after a cancel": ([call(), CANCEL], [done()]),
    "silence after a cancel": ([call(), CANCEL], []),
    "a busy server": (
        [rpc(id=1, method="ping")],
        [rpc(id=1, error={"code": 1, "message": "Busy"})],
    ),
    "ids that differ in type": ([call(7), call("7")], [done("7"), done(7)]),
}
FAULTS = {
    "silence": ([call()], [], "no-response"),
    "silence on list params": ([rpc(id=1, method="ping", params=[])], [], "no-response"),
    "two responses": ([call(), CANCEL], [error(1, 0), done()], "duplicate-response"),
    "an answered notification": ([CANCEL], [done(None)], "unexpected-response"),
    "a rounded id": ([call(2**53 + 1)], [done(2**53)], "id-changed"),
    "a quoted id": ([call(3)], [done("3")], "id-changed"),
    "NaN": ([call()], [encode(done(x="?")).replace(b'"?"', b"NaN")], "not-protocol"),
    "a JSON log line": ([], [{"level": "info"}], "not-protocol"),
    "result and error": ([call()], [done() | error(1, 1)], "message-shape"),
    "null for absent": ([LIST], [done(tools=[], nextCursor=None)], "message-shape"),
    "late progress": ([TRACKED], [done(), progress(1)], "progress"),
    "level progress": ([TRACKED], [progress(1), progress(1), done()], "progress"),
    "a refused list": ([LIST], [error(1, -32601)], "wrongly-refused"),
}


@pytest.mark.parametrize("name", ALLOWED)
async def test_allowed_behaviour_passes(name):
    assert judge(*ALLOWED[name]) == set()


@pytest.mark.parametrize("name", FAULTS)
async def test_a_fault_breaks_its_check_and_no_other(name):
    sent, received, check = FAULTS[name]
    assert judge(sent, received) == {check}


@pytest.mark.parametrize(("second", "checks"), [("public", []), ("private", ["cache-scope"])])
async def test_the_pages_of_a_list_share_their_cache_scope(second, checks):
    ledger = Judge(Catalog(MODERN, {"tools": {}}), MODERN)
    ledger.begin(Case([]))
    ledger.outbox.append(ledger.read(Message(encode(ledger.writer.request("tools/list")))))
    for page in ({"cacheScope": "public", "nextCursor": "2"}, {"cacheScope": second}):
        ledger.enter(sent := ledger.outbox.pop())
        result = {"resultType": "complete", "tools": [], "ttlMs": 0} | page
        ledger.received(encode(rpc(id=sent.id, result=result)))
    assert [violation.check for violation in ledger.violations] == checks


async def test_a_server_is_judged_by_its_own_revision():
    audio = done(content=[{"type": "audio", "data": "", "mimeType": "audio/wav"}])
    assert judge([call()], [audio], "2024-11-05") == {"message-shape"}
    assert judge([call()], [audio], "2025-03-26") == set()
    assert judge([[call(1), call(2)]], [], "2025-03-26") == {"batch"}
