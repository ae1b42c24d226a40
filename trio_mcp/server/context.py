"""The `Context` of a request that came over a wire."""

import math
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, get_args

import msgspec
import trio

from .. import codec, types
from .._concurrency import logger as _logger
from .._protocol import revisions
from .._protocol.failures import parse_params
from .._protocol.revisions import Revision
from .._stream.exchange import Exchange
from ..errors import CapabilityError, DecodeError, ProtocolError, RPCError
from ..tools.context import Context
from ..tools.questions import Question
from . import tasks
lazy from ..tools.tool import Tool
lazy from .calls import Call
lazy from .offers import Offer
lazy from .session import Session

SEVERITY = {level: n for n, level in enumerate(get_args(types.LoggingLevel))}
# Python's level for each of those.
_LEVELS = (10, 20, 20, 30, 40, 50, 50, 50)
_field = msgspec.field


class KnownMeta(msgspec.Struct, gc=False):
    """The keys of `_meta` that the server acts on."""

    version: str | None = _field(default=None, name=revisions.PROTOCOL_VERSION)
    client_info: types.Implementation | None = _field(default=None, name=revisions.CLIENT_INFO)
    capabilities: types.ClientCapabilities | None = _field(
        default=None, name=revisions.CLIENT_CAPABILITIES
    )
    log_level: types.LoggingLevel | None = _field(default=None, name=revisions.LOG_LEVEL)
    progress_token: types.ProgressToken | None = _field(default=None, name="progressToken")


class CommonParams(msgspec.Struct, gc=False, rename="camel"):
    """The params that any request may have. `task_id` is here for the header that repeats it."""

    meta: KnownMeta | None = _field(default=None, name="_meta")
    task_id: Any = None

    def subject(self, method: str) -> str | None:
        """The name of the tool or prompt, or the URI of the resource, that is invoked."""
        return getattr(self, "uri" if method == "resources/read" else "name", None)


class InvocationParams(CommonParams):
    """The params of a tool call, a prompt or a read. The arguments are left for their function."""

    name: str | None = None
    uri: str | None = None
    arguments: msgspec.Raw = msgspec.Raw(b"{}")
    input_responses: types.InputResponses | None = None
    request_state: str | None = None


_decode_invocation = msgspec.json.Decoder(InvocationParams).decode


def read_known_params(request: codec.Request) -> CommonParams:
    if request.method not in revisions.ASKING:
        return parse_params(request.params, CommonParams)
    try:
        return _decode_invocation(request.params or b"{}")  # which nearly every call takes
    except msgspec.DecodeError, RecursionError, UnicodeDecodeError:
        return parse_params(request.params, InvocationParams)


class RequestContext(Context):
    #: How a modern call gets its answers.
    asker: Callable[[types.InputRequests], Awaitable[types.InputResponses]] | None = None
    call: Call | None = None
    open_questions = 0
    _progress = -math.inf
    _keys: Counter[str] | None = None

    def __init__(
        self, session: Session, exchange: Exchange, revision: Revision, params: Any, meta: KnownMeta
    ) -> None:
        self.session = session
        self.exchange = exchange
        self.revision = revision
        #: `InvocationParams` if the method may ask, and otherwise `CommonParams`.
        self.known_params = params
        self.known_meta = meta
        self.method = exchange.request.method

    def attach(self, retry: RequestContext) -> None:
        """Carry on under a later request, with its credentials and its progress token."""
        self.session, self.exchange = retry.session, retry.exchange
        self.known_meta, self._progress = retry.known_meta, -math.inf

    def read[T](self, kind: type[T]) -> T:
        """The request's params as `kind`."""
        return parse_params(self.exchange.request.params, kind)

    def may_use(self, entry: Tool | Offer) -> bool:
        return self.session.server.shows(entry, self.scopes)

    def refuse_hidden(self, uri: str) -> None:
        if self.session.server.hides(uri, self.scopes):
            raise self.revision.not_found(uri)

    # Computed on demand, since most calls look at none of them.
    state = property(lambda self: self.session.runtime.state)
    user = property(lambda self: self.exchange.user or self.session.user)
    threads = property(lambda self: self.session.runtime.threads)
    headers = property(lambda self: self.exchange.headers)
    request_id = property(lambda self: self.exchange.request.id)
    protocol_version = property(lambda self: self.revision.version)
    client_info = property(lambda self: self._client.client_info)
    client_capabilities = property(lambda self: self._client.capabilities)

    @property
    def name(self) -> str | None:  # type: ignore[override]
        return self.known_params.subject(self.method)  # type: ignore[no-any-return]

    @property
    def params(self) -> types.JSONObject:
        return self.read(types.JSONObject)

    @property
    def meta(self) -> types.JSONObject:
        return self.read(types.RequestParams).meta or {}

    @property
    def owner(self) -> str | None:
        """Whom state that outlives this request is bound to."""
        return self.user and self.user.key  # type: ignore[no-any-return]

    @property
    def scopes(self) -> frozenset[str] | None:
        return self.user.scopes if self.user else self.session.anonymous_scopes

    @property
    def sender(self) -> object:  # type: ignore[override]
        return self.owner or (self if self.session.is_shared else self.session)

    @property
    def log_level(self) -> types.LoggingLevel | None:
        return self._client.log_level

    @property
    def wants_progress(self) -> bool:
        return self.known_meta.progress_token is not None or bool(self.call and self.call.task)

    @property
    def _client(self) -> KnownMeta | Session:
        return self.session if self.revision.has_sessions else self.known_meta

    async def progress(
        self, progress: float, total: float | None = None, message: str | None = None
    ) -> None:
        token = self.known_meta.progress_token
        progress, total = _number(progress), None if total is None else _number(total)
        total = total if total is None or math.isfinite(total) else None
        if self.call and self.call.task:
            self.call.progress = progress, total, message
            self.call.changed()
        elif token is not None and self._progress < progress < math.inf:
            self._progress = progress
            params = types.ProgressNotificationParams(token, progress, total, message)
            return await self.notify("notifications/progress", params)
        await trio.lowlevel.checkpoint()

    async def log(self, level: types.LoggingLevel, data: Any, logger: str | None = None) -> None:
        if level not in SEVERITY:
            raise ValueError(f"{level!r} is not a log level: use one of {', '.join(SEVERITY)}")
        if self.call and self.call.task:  # The extension has no way to carry it.
            _logger.log(_LEVELS[SEVERITY[level]], "In the task of %r: %r", self.name, data)
        if (wanted := self.log_level) is None or SEVERITY[level] < SEVERITY[wanted]:
            return await trio.lowlevel.checkpoint()
        params = types.LoggingMessageNotificationParams(level, data, logger)
        await self.notify("notifications/message", params)

    async def notify(self, method: str, params: Any) -> None:
        """Send a notification on the current exchange. Nothing follows its response."""
        if self.exchange.is_over or (self.call is not None and not self.call.attended):
            return await trio.lowlevel.checkpoint()
        await self.exchange.send(codec.encode(codec.Notification(method, params)))

    async def detach(self) -> None:
        may_detach = self.supports("tasks") and not self.session.server.stateless
        if may_detach and self.method == "tools/call" and self.call and not self.call.task:
            await tasks.adopt(self.call)
        await trio.lowlevel.checkpoint()

    async def _ask(self, questions: Sequence[Question[Any]]) -> list[Any]:
        if self.session.server.stateless and not self.revision.asks_in_rounds:
            raise CapabilityError("A stateless server cannot ask a client of an earlier revision")
        self.open_questions += 1
        try:
            return await super()._ask(questions)
        finally:
            self.open_questions -= 1

    async def _answers(self, questions: Sequence[Question[Any]]) -> list[types.JSONObject]:
        requests = [self.revision.question(question.request) for question in questions]
        if not self.revision.asks_in_rounds:
            return [await self._request(request) for request in requests]
        if self.asker is None:
            raise CapabilityError("Only a tool, prompt or resource that is running can ask")
        keys = [self._unique(question.key or "question") for question in questions]
        answers = await self.asker(dict(zip(keys, requests, strict=True)))
        return [answers[key] for key in keys]

    async def _request(self, request: types.InputRequest) -> types.JSONObject:
        response = await self.exchange.ask(request.method, request.params)
        if isinstance(response, codec.ErrorResponse):
            raise RPCError.received(response.error.code, response.error.message)
        try:
            return codec.parse(response.result, types.JSONObject)
        except DecodeError as error:
            raise ProtocolError(f"The answer to {request.method} is malformed: {error}") from None

    def _unique(self, key: str) -> str:
        """A key is never used twice in a call, so that an old answer cannot meet a new question."""
        self._keys = keys = self._keys or Counter()
        keys[key] += 1
        return key if keys[key] == 1 else f"{key}#{keys[key]}"


def _number(value: float) -> float:
    """A `Decimal` would be sent as text, and one of NumPy's not at all."""
    return value if type(value) is int else float(value)
