import itertools

import jsonschema_rs
import pytest

from trio_mcp.fuzz.answers import VARY, answer
from trio_mcp.fuzz.case import walk
from trio_mcp.fuzz.generate import UnusableSchema
from trio_mcp.fuzz.subjects import Subject
from trio_mcp.fuzz.values import Dice, harmless

TREE = {"type": "object", "properties": {"kids": {"type": "array", "items": {"$ref": "#/$defs/t"}}}}
CHAIN = {"type": "object", "required": ["next"]}
CHAIN["properties"] = {"next": {"anyOf": [{"$ref": "#/$defs/chain"}, {"type": "null"}]}}
PARTS = [
    {"type": "integer", "exclusiveMinimum": 10, "maximum": 90, "multipleOf": 7},
    {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
    {"type": "string", "pattern": "^[A-Z]{2}-[0-9]{3}$"},
    {"type": "string", "minLength": 5, "maxLength": 6},
    {"type": "string", "format": "uri", "default": "https://real.com/a"},
    {"type": "array", "items": {"type": "integer"}, "minItems": 3, "uniqueItems": True},
    {"type": "array", "prefixItems": [{"type": "string"}, {"type": "boolean"}], "maxItems": 2},
    {"type": ["string", "null"]},
    {"oneOf": [{"const": 1}, {"type": "object", "additionalProperties": {"type": "number"}}]},
    {"allOf": [{"type": "integer"}, {"minimum": 5}]},
    {"type": "integer", "not": {"maximum": 100}},
    {"$ref": "#/$defs/t"},
    {"$ref": "#/$defs/chain"},
]


def subject_for(part):
    schema = {"type": "object", "properties": {"x": part}, "required": ["x"]}
    schema["$defs"] = {"t": TREE, "chain": CHAIN}
    subject = Subject("tools/call", "t", schema, dict)
    subject.validator = jsonschema_rs.validator_for(schema, offline=True, validate_formats=False)
    subject.prepare(1)
    return subject


@pytest.mark.parametrize("part", PARTS, ids=str)
def test_values_fall_on_both_sides_of_a_schema_and_are_harmless(part):
    subject, dice = subject_for(part), Dice(1, "t", [], [])
    drawn = [subject.node.random(dice) for _ in range(300)]
    edges = [value for _, value in itertools.islice(subject.node.variations(), 2000)]
    assert sum(map(subject.is_valid, drawn)) > 60
    assert not all(map(subject.is_valid, edges))
    assert all(harmless(text) for _, text in walk(drawn + edges) if isinstance(text, str))


def test_edges_include_each_bound_and_its_neighbours():
    subject = subject_for({"type": "integer", "minimum": 17, "maximum": 4321})
    tried = [value.get("x") for _, value in subject.node.variations()]
    assert all(number in tried for number in (16, 17, 18, 4320, 4321, 4322))


@pytest.mark.parametrize("part", [False, {"type": "string", "minLength": 10**9}])
def test_a_schema_without_usable_values_is_reported(part):
    with pytest.raises(UnusableSchema):
        subject_for(part)


@pytest.mark.parametrize(
    "text",
    [
        *("real.com", "http://10.0.0.1", "a@real.org", "//host", "localhost", "a.invalid.com"),
        *("http://[::1]", "; ls", "$(ls)", "`ls`", "a | b", "a > b", "/", "..", "~/a", "/a/b"),
    ],
)
def test_hosts_commands_and_absolute_paths_are_not_harmless(text):
    assert not harmless(text)


def test_varied_answers_fit_their_form_and_reach_its_edges():
    fields = {"age": {"type": "integer", "minimum": 18, "maximum": 77}, "nick": {"type": "string"}}
    form = {"type": "object", "properties": fields, "required": ["age"]}
    question = {"method": "elicitation/create", "params": {"requestedSchema": form}}
    contents = [answer(question, f"{VARY}{n}")["content"] for n in range(200)]
    assert all(map(jsonschema_rs.validator_for(form).is_valid, contents))
    assert {"age": 18} in contents and {"age": 77, "nick": ""} in contents
    assert all(harmless(content.get("nick", "")) for content in contents)


def test_a_seed_repeats_the_values():
    def draw(seed):
        dice = Dice(seed, "t", [], [])
        return [dice.anything() for _ in range(50)]

    assert draw(1) == draw(1) != draw(2)
