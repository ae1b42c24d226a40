"""Text from a server, made safe for a terminal."""

import re

# Control characters apart from tab and newline, and those that reorder or break a line.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def safe(text: object) -> str:
    """Controls are spelled out as in JSON, so JSON text keeps its meaning."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", str(text).replace("\r\n", "\n"))


def one_line(text: object) -> str:
    return " ".join(safe(text).split())
