"""The client's side of Streamable HTTP, and of the HTTP+SSE transport that came before it.

Each module builds on those below it.

    target      `HTTP`, the settings
    streamable  the transport: picks each request's era, and gives it one of the `turns`
    legacy      a session and its standalone stream; `fallback` is HTTP+SSE
    post        one exchange, with the `inbox` for its messages and the `source` of its events
    origin      credentials and redirects
    network     proxies and cookies, and a `lane` for each request in flight
    response    a body, read within limits
"""

from .target import HTTP

__all__ = ["HTTP"]
