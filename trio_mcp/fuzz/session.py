"""Running cases on one connection.

After the handshake, each step of a case is sent with a ping behind it, and the session waits until
nothing is owed. While it waits, further pings show whether the server still reads. When the wait
ends badly, `diagnosis` says what to call that.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import trio

from . import diagnosis, handles
from .case import MODERN, Case, Message, Step, dig, encode, notification
from .checks import Violation
from .expect import Sent
from .http import HTTPWire
from .review import Invariant, review
from .target import CannotRun
from .wire import Wire

_FIRST_NUDGE = 0.02
# Cases are kept for as long as their process lives, in case a fault needs them all.
_MAX_HISTORY = 50_000


@dataclass(slots=True)
class Outcome:
    violations: list[Violation]
    sents: list[Sent]
    transcript: list[tuple[bool, bytes, Sent | None]]
    seconds: float
    # Whether the server died, or left something unanswered.
    broke: bool = False
    stderr: str = ""

    @property
    def first(self) -> Sent:
        return self.sents[0]


class Session:
    def __init__(
        self, wire: Wire, startup: float, invariants: Sequence[Invariant], tally: Counter[str]
    ) -> None:
        self.wire, self.judge = wire, wire.judge
        # Seconds to allow for the first answer.
        self._startup = startup
        self._invariants, self._tally = invariants, tally
        self.history: list[Case] = []
        self.broken = False

    @property
    def spent(self) -> bool:
        return self.broken or self.judge.spent or len(self.history) > _MAX_HISTORY

    @property
    def stderr(self) -> str:
        return self.wire.child.stderr_tail if self.wire.child else ""

    def _stderr_since(self, before: str) -> str:
        return self.stderr.rpartition(before[-200:] or "\0")[2]

    async def greet(self, case: Case | None = None) -> dict[str, Any]:
        """Do the handshake, if `case` wants one. Raises `CannotRun` if the server will not."""
        judge, wire = self.judge, self.wire
        if case and case.bare:
            return {}
        judge.begin(Case([], bare=True))
        if judge.revision == MODERN:
            hello = judge.writer.ping()
        else:
            # On a visit to an older revision, also be a client that can do nothing.
            judge.declared = {} if case and case.revision else judge.declared
            hello = judge.writer.initialize(judge.revision, judge.declared)
        sent = await self._shake(hello, lambda: bool(judge.owed) and not wire.gone)
        if not isinstance(result := sent.result, dict):
            self.broken = bool(wire.gone) or not (sent.response or sent.status)
            raise CannotRun(self._why_not(sent))
        if judge.revision != MODERN:
            judge.adopt(result.get("protocolVersion"))
            ready = notification("notifications/initialized")
            await self._shake(ready, lambda: bool(wire.unheard()))
            if isinstance(wire, HTTPWire):
                wire.listen()
        return result

    async def _shake(self, body: dict[str, Any], is_pending: Callable[[], bool]) -> Sent:
        """Send one message of the handshake, and wait for as long as a start may take."""
        sent = self.judge.read(Message(encode(body)))
        await self._send([sent], 0, self._startup)
        with trio.move_on_after(self._startup):
            while is_pending():
                await self.wire.wait(trio.current_time() + 1)
        return sent

    def _why_not(self, hello: Sent) -> str:
        if self.wire.gone:
            return f"The server {self.wire.gone}.\n{self.stderr}".strip()
        if hello.status in (401, 403):
            return f"The server answered with HTTP {hello.status}. Does it need a --header?"
        if hello.status or hello.response:
            said = dig(hello.response, "error") or f"HTTP {hello.status}"
            return f"The server answered {hello.method} with {said}."
        return f"The server did not answer {hello.method}.\n{self.stderr}".strip()

    async def run(self, case: Case, patience: float, brief: float, linger: float = 0) -> Outcome:
        """Silence may last `patience` seconds, or `brief` if only flawed messages are waiting.

        With `linger`, listen for that long afterwards, and check once more that the server lives.
        """
        judge, wire = self.judge, self.wire
        started = trio.current_time()
        patience += case.needs + (self._startup if case.bare and wire.child else 0)
        # An HTTP exchange is closed when its case ends, so a late answer could not be judged.
        brief = max(brief, 0.2) if isinstance(wire, HTTPWire) else brief
        judge.begin(case)
        self.history.append(case)
        stderr_before = self.stderr
        steps = (
            [*case.steps, Step([], wait=False, pause=linger), Step([])] if linger else case.steps
        )
        answered = True
        for step in steps or [Step([])]:
            answered = await self._step(step, case, patience, brief + case.needs)
            if not answered or wire.gone:
                break
        else:
            if steps and not steps[-1].wait:
                answered = await self._step(Step([]), case, patience, brief + case.needs)
        if wire.gone:
            self.broken = True
            diagnosis.crashed(judge, wire.gone, self._stderr_since(stderr_before))
        elif self.stderr != stderr_before:
            diagnosis.complained(judge, self._stderr_since(stderr_before))
        wire.tidy()
        judge.violations += review(judge.current, judge.catalog, self._invariants, self._tally)
        if case.revision and judge.revision < judge.catalog.revision:
            # We talked the server down to this revision; few SDKs translate what they send.
            for violation in judge.violations:
                violation.advisory |= violation.check in ("message-shape", "batch")
        judge.spent |= case.bare or case.revision is not None
        seconds = trio.current_time() - started
        outcome = Outcome(judge.violations, judge.current, wire.transcript, seconds)
        outcome.broke = self.broken or not answered
        outcome.stderr = self.stderr
        judge.violations, wire.transcript = [], []
        return outcome

    async def _step(self, step: Step, case: Case, patience: float, brief: float) -> bool:
        judge, http = self.judge, isinstance(self.wire, HTTPWire)
        batch = [
            judge.read(Message(data, message.headers, message.verb))
            for message in step.messages
            if judge.catalog.permits(data := handles.fill(message.data, judge.current))
        ]
        judge.manner = step.manner
        for sent in batch:
            sent.manner, sent.alone = step.manner, len(batch) == 1 and step.wait
            if case.bare and sent.method != "initialize":
                sent.owed = sent.refusal = None
                sent.flaw = "a request before the handshake"
        # On stdio the ping that proves the server alive rides along, which halves the round trips.
        if step.wait and not case.bare and not http:
            batch.append(judge.ping())
        await self._send(batch, step.chunk, patience)
        answered = not step.wait or await self._settle(patience, brief)
        if http and step.wait and answered and not (case.bare or judge.session_ended):
            await self._send([judge.ping()], 0, patience)
            answered = await self._settle(patience, brief)
        until = trio.current_time() + step.pause
        while step.pause and trio.current_time() < until and not self.wire.gone:
            await self._flush(patience)
            await self.wire.wait(until)
        return answered

    async def _send(self, batch: list[Sent], chunk: int, patience: float) -> None:
        for sent in batch:
            self.judge.enter(sent)
        await self.wire.send(batch, chunk, patience)

    async def _flush(self, patience: float) -> None:
        while batch := self.judge.outbox:
            self.judge.outbox = []
            await self._send(batch, 0, patience)
            self.judge.moved = trio.current_time()

    async def _settle(self, patience: float, brief: float) -> bool:
        """Wait for all that is owed. Pings meanwhile show whether the server still reads."""
        judge, wire = self.judge, self.wire
        judge.moved = started = trio.current_time()
        nudges: list[Sent] = []
        while True:
            await self._flush(patience)
            if wire.gone or not (waiting := [*judge.owed.values(), *wire.unheard()]):
                return True
            now = trio.current_time()
            ping = nudges[-1] if nudges else judge.current[-1]
            reads = ping.barrier and bool(ping.response or ping.status)
            minor = reads and diagnosis.are_minor(judge, waiting)
            end = judge.moved + (brief if minor else patience)
            endless = now > started + patience * (2 if waiting[0].progress else 10)
            if now >= end or wire.blocked or endless:
                reads &= not wire.blocked
                usable = diagnosis.stalled(judge, waiting, reads, working=endless and now < end)
                self.broken |= not usable
                return usable
            due = judge.moved + (0.6 * patience if nudges else _FIRST_NUDGE)
            if len(nudges) < 2 and not (judge.case and judge.case.bare):
                if now >= due:
                    nudges.append(judge.ping())
                    nudges[-1].owed = None
                    await self._send(nudges[-1:], 0, patience)
                    continue
                end = min(end, due)
            await wire.wait(end)
