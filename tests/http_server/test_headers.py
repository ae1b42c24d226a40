import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trio_mcp._protocol.headers import check, decode_value, encode_value, find_bindings, mirror
from trio_mcp.errors import RPCError

seeded = settings(derandomize=True, max_examples=300, deadline=None, database=None)
texts = st.text() | st.text().map("=?base64?{}?=".format)
values = texts | st.integers(-(2**53), 2**53) | st.booleans() | st.none()
BINDINGS = {"mcp-param-a": ("outer", "a")}


def call(value, name="tool"):
    return {"name": name, "arguments": {"outer": {"a": value}}}


def properties(**schemas):
    return {"type": "object", "properties": schemas}


def marked(token="A", type="string"):
    return {"type": type, "x-mcp-header": token}


@pytest.mark.parametrize(
    ("value", "header"),
    [
        ("eu west", "eu west"),
        ("", ""),
        (-7, "-7"),
        (2.0, "2"),
        (False, "false"),
        ("é", "=?base64?w6k=?="),
        (" a", "=?base64?IGE=?="),
        ("a\n", "=?base64?YQo=?="),
    ],
)
def test_values_are_wrapped_only_when_they_must_be(value, header):
    assert encode_value(value) == header


@seeded
@given(texts)
def test_any_text_travels_safely(text):
    header = encode_value(text)
    assert all(" " <= character <= "~" for character in header)
    assert header == header.strip()
    assert decode_value(header) == text


@seeded
@given(values, texts)
def test_the_server_accepts_what_the_client_mirrors_and_no_other_name(value, name):
    headers = mirror("tools/call", call(value, name), BINDINGS)
    check(headers, "tools/call", call(value, name), BINDINGS)
    with pytest.raises(RPCError, match="Mcp-Name"):
        check(headers, "tools/call", call(value, name + "x"), BINDINGS)


@pytest.mark.parametrize(
    ("method", "name"),
    [("prompts/get", "n"), ("resources/read", "u"), ("tasks/cancel", "t"), ("tools/list", None)],
)
def test_the_name_comes_from_the_parameter_of_the_method(method, name):
    assert mirror(method, {"name": "n", "uri": "u", "taskId": "t"}, {}).get("mcp-name") == name


@pytest.mark.parametrize(
    ("header", "value"),
    [
        (None, "a"),
        ("a", None),
        ("a", ["a"]),
        ("A", "a"),
        ("42.0", "42"),
        ("1", True),
        ("42.5", 42),
        ("é", "é"),
        ("=?base64?YQ?=", "a"),
        ("=?base64?Y!Q==?=", "a"),
        ("=?BASE64?YQ==?=", "a"),
    ],
)
def test_a_header_at_odds_with_the_body_is_refused(header, value):
    headers = {"mcp-method": "tools/call", "mcp-name": "tool", "mcp-param-a": header}
    with pytest.raises(RPCError, match="Mcp-Param-A") as caught:
        check(headers, "tools/call", call(value), BINDINGS)
    assert caught.value.code == -32020


def test_integers_are_compared_as_numbers():
    headers = {"mcp-method": "tools/call", "mcp-name": "tool", "mcp-param-a": "42.0"}
    check(headers, "tools/call", call(42), BINDINGS)
    with pytest.raises(RPCError):
        check(headers, "tools/call", call(43), BINDINGS)


def test_annotations_are_found_through_properties_and_not_in_data():
    schema = properties(
        outer=properties(a=marked()),
        b={"anyOf": [{"type": "integer"}, {"type": "null"}], "x-mcp-header": "B"},
        c={"type": "object", "default": marked("C")},
        **{"x-mcp-header": {"type": "string"}},
    )
    assert find_bindings(schema) == {**BINDINGS, "mcp-param-b": ("b",)}


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        *[(properties(a=marked(t)), "header name") for t in ("", "a b", "a:", "é", "a\n", 1)],
        *[(properties(a=marked(type=t)), "not on a") for t in ("number", "array", "null", None)],
        (properties(a=marked("A"), b=marked("a")), "twice"),
        (marked(), "alone"),
        (properties(a={"items": marked()}), "alone"),
        (properties(a={"anyOf": [marked()]}), "alone"),
        ({"$defs": {"default": properties(a=marked())}}, "alone"),
    ],
)
def test_a_bad_annotation_is_named(schema, reason):
    with pytest.raises(ValueError, match=reason):
        find_bindings(schema)
