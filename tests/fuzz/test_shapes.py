"""The fuzzer's own rules agree with the specification's schemas."""

import json

import pytest

from tests import spec
from trio_mcp.fuzz import shapes
from trio_mcp.fuzz.case import ABSENT, LISTS, put, walk
from trio_mcp.fuzz.generate import Compiler
from trio_mcp.fuzz.values import Dice

RESULTS = [*LISTS, "tools/call", "prompts/get", "resources/read", "completion/complete"]
NOTIFICATIONS = ["progress", "message", "resources/updated", "cancelled"]
# Ours is stricter here: the schemas call Base64 a format, and formats are not asserted.
BASE64 = ("data", "blob")
# Ours is looser here: what lies inside these is data of the server's own, or the tasks extension.
OPAQUE = {"experimental", "extensions", "tasks", "logging", "completions"}


def conforms(revision, name, value):
    try:
        spec.check(revision, name, value)
    except AssertionError:
        return False
    return True


def samples(revision, name):
    """A full value and random ones, each also with one part removed or of another type."""
    root = spec.schema(revision)
    node = Compiler(root, 1).node(spec.definitions(revision)[name])
    dice = Dice(1, name, [], [])
    for value in (node.simple(True), *(node.random(dice) for _ in range(12))):
        for path, part in list(walk(value)):
            if path and path[-1] in BASE64 and isinstance(part, str):
                value = put(value, path, "YQ==")
        value = json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
        yield value
        paths = [path for path, _ in walk(value) if path and not OPAQUE & set(path[:-1])]
        paths = [path for path in paths if path[-1] != "tasks"]
        for path in dice.sample(paths, min(len(paths), 40)):
            yield from (put(value, path, new) for new in (ABSENT, None, -7, "abcd", [], {}))


@pytest.mark.parametrize("revision", spec.REVISIONS)
def test_results_are_judged_as_the_schemas_judge_them(revision):
    verdicts = set()
    for method in [*RESULTS, "server/discover" if revision == spec.MODERN else "initialize"]:
        name = spec.result_of(revision, method)
        for value in samples(revision, name):
            verdicts.add(verdict := conforms(revision, name, value))
            fault = shapes.fault(revision, "result", method, value)
            assert (fault is None) == verdict, (method, fault, value)
    assert verdicts == {True, False}


@pytest.mark.parametrize("revision", spec.REVISIONS)
def test_notifications_are_judged_as_the_schemas_judge_them(revision):
    for method in (f"notifications/{name}" for name in NOTIFICATIONS):
        name = spec.methods(revision)[method]
        for value in samples(revision, name):
            if isinstance(params := value.get("params"), dict):
                params = put(params, ("_meta",), ABSENT)
                message = {"jsonrpc": "2.0", "method": method, "params": params}
                fault = shapes.fault(revision, "params", method, params)
                assert (fault is None) == conforms(revision, name, message), (fault, message)


def test_the_examples_of_the_specification_pass():
    names = {spec.result_of(spec.MODERN, method): method for method in RESULTS}
    names["InputRequiredResult"] = "input_required"
    folder = spec.folder() / spec.MODERN / "examples"
    examples = [
        (names[path.parent.name], path) for path in folder.glob("*/*") if path.parent.name in names
    ]
    assert len(examples) > 10
    for method, path in examples:
        assert shapes.fault(spec.MODERN, "result", method, json.loads(path.read_bytes())) is None


def test_content_must_be_base64():
    image = {"type": "image", "mimeType": "image/png", "data": "b'not base64'"}
    place, _ = shapes.fault("2025-11-25", "result", "tools/call", {"content": [image]})
    assert place == "content.data (pattern)"
