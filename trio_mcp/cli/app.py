"""The list of commands, and how they end."""

import sys

import typer

from ..errors import MCPError
from . import auth
from .text import one_line

app = typer.Typer(
    help="Inspect, call, serve, bridge and fuzz MCP servers.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(auth.app, name="auth")


def run_app() -> None:
    try:
        app(prog_name="trio-mcp")
    except MCPError as error:
        sys.exit(f"Error: {one_line(error)}")
