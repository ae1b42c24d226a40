"""Seeing a request through: input rounds and tasks, until its result is complete."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import trio
from msgspec import Raw, ValidationError, convert

from .. import codec, types
from .._backoff import Backoff
from .._concurrency import call_back
from .._protocol.revisions import ASKING, TASK_PROGRESS
from ..errors import MCPError, ProtocolError, RPCError, ToolError
from ..tools.context import OnProgress
from .connection import Silence
from .exchange import PLAIN, Caller, parse_result
from .link import Link

type Parse[T] = Callable[[Raw], T]
_Progress = tuple[int | float, int | float | None, str | None]
MAX_ROUNDS = 10_000
_MAX_EMPTY_ROUNDS = 100
_DEFAULT_POLL_MS = 1000


async def see_through[T](
    link: Link, method: str, params: types.JSONObject, caller: Caller, parse: Parse[T]
) -> tuple[T, Raw | None]:
    """Send a request and return its final result, with the bytes if it needed nothing more."""
    first = await link.request(method, params, caller)
    if (result := if_complete(first, method, parse)) is not None:
        return result, first
    return parse(await complete(link, method, params, caller, first)), None


def if_complete[T](first: Raw, method: str, parse: Parse[T]) -> T | None:
    """Most results are complete at once, and are then read only once."""
    try:
        result: Any = parse(first)
    except ProtocolError:
        if _result_type(first, method) == "complete":
            raise
        return None
    said = result.get("resultType") if type(result) is dict else getattr(result, "result_type", "")
    return result if said is None or said == "complete" else None


async def complete(
    link: Link, method: str, params: types.JSONObject, caller: Caller, result: Raw
) -> Raw:
    """The final result of a request whose first answer was `result`. Leaving cancels a task."""
    result = await _answer_rounds(link, method, params, caller, result)
    if (kind := _result_type(result, method)) == "complete":
        return result
    if kind != "task" or method != "tools/call":
        raise ProtocolError(f"The result of {method} has the unexpected type {kind!r:.100}")
    task = parse_result(result, types.Task, method)
    with link.held.attending(result, caller.headers):
        task = await _follow(link, task.task_id, caller, task)
    return _outcome(task)


def parse_tool_result(result: Raw | None) -> types.CallToolResult:
    return parse_result(result, types.CallToolResult, "tools/call")


async def checked(
    link: Link, name: str, result: types.CallToolResult, check: bool
) -> types.CallToolResult:
    """A tool's result, if it fits its schema. With `check`, one that reports failure is raised."""
    if not result.is_error:
        try:
            link.cache.check_output(name, result)
        except ProtocolError:
            with suppress(MCPError):  # The tool may have changed since it was listed.
                await link.relist()
            link.cache.check_output(name, result)
    elif check:
        raise ToolError(result.text or f"{name or 'The tool'} failed", result)
    return result


class Task:
    """A tool call that can be left and come back to, from any client, by its `id`.

    `id` is `None` if the server answered at once.
    """

    def __init__(self, link: Link, id: str | None, name: str, result: Raw | None = None) -> None:
        self._link, self.id, self._name, self._result = link, id, name, result

    async def status(self) -> types.TaskStatus:
        await trio.lowlevel.checkpoint()
        if self.id is None:
            return "completed"
        result = await self._link.request("tasks/get", {"taskId": self.id})
        return parse_result(result, types.Task, "tasks/get").status

    async def result(
        self, *, on_progress: OnProgress | None = None, check: bool = True
    ) -> types.CallToolResult:
        """Wait for the result, answering questions meanwhile. Leaving does not cancel the task."""
        await trio.lowlevel.checkpoint()
        result = self._result
        if self.id is not None:
            await self._link.ready()
            with self._link.held.attending(None, {}):
                result = _outcome(await _follow(self._link, self.id, Caller(on_progress), None))
        return await checked(self._link, self._name, parse_tool_result(result), check)

    async def cancel(self) -> None:
        await trio.lowlevel.checkpoint()
        if self.id is not None:
            await self._link.request("tasks/cancel", {"taskId": self.id})


async def start_task(link: Link, params: types.JSONObject) -> Task:
    method = "tools/call"
    result = await _answer_rounds(link, method, params, PLAIN, await link.request(method, params))
    if _result_type(result, method) != "task":
        return Task(link, None, params["name"], result)
    return Task(link, parse_result(result, types.Task, method).task_id, params["name"])


def _result_type(result: Raw, method: str) -> str:
    return parse_result(result, types.Result, method).result_type or "complete"


async def _answer_rounds(
    link: Link, method: str, params: types.JSONObject, caller: Caller, result: Raw
) -> Raw:
    """Answer and retry for as long as `result` is `input_required`."""
    empty_rounds = 0
    for _ in range(MAX_ROUNDS):
        if _result_type(result, method) != "input_required" or method not in ASKING:
            return result
        asked = parse_result(result, types.InputRequiredResult, method)
        state = asked.request_state
        retry: types.JSONObject = {} if state is None else {"requestState": state}
        if not (asked.input_requests or retry) or empty_rounds == _MAX_EMPTY_ROUNDS:
            raise ProtocolError("The server wants input, and does not say what")
        with link.held.attending(result, caller.headers):
            if asked.input_requests:
                retry["inputResponses"] = await _answers(link, asked.input_requests, caller)
            else:
                await trio.sleep(min(0.01 * 2**empty_rounds, 1))
                empty_rounds += 1
            result = await link.request(method, params | retry, caller)
    raise ProtocolError(f"The server asked for input more than {MAX_ROUNDS} times")


async def _answers(link: Link, questions: types.InputRequests, caller: Caller) -> types.JSONObject:
    return await link.answers.to(questions, link.greeting.revision, caller.forward_to)


async def _persist(link: Link, method: str, params: types.JSONObject, caller: Caller) -> Raw:
    """A task runs on through a passing failure, and to give up would cancel it."""
    backoff = Backoff()
    while True:
        try:
            return await link.request(method, params, caller)
        except MCPError as error:
            is_passing = error.retryable and link.is_ready and not isinstance(error, Silence)
            if not (is_passing and (delay := backoff.next_delay())):
                raise
        await trio.sleep(delay)


async def _follow(link: Link, id: str, caller: Caller, task: types.Task | None) -> types.Task:
    """Poll a task, and answer its questions, until it has ended. `task` is its last known state."""
    answered: set[str] = set()
    last: _Progress = 0, None, None
    while True:
        if task is not None and task.status in ("working", "input_required"):
            interval = _DEFAULT_POLL_MS if task.poll_interval_ms is None else task.poll_interval_ms
            await trio.sleep(min(max(interval, 1), 3_600_000) / 1000)
        polled = await _persist(link, "tasks/get", {"taskId": id}, caller)
        task = parse_result(polled, types.Task, "tasks/get")
        if task.status in ("completed", "cancelled", "failed"):
            return task
        if caller.on_progress and (progress := _progress(task, last)) != last:
            await call_back(caller.on_progress, *(last := progress))
        if questions := {k: q for k, q in (task.input_requests or {}).items() if k not in answered}:
            answers = await _answers(link, questions, caller)
            await _persist(link, "tasks/update", {"taskId": id, "inputResponses": answers}, caller)
            answered.update(questions)
            task = None


def _progress(task: types.Task, last: _Progress) -> _Progress:
    """As our server reports it. Any other has only a status message, whose changes are counted."""
    with suppress(ValidationError):
        return convert((task.meta or {}).get(TASK_PROGRESS), _Progress)  # type: ignore[no-any-return]
    is_new = task.status_message not in (None, last[2])
    return (last[0] + 1, None, task.status_message) if is_new else last


def _outcome(task: types.Task) -> Raw:
    if task.status == "completed":
        return Raw(codec.encode(task.result))
    if task.status == "cancelled":
        raise ToolError("The task was cancelled")
    if task.error is None:
        raise ProtocolError("The task failed, and the server does not say why")
    raise RPCError.received(task.error.code, task.error.message, task.error.data)
