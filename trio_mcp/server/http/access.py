"""Which `Host` and `Origin` a request may name.

A web page can point its own domain at a private server (DNS rebinding), and the browser then
sends that domain in both headers. So names are refused unless the server was told of them.
"""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from ..._httpd.asgi import Headers
from ..._protocol.hosts import is_loopback

_AUTHORITY = re.compile(r"(\[[0-9a-f:.]+\]|[a-z0-9._-]+)(?::[0-9]{1,5})?")
_EXPOSED = b"mcp-session-id, www-authenticate, retry-after"


class Access:
    def __init__(
        self, hosts: Collection[str], origins: Collection[str], public_url: str | None, local: bool
    ) -> None:
        self._is_local = local
        self._hosts = _patterns("allowed_hosts", hosts, "example.com", with_scheme=False)
        self._origins = _patterns("allowed_origins", origins, "https://example.com", True)
        self._public = urlsplit((public_url or "").lower())
        if public_url and not (self._public.scheme in ("http", "https") and self._public.hostname):
            raise ValueError(f"public_url must be an http or https URL, not {public_url!r}.")
        self.refusal = lru_cache(256)(self._refusal)

    def _refusal(self, host: str, origin: str | None, address: str | None) -> str | None:
        """Why the request is refused, if it is. `address` is the one that it arrived at."""
        name = _name(host)
        address = address and address.removeprefix("::ffff:")
        with suppress(ValueError):  # from the path of a Unix socket
            if self._is_local and not ip_address(address or "").is_loopback:
                return exposed_at(address)
        own = name is not None and name.strip("[]") in (address, self._public.hostname)
        if name is None or not (
            own or is_loopback(name) or _matches(self._hosts, name, host.lower())
        ):
            return f"The host {host!r:.200} is not allowed. Add it to allowed_hosts."
        if origin is None or self.shares_with(origin):
            return None
        # These get no CORS headers, so a browser lets only the server's own pages through.
        authority = origin.lower().partition("://")[2]
        same = authority == host.lower() and "*" not in self._hosts
        if same or authority == self._public.netloc != "" or is_loopback(_name(authority) or ""):
            return None
        return f"The origin {origin!r:.200} is not allowed. Add it to allowed_origins."

    def shares_with(self, origin: str) -> bool:
        return _matches(self._origins, origin.lower())


def exposed_at(address: str | None) -> str:
    return (
        f"Anybody who can reach {address!r} could call this server's tools. "
        "Give the Server `auth=`, or pass `allow_anonymous=True`."
    )


def cors_headers(origin: str) -> Headers:
    return [
        (b"access-control-allow-origin", origin.encode("latin-1")),
        (b"access-control-expose-headers", _EXPOSED),
        (b"vary", b"origin"),
    ]


def preflight_headers(fields: Mapping[str, str]) -> Headers:
    # Tools choose the names of their `Mcp-Param-*` headers, so no fixed list would do.
    requested = fields.get("access-control-request-headers", "")
    return [
        (b"access-control-allow-methods", b"GET, POST, DELETE"),
        (b"access-control-allow-headers", requested.encode("latin-1")),
        (b"access-control-max-age", b"600"),
    ]


def _name(authority: str) -> str | None:
    match = _AUTHORITY.fullmatch(authority.lower())
    return match[1] if match else None


def _patterns(setting: str, values: Collection[str], example: str, with_scheme: bool) -> list[str]:
    patterns = [v.lower().rstrip("/") for v in ([values] if isinstance(values, str) else values)]
    for pattern in patterns:
        if pattern != "*" and (pattern.count("*") > 1 or pattern.count("/") != 2 * with_scheme):
            raise ValueError(f"{setting} takes values like {example!r}, not {pattern!r}.")
    return patterns


def _matches(patterns: list[str], *values: str) -> bool:
    """A pattern may have one `*`, which stands for any text."""
    for head, star, tail in (pattern.partition("*") for pattern in patterns):
        rests = [value[len(head) :] for value in values if value.startswith(head)]
        if any(rest.endswith(tail) if star else not rest for rest in rests):
            return True
    return False
