"""The server under test: how to reach it, and what must not be written down about it."""

import ipaddress
import re
import shlex
from dataclasses import dataclass, field
from itertools import pairwise
from urllib.parse import parse_qsl, urlsplit

from ..errors import MCPError

MASK = "***"
_SECRET_NAME = r"[\w.-]*(?:key|token|secret|passw(?:or)?d|credential|authorization|cookie)s?"
_SECRETS = re.compile(
    rf"(?P<lead>\b(?:bearer|basic) (?=[\w.~+/=-]{{8}})|://[^/\s:@]*:(?=[^/\s@]+@)"
    rf"|(?<![\w.-])(?![\w.-]{{60}})(?!progressToken|maxTokens){_SECRET_NAME}"
    r"""(?:\\?["']?\s?[=:]\s?\\?["']?)(?!bearer |basic )(?=[^\s"'\\&,;@{\[]{6}))"""
    r"""[^\s"'\\&,;@]+""",
    re.IGNORECASE,
)


class CannotRun(MCPError):
    """The fuzzer could not test the server at all."""


@dataclass(frozen=True)
class Target:
    """A `command` that speaks stdio, a `url`, or both: a command that serves that URL."""

    command: list[str] = field(default_factory=list)
    url: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    cwd: str | None = None
    # What reports call it, in place of the URL or command.
    name: str = ""

    def __str__(self) -> str:
        return self.mask(self.name or self.url or shlex.join(self.command))

    @property
    def is_local(self) -> bool:
        host = urlsplit(self.url).hostname or ""
        try:
            return not self.url or host == "localhost" or ipaddress.ip_address(host).is_loopback
        except ValueError:
            return False

    def _secrets(self) -> list[str]:
        parts = urlsplit(self.url)
        named = [*parse_qsl(parts.query), *pairwise(self.command)]
        named += [word.partition("=")[::2] for word in self.command]
        found = [value for name, value in named if re.fullmatch(_SECRET_NAME, name, re.IGNORECASE)]
        found += [value.rpartition(" ")[2] for value in self.headers.values()]
        found += [v for name, v in self.env.items() if not re.search("PATH|HOME|DIR", name)]
        found.append(parts.password or "")
        # A very short value is a setting, and masking it would garble everything.
        return sorted((value for value in found if len(value) > 5), key=len, reverse=True)

    def mask(self, text: str) -> str:
        """Hide the credentials that we were given, and whatever else looks like one."""
        return _SECRETS.sub(rf"\g<lead>{MASK}", self.mask_known(text))

    def mask_known(self, text: str) -> str:
        for secret in self._secrets():
            text = text.replace(secret, MASK)
        return text
