"""`Server`: what is on offer, and the settings that it is served with."""

import inspect
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Any, Literal, Unpack, overload

import msgspec

from .. import codec, types
from .._misuse import expect
from .._protocol.changes import Change
from .._protocol.revisions import SERVER_INFO
from ..auth.verifier import Verifier
from ..tools.function import Function, Signature
from ..tools.output import classes_of
from ..tools.tool import Tool, ToolOptions
from ..tools.toolbox import Toolbox
from . import methods
from .limits import Limits
from .lists import Snapshot
from .middleware import Middleware, chain
from .offers import Offer, OfferOptions, Prompt, Resource, ResourceOptions, Resources
from .rerun import Reruns
from .runtime import Runtimes, running
from .store import MemoryStore, Store
lazy from .main import run
lazy from .supervisor import supervise

type _Function = Callable[..., Any]


class ServerStatistics(msgspec.Struct, frozen=True):
    requests: int
    requests_in_flight: int
    suspended_calls: int
    #: Tasks that this worker is running.
    tasks: int
    #: Open subscriptions and legacy sessions.
    listeners: int
    store_connected: bool


class Server:
    """An MCP server for clients of either era.

    `lifespan(server)` is an async context manager whose value becomes `ctx.state`. Each of
    `middleware` is `async def f(ctx, call_next)`, the first outermost, around every request.
    `tools` publishes a toolbox, without the tools that need approval unless `publish_gated`.
    Lists come whole unless `page_size` is set, and clients may reuse them for `cache_ttl` seconds.
    `state_keys` seal the state of `rerun` functions, and `store` is what several workers share.
    A `stateless` server keeps nothing between requests, so its workers need to share nothing.
    `trace` is an OpenTelemetry tracer provider, or `True` for the global one.
    """

    def __init__(
        self,
        name: str,
        version: str = "0",
        *,
        instructions: str | None = None,
        title: str | None = None,
        tools: Toolbox | None = None,
        publish_gated: bool = False,
        lifespan: Callable[[Server], AbstractAsyncContextManager[Any]] | None = None,
        middleware: Sequence[Middleware] = (),
        auth: Verifier | None = None,
        page_size: int | None = None,
        cache_ttl: float = 0,
        cache_scope: Literal["public", "private"] = "private",
        state_keys: Sequence[str | bytes] = (),
        store: Store | None = None,
        stateless: bool = False,
        trace: Any = None,
        limits: Limits | None = None,
    ) -> None:
        expect("version", version, str, "a str")
        expect("tools", tools, Toolbox | None, "a Toolbox")
        expect("middleware", middleware, Sequence, "a list of functions")
        expect("limits", limits, Limits | None, "a Limits")
        expect("store", store, Store | None, "a store, such as RedisStore(url)")
        expect("auth", auth, Verifier | None, "a trio_mcp.auth.Verifier")
        if inspect.isasyncgenfunction(lifespan):
            raise TypeError("`lifespan` needs @contextlib.asynccontextmanager")
        if page_size is not None and page_size < 1:
            raise ValueError("`page_size` must be at least 1")
        self.info = types.Implementation(name, version, title)
        self.instructions = instructions
        self.tools: Toolbox = Toolbox() if tools is None else tools
        self.prompts: dict[str, Prompt] = {}
        self.resources: Resources = Resources()
        self.methods = dict(methods.ALWAYS)
        self.publish_gated = publish_gated
        self.lifespan = lifespan
        self.auth = auth
        self.page_size = page_size
        #: By method, the lists that have been asked for since the last change.
        self.snapshots: dict[str, Snapshot] = {}
        self.cache_ttl_ms = round(cache_ttl * 1000)
        self.cache_scope = cache_scope
        self.limits = limits or Limits()
        self.store = store or MemoryStore()
        self.stateless = stateless
        self.trace = trace
        self.reruns = Reruns(state_keys, self.limits.suspend_ttl)
        self.runtimes = Runtimes()
        self.result_meta = {SERVER_INFO: msgspec.Raw(codec.encode(self.info))}
        self.dispatch = chain(middleware, trace, methods.route)
        self.tools.watchers.append(partial(self.list_changed, "tools"))
        if tools is not None:
            self.list_changed("tools")

    def __repr__(self) -> str:
        return f"<Server {self.info.name!r}>"

    @overload
    def tool[F: _Function](self, function: F, /, **options: Unpack[ToolOptions]) -> F: ...
    @overload
    def tool[F: _Function](self, /, **options: Unpack[ToolOptions]) -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
        """Publish a function as a tool. A plain `def` runs in a thread."""
        return _decorator(function, lambda f: self.tools.add(f, **options))

    @overload
    def prompt[F: _Function](self, function: F, /, **options: Unpack[OfferOptions]) -> F: ...
    @overload
    def prompt[F: _Function](self, /, **options: Unpack[OfferOptions]) -> Callable[[F], F]: ...
    def prompt(self, function: Any = None, /, **options: Unpack[OfferOptions]) -> Any:
        """Publish a function that returns text, content blocks or `PromptMessage`s."""

        def add(function: Callable[..., Any]) -> None:
            prompt = Prompt(function, **options)
            if self.prompts.setdefault(prompt.definition.name, prompt) is not prompt:
                raise ValueError(f"There is already a prompt named {prompt.definition.name!r}")
            self.list_changed("prompts")

        return _decorator(function, add)

    def resource[F: _Function](
        self, uri: str, /, **options: Unpack[ResourceOptions]
    ) -> Callable[[F], F]:
        """Publish a function at a URI or URI template. Returning `None` means "not found"."""
        if not isinstance(uri, str):
            raise TypeError('A resource needs its URI: @server.resource("notes://{name}")')

        def add(function: Callable[..., Any]) -> None:
            self.resources.add(uri, Resource(uri, function, **options))
            self.list_changed("resources")

        return _decorator(None, add)  # type: ignore[no-any-return]

    def completion[F: _Function](self, function: F, /) -> F:
        """Set the function that takes `CompleteRequestParams` and returns suggestions."""
        if len((wrapped := Function(function)).parameters) != 1:
            raise TypeError("A completion function takes one CompleteRequestParams")
        self.methods["completion/complete"] = partial(methods.complete, wrapped)
        return function

    def method[F: _Function](self, name: str, /) -> Callable[[F], F]:
        """Serve a method of your own, or replace one of ours. Params are passed by name."""

        def add(function: Callable[..., Any]) -> None:
            wrapped = Function(function)
            signature = Signature(wrapped, ignore_unknown=True)
            classes = classes_of(wrapped.hints.get("return", Any))
            self.methods[name] = partial(methods.custom, wrapped, signature, classes)

        return _decorator(None, add)  # type: ignore[no-any-return]

    def remove_prompt(self, name: str) -> None:
        del self.prompts[name]
        self.list_changed("prompts")

    def remove_resource(self, uri: str) -> None:
        self.resources.remove(uri)
        self.list_changed("resources")

    def list_changed(self, kind: Literal["tools", "prompts", "resources"]) -> None:
        """Tell listeners that a list changed. Adding and removing do this by themselves."""
        self.methods = methods.BY_CAPABILITY[kind] | self.methods
        self.snapshots = {}
        self.runtimes.publish(Change(kind))

    def resource_updated(self, uri: str) -> None:
        """Tell the resource's listeners, in both eras. It never waits, and works in any thread."""
        self.runtimes.publish(Change("resource", uri))

    @property
    def capabilities(self) -> types.ServerCapabilities:
        served, notifies = self.methods, not self.stateless
        changing = types.ListCapability(list_changed=notifies)
        resources = types.ResourcesCapability(notifies, notifies)
        return types.ServerCapabilities(
            tools=changing if "tools/call" in served else None,
            prompts=changing if "prompts/get" in served else None,
            resources=resources if "resources/read" in served else None,
            completions={} if "completion/complete" in served else None,
            logging={},
        )

    def shows(self, entry: Tool | Offer, scopes: frozenset[str] | None) -> bool:
        """Whether a caller with these scopes may see and use something. `None` stands for all."""
        if entry.needs_approval and not self.publish_gated:
            return False
        return scopes is None or entry.scopes <= scopes

    def hides(self, uri: str | None, scopes: frozenset[str] | None) -> bool:
        """Whether a URI is kept from a caller with these scopes. An unknown one is not."""
        return not (uri is None or scopes is None or self.resources.scopes_for(uri) <= scopes)

    def required_scopes(self, method: str, name: str | None) -> frozenset[str]:
        """`name` is that of a tool or a prompt, or a resource's URI."""
        if not name:
            return frozenset()
        if method == "resources/read":
            return self.resources.scopes_for(name)
        entry = self.tools.get(name) if method == "tools/call" else self.prompts.get(name)
        return entry.scopes if entry and self.shows(entry, None) else frozenset()

    def notified(self, notification: codec.Notification) -> None:
        """For subclasses: a client sent this. It runs in the reader, so it must not wait."""

    def statistics(self) -> ServerStatistics:
        """Counts for this process, since the server began to run."""
        runtimes = list(self.runtimes)
        return ServerStatistics(
            requests=sum(runtime.requests for runtime in runtimes),
            requests_in_flight=sum(runtime.in_flight for runtime in runtimes),
            suspended_calls=sum(len(runtime.suspended) for runtime in runtimes),
            tasks=sum(len(runtime.tasks) for runtime in runtimes),
            listeners=sum(len(runtime.listeners) for runtime in runtimes),
            store_connected=bool(runtimes) and all(r.worker.is_connected for r in runtimes),
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Server]:
        """Run the lifespan, and hold the calls that outlive a request, for all who serve meanwhile.

        Every `serve_*` enters this by itself. Enter it yourself to share one lifespan between
        several, or around an application that mounts `asgi_app`.
        """
        async with running(self, is_shared=True):
            yield self

    def run(
        self,
        *,
        port: int | None = None,
        workers: int = 1,
        stateless: bool = False,
        **http_options: Any,
    ) -> None:
        """Serve stdio, or HTTP on `port`, until the input ends, Ctrl-C or SIGTERM.

        More `workers` are forked processes, which need a shared `store` or to be `stateless`.
        """
        self.stateless |= stateless
        if workers == 1:
            return run(self, port, http_options)
        supervise(self, workers, port, http_options)


def _decorator(function: Any, add: Callable[[Any], object]) -> Any:
    def decorate[F: _Function](function: F) -> F:
        if not callable(function):
            raise TypeError(f"Expected a function, not {function!r}: options go by keyword")
        add(function)
        return function

    return decorate if function is None else decorate(function)
