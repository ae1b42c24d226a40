"""The commands and their options. What each runs is imported lazily, so that all start fast."""

from pathlib import Path
from typing import Annotated, Any

import typer

from .target import AnyTarget, Config, Env, Era, Headers, Target, entries, resolve
lazy from . import actions, arguments
lazy from .bridge import for_all, for_one
lazy from .script import run_server, serve
lazy from .terminal import Terminal

Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Wire = Annotated[bool, typer.Option("--wire", help="Show the traffic and the server's stderr.")]
Values = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="NAME=VALUE",
        help="Or NAME:=JSON. Or one JSON object: as text, as @FILE, or as - for stdin.",
    ),
]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE", help="Save the content, byte for byte."),
]
Port = Annotated[
    int | None,
    typer.Option(min=0, max=65535, metavar="N", help="Serve HTTP, not stdio. 0 is any free port."),
]
Host = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Listen here, not on 127.0.0.1.")]
AllowedHosts = Annotated[
    list[str] | None,
    typer.Option("--allowed-host", metavar="NAME", help="A name that clients reach it by."),
]
Anonymous = Annotated[
    bool, typer.Option("--allow-anonymous", help="Listen beyond loopback without any sign-in.")
]


def inspect(
    target: AnyTarget = None,
    config: Config = None,
    header: Headers = None,
    env: Env = None,
    era: Era = "auto",
    as_json: Json = False,
    wire: Wire = False,
) -> None:
    """Show what a server is and offers.

    With only --config, show whether each of its servers starts.
    """
    terminal = Terminal(era, as_json, wire)
    if target is None:
        terminal.run(actions.inspect_all, terminal, _whole(config, header, env))
    else:
        terminal.visit(resolve(target, config, header, env), actions.inspect)


def call(
    target: Target,
    tool: Annotated[str, typer.Argument(metavar="TOOL")],
    values: Values = None,
    config: Config = None,
    header: Headers = None,
    env: Env = None,
    era: Era = "auto",
    as_json: Json = False,
    wire: Wire = False,
    output: Output = None,
) -> None:
    """Call a tool. Values are typed by its schema."""
    entry, given = resolve(target, config, header, env), arguments.parse(values or [])
    Terminal(era, as_json, wire, output).visit(entry, actions.call, tool, given)


def read(
    target: Target,
    uri: Annotated[str, typer.Argument(metavar="URI")],
    config: Config = None,
    header: Headers = None,
    env: Env = None,
    era: Era = "auto",
    as_json: Json = False,
    wire: Wire = False,
    output: Output = None,
) -> None:
    """Read a resource."""
    Terminal(era, as_json, wire, output).visit(
        resolve(target, config, header, env), actions.read, uri
    )


def prompt(
    target: Target,
    name: Annotated[str, typer.Argument(metavar="NAME")],
    values: Values = None,
    config: Config = None,
    header: Headers = None,
    env: Env = None,
    era: Era = "auto",
    as_json: Json = False,
    wire: Wire = False,
) -> None:
    """Fill in a prompt."""
    entry, given = resolve(target, config, header, env), arguments.parse(values or [])
    Terminal(era, as_json, wire).visit(entry, actions.prompt, name, given)


def watch(
    target: Target,
    uris: Annotated[
        list[str] | None,
        typer.Argument(metavar="URI", help="Watch these resources, besides the lists."),
    ] = None,
    config: Config = None,
    header: Headers = None,
    env: Env = None,
    era: Era = "auto",
    as_json: Json = False,
    wire: Wire = False,
) -> None:
    """Print change notifications until Ctrl-C."""
    Terminal(era, as_json, wire).visit(
        resolve(target, config, header, env), actions.watch, uris or []
    )


def run(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="A .py file, or FILE:NAME for one of its servers.")
    ],
    args: Annotated[
        list[str] | None, typer.Argument(metavar="ARG", help="The file's own arguments, after --.")
    ] = None,
    port: Port = None,
    host: Host = None,
    allowed_host: AllowedHosts = None,
    allow_anonymous: Anonymous = False,
    workers: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Needs --redis or --stateless.")
    ] = None,
    redis: Annotated[
        str | None,
        typer.Option(metavar="URL", help="The store that workers share."),
    ] = None,
    stateless: Annotated[
        bool, typer.Option("--stateless", help="Keep nothing between requests.")
    ] = False,
) -> None:
    """Serve the server in a Python file."""
    options = _http(
        port,
        host=host,
        allowed_hosts=allowed_host,
        allow_anonymous=allow_anonymous,
        workers=workers,
        stateless=stateless,
    )
    serve(file, args or [], redis, **options)


def proxy(
    target: AnyTarget = None,
    port: Port = None,
    host: Host = None,
    allowed_host: AllowedHosts = None,
    allow_anonymous: Anonymous = False,
    config: Config = None,
    header: Headers = None,
    env: Env = None,
    era: Era = "auto",
    wire: Wire = False,
    publish_gated: Annotated[
        bool,
        typer.Option(
            "--publish-gated", help="With only --config: publish destructive tools as well."
        ),
    ] = False,
) -> None:
    """Publish a server again, on stdio or HTTP, to clients of any era.

    With only --config, publish all its servers as one.
    """
    options = _http(port, host=host, allowed_hosts=allowed_host, allow_anonymous=allow_anonymous)
    if target is None:
        server = for_all(_whole(config, header, env), era, wire, publish_gated)
    else:
        server = for_one(resolve(target, config, header, env), era, wire, exclusive=port is None)
    run_server(server, options)


def _whole(config: Path | None, header: list[str] | None, env: list[str] | None) -> Path:
    if config is None:
        raise typer.BadParameter("give a TARGET, or --config FILE for all its servers.")
    if header or env:
        raise typer.BadParameter("--header and --env are for one TARGET, not for every server.")
    entries(config)
    return config


def _http(port: int | None, **options: Any) -> dict[str, Any]:
    given = {name: value for name, value in options.items() if value}
    if port is None and given:
        flag = next(iter(given)).replace("allowed_hosts", "allowed_host").replace("_", "-")
        raise typer.BadParameter(f"--{flag} is for HTTP. Add --port N.")
    return {} if port is None else {"port": port, **given}
