"""The types and the codec against the specification's schemas and examples."""

import json
import re
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import spec
from tests.wire.instances import Instances, per_definition, same, through
from trio_mcp import codec, types

# The specification only extends these, lists others in them, or never refers to them.
ABSTRACT = {
    *("Annotated", "BaseMetadata", "Icons", "ResourceContents", "TaskAugmentedRequestParams"),
    *("Request", "Notification", "PaginatedRequest", "ClientResult", "ServerResult"),
    *("ClientRequest", "ServerRequest", "ClientNotification", "ServerNotification"),
    *("EnumSchema", "SingleSelectEnumSchema", "MultiSelectEnumSchema", "RelatedTaskMetadata"),
    "JSONArray",
}
each_revision = pytest.mark.parametrize("revision", spec.REVISIONS)


def through_envelope(value):
    if isinstance(value, list):
        lines = codec.split_batch(json.dumps(value).encode()) if value else []
        return [through_envelope(json.loads(line)) for line in lines]
    return json.loads(codec.encode(codec.decode(json.dumps(value).encode())))


def round_trip_for(revision, name):
    """How instances of a definition go through us, or `None` if it has no type of its own."""
    fields = spec.definitions(revision)[name].get("properties", {})
    if name in ABSTRACT:
        return None
    if hasattr(types, name):
        return lambda value: through(value, getattr(types, name))
    if name.startswith("JSONRPC") or fields.keys() & {"result", "error"}:
        return through_envelope
    if name.endswith("Error"):
        return lambda value: through(value, types.Error)
    return None


def check_round_trip(revision, name, value):
    spec.check(revision, name, value)
    if name in spec.methods(revision).values() and revision < "2025-11-25":
        # These revisions define the envelope apart.
        value = {"jsonrpc": "2.0", **value, **({"id": 1} if name.endswith("Request") else {})}
    if name == "ListRootsRequest" and "id" in value:
        value = {"jsonrpc": "2.0", **value}  # One example leaves it out, and we always write it.
    again = round_trip_for(revision, name)(value)
    assert same(again, value), f"{name}\n{value}\n{again}"
    spec.check(revision, name, again)


@cache
def instances(revision, full):
    return Instances(spec.definitions(revision), full)


@each_revision
@pytest.mark.parametrize("full", [True, False], ids=["full", "sparse"])
def test_instances_of_every_definition_round_trip(revision, full):
    @per_definition
    @given(data=st.data())
    def check(name, data):
        check_round_trip(revision, name, data.draw(instances(revision, full).named(name)))

    for name in spec.definitions(revision):
        if round_trip_for(revision, name):
            check(name)


@each_revision
def test_no_definition_is_uncovered(revision):
    definitions = spec.definitions(revision)
    covered = [name for name in definitions if round_trip_for(revision, name)]
    messages = {n for n in definitions if n.endswith(("Request", "Result", "Notification"))}
    assert messages - ABSTRACT <= set(covered)
    for name in covered:  # It grows by the parts that travel as plain JSON inside these.
        inside = re.findall(r'"\$ref": "[^"]*/(\w+)"', json.dumps(definitions[name]))
        covered += {*inside} - {*covered}
    assert definitions.keys() - {*covered} - ABSTRACT == set()


@each_revision
@pytest.mark.parametrize("side", ["Client", "Server"])
@pytest.mark.parametrize("kind", ["Request", "Notification"])
def test_a_union_holds_all_that_a_side_may_send(revision, side, kind):
    theirs = json.dumps(spec.definitions(revision).get(side + kind, {}))
    ours = {member.__name__ for member in getattr(types, side + kind).__args__}
    assert set(re.findall(rf'/(\w+{kind})"', theirs)) <= ours


def test_the_examples_round_trip():
    paths = sorted((spec.folder() / spec.MODERN / "examples").glob("*/*.json"))
    assert len(paths) >= 129
    for path in paths:
        name, value = path.parent.name, json.loads(path.read_bytes())
        if name.endswith("Schema"):
            form = {"type": "object", "properties": {"field": value}}
            name, value = "ElicitRequestFormParams", {"message": "", "requestedSchema": form}
        check_round_trip(spec.MODERN, name, value)


def test_the_judge_refuses_what_a_revision_lacks():
    link = {"type": "resource_link", "uri": "a:b", "name": "b"}
    response = {"jsonrpc": "2.0", "id": 1, "result": {"content": [link]}}
    spec.check_message("2025-06-18", response, "tools/call")
    for revision in ("2025-03-26", spec.MODERN):
        with pytest.raises(AssertionError):
            spec.check_message(revision, response, "tools/call")
    with pytest.raises(AssertionError, match="has no ping"):
        spec.check_message(spec.MODERN, {"jsonrpc": "2.0", "id": 1, "method": "ping"})
