"""The config files of Claude Code, Claude Desktop, Cursor and VS Code."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

if TYPE_CHECKING:
    from ..client.transport import Opener

MAX_SIZE = 16 * 2**20
_VARIABLE = re.compile(r"\$\{(?:env:)?(?P<name>[^${}:]+|input:[^${}]+)(?::-(?P<default>[^${}]*))?\}")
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
    problem: str | None = None

    def opener(self, stderr: Callable[[str], object] | None = None) -> Opener:
        """What `connect` takes."""
        if self.url:
            from ..client.http import HTTP

            return HTTP(self.url, headers=self.headers)
        from ..client.targets import Stdio

        return Stdio(self.command[0], self.command[1:], env=self.env, cwd=self.cwd, stderr=stderr)


class _Written(msgspec.Struct, rename="camel"):
    type: str | None = None
    command: str | None = None
    args: list[_Scalar] | None = None
    env: dict[str, _Scalar | None] | None = None
    env_file: str | None = None
    cwd: str | None = None
    url: str | None = None
    server_url: str | None = None
    headers: dict[str, _Scalar] | None = None


def read_config(
    config: str | os.PathLike[str] | Mapping[str, Any], inputs: Mapping[str, str] | None = None
) -> dict[str, Entry]:
    """The enabled servers. A fault in one entry is its `problem`; one in the file, `ValueError`."""
    if isinstance(config, Mapping):
        where, folder, document = "The config", Path.cwd(), config
    else:
        path = Path(config).expanduser()
        where, folder, document = str(path), path.absolute().parent, _parse(path)
    if folder.name in (".vscode", ".cursor"):
        folder = folder.parent
    variables = {
        **os.environ,
        **{f"input:{name}": value for name, value in (inputs or {}).items()},
        "workspaceFolder": str(folder),
        "workspaceFolderBasename": folder.name,
        "userHome": os.path.expanduser("~"),
        "pathSeparator": os.sep,
        "/": os.sep,
    }
    entries = {}
    for name, written in _servers(document, where).items():
        try:
            if _is_enabled(written):
                entries[name] = _entry(name, msgspec.convert(written, _Written), variables, folder)
        except (ValueError, OSError) as error:
            entries[name] = Entry(name, problem=f"{where}, server {name!r}: {error}")
    return entries


def _parse(path: Path) -> Any:
    with path.open("rb") as file:
        data = file.read(MAX_SIZE + 1)
    if len(data) > MAX_SIZE:
        raise ValueError(f"{path} is larger than {MAX_SIZE >> 20} MiB")
    try:
        try:
            return json.loads(data, object_pairs_hook=_unique)
        except json.JSONDecodeError as error:
            import json5

            return json5.loads(error.doc, object_pairs_hook=_unique)
    except RecursionError:
        raise ValueError(f"{path} is nested too deeply") from None
    except ValueError as error:
        where, _, cause = str(error).partition(" ")
        if where.startswith("<string>:"):
            raise ValueError(f"{path}, line {where.partition(':')[2]}: {cause}") from None
        raise ValueError(f"{path}: {error}") from None


def _unique(pairs: Any) -> dict[str, Any]:
    return dict(pairs)


def _servers(document: Any, where: str) -> dict[str, Any]:
    if not isinstance(document, Mapping):
        raise ValueError(f'{where} must hold an object with "mcpServers" or "servers"')
    tables = [document[key] for key in ("mcpServers", "servers") if key in document]
    if not tables or not all(isinstance(table, Mapping) for table in tables):
        raise ValueError(f'{where} needs "mcpServers" or "servers": an object of servers by name')
    return {name: entry for table in tables for name, entry in table.items()}


def _is_enabled(written: Any) -> bool:
    return not (isinstance(written, Mapping) and written.get("disabled"))


def _entry(name: str, written: _Written, variables: Mapping[str, str], folder: Path) -> Entry:
    def substitute(match: re.Match[str]) -> str:
        value, default = variables.get(match["name"]), match["default"]
        if value is None and default is None:
            raise ValueError(f"the variable {match['name']} is not set")
        return value or default or ""

    def expand(value: _Scalar) -> str:
        return _VARIABLE.sub(substitute, value) if isinstance(value, str) else json.dumps(value)

    if url := written.url or written.server_url:
        headers = {key: expand(value) for key, value in (written.headers or {}).items()}
        return Entry(name, url=expand(url), headers=headers)
    if not written.command:
        raise ValueError('it needs "command" or "url"')
    env = {key: expand(value) for key, value in (written.env or {}).items() if value is not None}
    command = [expand(word) for word in (written.command, *(written.args or ()))]
    return Entry(name, command, env, written.cwd and str(folder / expand(written.cwd)))
