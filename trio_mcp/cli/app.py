"""The list of commands, and how they end."""

import io
import logging
import sys

import typer

from ..errors import MCPError
from . import auth, commands, fuzz
from .text import SafeLog, explain, fail, note, one_line

app = typer.Typer(
    help="Inspect, call, serve, bridge and fuzz MCP servers.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for name in ("inspect", "call", "read", "prompt", "watch", "run", "proxy"):
    app.command()(getattr(commands, name))
app.command()(fuzz.fuzz)
app.command()(fuzz.replay)
app.add_typer(auth.app, name="auth")


def run_app() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # whatever the locale, since JSON is
    logging.lastResort = SafeLog(logging.WARNING)
    try:
        status = app(prog_name="trio-mcp", standalone_mode=False)
    except typer.TyperException as error:
        note(_usage_error(error))
        status = error.exit_code
    except typer.Abort:
        status = 130
    except MCPError as error:
        fail(explain(error))
    sys.exit(status if isinstance(status, int) else 0)


def _usage_error(error: typer.TyperException) -> str:
    if type(error) is typer.BadParameter and error.param is None:
        return f"Error: {one_line(error.message)}"
    if (message := error.format_message()).startswith("Usage:"):
        return message
    command = getattr(getattr(error, "ctx", None), "command_path", "trio-mcp")
    if "extra argument" in message:
        message += ". A command line as TARGET goes in quotes."
    return f"Error: {one_line(message)} See `{command} --help`."
