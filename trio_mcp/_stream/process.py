"""A child process that speaks lines on its standard streams, and is never left behind."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import trio

from .._concurrency import guarded, logger, open_nursery
from ..errors import TransportError
from .pipes import PipeWire
from .wires import READ_SIZE, StreamWire, Wire

# What programs need to run. The rest of our environment may hold secrets, so it is not passed on.
_INHERITED = """
    PATH HOME USER LOGNAME SHELL TERM LANG LC_ALL LC_CTYPE TZ TMPDIR SSL_CERT_FILE SSL_CERT_DIR
    APPDATA COMSPEC HOMEDRIVE HOMEPATH LOCALAPPDATA PATHEXT PROCESSOR_ARCHITECTURE PROGRAMFILES
    SYSTEMDRIVE SYSTEMROOT TEMP TMP USERNAME USERPROFILE
"""
_STDERR_TAIL = 8192
# How long a child has to exit after its input is closed, and then after SIGTERM. Together they
# cover the time that our own server gives its threads and its lifespan.
EXIT_GRACE, TERM_GRACE = 2.0, 10.0


class Child:
    def __init__(self, process: trio.Process) -> None:
        assert process.stdin and process.stdout and process.stderr
        self.process = process
        self.stdin, self.stdout, self._stderr = process.stdin, process.stdout, process.stderr
        self._tail = b""
        self._stderr_ended = trio.Event()

    def wire(self, limit: int) -> Wire:
        if sys.platform != "win32":
            assert isinstance(self.stdout, trio.lowlevel.FdStream)
            assert isinstance(self.stdin, trio.lowlevel.FdStream)
            return PipeWire(self.stdout.fileno(), self.stdin.fileno(), limit)
        return StreamWire(partial(self.stdout.receive_some, READ_SIZE), self.stdin.send_all, limit)

    @property
    def stderr_tail(self) -> str:
        return self._tail.decode(errors="replace")

    async def post_mortem(self) -> TransportError:
        """Why the child's output ended."""
        with trio.move_on_after(1):
            await self.process.wait()
        # A grandchild may hold the pipe open, so its end cannot be counted on.
        with trio.move_on_after(0.1):
            await self._stderr_ended.wait()
        code, tail = self.process.returncode, self.stderr_tail
        how = "closed its output" if code is None else f"exited with code {code}"
        if last := tail.strip()[-2000:]:
            printable = "".join(c if c.isprintable() or c == "\n" else " " for c in last)
            how += f". Its stderr ended with:\n{printable}"
        return TransportError(f"The server {how}", exit_code=code, stderr=tail)

    def kill(self, force: bool = True) -> None:
        """Signal the child and all that it started."""
        if sys.platform == "win32":
            self.process.kill()
        else:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL if force else signal.SIGTERM)

    async def _drain_stderr(self, on_line: Callable[[str], object]) -> None:
        rest = b""
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            async for data in self._stderr:
                self._tail = (self._tail + data)[-_STDERR_TAIL:]
                *lines, rest = (rest + data).split(b"\n")
                if len(rest) > 8 * _STDERR_TAIL:
                    lines, rest = [*lines, rest], b""
                for line in lines:
                    on_line(line.decode(errors="replace").rstrip("\r"))
        if rest:
            on_line(rest.decode(errors="replace"))
        self._stderr_ended.set()

    async def _stop(self) -> None:
        try:
            with trio.move_on_after(EXIT_GRACE, shield=True):
                await self.stdin.aclose()
                await self._wait_discarding_output()
            self.kill(force=False)
            with trio.move_on_after(TERM_GRACE, shield=True):
                await self._wait_discarding_output()
            if self.process.returncode is None:
                logger.warning("The server did not exit within %g s, and is killed", TERM_GRACE)
        finally:
            self.kill()
            with trio.move_on_after(EXIT_GRACE, shield=True):
                await self.process.wait()
            with trio.move_on_after(0.1, shield=True):
                await self._stderr_ended.wait()
            async with self.stdout, self._stderr:
                pass  # Both are closed, even if the first raises `Cancelled`.

    async def _wait_discarding_output(self) -> None:
        """A child that is blocked on a full pipe could not exit."""
        async with open_nursery() as nursery:
            nursery.start_soon(self._discard_output)
            await self.process.wait()
            nursery.cancel_scope.cancel()

    async def _discard_output(self) -> None:
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError, trio.BusyResourceError):
            async for _ in self.stdout:
                pass


@asynccontextmanager
async def open_child(
    command: Sequence[str],
    env: Mapping[str, str] | None,
    cwd: str | os.PathLike[str] | None,
    on_stderr: Callable[[str], object],
) -> AsyncIterator[Child]:
    """Start `command` in a process group of its own. On exit: close its input, TERM, KILL, reap."""
    environment = {name: os.environ[name] for name in _INHERITED.split() if name in os.environ}
    environment.update(env or {})
    if sys.platform == "win32":
        # Windows finds `npx.cmd` for `npx` only through a search like a shell's.
        program = shutil.which(command[0], path=environment.get("PATH"))
        command = [program or command[0], *command[1:]]
    own_group: dict[str, Any] = {"start_new_session": True}  # Windows ignores it.
    async with open_nursery() as nursery:
        try:
            process = await trio.lowlevel.open_process(
                command,
                env=environment,
                cwd=cwd,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                **own_group,
            )
        except (OSError, ValueError) as error:
            message = f"Cannot start {command[0]!r}: {error}"
            if isinstance(error, FileNotFoundError) and " " in command[0] and not command[1:]:
                message += ". A program's arguments go in `args`"
            raise TransportError(message, may_have_run=False) from None
        child = Child(process)
        nursery.start_soon(child._drain_stderr, guarded(on_stderr, "stderr"))
        try:
            yield child
        finally:
            await child._stop()
            nursery.cancel_scope.cancel()
