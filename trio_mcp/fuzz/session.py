"""Running cases on one connection, and telling a dead server from a deaf or a busy one."""

import re
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

import trio

from .._concurrency import open_nursery
from .._stream.process import Child
from . import handles
from .case import ABSENT, CALLS, CANCELLED, MODERN, Case, Message, Step, dig, encode, notification
from .catalog import Catalog
from .checks import Violation
from .child import spawn
from .expect import HUGE, Sent
from .http import HTTPWire, connect
from .judge import Judge
from .review import Invariant, review
from .target import CannotRun, Target
from .wire import StdioWire, Wire

STARTUP_TIMEOUT = 30
_FIRST_NUDGE = 0.02
# Cases are kept for as long as their process lives, in case a fault needs them all.
_MAX_HISTORY = 50_000
# As Python; Node, Java and .NET; Go; and Rust print them.
_TRACEBACK = re.compile(
    r"Traceback \(most recent call last\)|^[ \t]+at \S.*:(line )?\d|^goroutine \d+ \[|panicked at",
    re.MULTILINE,
)
_COMPLAINT = re.compile(
    r"^\W*([\w.]*(?:Error|Exception|Exit)\b.*|(?:panic|fatal).*)$", re.MULTILINE
)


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


@dataclass
class Launcher:
    """Opens sessions. A stdio server gets a process for each; an HTTP one only when it needs it."""

    target: Target
    nursery: trio.Nursery
    invariants: Sequence[Invariant] = ()
    tally: Counter[str] = field(default_factory=Counter)
    # Seconds from launch to the first answer, once that has been seen.
    start_cost: float = 0
    _running: tuple[Child, trio.Event, trio.Event] | None = None

    @property
    def startup(self) -> float:
        """Seconds to allow for the first answer."""
        return 3 + 4 * self.start_cost if self.start_cost else STARTUP_TIMEOUT

    async def stop(self) -> None:
        """End the HTTP server, if it is ours."""
        if self._running:
            (_, stop, stopped), self._running = self._running, None
            stop.set()
            await stopped.wait()

    async def _serve(self, *, task_status: trio.TaskStatus[Any]) -> None:
        stop, stopped = trio.Event(), trio.Event()
        async with spawn(self.target) as child, open_nursery() as nursery:
            nursery.start_soon(_discard, child.stdout)
            task_status.started((child, stop, stopped))
            await stop.wait()
            nursery.cancel_scope.cancel()
        stopped.set()

    async def _http_server(self) -> Child | None:
        if self.target.command and self._running is None:
            self._running = child, _, _ = await self.nursery.start(self._serve)
            with trio.move_on_after(STARTUP_TIMEOUT):
                while child.process.poll() is None:
                    try:
                        await trio.aclose_forcefully(await connect(self.target.url))
                        break
                    except OSError:
                        await trio.sleep(0.02)
        return self._running[0] if self._running else None

    @asynccontextmanager
    async def open(self, catalog: Catalog, case: Case | None = None) -> AsyncIterator["Session"]:
        """A session for `case`, or for any case that asks for nothing special."""
        target = self.target
        judge = Judge(catalog, (case and case.revision) or catalog.revision)
        if not target.url:
            async with spawn(target) as child, open_nursery() as nursery:
                yield Session(StdioWire(judge, nursery, child), self)
                nursery.cancel_scope.cancel()
            return
        server = await self._http_server()
        async with open_nursery() as nursery:
            wire = HTTPWire(judge, nursery, server, target)
            try:
                yield (session := Session(wire, self))
            finally:
                nursery.cancel_scope.cancel()
                with trio.CancelScope(shield=True, relative_deadline=0.5):
                    await wire.aclose()
        if session.broken:
            await self.stop()


async def _discard(stream: trio.abc.ReceiveStream) -> None:
    while await stream.receive_some():
        pass


class Session:
    def __init__(self, wire: Wire, launcher: Launcher) -> None:
        self.wire, self.judge, self.launcher = wire, wire.judge, launcher
        self.history: list[Case] = []
        self.broken = False
        self._stderr_before = ""

    @property
    def spent(self) -> bool:
        return self.broken or self.judge.spent or len(self.history) > _MAX_HISTORY

    @property
    def stderr(self) -> str:
        return self.wire.child.stderr_tail if self.wire.child else ""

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
        sent = judge.read(Message(encode(hello)))
        await self._send([sent], 0, self.launcher.startup)
        with trio.move_on_after(self.launcher.startup):
            while judge.owed and not wire.gone:
                await wire.wait(trio.current_time() + 1)
        if not isinstance(result := sent.result, dict):
            self.broken = bool(wire.gone) or not (sent.response or sent.status)
            raise CannotRun(self._why_not(sent))
        if judge.revision != MODERN:
            judge.adopt(result.get("protocolVersion"))
            ready = judge.read(Message(encode(notification("notifications/initialized"))))
            await self._send([ready], 0, self.launcher.startup)
            with trio.move_on_after(self.launcher.startup):
                while wire.unheard():
                    await wire.wait(trio.current_time() + 1)
            if isinstance(wire, HTTPWire):
                wire.listen()
        return result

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
        patience += case.needs + (self.launcher.startup if case.bare and wire.child else 0)
        # An HTTP exchange is closed when its case ends, so a late answer could not be judged.
        brief = max(brief, 0.2) if isinstance(wire, HTTPWire) else brief
        judge.begin(case)
        self.history.append(case)
        self._stderr_before = self.stderr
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
            self._crashed()
        elif self.stderr != self._stderr_before:
            self._complained()
        wire.tidy()
        launcher = self.launcher
        judge.violations += review(
            judge.current, judge.catalog, launcher.invariants, launcher.tally
        )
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
            minor = reads and all(_is_minor(sent) or self._mistaken(sent) for sent in waiting)
            end = judge.moved + (brief if minor else patience)
            endless = now > started + patience * (2 if waiting[0].progress else 10)
            if now >= end or wire.blocked or endless:
                return self._stalled(waiting, reads and not wire.blocked, endless and now < end)
            due = judge.moved + (0.6 * patience if nudges else _FIRST_NUDGE)
            if len(nudges) < 2 and not (judge.case and judge.case.bare):
                if now >= due:
                    nudges.append(judge.ping())
                    nudges[-1].owed = None
                    await self._send(nudges[-1:], 0, patience)
                    continue
                end = min(end, due)
            await wire.wait(end)

    def _stalled(self, waiting: list[Sent], reads: bool, working: bool) -> bool:
        judge = self.judge
        judge.owed.clear()
        culprit, cause = self._culprit()
        if working:
            detail = "The server was still at work on it when we stopped waiting."
            judge.violations.append(Violation("slow", waiting[0].subject, detail, waiting[0]))
        elif not reads:
            detail = f"The server stopped answering after {cause}."
            judge.violations.append(Violation("hang", cause, detail, culprit, doubtful=True))
        else:
            # A server that throws away a huge message may take the next line with it.
            huge = any(len(sent.message.data) > HUGE for sent in judge.current)
            waiting = [sent for sent in waiting if not (sent.barrier and huge)]
            for sent in waiting:
                # On HTTP a notification, too, is owed a status.
                notified = sent.method and not (sent.flaw or sent.message.headers)
                if check := sent.owed or (notified and "no-response"):
                    what = f"the request after {cause}" if sent.barrier else sent.subject
                    what = what if sent.alone or sent.flaw or sent.barrier else self._company()
                    if self._mistaken(sent):
                        what = "a call that was cancelled in place of another"
                        judge.violations = [
                            v for v in judge.violations if v.check != "after-cancel"
                        ]
                    detail = f"The server answers pings, but gave no response to {what}"
                    detail += "." if sent.id is ABSENT else f" (id {sent.id!r:.60})."
                    judge.violations.append(Violation(check, what, detail, sent, doubtful=True))
            if all(_is_minor(sent) or self._mistaken(sent) for sent in waiting):
                return True
        self.broken = True
        return False

    def _mistaken(self, sent: Sent) -> bool:
        """Whether a call with a like id has finished, though it was that one which we cancelled."""
        return not sent.alone and any(
            other.cancelled and other.response and str(other.id) == str(sent.id)
            for other in self.judge.current
        )

    def _company(self) -> str:
        cancels = any(sent.method == CANCELLED for sent in self.judge.current)
        return "a request beside " + ("a cancellation" if cancels else "other requests")

    def _culprit(self) -> tuple[Sent | None, str]:
        ours = [s for s in self.judge.current if not s.barrier and s.flaw != "a response"]
        ours = ours or [s for s in self.judge.current if not s.barrier]
        odd = [sent for sent in ours if sent.flaw or sent.refusal]
        if not odd and any(sent.method == CANCELLED for sent in ours):
            return None, "a cancellation"
        unanswered = [sent for sent in ours if sent.owed and not sent.response]
        for sent in odd or unanswered or ours[-1:]:
            return sent, sent.subject
        return None, "the handshake"

    @property
    def _new_stderr(self) -> str:
        return self.stderr.rpartition(self._stderr_before[-200:] or "\0")[2]

    def _complained(self) -> None:
        """Warn of a traceback, if the case leaves no doubt about what was called."""
        judge = self.judge
        ours = [s for s in judge.current if not s.barrier and s.flaw != "a response"]
        if (
            len({sent.subject for sent in ours}) == 1
            and all(sent.method in CALLS and not (sent.flaw or sent.refusal) for sent in ours)
            and not any(violation.check == "internal-error" for violation in judge.violations)
            and _TRACEBACK.search(self._new_stderr)
        ):
            # It may be a late word on an earlier case, so it has to be seen again.
            detail = "The call made the server print a traceback."
            found = Violation("internal-error", ours[0].subject, detail, ours[0], doubtful=True)
            judge.violations.append(found)

    def _crashed(self) -> None:
        self.broken = True
        culprit, cause = self._culprit()
        detail = f"The server {self.wire.gone} after {cause}."
        if complaints := _COMPLAINT.findall(self._new_stderr):
            # The kind of error tells two crashes apart; its text would vary with the input.
            cause += ", " + re.split(r"[:(]", complaints[-1])[0][:60].strip()
            detail += f" Its last error was {complaints[-1][:200]!r}."
        # Whatever else went unanswered has the same cause.
        self.judge.violations = [v for v in self.judge.violations if v.check != "no-response"]
        error = re.sub(r"\d+", "", complaints[-1]) if complaints else ""
        self.judge.violations.append(Violation("crash", cause, detail, culprit, last_error=error))


def _is_minor(sent: Sent) -> bool:
    """Whether a server that is going to answer this has no work to do first."""
    odd = sent.flaw or sent.refusal or sent.owed == "batch" or sent.message.verb == "GET"
    return bool(odd) and len(sent.message.data) < HUGE
