"""The config files of Claude Code, Claude Desktop, Cursor and VS Code."""

import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
lazy from dotenv import dotenv_values

lazy from ..client.http import HTTP
lazy from ..client.targets import Stdio
lazy from ..client.transport import Opener

MAX_SIZE = 16 * 2**20
_VARIABLE = re.compile(r"\$\{(?:env:)?([^${}]+)\}")
_STRING = r'(?P<string>"(?:[^"\\\n]|\\.)*+"?)'
_COMMENT = re.compile(rf"{_STRING}|//[^\r\n]*|/\*[\s\S]*?(?:\*/|\Z)")
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[\]}}])")
_TABLES = ("mcpServers", "servers")
_Scalar = str | int | float | bool


@dataclass
class Entry:
    """How to reach one server, or the `problem` that keeps it from starting."""

    name: str
    command: list[str] = field(default_factory=list, repr=False)
    env: dict[str, str] = field(default_factory=dict, repr=False)
    cwd: str | None = None
    url: str = field(default="", repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    exclude: list[str] = field(default_factory=list)
    include: list[str] | None = None
    problem: str | None = None

    def allows(self, tool: str) -> bool:
        return tool not in self.exclude and (self.include is None or tool in self.include)

    def opener(self, stderr: Callable[[str], object] | None = None) -> Opener:
        """What `connect` takes."""
        if self.url:
            return HTTP(self.url, headers=self.headers)
        return Stdio(self.command[0], self.command[1:], env=self.env, cwd=self.cwd, stderr=stderr)


class _Written(msgspec.Struct, rename="camel"):
    command: str | None = None
    args: list[_Scalar] | None = None
    env: dict[str, _Scalar | None] | None = None
    env_file: str | None = None
    cwd: str | None = None
    url: str | None = None
    server_url: str | None = None
    http_url: str | None = None
    headers: dict[str, _Scalar] | None = None
    disabled_tools: list[str] | None = None
    exclude_tools: list[str] | None = None
    include_tools: list[str] | None = None


def read_config(
    config: str | os.PathLike[str] | Mapping[str, Any], inputs: Mapping[str, str] | None = None
) -> dict[str, Entry]:
    """The enabled servers. A fault in one entry is its `problem`; one in the file, `ValueError`."""
    if isinstance(config, Mapping):
        where, text, project, document = "The config", "", None, config
    else:
        path = Path(os.path.expanduser(config))
        where, project = str(path), _project_of(path.absolute())
        text, document = _read(path)
    folder = project or Path.cwd()
    variables = {
        **os.environ,
        **{f"input:{name}": value for name, value in (inputs or {}).items()},
        "workspaceFolder": str(folder),
        "workspaceFolderBasename": folder.name,
        "userHome": os.path.expanduser("~"),
        "pathSeparator": os.sep,
        "/": os.sep,
    }
    entries: dict[str, Entry] = {}
    lines: dict[str, int] = {}
    for name, written in _servers(document, where).items():
        try:
            switches = msgspec.convert(written, _Switches, strict=False)
            if switches.enabled is not False and not switches.disabled:
                entries[name] = _entry(name, msgspec.convert(written, _Written), variables, folder)
        except (ValueError, OSError) as error:
            lines = lines or _lines_of_objects(text)
            line = f", line {lines[name]}" if name in lines else ""
            entries[name] = Entry(name, problem=f"{where}{line}, server {name!r}: {error}")
    return entries


class _Switches(msgspec.Struct):
    enabled: bool | None = None
    disabled: bool | None = None


def _project_of(path: Path) -> Path | None:
    """A project's own file speaks of that project, and a user's file of the current folder."""
    if path.parent.name in (".vscode", ".cursor"):
        project = path.parent.parent
    elif path.name == ".mcp.json":
        project = path.parent
    else:
        return None
    return None if project == Path(os.path.expanduser("~")) else project


def _read(path: Path) -> tuple[str, Any]:
    """JSON with comments. JSON5 will not do: it reads "C:\\Users" as "C:Users" without a word."""
    with path.open("rb") as file:
        data = file.read(MAX_SIZE + 1)
    try:
        if len(data) > MAX_SIZE:
            raise ValueError(f"it is larger than {MAX_SIZE >> 20} MiB")
        text = data.decode(json.detect_encoding(data))
        for extra in (_COMMENT, _TRAILING_COMMA):
            text = extra.sub(lambda match: match["string"] or re.sub(".", " ", match[0]), text)
        return text, json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        found = repr(error.doc[error.pos]) if error.doc[error.pos :] else "the end of the file"
        raise ValueError(
            f"{path}, line {error.lineno}, column {error.colno}: {error.msg} (at {found})"
        ) from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8") from None
    except RecursionError:
        raise ValueError(f"{path}: it is nested too deeply") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if isinstance(members.get(key), dict):
            raise ValueError(f"{key!r} is there twice, and one would be lost")
        members[key] = value
    return members


def _lines_of_objects(text: str) -> dict[str, int]:
    lines: dict[str, int] = {}
    for number, line in enumerate(text.split("\n"), 1):
        for match in re.finditer(rf"{_STRING}(?P<opens>\s*:\s*\{{)?", line):
            if match["opens"]:
                lines.setdefault(json.loads(match["string"]), number)
    return lines


def _servers(document: Any, where: str) -> dict[str, Any]:
    # VS Code's settings.json has its servers under "mcp".
    places = (document, document.get("mcp")) if isinstance(document, Mapping) else ()
    tables = [p[key] for p in places if isinstance(p, Mapping) for key in _TABLES if key in p]
    if not tables or not all(isinstance(table, Mapping) for table in tables):
        raise ValueError(f'{where} needs "mcpServers" or "servers": an object of servers by name')
    try:
        return _without_repeats([*table.items() for table in tables])
    except ValueError as error:
        raise ValueError(f"{where}: {error}") from None


def _entry(name: str, written: _Written, variables: Mapping[str, str], folder: Path) -> Entry:
    def substitute(match: re.Match[str]) -> str:
        variable, has_default, default = match[1].partition(":-")
        if variable not in variables and not has_default:
            raise ValueError(f"the variable {variable} is not set")
        return variables.get(variable) or default

    def expand(value: _Scalar) -> str:
        return _VARIABLE.sub(substitute, value) if isinstance(value, str) else json.dumps(value)

    def path(value: str) -> str:
        return os.path.expanduser(expand(value))

    exclude = [*(written.disabled_tools or ()), *(written.exclude_tools or ())]
    entry = Entry(name, exclude=exclude, include=written.include_tools)
    url = written.url or written.server_url or written.http_url
    if bool(url) == bool(written.command):
        raise ValueError('it needs either "command" or "url"')
    if url:
        entry.url = expand(url)
        entry.headers = {key: expand(value) for key, value in (written.headers or {}).items()}
        if not entry.url.lower().startswith(("http://", "https://")):
            raise ValueError('"url" must start with http:// or https://')
        return entry
    entry.command = [path(written.command or ""), *map(expand, written.args or ())]
    entry.cwd = str(folder / path(written.cwd or ""))
    env: dict[str, Any] = {}
    if written.env_file:
        with open(folder / path(written.env_file), encoding="utf-8-sig") as file:
            env |= dotenv_values(stream=file)
    for key, value in (written.env or {}).items():
        env[key] = None if value is None else expand(value)
    entry.env = {key: value for key, value in env.items() if value is not None}
    return entry
