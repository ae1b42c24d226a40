"""TARGET and the options that go with it, for every command that reaches a server."""

import os
import re
import shlex
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from .._protocol.revisions import REVISIONS
from ..pool.config import Entry, read_config

ERAS = ("auto", "modern", "legacy", *REVISIONS)
TARGET_HELP = "A URL, a .py file, a quoted command line, or a server's name with --config."
_SCRIPT = re.compile(r"(?P<path>.+\.py)(?::\w+)?")


def _check_era(era: str) -> str:
    if era not in ERAS:
        raise typer.BadParameter(f"use one of {', '.join(ERAS)}.")
    return era


def _names(ctx: typer.Context) -> list[str]:
    """With no names to offer, the shell completes files."""
    with suppress(typer.BadParameter):
        if config := ctx.params.get("config"):
            return [name for name in entries(Path(config)) if re.fullmatch(r"[\w.-]+", name)]
    return []


Target = Annotated[str, typer.Argument(metavar="TARGET", help=TARGET_HELP, autocompletion=_names)]
AnyTarget = Annotated[
    str | None, typer.Argument(metavar="TARGET", help=TARGET_HELP, autocompletion=_names)
]
Config = Annotated[
    Path | None,
    typer.Option("--config", "-c", metavar="FILE", help="An mcpServers file, such as .mcp.json."),
]
Headers = Annotated[
    list[str] | None,
    typer.Option("--header", "-H", metavar="'NAME: VALUE'", help="Send this HTTP header."),
]
Env = Annotated[
    list[str] | None,
    typer.Option("--env", "-e", metavar="NAME[=VALUE]", help="Give a command this variable."),
]
Era = Annotated[
    str,
    typer.Option(
        "--era",
        metavar="ERA",
        help="auto, modern, legacy, or a revision such as 2025-06-18.",
        callback=_check_era,
        autocompletion=lambda: list(ERAS),
    ),
]


def resolve(
    target: str,
    config: Path | None = None,
    headers: Iterable[str] | None = None,
    env: Iterable[str] | None = None,
) -> Entry:
    """The server that the user means. It has a `url` or a `command`, and no `problem`."""
    if config is not None:
        entry = _named(target, config)
    elif target.lower().startswith(("http://", "https://")):
        entry = Entry(target, url=target)
    else:
        entry = Entry(target, command=_command(target))
    if headers and not entry.url:
        raise typer.BadParameter("--header is for a URL. Give a command its settings with --env.")
    if env and entry.url:
        raise typer.BadParameter("--env is for a command. Give a URL its settings with --header.")
    for name, value in map(_header, headers or ()):
        entry.headers = {k: v for k, v in entry.headers.items() if k.lower() != name.lower()}
        entry.headers[name] = value
    entry.env.update(map(_variable, env or ()))
    return entry


def entries(config: Path) -> dict[str, Entry]:
    try:
        return read_config(config)
    except OSError as error:
        raise typer.BadParameter(f"cannot read {config}: {error.strerror}.") from None
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def _named(name: str, config: Path) -> Entry:
    known = entries(config)
    if name not in known:
        choices = ", ".join(known) or "none"
        raise typer.BadParameter(f"{config} has no enabled server {name!r}. It has: {choices}.")
    if problem := known[name].problem:
        raise typer.BadParameter(problem)
    return known[name]


def _command(target: str) -> list[str]:
    try:
        script = _SCRIPT.fullmatch(target)
        is_one_word = os.path.isfile(script["path"] if script else target)
        words = [target] if is_one_word else shlex.split(target, posix=sys.platform != "win32")
    except ValueError as error:
        raise typer.BadParameter(f"cannot read the command line {target!r}: {error}.") from None
    if sys.platform == "win32":
        words = [word.strip('"') for word in words]
    if not words:
        raise typer.BadParameter(f"TARGET is empty. {TARGET_HELP}")
    if script := _SCRIPT.fullmatch(words[0]):
        if not os.path.isfile(script["path"]):
            raise typer.BadParameter(f"there is no file {script['path']}.")
        return [sys.executable, "-P", "-m", "trio_mcp.cli.script", *words]
    if re.match(r"[\w.-]+:\d+(/|$)|\w+://", words[0]):
        raise typer.BadParameter(f"a URL starts with http:// or https://, unlike {target!r}.")
    if words[0].endswith((".json", ".jsonc")):
        raise typer.BadParameter(f"for a server in that file, write NAME --config {words[0]}.")
    return words


def _header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not (colon and re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII)):
        raise typer.BadParameter("write a header as --header 'Name: value'.")
    return name, value.strip()


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals and name not in os.environ:
        raise typer.BadParameter(f"{name} is not set. Set it, or write --env {name}=VALUE.")
    return name, value if equals else os.environ[name]
