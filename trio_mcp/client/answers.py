"""What a client says of itself, and how it answers a server's questions in both eras."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from .. import codec, types
from .._concurrency import call_back
from .._protocol import capabilities, revisions
from .._protocol.failures import parse_params
from .._protocol.finite import encode_finite
from .._protocol.revisions import TASKS, Revision
from .._version import __version__
from ..errors import METHOD_NOT_FOUND, CapabilityError
from ..tools.context import Context
from ..tools.questions import Question
from .options import ElicitAnswer, Options, RootLike, RootsOption

QUESTIONS: dict[str, tuple[Any, Any]] = {
    "elicitation/create": (types.ElicitRequest, types.ElicitRequestParams),
    "sampling/createMessage": (types.CreateMessageRequest, types.CreateMessageRequestParams),
    "roots/list": (types.ListRootsRequest, types.RequestParams),
}


class Answers:
    def __init__(self, options: Options) -> None:
        self._options = options
        self.info = options.get("info", types.Implementation("trio-mcp", __version__))
        self.log_level = options.get("log_level", "info" if "on_log" in options else None)
        self._roots: RootsOption | None = None
        own = options.get("capabilities", types.ClientCapabilities())
        own = replace(own, extensions={TASKS: {}, **(own.extensions or {})})
        if "on_elicit" in options:
            own.elicitation = own.elicitation or types.ElicitationCapability(form={}, url={})
        if "on_sample" in options:
            own.sampling = own.sampling or types.SamplingCapability()
        if "roots" in options:
            own.roots = types.ListCapability(list_changed=True)
            self.set_roots(options["roots"])
        self._own = own

    def capabilities(self, forward_to: Context | None) -> types.ClientCapabilities:
        """What we can answer, ourselves or by passing the question on."""
        if forward_to is None:
            return self._own
        own, theirs = self._own, forward_to.client_capabilities
        return replace(
            own,
            elicitation=theirs.elicitation or own.elicitation,
            sampling=theirs.sampling or own.sampling,
            roots=own.roots or theirs.roots,
        )

    def meta(self, revision: Revision, forward_to: Context | None) -> types.JSONObject:
        """What a modern request says about its client."""
        meta = {
            revisions.PROTOCOL_VERSION: revision.version,
            revisions.CLIENT_INFO: self.info,
            revisions.CLIENT_CAPABILITIES: self.capabilities(forward_to),
        }
        if level := getattr(forward_to, "log_level", None) or self.log_level:
            meta[revisions.LOG_LEVEL] = level
        return meta

    def set_roots(self, roots: RootsOption) -> None:
        if "roots" not in self._options:
            raise ValueError("To offer roots, pass `roots=` when connecting; it may be empty")
        self._roots = roots if callable(roots) else _as_roots(roots)

    async def to_request(
        self, request: codec.Request, revision: Revision, forward_to: Context | None
    ) -> Any:
        """The result for a legacy server's question."""
        if request.method not in QUESTIONS:
            message = f"Method not found: {request.method!r:.200}"
            raise CapabilityError(message, None, METHOD_NOT_FOUND)
        kind, params_kind = QUESTIONS[request.method]
        question = kind(parse_params(request.params, params_kind))
        return (await self.to({"": question}, revision, forward_to))[""]

    async def to(
        self, questions: types.InputRequests, revision: Revision, forward_to: Context | None
    ) -> types.JSONObject:
        """Those that the context's own client can answer are passed on to it in one round."""
        passed = {
            key: Question[Any](replace(question, id=None, jsonrpc=None))
            for key, question in questions.items()
            if forward_to is not None and self._passes_on(question, forward_to)
        }
        answers = {}
        if forward_to is not None and passed:
            answers = dict(zip(passed, await forward_to.ask(*passed.values()), strict=True))
        for key, question in questions.items():
            if key not in answers:
                answers[key] = await self._to_one(question)
        return {key: revision.answer(answer) for key, answer in answers.items()}

    def _passes_on(self, question: types.InputRequest, forward_to: Context) -> bool:
        # Roots that were set for this connection confine the server, whoever calls it.
        needed = capabilities.for_question(question)
        return forward_to.supports(needed) and not (needed == "roots" and self._roots is not None)

    async def _to_one(self, question: types.InputRequest) -> Any:
        options, params = self._options, question.params
        needed = capabilities.for_question(question)
        if capabilities.has(self._own, needed):
            if isinstance(params, types.ElicitRequestParams) and "on_elicit" in options:
                return _elicit_result(await call_back(options["on_elicit"], params), params)
            if isinstance(params, types.CreateMessageRequestParams) and "on_sample" in options:
                reply = await call_back(options["on_sample"], params)
                if reply is None:
                    raise TypeError("`on_sample` returned None. To refuse, raise an RPCError")
                if isinstance(reply, str):
                    content = types.TextContent(reply)
                    return types.CreateMessageResult("assistant", content, "unknown")
                return reply
            if needed == "roots" and (roots := self._roots) is not None:
                current = await call_back(roots) if callable(roots) else roots
                return types.ListRootsResult(_as_roots(current))
        message = f"The server asked for {needed}, which this client cannot answer"
        raise CapabilityError(message, None, METHOD_NOT_FOUND)


def _elicit_result(answer: ElicitAnswer, params: types.ElicitRequestParams) -> types.ElicitResult:
    if answer is None or answer is False:
        return types.ElicitResult("decline")
    properties = (params.requested_schema or {}).get("properties")
    fields = properties if isinstance(properties, dict) else {}
    defaults = {
        name: field["default"]
        for name, field in fields.items()
        if isinstance(field, dict) and field.get("default") is not None
    }
    if not isinstance(answer, types.ElicitResult):
        answer = types.ElicitResult("accept", _form_values(answer, fields, defaults))
    if answer.action != "accept" or params.requested_schema is None:
        return replace(answer, content=None)
    given = {name: value for name, value in (answer.content or {}).items() if value is not None}
    encode_finite(given, "answer")  # for its error
    return replace(answer, content=defaults | given)


def _form_values(
    answer: object, fields: types.JSONObject, defaults: types.JSONObject
) -> types.JSONObject:
    if isinstance(answer, dict):
        # Else {"action": "decline"}, or a misspelt no, would accept with the form's defaults.
        if unknown := [name for name in answer if name not in fields]:
            raise TypeError(
                f"`on_elicit` returned {unknown}, but the form's fields are {list(fields)!r:.300}. "
                "To decline, return None"
            )
        return answer
    kinds = [field.get("type") if isinstance(field, dict) else None for field in fields.values()]
    if answer is True:
        if kinds == ["boolean"] and False in defaults.values():
            raise TypeError(
                f"`on_elicit` returned True, which could mean to tick {[*fields]!r:.200} or to "
                "leave its default. Return a dict"
            )
        return dict.fromkeys(fields, True) if kinds == ["boolean"] else {}
    if isinstance(answer, str | int | float) and len(fields) == 1:
        return dict.fromkeys(fields, answer)
    raise TypeError(f"`on_elicit` returns a dict, a bool, None or an ElicitResult, not {answer!r}")


def _as_roots(roots: Iterable[RootLike]) -> list[types.Root]:
    def as_root(root: RootLike) -> types.Root:
        if isinstance(root, types.Root):
            return root
        is_uri = isinstance(root, str) and "://" in root
        return types.Root(os.fspath(root) if is_uri else Path(root).absolute().as_uri())

    return [as_root(root) for root in ([roots] if isinstance(roots, str | os.PathLike) else roots)]
