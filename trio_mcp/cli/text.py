"""Lines for a terminal. A server's text is made safe, and an error is one line with advice."""

import logging
import re
import sys
from typing import NoReturn

from ..errors import AuthError, HTTPError, ProtocolError, TransportError
lazy from ..client.transport import Opener
lazy from ..pool.config import Entry

# Control characters apart from tab and newline, and those that reorder or break a line.
_UNSAFE = re.compile(
    "\r(?!\n)|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def safe(text: object) -> str:
    """Controls are spelled out as in JSON, so JSON text keeps its meaning."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", str(text))


def one_line(text: object) -> str:
    return " ".join(safe(text).split())


def note(text: str) -> None:
    print(safe(text).rstrip(" "), file=sys.stderr, flush=True)


def show_wire(direction: str, data: bytes) -> None:
    note(f"{'->' if direction == 'sent' else '<-'} {data.decode(errors='replace')}")


def fail(message: str) -> NoReturn:
    """Leave with status 1. The line is printed last, after whatever closing still has to say."""
    raise SystemExit(f"Error: {one_line(message)}")


def explain(error: Exception) -> str:
    text = str(error).rstrip(". ")
    if isinstance(error, TransportError) and (lines := error.stderr.strip().splitlines()):
        # A trace ends with its cause in Python, and has it in the middle in Node.
        cause = next((line for line in reversed(lines) if "error" in line.lower()), lines[-1])
        lead = text.partition(". Its stderr")[0]
        return f"{lead}: {cause.strip().rstrip('.'):.500}. --wire shows all its stderr."
    if isinstance(error, AuthError) and error.status == 403:
        return f"{text}. Ask for it with `trio-mcp auth login URL --scope NAME`."
    if isinstance(error, HTTPError):
        return f"{text:.300}. Check the URL: an endpoint's path is often /mcp."
    if text.startswith("Cannot listen"):
        return f"{text}. Choose another --port or --host."
    if isinstance(error, TransportError) and not (
        error.may_have_run or error.exit_code is not None
    ):
        return f"{text}. Check the command or URL, and that the server is installed or running."
    if isinstance(error, TransportError | ProtocolError):
        return f"{text}. --wire shows the traffic."
    return str(error)


def opener(entry: Entry, shows_stderr: bool) -> Opener:
    try:
        return entry.opener(note if shows_stderr else None)
    except ValueError as error:
        fail(str(error))


class SafeLog(logging.Handler):
    """Prints the library's warnings."""

    def emit(self, record: logging.LogRecord) -> None:
        note(self.format(record))
