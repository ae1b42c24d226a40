"""Tables and progress bars. A server's text goes in as `Text`, never as markup."""

from collections.abc import Iterable
from typing import Any

import msgspec
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from .. import types
from .text import one_line, safe


def progress_bar() -> Progress:
    columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    message = TextColumn("{task.description:.60}", markup=False)
    bar = Progress(
        *columns, message, console=Console(stderr=True), transient=True, redirect_stdout=False
    )
    bar.add_task("", total=None)
    bar.start()
    return bar


def print_server(report: dict[str, Any]) -> None:
    info, instructions = report["serverInfo"], report["instructions"]
    facts = [
        ("Server", f"{info.name} {info.version}" if info else "unnamed"),
        ("Era", f"{report['era']} ({report['protocolVersion']})"),
        ("Capabilities", _capabilities(report["capabilities"])),
    ]
    if instructions:
        facts.append(("Instructions", _shortened(instructions)))
    _print([], facts)
    _print(
        ["Tool", "Arguments", "Description"],
        [(t.name, _arguments(t.input_schema), _about(t) + _hint(t)) for t in report["tools"] or ()],
    )
    resources = [(r.uri, r) for r in report["resources"] or ()]
    resources += [(t.uri_template, t) for t in report["resourceTemplates"] or ()]
    _print(
        ["Resource", "Type", "Description"],
        [(uri, r.mime_type or "", _about(r)) for uri, r in resources],
    )
    _print(
        ["Prompt", "Arguments", "Description"],
        [
            (p.name, "\n".join(_optional(a.name, a.required) for a in p.arguments or ()), _about(p))
            for p in report["prompts"] or ()
        ],
    )


def print_servers(servers: dict[str, dict[str, Any]]) -> None:
    rows = [
        (name, s["state"], str(s["tools"]), s.get("protocolVersion") or s.get("reason", ""))
        for name, s in servers.items()
    ]
    _print(["Server", "State", "Tools", "Revision or reason"], rows)


def _print(headers: list[str], rows: Iterable[tuple[str, ...]]) -> None:
    if not (rows := list(rows)):
        return
    console = Console()
    if not console.is_terminal:
        console.width = 200  # Fewer broken lines for grep.
    table = Table(
        box=None, show_header=bool(headers), pad_edge=False, header_style="bold underline"
    )
    for n, header in enumerate(headers or ["", ""]):
        longest = max(len(line) for row in rows for line in [header, *row[n].splitlines()])
        is_last = n == len(rows[0]) - 1
        # Names are for copying, so descriptions give way first.
        width = None if is_last else min(longest, console.width * 2 // (5 + n))
        table.add_column(header, overflow="fold", width=width, style=None if n else "cyan")
    for row in rows:
        table.add_row(*(Text(safe(cell)) for cell in row))
    with console.capture() as capture:
        console.print(table)
    lines = [line.rstrip() for line in capture.get().splitlines()]
    print("\n".join(["", *lines] if headers and headers[0] != "Server" else lines))


def _capabilities(capabilities: types.ServerCapabilities) -> str:
    names = []
    for name, details in msgspec.to_builtins(capabilities).items():
        parts = ", ".join(key for key, value in details.items() if value is not False)
        names.append(f"{name} ({parts})" if parts else name)
    return ", ".join(names) or "none"


def _about(item: Any) -> str:
    return _shortened(item.description or item.title or "")


def _shortened(text: str) -> str:
    text = one_line(text)
    return text if len(text) <= 200 else f"{text[:196].rpartition(' ')[0] or text[:196]} ..."


def _hint(tool: types.Tool) -> str:
    hints = tool.annotations or types.ToolAnnotations()
    return (
        " (destructive)" if hints.destructive_hint else " (read-only)" * bool(hints.read_only_hint)
    )


def _optional(name: str, is_required: bool | None) -> str:
    return name if is_required else f"{name}?"


def _arguments(schema: types.JSONObject) -> str:
    properties, required = schema.get("properties"), schema.get("required")
    return "\n".join(
        f"{_optional(name, isinstance(required, list) and name in required)}: {_type(field)}"
        for name, field in (properties.items() if isinstance(properties, dict) else ())
    )


def _type(schema: Any, depth: int = 3) -> str:
    if not isinstance(schema, dict) or not depth:
        return "any"
    if isinstance(options := schema.get("anyOf") or schema.get("oneOf"), list):
        return "|".join(_type(option, depth - 1) for option in options)
    kind = schema.get("enum") or schema.get("type") or ("object" if "$ref" in schema else "any")
    if kind == "array":
        return f"{_type(schema.get('items'), depth - 1)}[]"
    return _shortened("|".join(map(str, kind)) if isinstance(kind, list) else str(kind))
