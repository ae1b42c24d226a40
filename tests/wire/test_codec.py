import copy
import json
import pickle
import subprocess
import sys

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.wire.bad_input import DEEP, IDS, REFUSED
from tests.wire.instances import ANY_JSON, same, through
from trio_mcp import DecodeError, EncodeError, HTTPError, RPCError, codec, types

KINDS = [
    types.CallToolResult,
    types.CreateMessageResult,
    types.InputRequiredResult,
    types.ReadResourceResult,
    types.ClientRequest,
    types.ServerNotification,
    types.JSONObject,
]
SEEDS = [
    b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a","arguments":{"b":2.0}}}',
    b'{"jsonrpc":"2.0","id":"a","result":{"content":[{"type":"x"},{"type":"text","text":"\\ud83d"},'
    b'{"type":"resource_link","uri":"a:b","name":"n","size":2.0}],"role":"user","model":"m"}}',
    b'{"jsonrpc":"2.0","id":2.0,"error":{"code":-1.0,"message":"m","data":[null]}}',
    b'[{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}]',
]
PIECES = [b'"', b"\\", b"\\u", b"\\udc00", b"\xff", b"1e999", b"-", b"null", b"[", b"{}", b",", b""]


@st.composite
def damaged(draw):
    line = draw(st.sampled_from(SEEDS))
    for _ in range(draw(st.integers(0, 3))):
        at, cut = draw(st.integers(0, len(line))), draw(st.integers(0, 6))
        line = line[:at] + draw(st.sampled_from(PIECES)) + line[at + cut :]
    return line


def attempt(function, *arguments):
    try:
        return function(*arguments)
    except DecodeError as error:
        assert len(str(error).encode()) < 1500
        return None


@given(st.lists(damaged() | st.binary() | ANY_JSON.map(codec.encode), min_size=10, max_size=20))
def test_arbitrary_bytes_raise_only_our_errors(lines):
    for line in lines:
        attempt(codec.split_batch, line)
        if message := attempt(codec.decode, line):
            assert codec.decode(codec.encode(message)) == message
        for payload in (line, getattr(message, "result", None), getattr(message, "params", None)):
            for kind in KINDS:
                codec.encode(attempt(codec.parse, payload, kind))


@pytest.mark.parametrize("id", IDS)
def test_an_id_is_kept_exactly(id):
    request = codec.decode(json.dumps({"jsonrpc": "2.0", "id": id, "method": "m"}).encode())
    assert same(json.loads(codec.encode(codec.Response(request.id, {})))["id"], id)


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_line_gives_its_code_its_id_and_its_cause(name):
    line, code, id, cause = REFUSED[name]
    with pytest.raises(DecodeError, match=cause) as caught:
        codec.decode(line)
    assert (caught.value.code, caught.value.id, caught.value.is_response) == (code, id, False)


@pytest.mark.parametrize("rest", [b'"result":%b}' % DEEP, b'"result":"\xff"}', b'"error":7}'])
def test_a_bad_response_is_told_from_a_bad_request(rest):
    with pytest.raises(DecodeError) as caught:
        codec.decode(b'{"jsonrpc":"2.0","id":5,' + rest)
    assert (caught.value.id, caught.value.is_response) == (5, True)


def test_an_id_inside_a_cut_payload_is_not_taken_for_that_of_the_message():
    with pytest.raises(DecodeError) as caught:
        codec.decode(b'{"method":"m","params":{"a":{},"id":7}')
    assert caught.value.id is None


@given(st.lists(st.sampled_from(["\ud83d", "\ude00", "\\", "u", "ud83d", "é", '"'])).map("".join))
def test_half_a_surrogate_pair_becomes_the_replacement_character(text):
    whole = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    line = json.dumps({"jsonrpc": "2.0", "id": text, "result": {text: [text]}}).encode()
    message = codec.decode(line)
    assert (message.id, codec.parse(message.result)) == (whole, {whole: [whole]})
    written = json.loads(codec.encode(types.TextContent(text, meta={text: msgspec.Raw(b"1")})))
    assert written == {"type": "text", "text": whole, "_meta": {whole: 1}}


def test_null_is_absent_in_an_optional_field_and_kept_where_it_is_a_value():
    tool = {"name": "t", "inputSchema": {"default": None}}
    assert through({**tool, "title": None, "_meta": None}, types.Tool) == tool
    assert codec.decode(b'{"jsonrpc":"2.0","method":"m","params":null}').params is None
    task = {"taskId": "t", "status": "working", "createdAt": "", "lastUpdatedAt": ""}
    for kind, value in [
        (types.CallToolResult, {"content": [], "structuredContent": None}),
        (types.CallToolResult, {"content": []}),
        (types.Task, {**task, "ttlMs": None}),
        (types.CallToolRequestParams, {"name": "t", "arguments": {"a": None}}),
        (types.LoggingMessageNotificationParams, {"level": "info", "data": None}),
    ]:
        assert through(value, kind) == value
    assert types.CallToolResult([]).structured_content is None


@given(ANY_JSON)
def test_unknown_blocks_and_meta_are_kept_and_unknown_fields_are_no_error(value):
    blocks = [{"type": "text", "text": "a"}, {"type": "video", "frames": value}]
    kept = {"content": blocks, "_meta": {"x": value}}
    assert same(through({**kept, "novel": value}, types.CallToolResult), kept)
    result = codec.parse(codec.encode(kept), types.CallToolResult)
    assert [type(block) for block in result.content] == [types.TextContent, types.UnknownContent]
    assert (result.text, result.content[1].type) == ("a", "video")


@pytest.mark.parametrize(
    ("block", "cause"),
    [
        ({"type": "text"}, r"missing required field `text` - at `\$.content\[1\]`"),
        ({"type": "text", "text": 1}, r"Expected `str`, got `int` - at `\$.content\[1\].text`"),
        ({"text": "a"}, "missing required field `type`"),
        ({"type": "resource", "resource": {"uri": "a:b"}}, "need `text` or `blob`"),
    ],
)
def test_an_unknown_block_does_not_excuse_a_malformed_one(block, cause):
    with pytest.raises(DecodeError, match=cause):
        through({"content": [{"type": "video"}, block]}, types.CallToolResult)


def test_the_slow_path_never_gives_another_type_than_was_asked_for():
    for data, kind in [(b'{"type":"video"}', types.TextContent), (b'{"a":1}', dict[int, int])]:
        with pytest.raises(DecodeError):
            codec.parse(data, kind)


def test_a_pretty_printed_payload_goes_out_on_one_line():
    result = {"a": ["x\ny", {"b": "\r"}]}
    pretty = json.dumps({"jsonrpc": "2.0", "id": 1, "result": result}, indent=2)
    line = codec.encode(codec.decode(pretty.replace("\n", "\r\n").encode()))
    assert line.splitlines() == [line]
    assert json.loads(line)["result"] == result


def test_an_empty_list_and_the_version_are_written():
    line = codec.encode(codec.Response(0, types.ListToolsResult([])))
    assert line == b'{"jsonrpc":"2.0","id":0,"result":{"tools":[]}}'
    assert json.loads(codec.encode(types.PingRequest(id=1)))["jsonrpc"] == "2.0"


@pytest.mark.parametrize(
    ("text", "number"),
    [("2.0", 2), ("2e3", 2000), ("-0.0", 0), ("9007199254740993.0", 2**53 + 1)]
    + [
        (text, None) for text in ("2.5", "2.00000000000000000001", "1e999", "1e-999", '"2"', "true")
    ],
)
def test_a_whole_number_is_an_integer_however_it_is_written(text, number):
    completion = attempt(codec.parse, b'{"values":[],"total":%b}' % text.encode(), types.Completion)
    assert same(completion and completion.total, number)


def test_a_batch_is_split_only_on_request():
    assert codec.split_batch(b'[{"a":1}, 2]') == [b'{"a":1}', b"2"]
    with pytest.raises(DecodeError, match="empty"):
        codec.split_batch(b"[]")


def test_a_value_without_a_json_form_is_our_error():
    cycle = []
    cycle.append(cycle)
    for value in (object(), {"\ud800": object()}, {(1, 2): 3}, cycle):
        with pytest.raises(EncodeError):
            codec.encode(value)


def test_huge_input_makes_a_short_error_that_still_says_where():
    huge = "x" * 10**6
    with pytest.raises(DecodeError, match=r"at `\$.role`") as caught:
        through({"role": huge, "content": {"type": "text", "text": ""}}, types.PromptMessage)
    assert len(str(caught.value)) < 400
    assert attempt(codec.decode, codec.encode({"jsonrpc": huge, "id": 1, "method": "m"})) is None
    remote = RPCError.received(1, huge)
    assert len(str(remote)) < 4000
    assert remote.message == huge


def test_the_slow_path_makes_calls_in_proportion_to_the_input():
    def calls(blocks):
        block = {"type": "resource_link", "uri": "\ud83d", "name": "n", "size": 2.0}
        data = json.dumps({"content": [block, {"type": "video"}] * blocks}).encode()
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            result = codec.parse(data, types.CallToolResult)
        finally:
            sys.setprofile(None)
        assert len(result.content) == 2 * blocks
        return len(events)

    calls(1)
    assert calls(2000) <= 10.1 * calls(200)


def test_values_and_errors_survive_pickling():
    result = types.CallToolResult([types.EmbeddedResource(types.ResourceContents("a:b", "c"))])
    assert codec.encode(pickle.loads(pickle.dumps(result))) == codec.encode(result)
    for error in (RPCError.received(1, "m", [2]), DecodeError("m", id=3), HTTPError(429, {}, "b")):
        for again in (copy.copy(error), pickle.loads(pickle.dumps(error))):
            assert (type(again), str(again), vars(again)) == (type(error), str(error), vars(error))


@pytest.mark.parametrize(
    ("value", "seconds"),
    [("3", 3), ("Mon, 1 Jan 2001 00:00:00 GMT", 0), ("1 Jan 99999 0:0 GMT", None), ("soon", None)],
)
def test_retry_after_is_seconds_or_none(value, seconds):
    assert HTTPError(429, {"Retry-After": value}, "").retry_after == seconds


def test_the_codec_loads_neither_trio_nor_httpx():
    program = "import sys, trio_mcp.codec, trio_mcp.types; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "msgspec" in loaded
    assert {"trio", "httpx", "jsonschema_rs", "asyncio"}.isdisjoint(loaded)


def test_types_exports_nothing_but_types_of_the_protocol():
    for name in (name for name in dir(types) if not name.startswith("_")):
        value = getattr(types, name)
        assert name[0].isupper()
        assert not any(getattr(sys.modules[m], name, 0) is value for m in ("typing", "msgspec"))
        if isinstance(value, type) and issubclass(value, msgspec.Struct):
            assert value.__module__.startswith("trio_mcp.types.")
