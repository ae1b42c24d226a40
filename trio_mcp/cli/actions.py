"""What the client commands do once they are connected."""

import logging
import time
from pathlib import Path
from typing import Any

import typer

from .. import codec, types
from .._protocol.changes import Change, ChangeKind, offered
from ..client.client import Client
from ..errors import CapabilityError, MCPError
from . import arguments
from .terminal import Terminal
from .text import explain, fail, note
lazy from ..pool.pool import open_pool
lazy from .tables import print_server, print_servers

_LISTS: tuple[ChangeKind, ...] = ("tools", "prompts", "resources")
# Seconds after which `inspect --config` reports a server as still starting.
_PATIENCE = 30.0


async def inspect(terminal: Terminal, client: Client) -> None:
    report: dict[str, Any] = {
        "serverInfo": client.server_info,
        "era": client.era,
        "protocolVersion": client.protocol_version,
        "capabilities": client.capabilities,
        "instructions": client.instructions,
    }
    problems = []
    for key, fetch in {
        "tools": client.list_tools,
        "resources": client.list_resources,
        "resourceTemplates": client.list_resource_templates,
        "prompts": client.list_prompts,
    }.items():
        try:
            report[key] = await fetch()
        except CapabilityError:
            report[key] = []
        except MCPError as error:
            report[key] = None
            problems.append(f"cannot list {key}: {explain(error)}")
    if terminal.as_json:
        terminal.print_json(report)
    else:
        print_server(report)
    if problems:
        fail(problems[0])


async def inspect_all(terminal: Terminal, config: Path) -> None:
    logging.getLogger("trio_mcp").setLevel(logging.ERROR)  # The table says it.
    async with open_pool(config, wait=_PATIENCE, max_restarts=0, **terminal.options) as pool:
        servers: dict[str, dict[str, Any]] = {}
        for name, state in pool.states.items():
            member = pool._members[name]
            servers[name] = {"state": state, "tools": len(member.definitions())}
            if state == "connected":
                servers[name]["protocolVersion"] = member.client.protocol_version
            elif state != "starting":
                servers[name]["reason"] = explain(member.error)
    (terminal.print_json if terminal.as_json else print_servers)(servers)
    if down := [name for name, facts in servers.items() if facts["state"] != "connected"]:
        fail(f"not connected: {', '.join(down)}. For more, add a server's name and --wire.")


async def call(terminal: Terminal, client: Client, name: str, given: arguments.Given) -> None:
    tools = {tool.name: tool for tool in await client.list_tools()}
    arguments.choose(name, tools, "the server has no tool")
    values = arguments.typed(given, tools[name]) if given.texts else given.exact
    result = await client.call_tool(name, values, on_progress=terminal.progress, check=False)
    if terminal.as_json:
        terminal.print_json(result)
    if result.is_error:
        is_masked = result.text.endswith("with an internal error")
        hint = ". The server's log has the cause; --wire shows that of a subprocess." * is_masked
        fail((result.text or f"{name} failed.") + hint)
    if not terminal.as_json:
        structured = result.structured_content
        stand_in = (
            [] if structured is None else [types.TextContent(codec.encode(structured).decode())]
        )
        terminal.print_content(result.content or stand_in)


async def read(terminal: Terminal, client: Client, uri: str) -> None:
    result = await client.read_resource(uri, on_progress=terminal.progress)
    if terminal.as_json:
        terminal.print_json(result)
    else:
        terminal.print_content(result.contents)


async def prompt(terminal: Terminal, client: Client, name: str, given: arguments.Given) -> None:
    prompts = {prompt.name: prompt for prompt in await client.list_prompts()}
    arguments.choose(name, prompts, "the server has no prompt")
    declared = [argument.name for argument in prompts[name].arguments or ()]
    for key, texts in given.texts.items():
        arguments.choose(key, declared or given.texts, f"{name} has no argument")
        if len(texts) > 1:
            raise typer.BadParameter(f"{key} is given twice.")
    values = given.exact | {key: texts[0] for key, texts in given.texts.items()}
    result = await client.get_prompt(name, values, on_progress=terminal.progress)
    if terminal.as_json:
        return terminal.print_json(result)
    for message in result.messages:
        terminal.print(f"[{message.role}]")
        terminal.print_content([message.content])


async def watch(terminal: Terminal, client: Client, uris: list[str]) -> None:
    lists: dict[str, Any] = {k: True for k in _LISTS if offered(Change(k), client.capabilities)}
    if not (lists or uris):
        fail("this server does not announce changes to its lists. Name a resource's URI to watch.")
    async with client.listen(**lists, uris=uris) as changes:
        note(f"Watching {', '.join([*lists, *uris])}. Ctrl-C ends this.")
        async for change in changes:
            if terminal.as_json:
                terminal.print(codec.encode(change).decode())
            else:
                what = f"{change.uri} was updated" if change.uri else f"the {change.kind} changed"
                terminal.print(f"{time.strftime('%H:%M:%S')} {what}")
    note("The server ended the subscription.")
