"""Cancel scopes and nurseries that user code has left open, as a dropped async generator does.

A scope could cancel later calls, and Trio would raise either into the server. It has no public way
to close them from outside, so this uses private names, and finds nothing if those change.
"""

from typing import Any

import trio
from trio.lowlevel import Task, current_task


def refuse_open_scope(ours: trio.CancelScope) -> None:
    """Close what this task has opened since `ours`, and make that a fault of its call."""
    status = getattr(ours, "_cancel_status", None)
    for nursery in getattr(task := current_task(), "_child_nurseries", ()):
        if status and not nursery.cancel_scope._cancel_status.encloses(status):
            _disown(nursery, task)
    for inner in getattr(status, "_children", ()):
        inner._scope.__exit__(None, None, None)
        raise RuntimeError(
            "The call left a nursery or a cancel scope open: did a generator yield inside one?"
        )


def _disown(nursery: Any, task: Task) -> None:
    async def leave(error: BaseException | None) -> BaseException | None:
        return error

    nursery.cancel_scope.cancel()
    task._child_nurseries = [other for other in task._child_nurseries if other is not nursery]
    # Its generator may yet be closed, which would wake the task or pop a later call's nursery.
    nursery._nested_child_finished = leave
