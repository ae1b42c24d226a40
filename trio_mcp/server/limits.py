"""The bounds on what a server holds."""

from msgspec import Struct, structs

from .._misuse import expect_numbers
from .._protocol.framing import MAX_MESSAGE_SIZE


class Limits(Struct, frozen=True, kw_only=True):
    #: Bytes in one message on stdio or a stream.
    max_message_size: int = MAX_MESSAGE_SIZE
    #: Requests in flight on one connection. Further ones are refused.
    max_calls: int = 20_000
    #: Calls that wait for an answer between requests, and the seconds that each may wait.
    max_suspended: int = 10_000
    suspend_ttl: float = 600.0
    #: Tasks that run at once, and the seconds that one lasts after it ends or was last polled.
    max_tasks: int = 10_000
    task_ttl: float = 3600.0
    #: Resources that one listener may subscribe to.
    max_subscriptions: int = 10_000
    #: Seconds that calls get to finish after the input ends, and that threads then get.
    grace: float = 2.0

    def __post_init__(self) -> None:
        expect_numbers(self)
        for name in ("suspend_ttl", "task_ttl"):  # These are sent as JSON, which has no infinity.
            structs.force_setattr(self, name, min(getattr(self, name), 10**9))
