import json
import os

import pytest

from trio_mcp.pool.config import read_config

CLEAN = '{"mcpServers": {"a": {"command": "run", "args": ["http://x/*y*/", "é,]"]}}}'
MESSY = """// Mine
{
  /* "mcpServers": {}, */
  "inputs": [],
  "servers": {
    "a": {"type": "stdio", "command": "run", "args": ["http://x/*y*/", "é,]", ], // it's "fine
    },
    "off": {"command": "${UNSET_VARIABLE}", "disabled": true},
    "also off": {"command": "x", "enabled": false},
  },
}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("text", [CLEAN, MESSY, '{"mcp": ' + CLEAN + "}"])
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, text, newline, encoding):
    (path := tmp_path / "mcp.json").write_text(text, encoding, newline=newline)
    assert read_config(path) == read_config(json.loads(CLEAN))
    assert read_config(path)["a"].command == ["run", "http://x/*y*/", "é,]"]


def test_variables_are_expanded_once_and_an_unset_one_fails_its_entry_only(tmp_path, monkeypatch):
    monkeypatch.setenv("A", "${B}")
    monkeypatch.setenv("B", "b")
    monkeypatch.setenv("EMPTY", "")
    servers = {
        "local": {
            "command": "${B}",
            "args": ["${A}", "${env:B}", "${NO_C:-x:y}", "${EMPTY:-d}", "${EMPTY}", "$B", 8080],
            "env": {"KEY": "${input:key}", "ON": True, "NONE": None},
        },
        "remote": {"serverUrl": "https://${B}/mcp", "headers": {"Authorization": "Bearer ${B}"}},
        "broken": {"command": "x", "env": {"K": "${NO_SUCH_VARIABLE}"}},
    }
    (path := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}, indent=1))
    local, remote, broken = read_config(path, {"key": "secret"}).values()
    assert local.command == ["b", "${B}", "b", "x:y", "d", "", "$B", "8080"]
    assert local.env == {"KEY": "secret", "ON": "true"} and "secret" not in repr(local)
    assert (remote.url, remote.headers) == ("https://b/mcp", {"Authorization": "Bearer b"})
    assert broken.problem.endswith(
        "line 26, server 'broken': the variable NO_SUCH_VARIABLE is not set"
    )


@pytest.mark.parametrize(
    ("place", "is_the_projects"),
    [("p/.mcp.json", True), ("p/.vscode/mcp.json", True), (".cursor/mcp.json", False)],
)
def test_a_projects_file_is_relative_to_that_project(tmp_path, monkeypatch, place, is_the_projects):
    monkeypatch.setenv("HOME", str(tmp_path))
    (path := tmp_path / place).parent.mkdir(parents=True)
    (tmp_path / "keys.env").write_text("\ufeffexport A='1 2'\r\n# note\r\nB=file\r\n")
    entry = {"command": "x", "args": ["${workspaceFolder}"], "envFile": "~/keys.env"}
    path.write_text(json.dumps({"servers": {"s": entry | {"env": {"B": "own"}}}}))
    [entry] = read_config(path).values()
    folder = str(tmp_path / "p") if is_the_projects else os.getcwd()
    assert (entry.command, entry.cwd, entry.env) == (
        ["x", folder],
        folder,
        {"A": "1 2", "B": "own"},
    )


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'/* a\nb */ {"servers": {\n"a": {} "b": {}}}', r"line 3, column 9: Expecting ','"),
        (b'{"servers": {\n"a": {"command": "C:\\Users\\me"}}}', r"line 2, .*Invalid \\escape"),
        (b'{"servers": {\n"caf\xe9": {}}}', "line 2: this is not UTF-8"),
        (b'{"servers": {"a": {}, "a": {}}}', "'a' is there twice"),
        (b'{"servers": {"a": {}}, "mcpServers": {"a": {}}}', "'a' is there twice"),
        (b'{"mcpservers": {}}', 'needs "mcpServers" or "servers"'),
        (b'{"servers": []}', 'needs "mcpServers" or "servers"'),
        (b"", "line 1"),
        (b"[" * 100_000, "nested too deeply"),
        (b" " * (2**24 + 1), "larger than 16 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_invalid_file_names_its_line_and_cause(tmp_path, data, message):
    (path := tmp_path / "mcp.json").write_bytes(data)
    with pytest.raises(ValueError, match=f"mcp.json.*{message}"):
        read_config(path)


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        ({}, 'either "command" or "url"'),
        ({"command": "x", "url": "http://x"}, 'either "command" or "url"'),
        ({"command": "x", "args": "-y z"}, "$.args"),
        ({"url": "file:///x"}, "must start with http"),
        ({"command": "x", "envFile": "no-such.env"}, "no-such.env"),
        ({"command": "x", "args": ["${input:token}"]}, "input:token is not set"),
        ({"command": "x", "args": ["${config:editor.path}"]}, "config:editor.path is not set"),
        ("npx server", "Expected `object`"),
    ],
)
def test_an_invalid_entry_has_a_problem(entry, problem):
    assert problem in read_config({"servers": {"s": entry}})["s"].problem
