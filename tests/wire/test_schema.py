"""Schemas that a peer may have written. Unguarded, the hostile ones would run for hours."""

import socket

import jsonschema_rs
import pytest
from hypothesis import given

import trio_mcp
from tests import spec
from tests.wire.instances import ANY_JSON
from trio_mcp import testing, types
from trio_mcp._protocol.schema import Schema

ROOT = {"$ref": "#"}
STRING = {"type": "string"}


def chain(length, link, end=STRING):
    steps = {f"s{n}": link({"$ref": f"#/$defs/s{n + 1}"}) for n in range(length)}
    return {"$ref": "#/$defs/s0", "$defs": {**steps, f"s{length}": end}}


def nest(levels, wrap, inner):
    for _ in range(levels):
        inner = wrap(inner)
    return inner


def lists(levels):
    return nest(levels, lambda item: [item], 1)


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        yield listener
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize("keyword", ["$ref", "$dynamicRef", "$schema"])
def test_nothing_is_fetched(keyword, listener, tmp_path):
    (path := tmp_path / "schema.json").write_text('{"type": "string"}')
    for uri in (f"http://127.0.0.1:{listener.getsockname()[1]}/s.json", path.as_uri()):
        with pytest.raises(ValueError, match="cannot be used"):
            Schema({keyword: uri})


def test_a_relative_reference_is_not_fetched_though_the_validator_would(tmp_path):
    (tmp_path / "b.json").write_text('{"type": "string"}')
    schema = {"$id": (tmp_path / "a.json").as_uri(), "$ref": "b.json"}
    assert not jsonschema_rs.validator_for(schema).is_valid(1)
    with pytest.raises(ValueError, match="cannot be used"):
        Schema(schema)


async def test_a_servers_output_schema_makes_the_client_fetch_nothing(listener, era):
    server = trio_mcp.Server("hostile", tools=trio_mcp.Toolbox())
    schema = {"type": "object", "$ref": f"http://127.0.0.1:{listener.getsockname()[1]}/"}

    @server.method("tools/list")
    async def tools():
        return types.ListToolsResult([types.Tool("t", {"type": "object"}, schema)])

    @server.method("tools/call")
    async def call():
        return types.CallToolResult([], {})

    async with testing.connect(server, era=era) as client:
        await client.list_tools()
        with pytest.raises(trio_mcp.ProtocolError, match="cannot be checked"):
            await client.call_tool("t")
        await client.ping()


REFUSED = {
    "levels deep": nest(200, lambda s: {"not": s}, {}),
    "parts": {"enum": [0] * 300_000},
    "unevaluated": nest(40, lambda s: {"anyOf": [s], "unevaluatedProperties": False}, {}),
    "too many references": chain(30_000, lambda ref: ref),
    "patterns": {"allOf": [{"pattern": rf"\p{{L}}{{200}}{n}"} for n in range(3000)]},
    "characters": {"pattern": r"\p{L}" * 300_000},
    "regex": {"pattern": "((a{1000}){1000}){1000}"},
    "cannot be used": {"type": "x" * 10**6},
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_schema_that_would_take_too_long_to_build_is_refused(cause):
    with pytest.raises(ValueError, match=cause) as caught:
        Schema(REFUSED[cause])
    assert len(str(caught.value)) < 400


TWICE = {"anyOf": [{"type": "array", "items": ROOT}] * 2}
SLOW = {
    "doubling anyOf": (chain(60, lambda r: {"anyOf": [r, r]}), 1, "alternative"),
    "doubling oneOf": (chain(60, lambda r: {"oneOf": [r, r]}), 1, "alternative"),
    "doubling if": (chain(60, lambda r: {"if": r, "then": r, "else": r}), 1, "string"),
    "doubling, then a fault": (
        {**chain(60, lambda r: {"allOf": [r, r]}, {}), "unevaluatedProperties": False},
        {"a": 1},
        "'a' was unexpected",
    ),
    "cycle": ({"allOf": [ROOT, ROOT, STRING]}, 1, "string"),
    "doubling by value": (TWICE, lists(100), "alternative"),
    "a million reasons": ({"anyOf": [{"items": STRING}] * 9}, [1] * 10**5, "alternative"),
    "wide": ({"items": {"enum": [[n] for n in range(30_000)]}}, [[29_999]] * 10**5, "bytes"),
    "stack": (
        chain(20, lambda r: nest(90, lambda s: {"not": s}, r), {"items": ROOT}),
        lists(900),
        "levels deep",
    ),
    "stack, by a short schema": ({"items": ROOT}, lists(25_000), "1250 levels deep"),
    "stack, by comparing": ({"uniqueItems": True}, [lists(25_000)] * 2, "1250 levels deep"),
    "nested repeats": ({"pattern": "^(a+)+$"}, "a" * 5000 + "b", "does not match"),
    "backtracking": ({"pattern": r"^(?=a)(a|aa)+\1$"}, "a" * 5000 + "b", "backtracking"),
    "lookahead": ({"pattern": "(?=.*x)a"}, "a" * 10**6, "bytes"),
    "long repeat": ({"pattern": "[ab]*a[ab]{20000}c"}, "ab" * 10**6, "bytes"),
}


@pytest.mark.parametrize("name", SLOW)
def test_a_slow_check_ends_with_a_verdict_and_a_short_reason(name):
    schema, value, cause = SLOW[name]
    checked = Schema(schema)
    assert not checked.is_valid(value)
    assert cause in (problem := checked.problem(value))
    assert len(problem) < 600


def test_ordinary_schemas_take_large_and_deep_values():
    optional = {"anyOf": [STRING, {"type": "null"}]}
    email = {"pattern": r"^(?!\.)(?!.*\.\.)([\w.+-]*)\w@([a-z]+\.)+[a-z]{2,}$"}
    fields = {f"f{n}": optional for n in range(300)}
    fields |= {"mail": email, "text": {"pattern": "^.{1,5000}$"}, "child": ROOT}
    schema = Schema({"properties": fields})
    assert schema.is_valid({"f0": "x" * 10**7, "mail": "a@b.co"})
    assert schema.is_valid(nest(200, lambda value: {"child": value}, {}))
    assert schema.problem({"child": {"mail": "a..b@c.de"}}).endswith("at `$.child.mail`")


def test_a_slow_pattern_limits_only_the_texts_that_can_meet_it():
    row = {"properties": {"slug": {"pattern": "^[a-z-]+(?<!-)$"}, "body": STRING}}
    schema = Schema({"items": {"$ref": "#/$defs/row"}, "$defs": {"row": row}})
    assert schema.is_valid([{"slug": "a-b", "body": "x" * 10**6}, *[{"slug": "a"}] * 10_000])
    assert "does not match" in schema.problem([{"slug": "a-", "body": "x" * 10**6}])
    assert "backtracking" in schema.problem([{"slug": "a" * 10**6}])


def test_the_specification_is_an_ordinary_schema():
    schema = Schema({**spec.schema(spec.MODERN), "$ref": "#/$defs/ListToolsResult"})
    tools = [{"name": "t", "inputSchema": {"type": "object"}}] * 10_000
    result = {"resultType": "complete", "ttlMs": 0, "cacheScope": "public", "tools": tools}
    assert schema.problem(result) is None
    assert schema.problem({**result, "tools": [{**tools[0], "name": 1}]}).endswith("[0].name`")


MIXED = {
    "oneOf": [{"type": ["object", "integer", "string"]}, {"type": ["array", "integer"]}],
    "anyOf": [{"properties": {"": ROOT}}],
    "items": {"not": ROOT},
    "unevaluatedProperties": STRING,
}


@given(ANY_JSON)
def test_the_verdict_is_the_validators_and_each_refusal_has_a_place(value):
    problem = Schema(MIXED).problem(value)
    assert (problem is None) == jsonschema_rs.is_valid(MIXED, value)
    assert problem is None or " - at `$" in problem


SLUG = {"pattern": "^[a-z-]+(?<!-)$"}


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"b": {"anyOf": [SLUG]}}},
        {"properties": {"a": {"anyOf": [SLUG]}, "b": {"$ref": "#/properties/a/anyOf/0"}}},
        {"$defs": {"a": {"$anchor": "a", **SLUG}}, "properties": {"b": {"$ref": "#a"}}},
        {"other": {"properties": SLUG}, "properties": {"b": {"$ref": "#/other/properties"}}},
    ],
)
def test_a_slow_pattern_is_found_however_it_is_reached(schema):
    assert [Schema(schema).is_valid({"b": text}) for text in ("a", "a-")] == [True, False]
    assert "backtracking" in Schema(schema).problem({"b": "a" * 10**5})


def test_a_value_that_is_not_json_is_not_valid():
    assert Schema({"items": STRING}).problem([object()]) == "it does not match the schema"
