"""The settings of a client."""

import inspect
import os
from collections.abc import Awaitable, Callable, Iterable
from typing import Literal, TypedDict, cast, get_args

from .. import types
from .._misuse import expect
from .._protocol.revisions import REVISIONS
from .._stream.wires import Tap

type MaybeAsync[T] = T | Awaitable[T]
RootLike = types.Root | str | os.PathLike[str]
ElicitAnswer = types.ElicitResult | types.JSONObject | bool | str | float | None
RootsOption = Iterable[RootLike] | Callable[[], MaybeAsync[Iterable[RootLike]]]


class Options(TypedDict, total=False):
    """Callbacks may be plain or async functions, and may use the client."""

    #: "auto" (the default) asks the server. A revision such as "2025-03-26" offers just that one.
    era: Literal["auto", "modern", "legacy"] | str
    #: Answers a question: the form's values, `True` to accept, or `None` or `False` to decline.
    #: For a form of one field, its bare value will do.
    on_elicit: Callable[[types.ElicitRequestParams], MaybeAsync[ElicitAnswer]]
    on_sample: Callable[
        [types.CreateMessageRequestParams], MaybeAsync[types.CreateMessageResult | str]
    ]
    #: Folders, URIs or `Root`s, or a function that returns them.
    roots: RootsOption
    #: Receives the server's log messages from `log_level` ("info") up.
    on_log: Callable[[types.LoggingMessageNotificationParams], object]
    log_level: types.LoggingLevel
    #: Receives the method and params of each notification that the client has no use for.
    on_notification: Callable[[str, types.JSONObject], object]
    #: Sees each message as bytes. It runs in the reader and the writer, so it must be quick.
    on_wire: Tap
    info: types.Implementation
    #: Declared beside those that follow from the callbacks.
    capabilities: types.ClientCapabilities
    #: Seconds of silence after which "auto" tries the legacy handshake too (2; over HTTP, 30).
    probe_timeout: float
    #: Seconds for the whole handshake, a server's start included (120).
    connect_timeout: float
    #: Seconds for which a request may hear nothing (no limit).
    idle_timeout: float | None
    #: Bytes in one message from the server (64 MiB).
    max_message_size: int
    #: `True` or an OpenTelemetry `TracerProvider`: each request is then a span.
    trace: object


_CALLBACKS = ("on_elicit", "on_sample", "on_log", "on_notification", "on_wire")
_NUMBERS = ("probe_timeout", "connect_timeout", "idle_timeout", "max_message_size")
_ELSEWHERE = {
    **dict.fromkeys(("token", "headers", "auth"), "pass it to HTTP(url, ...)"),
    **dict.fromkeys(("args", "env", "cwd"), "pass it to Stdio(command, ...)"),
    "timeout": "put a call in a cancel scope, such as trio.fail_after",
}


def checked(options: Options) -> Options:
    """The options without those that are `None`, which means the default."""
    for name, value in options.items():
        if name not in Options.__optional_keys__:
            hint = f": {_ELSEWHERE[name]}" if name in _ELSEWHERE else ""
            raise TypeError(f"Unknown client option {name}{hint}")
        if name in _CALLBACKS:
            expect(name, value, Callable | None, "a function")
        if name in _NUMBERS:
            expect(name, value, int | float | None, "a number")
    options = cast(Options, {name: value for name, value in options.items() if value is not None})
    if (era := options.get("era", "auto")) not in ("auto", "modern", "legacy", *REVISIONS):
        raise ValueError(f'`era` must be "auto", "modern", "legacy" or a revision, not {era!r}')
    if options.get("log_level", "info") not in (levels := get_args(types.LoggingLevel)):
        raise ValueError(f"`log_level` must be one of {', '.join(levels)}")
    if inspect.iscoroutinefunction(options.get("on_wire")):
        raise TypeError("`on_wire` must be a plain function")
    return options
