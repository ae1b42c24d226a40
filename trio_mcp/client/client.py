"""`Client`: what a user can ask of a server."""

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any, Literal, overload

import trio
from msgspec import Raw

from .. import codec, types
from .._backoff import Backoff
from .._misuse import expect
from .._protocol import capabilities
from .._protocol.changes import Change
from .._protocol.finite import encode_finite
from ..tools.context import Context, OnProgress
from . import listing, rounds
from .events import Event, Reader, Statistics
from .exchange import PLAIN, Caller, lacking, parse_result
from .link import Link
from .listening import wanted_changes
from .listing import MAX_PAGES
from .options import RootsOption
from .rounds import Task, parse_tool_result


class Client(trio.abc.AsyncResource):
    """Made by `connect` or `run_client`. Any number of tasks may use it at once.

    Cancelling a call tells the server, and returns at once.
    """

    def __init__(self, link: Link) -> None:
        self._link = link
        link.relist = partial(listing.get_all, link, "tools", refresh=True)

    @property
    def server_info(self) -> types.Implementation | None:
        return self._link.greeting.info

    @property
    def capabilities(self) -> types.ServerCapabilities:
        return self._link.greeting.capabilities

    @property
    def instructions(self) -> str | None:
        return self._link.greeting.instructions

    @property
    def protocol_version(self) -> str:
        return self._link.greeting.revision.version

    @property
    def era(self) -> Literal["modern", "legacy"]:
        return "modern" if self._link.greeting.revision.modern else "legacy"

    @property
    def session_id(self) -> str | None:
        """Only a legacy HTTP server gives one."""
        return self._link.transport.session_id

    async def call_tool(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        on_progress: OnProgress | None = None,
        check: bool = True,
        headers: Mapping[str, str] | None = None,
        forward_to: Context | None = None,
    ) -> types.CallToolResult:
        """Call a tool and see it through, whether it asks questions or becomes a task.

        A failure that the tool reports raises `ToolError`, unless `check` is false.
        `on_progress(progress, total, message)` runs in the calling task. Inside a tool,
        `forward_to=ctx` passes progress, logs and questions on to that tool's own client.
        """
        caller = PLAIN
        if on_progress is not None or forward_to is not None or headers is not None:
            caller = Caller(on_progress, forward_to, headers)
        # `rounds.see_through`, spelt out: its frame shows in the cost of a call on stdio.
        link, method, params = self._link, "tools/call", self._tool_params(name, arguments)
        first = await link.request(method, params, caller)
        if (result := rounds.if_complete(first, method, parse_tool_result)) is None:
            result = parse_tool_result(await rounds.complete(link, method, params, caller, first))
        return await rounds.checked(link, name, result, check)

    async def start_tool(self, name: str, arguments: Mapping[str, Any] | None = None) -> Task:
        """Call a tool, and return as soon as the server has made it a task."""
        return await rounds.start_task(self._link, self._tool_params(name, arguments))

    def task(self, id: str) -> Task:
        """A task that this or another client of the same user started."""
        expect("id", id, str, "a task's id (a call that was answered at once has none)")
        if not capabilities.has(self.capabilities, "tasks"):
            raise lacking("tasks")
        return Task(self._link, id, name="")

    async def list_tools(
        self, *, max_pages: int = MAX_PAGES, refresh: bool = False
    ) -> list[types.Tool]:
        """Every page, or an error. `refresh` asks the server even if the list is still fresh."""
        return await listing.get_all(self._link, "tools", refresh, max_pages)

    async def list_prompts(
        self, *, max_pages: int = MAX_PAGES, refresh: bool = False
    ) -> list[types.Prompt]:
        return await listing.get_all(self._link, "prompts", refresh, max_pages)

    async def list_resources(
        self, *, max_pages: int = MAX_PAGES, refresh: bool = False
    ) -> list[types.Resource]:
        return await listing.get_all(self._link, "resources", refresh, max_pages)

    async def list_resource_templates(
        self, *, max_pages: int = MAX_PAGES, refresh: bool = False
    ) -> list[types.ResourceTemplate]:
        return await listing.get_all(self._link, "resource_templates", refresh, max_pages)

    async def list_page(
        self,
        kind: Literal["tools", "prompts", "resources", "resource_templates"],
        cursor: str | None = None,
    ) -> Any:
        """One page as the spec's result type, with its `next_cursor` and cache hints."""
        return await listing.get_page(self._link, kind, cursor, refresh=False)

    async def read_resource(
        self, uri: str, *, on_progress: OnProgress | None = None, refresh: bool = False
    ) -> types.ReadResourceResult:
        method = "resources/read"
        parse = partial(parse_result, kind=types.ReadResourceResult, method=method)
        caller = PLAIN if on_progress is None else Caller(on_progress)
        return await listing.fetch(self._link, method, {"uri": uri}, caller, refresh, parse)

    async def get_prompt(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        on_progress: OnProgress | None = None,
    ) -> types.GetPromptResult:
        """The wire takes only strings, so other values go as their JSON. `None` is left out."""
        values = codec.parse(encode_finite(dict(arguments or {}), "arguments"), dict[str, Raw])
        texts = {
            key: value if data.startswith(b'"') else data.decode()
            for key, value in values.items()
            if (data := bytes(value)) != b"null"
        }
        params = {"name": name, "arguments": texts}
        return await self.request(
            "prompts/get", params, types.GetPromptResult, on_progress=on_progress
        )

    async def complete(
        self,
        ref: types.Prompt | types.ResourceTemplate | str,
        argument: str,
        value: str = "",
        *,
        context: Mapping[str, str] | None = None,
    ) -> types.Completion:
        """Suggestions for an argument. A string `ref` is a prompt's name or a URI template."""
        if not isinstance(ref, str):
            ref = ref.name if isinstance(ref, types.Prompt) else ref.uri_template
        params: types.JSONObject = {
            "ref": (types.ResourceTemplateReference if "{" in ref else types.PromptReference)(ref),
            "argument": types.CompletionArgument(argument, value),
        }
        if context:
            params["context"] = types.CompletionContext(dict(context))
        return (await self.request("completion/complete", params, types.CompleteResult)).completion

    def listen(
        self,
        *,
        tools: bool = False,
        prompts: bool = False,
        resources: bool = False,
        uris: Iterable[str] = (),
    ) -> AbstractAsyncContextManager[AsyncIterator[Change]]:
        """Hear of changes to these lists, and to the resources at `uris`, within the block.

        A change that is still unread is not queued a second time. After a gap, such as a `reset`,
        everything that was asked for is reported as changed.
        """
        wanted = wanted_changes(tools, prompts, resources, uris)
        return self._link.subscriptions.listen(wanted, Backoff())

    @overload
    async def request[T](
        self,
        method: str,
        params: Mapping[str, Any] | None,
        result_type: type[T],
        *,
        on_progress: OnProgress | None = None,
        headers: Mapping[str, str] | None = None,
        forward_to: Context | None = None,
    ) -> T: ...
    @overload
    async def request(
        self,
        method: str,
        params: Mapping[str, Any] | None = None,
        *,
        on_progress: OnProgress | None = None,
        headers: Mapping[str, str] | None = None,
        forward_to: Context | None = None,
    ) -> types.JSONObject: ...
    async def request(
        self,
        method: str,
        params: Mapping[str, Any] | None = None,
        result_type: Any = types.JSONObject,
        *,
        on_progress: OnProgress | None = None,
        headers: Mapping[str, str] | None = None,
        forward_to: Context | None = None,
    ) -> Any:
        """Send any request, in the wire's own spelling, and read its result as `result_type`."""
        self._link.greeting.require(method)
        caller, fields = Caller(on_progress, forward_to, headers), dict(params or {})
        parse = partial(parse_result, kind=result_type, method=method)
        return (await rounds.see_through(self._link, method, fields, caller, parse))[0]

    async def notify(self, method: str, params: Mapping[str, Any] | None = None) -> None:
        """Send any notification."""
        await trio.lowlevel.checkpoint_if_cancelled()
        connection = await self._link.ready()
        await connection.transport.notify(codec.Notification(method, params and dict(params)))

    async def ping(self) -> None:
        """One round trip, in either era."""
        await self._link.request(self._link.greeting.revision.ping, {})

    async def set_roots(self, roots: RootsOption) -> None:
        """Replace the roots. A legacy server is told; a modern one asks whenever it needs them."""
        await trio.lowlevel.checkpoint()
        self._link.answers.set_roots(roots)
        if self._link.greeting.revision.has_sessions:
            await self.notify("notifications/roots/list_changed")

    def events(self) -> Reader[Event]:
        """Connects, disconnects and warnings, from the first that is still kept until the close."""
        return Reader(self._link.events)

    def statistics(self) -> Statistics:
        """Counts for debugging and monitoring."""
        link = self._link
        listeners = len(link.subscriptions.open)
        return Statistics(link.sent, link.in_flight, listeners, link.generation, len(link.cache))

    async def reset(self) -> None:
        """Start afresh: a new process or session, and a new handshake, shared by all who ask.

        Calls in flight fail, and listeners carry on. On a given stream only the handshake is new.
        """
        await trio.lowlevel.checkpoint()
        self._link.renew("The client was reset", reopen=True)
        await self._link.ready()

    async def aclose(self) -> None:
        """Close the connection. Any task may do so, any number of times."""
        self._link.close()
        await self._link.connection.closed.wait()

    def _tool_params(self, name: str, arguments: Mapping[str, Any] | None) -> types.JSONObject:
        if self._link.greeting.capabilities.tools is None:
            raise lacking("tools")
        if type(arguments) is not dict:
            if not isinstance(arguments, Mapping | None):
                raise TypeError("`arguments` must be a mapping. For JSON text, use json.loads")
            arguments = dict(arguments or {})
        return {"name": name, "arguments": arguments}
