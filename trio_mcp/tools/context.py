"""What a running call can know and do."""

from collections.abc import Awaitable, Callable, Coroutine, Generator, Mapping, Sequence
from typing import Any, overload

import trio

from .. import types
from .._concurrency import call_back
from .._protocol import capabilities
from .questions import Elicit, ElicitURL, Question, Roots, Sample
from .threads import shared_threads
lazy from ..auth.user import User
lazy from .tool import Tool

OnProgress = Callable[[float, float | None, str | None], object]


class _Asking[T](Coroutine[Any, Any, T]):
    """A bare coroutine is true, so a forgotten `await` would be taken for the user's yes."""

    def __init__(self, inner: Coroutine[Any, Any, T]) -> None:
        self._inner = inner

    def __await__(self) -> Generator[Any, None, T]:
        return self._inner.__await__()

    def send(self, value: Any) -> Any:
        return self._inner.send(value)

    def throw(self, *error: Any) -> Any:
        return self._inner.throw(*error)

    def close(self) -> None:
        self._inner.close()

    def __bool__(self) -> bool:
        self.close()
        raise TypeError("A question needs `await` before it has an answer")


class Context:
    """A function receives this through a parameter annotated `Context`; middleware does too.

    The class itself serves a call made straight on a `Toolbox`, which has no client to ask.
    """

    method: str = "tools/call"
    #: The tool's or prompt's name, or the resource's URI.
    name: str | None = None
    #: What the server's lifespan yielded.
    state: Any = None
    #: Who sent the current request, if the server has `auth`.
    user: User | None = None
    #: Equal for requests that are known to come from one client or user.
    sender: object = None
    #: The current request's HTTP headers, by lower-case name.
    headers: Mapping[str, str] = frozendict()
    request_id: types.RequestId | None = None
    protocol_version: str | None = None
    client_info: types.Implementation | None = None
    client_capabilities = types.ClientCapabilities()
    #: Where `def` functions run. A server has its own, so that it can wait for them.
    threads = property(lambda self: shared_threads())

    def __init__(self, on_progress: OnProgress | None = None) -> None:
        self._on_progress = on_progress

    @property
    def params(self) -> types.JSONObject:
        """A copy of the current request's params."""
        return {}

    @property
    def meta(self) -> types.JSONObject:
        """A copy of the current request's `_meta`."""
        return {}

    @property
    def wants_progress(self) -> bool:
        return self._on_progress is not None

    def may_use(self, entry: Tool) -> bool:
        """Whether the caller may see and use a tool."""
        return not entry.scopes

    def supports(self, capability: str) -> bool:
        """Whether the client has a capability, such as "sampling" or "elicitation.url"."""
        return capabilities.has(self.client_capabilities, capability)

    async def progress(
        self, progress: float, total: float | None = None, message: str | None = None
    ) -> None:
        """Report progress, if the caller asked for it. A value that does not rise is dropped."""
        await trio.lowlevel.checkpoint()
        if self._on_progress is not None:
            await call_back(self._on_progress, progress, total, message)

    async def log(self, level: types.LoggingLevel, data: Any, logger: str | None = None) -> None:
        """Send a log message, if the client asked for this level."""
        await trio.lowlevel.checkpoint()

    async def detach(self) -> None:
        """Go on as a task from here, if the client supports tasks."""
        await trio.lowlevel.checkpoint()

    @overload
    def elicit[T](
        self, message: str, kind: type[T], *, key: str | None = None
    ) -> Awaitable[T | None]: ...
    @overload
    def elicit(self, message: str, kind: Any, *, key: str | None = None) -> Awaitable[Any]: ...
    def elicit(self, message: str, kind: Any, *, key: str | None = None) -> Awaitable[Any]:
        """Ask the user for a value of `kind`. `None` means that they declined or cancelled."""
        return _Asking(self._ask_one(Elicit(message, kind, key=key)))

    def elicit_url(self, message: str, url: str, *, key: str | None = None) -> Awaitable[bool]:
        """Ask the user to visit `url`, and say whether they agreed."""
        return _Asking(self._ask_one(ElicitURL(message, url, key=key)))

    def sample(
        self, prompt: str | Sequence[types.SamplingMessage], **options: Any
    ) -> Awaitable[types.CreateMessageResult]:
        """Ask the client's model. The options are those of `Sample`."""
        return _Asking(self._ask_one(Sample(prompt, **options)))

    def roots(self, *, key: str | None = None) -> Awaitable[list[types.Root]]:
        """Ask for the folders that the client lets the server work in."""
        return _Asking(self._ask_one(Roots(key=key)))

    def ask(self, *questions: Question[Any]) -> Awaitable[list[Any]]:
        """Ask several questions in one round, and return their answers in order.

        Raises `CapabilityError`, before anything is sent, if the client cannot answer one.
        """
        return _Asking(self._ask(questions))

    async def _ask_one[T](self, question: Question[T]) -> T:
        answers: list[T] = await self._ask([question])
        return answers[0]

    async def _ask(self, questions: Sequence[Question[Any]]) -> list[Any]:
        await trio.lowlevel.checkpoint()
        needed = [capabilities.for_question(question.request) for question in questions]
        capabilities.require(self.client_capabilities, needed)
        answers = await self._answers(questions)
        return [question.read(answer) for question, answer in zip(questions, answers, strict=True)]

    async def _answers(self, questions: Sequence[Question[Any]]) -> list[types.JSONObject]:
        return []
