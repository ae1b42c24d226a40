"""Where everything that a server writes comes in. No I/O.

Each line or event has to be JSON-RPC. A response then goes to `pairing`, and a request or
notification to `server_messages`. What calls for another turn of ours goes on to `followups`.
"""

import json
from collections.abc import Mapping
from typing import Any, NoReturn

import msgspec
import trio

from .._protocol.framing import Oversized
from .._protocol.schema_walk import is_deeper
from . import followups, pairing, replies, server_messages
from .case import ABSENT, dig, is_id, loose
from .expect import Sent
from .ledger import Ledger


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def _decode(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except ValueError:  # It refuses lone surrogates and huge numbers, which JSON allows.
        return json.loads(data.decode(), parse_constant=_no_constant, parse_int=_any_integer)


_DEEPEST = 1000


def _any_integer(digits: str) -> int:
    return int(digits[:4000])


class Judge(Ledger):
    """A ledger that takes in the server's side too."""

    def received(self, data: bytes, origin: Sent | None = None) -> None:
        """Judge one line or event. On HTTP, `origin` is the request whose response carried it."""
        try:
            if isinstance(data, Oversized):
                raise RecursionError
            value = _decode(data)
            # The validator could overrun the stack, which would end the process.
            if data.count(b"[") + data.count(b"{") > _DEEPEST and is_deeper(value, _DEEPEST):
                raise RecursionError
        except RecursionError:  # Too large or too deep for us, which is no fault of the server's.
            self.owed.clear()
            self.spent = True
            return
        except ValueError as error:
            value = loose(data)
            # Bad bytes of ours may come back in an echo.
            if value is ABSENT or not self._may_echo(value):
                cause = "text" if value is ABSENT else "invalid JSON or UTF-8"
                detail = f"The server wrote {data[:200]!r} ({error})."
                self.flag("not-protocol", cause, detail, origin)
            if value is ABSENT:
                return
        for message in value if isinstance(value, list) and value and self.batched else (value,):
            if not isinstance(message, dict) or not message.keys() & {"jsonrpc", "id", "method"}:
                self.flag("not-protocol", "other JSON", f"The server wrote {data[:200]!r}.", origin)
                continue
            if message.get("jsonrpc") != "2.0":
                self.flag("message-shape", "jsonrpc member", 'It lacks "jsonrpc": "2.0".', origin)
            if "method" in message:
                server_messages.judge(self, message, origin)
                if is_id(message.get("id")):
                    followups.answer(self, message)
            elif sent := pairing.settle(self, message, origin, len(data)):
                followups.follow(self, sent)

    def _may_echo(self, value: Any) -> bool:
        id = dig(value, "id")
        return not is_id(id) or id in self.aliases or any(sent.murky for sent in self.current)

    def head(self, sent: Sent, status: int, headers: Mapping[str, str]) -> None:
        """Judge the start of an HTTP response."""
        sent.status = status
        if not sent.barrier:
            self.moved = trio.current_time()
        if self.case and not self.case.bare:
            found = replies.judge_head(
                sent, headers, self.revision, self.catalog, self.session_ended
            )
            self.report(found, sent)

    def closed(self, sent: Sent, resumable: bool) -> None:
        """An HTTP exchange is over, so whatever it was to carry has come or never will."""
        for request in sent.members or [sent]:
            if self.owed.pop(request.id, None) is None or resumable or self.session_ended:
                continue
            status = sent.status
            if status in replies.UNJUDGED or (400 <= status < 500 and not sent.members):
                continue
            how = f"ended with status {status}" if status else "was cut"
            detail = f"The HTTP exchange {how}, without a response to {request.subject}."
            check = request.owed or "no-response"
            self.flag(check, request.subject, detail, request, advisory=bool(request.flaw))
