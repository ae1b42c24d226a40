"""How many requests are in flight at once. Each has a socket, and a process often has 1,024."""

from contextvars import ContextVar

MAX_CALLS = 512
# Notifications and our answers have room of their own, so that calls cannot hold them up.
MAX_NOTICES = 128
NOTICE_TIME = 30.0

#: False wherever a callback may run. One that uses the client cannot wait for a turn, since the
#: calls that hold the turns may be waiting for that callback.
needs_turn = ContextVar("trio_mcp.needs_turn", default=True)
#: These last for ever, or end a call, so they never wait for a turn.
FREE_METHODS = ("subscriptions/listen", "tasks/cancel")
