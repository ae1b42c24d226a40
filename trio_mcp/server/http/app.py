"""The ASGI app: routes, the checks that come before a body is read, and the lifespan."""

from functools import partial
from typing import Any
from urllib.parse import quote, urlsplit

import trio

from ... import codec
from ..._httpd.asgi import CANCEL_SCOPE, Receive, Scope, Send
from ...auth.guard import METADATA_PATH, Guard, URLs
from ...errors import AuthError
from ..runtime import Runtime
from ..server import Server
from . import relay
from .access import Access, cors_headers, preflight_headers
from .endpoint import ALLOW, Endpoint
from .settings import Settings
from .streams import logger
from .web import EVENTS, JSON, HTTPRequest, Refusal, read_fields

# Bodies that arrive in pieces may together hold this many times the limit for one.
_UPLOADS = 16
_NOT_RUNNING = (
    "The MCP server is not running. A mounted app gets no lifespan events: "
    "enter `async with server.running():` in the lifespan of the outer app."
)
_NOT_TRIO = "This app needs an ASGI server that runs on Trio, such as `hypercorn -k trio`."


def asgi_app(server: Server, **settings: Any) -> HTTPApp:
    """An ASGI app that serves `server` at `/mcp`, for any ASGI server that runs on Trio.

    Its lifespan enters `server.running()`. An app that mounts this one must do that itself.
    The keywords are the fields of `Settings`.
    """
    if unknown := settings.keys() - Settings.__dataclass_fields__:
        raise TypeError(f"Unknown HTTP option: {', '.join(sorted(unknown))}")
    return HTTPApp(server, Settings(**settings))


class HTTPApp:
    def __init__(self, server: Server, settings: Settings) -> None:
        self.settings = settings
        self._server = server
        self._path = settings.path.rstrip("/")
        is_local = server.auth is None and not settings.allow_anonymous
        self._access = Access(
            settings.allowed_hosts, settings.allowed_origins, settings.public_url, is_local
        )
        self._guard = None if server.auth is None else Guard(server.auth)
        self._endpoint: Endpoint | None = None
        self._uploading = 0

    def start(self, runtime: Runtime, nursery: trio.Nursery) -> Endpoint:
        self._endpoint = Endpoint(runtime, nursery, self.settings, self._guard)
        server, resources = self._server, self._server.resources
        offers = server.prompts | resources.fixed | resources.templates
        names = [t.name for t in server.tools if t.scopes] + [k for k in offers if offers[k].scopes]
        if self._guard is None and names:
            logger.warning("Without `auth`, nobody has the scopes for %s", ", ".join(names[:10]))
        runtime.worker.on_tunnel = partial(relay.serve_tunnel, self._endpoint)
        return self._endpoint

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._lifespan(receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        request = HTTPRequest(scope["method"], read_fields(scope["headers"]), receive, send)
        request.scope = scope.get(CANCEL_SCOPE)
        try:
            try:
                await self._route(scope, request)
            except (Refusal, AuthError) as refusal:
                await request.refuse(refusal)
        except OSError:
            pass  # the client has gone

    async def _lifespan(self, receive: Receive, send: Send) -> None:
        await receive()
        if not trio.lowlevel.in_trio_run():
            return await send({"type": "lifespan.startup.failed", "message": _NOT_TRIO})
        phase = "startup"
        try:
            async with self._server.running():
                await send({"type": "lifespan.startup.complete"})
                phase = "shutdown"
                await receive()
        except Exception as error:
            logger.exception("The server's lifespan failed")
            return await send({"type": f"lifespan.{phase}.failed", "message": repr(error)})
        await send({"type": "lifespan.shutdown.complete"})

    async def _route(self, scope: Scope, request: HTTPRequest) -> None:
        root = scope.get("root_path", "").rstrip("/")
        path, method = scope["path"].removeprefix(root).rstrip("/"), request.method
        # Mounted at /mcp, the endpoint is not only /mcp/mcp.
        is_endpoint = path == self._path or (not path and root.endswith(self._path))
        if not is_endpoint and path == self.settings.health_path and method in ("GET", "HEAD"):
            # Without its store a worker still serves, so that is no reason to take it out.
            health = {"status": "ok", "store": self._running().runtime.worker.is_connected}
            return await request.respond(200, codec.encode(health))  # whatever host a probe names
        fields = request.headers
        host, origin = fields.get("host", ""), fields.get("origin")
        is_metadata = not is_endpoint and path.startswith(METADATA_PATH)
        address = (scope.get("server") or (None,))[0]
        if reason := self._access.refusal(host, None if is_metadata else origin, address):
            raise Refusal(403, reason)
        if is_metadata or (origin and self._access.shares_with(origin)):
            request.response_headers += cors_headers(origin if origin and not is_metadata else "*")
            if method == "OPTIONS":
                request.response_headers += preflight_headers(fields)
                return await request.respond(204)
        if self._guard is not None:
            request.urls = self._urls(scope, host, root, path if is_endpoint else None)
            if is_metadata and (document := self._guard.metadata(resource := request.urls[0])):
                described = ("", self._path, urlsplit(resource).path.rstrip("/"))
                if path.removeprefix(METADATA_PATH) in described:
                    return await request.respond(200, document)
        if not is_endpoint:
            raise Refusal(404, f"Nothing is here. The MCP endpoint is {root + self._path or '/'}.")
        if method not in ("POST", "GET", "DELETE"):
            raise Refusal(405, "This MCP endpoint takes POST, GET and DELETE.", None, ALLOW)
        endpoint = self._running()
        if self._guard is not None:
            await endpoint.authenticate(request)
        if method == "POST":
            request.body = await self._read_body(request)
        id = relay.state_id(request)
        if id and (holder := endpoint.runtime.worker.holder_of(id)):
            return await relay.forward(endpoint, holder, request)
        await endpoint.handle(request)

    def _running(self) -> Endpoint:
        runtimes = self._server.runtimes
        if self._endpoint is not None and self._endpoint.runtime.home in runtimes.by_home:
            return self._endpoint
        on_trio = trio.lowlevel.in_trio_run()
        if on_trio and (runtime := runtimes.find()):
            return self.start(runtime, runtime.nursery)
        logger.error(reason := _NOT_RUNNING if on_trio else _NOT_TRIO)
        raise Refusal(503, reason)

    def _urls(self, scope: Scope, host: str, root: str, path: str | None) -> URLs:
        if path is None:
            path = "" if root.endswith(self._path) else self._path
        resource = self.settings.public_url or f"{scope['scheme']}://{host}{quote(root + path)}"
        if not root:
            return resource, None
        # A mounted app sees only paths below its mount point.
        return resource, resource.rstrip("/").removesuffix(path) + METADATA_PATH

    async def _read_body(self, request: HTTPRequest) -> bytes:
        # Insisting on this type also makes a browser ask before it posts from another origin.
        media_type = request.headers.get("content-type", "")
        if media_type != JSON and media_type.partition(";")[0].strip().lower() != JSON:
            raise Refusal(415, f"Content-Type must be {JSON}.")
        if not request.accepts:
            raise Refusal(406, f"Accept must allow {JSON} or {EVENTS}.")
        limit, size, parts = self.settings.max_body_size, 0, []
        try:
            while (message := await request.receive())["type"] == "http.request":
                parts.append(part := message.get("body", b""))
                size += len(part)
                self._uploading += len(part)
                if size > limit:
                    raise Refusal(413, f"The body exceeds the limit of {limit} bytes.")
                if not message.get("more_body"):
                    return b"".join(parts)
                if self._uploading > _UPLOADS * limit:
                    raise Refusal(503, "Too many large bodies are being sent at once.")
        finally:
            self._uploading -= size
        raise ConnectionResetError
