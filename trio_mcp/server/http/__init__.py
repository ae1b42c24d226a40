"""The server's end of Streamable HTTP, for both eras on one endpoint.

`app` speaks ASGI and decides who may come in. It hands an `HTTPRequest` to `endpoint`, which picks
the era: `modern` calls last as long as their response, `legacy` ones as their session. `relay`
takes a request to the worker that holds its state. `streams` writes the responses that are more
than one JSON body, `replay` makes them resumable, and `watcher` looks after those that last.
"""

from .app import asgi_app
from .serve import serve_http

__all__ = ["asgi_app", "serve_http"]
