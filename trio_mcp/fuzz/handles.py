"""Passing what one call returned to the next, so that a saved case works with new handles too."""

import re
from typing import Any

from .case import dig, encode, loose, walk
from .expect import Sent
from .values import harmless

# In a case these stand for the first handle that an earlier step was given.
TEXT, NUMBER = "trio-mcp-fuzz-handle", "trio-mcp-fuzz-number"
NAMED = re.compile(r"(?i:(\b|_)id|handle|token|key|cursor|session|ref|name|uri)$|Id$")
_TOKEN = re.compile(r"(?<![\w-])[\w-]{0,60}\d[\w-]{0,60}")


def find(sent: Sent) -> str | int | None:
    """The part of a result that looks most like the name of something just made."""
    content = dig(sent.result, "content")
    if not isinstance(content, list) or dig(sent.result, "isError") or sent.size > 20_000:
        return None
    text = " ".join(str(dig(block, "text") or "") for block in content)
    data = dig(sent.result, "structuredContent") or loose(text.encode(errors="replace"))
    named: list[Any] = [part for path, part in walk(data) if path and NAMED.search(str(path[-1]))]
    tokens = sorted(_TOKEN.findall(text), key=len, reverse=True)
    for value in named + tokens:
        if type(value) is int or (
            isinstance(value, str) and 0 < len(value) < 200 and harmless(value)
        ):
            return value
    return None


def fill(data: bytes, earlier: list[Sent]) -> bytes:
    if b"trio-mcp-fuzz-" not in data:
        return data
    handle = next((found for sent in earlier if (found := find(sent)) is not None), 1)
    number = int(handle) if re.fullmatch(r"[0-9]{1,15}", str(handle)) else 1
    return data.replace(encode(TEXT), encode(str(handle))).replace(encode(NUMBER), encode(number))
