"""Several worker processes on one listening socket."""

import math
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from typing import Any, NoReturn

from .http.serve import checked_app, listen, url_of
from .main import announce, run
from .server import Server
from .store import MemoryStore
lazy from .._protocol.tracing import flush

# A worker that dies sooner than this never got going, and another would fare no better.
_STARTED_AFTER = 5.0
_MAX_FALSE_STARTS = 3
# Seconds for a worker to drain and clean up.
_PATIENCE = 120


def supervise(server: Server, workers: int, port: int | None, options: dict[str, Any]) -> None:
    """Fork the workers and replace those that die, until Ctrl-C or SIGTERM."""
    if workers < 1 or port is None:
        raise ValueError("Several workers serve HTTP: give a `port`, and at least one worker")
    if isinstance(server.store, MemoryStore) and not server.stateless:
        raise ValueError(
            "Workers that share nothing would lose sessions, suspended calls, tasks and change "
            "notifications. Give them a store (--redis URL), or declare the server stateless "
            "(--stateless)."
        )
    if sys.platform == "win32":
        raise ValueError("Windows cannot fork workers: run one server for each port instead")
    host, given = options.pop("host", "127.0.0.1"), options.pop("sock", None)
    settings = checked_app(server, **options).settings
    with given or listen(server, host, port, settings.allow_anonymous) as listening:
        announce(server, url_of(listening, options.get("tls"), settings.path))
        if sys.platform != "win32":  # as the type checker cannot tell from above
            _keep_running(server, workers, port, options | {"sock": listening})


if sys.platform != "win32":
    _ENDING = {signal.SIGINT, signal.SIGTERM}

    def _keep_running(server: Server, workers: int, port: int, options: dict[str, Any]) -> None:
        # Workers read this pipe, and so learn of our end even if we are killed.
        lifeline, held = os.pipe()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*_ENDING, signal.SIGCHLD})
        started: dict[int, float] = {}
        false_starts = 0
        try:
            while false_starts < _MAX_FALSE_STARTS * workers:
                while len(started) < workers:
                    if (pid := os.fork()) == 0:
                        os.close(held)
                        # A worker may be told twice, and must still end in an orderly way.
                        for number in _ENDING:
                            signal.signal(number, lambda *_: None)
                        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
                        _work(server, port, options, lifeline)
                    started[pid] = time.monotonic()
                if signal.sigwait({*_ENDING, signal.SIGCHLD}) in _ENDING:
                    return
                for pid in list(started):
                    if os.waitpid(pid, os.WNOHANG)[0]:
                        is_early = time.monotonic() - started.pop(pid) < _STARTED_AFTER
                        false_starts = false_starts + 1 if is_early else 0
                        print(f"Worker {pid} ended; starting another", file=sys.stderr)
                # While one works, keep trying: what the others lack may only be away for a time.
                oldest = min(started.values(), default=math.inf)
                if false_starts and time.monotonic() - oldest > _STARTED_AFTER:
                    false_starts = 0
                    time.sleep(1)
            raise SystemExit("The workers keep failing as they start")
        finally:
            os.close(held)
            os.close(lifeline)
            options["sock"].close()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            for pid in started:
                with suppress(ChildProcessError):
                    os.waitpid(pid, 0)

    def _work(server: Server, port: int, options: dict[str, Any], lifeline: int) -> NoReturn:
        def follow_parent() -> None:
            os.read(lifeline, 1)
            for _ in range(_PATIENCE):
                os.kill(os.getpid(), signal.SIGTERM)
                time.sleep(1)
            os._exit(1)

        code = 1
        try:
            threading.Thread(target=follow_parent, daemon=True).start()
            run(server, port, options, quiet=True)
            if server.trace:  # Exit hooks do not run here, since most are the parent's.
                flush(server.trace)
            code = 0
        except BaseException:
            traceback.print_exc()
        finally:
            sys.stdout.flush()
            os._exit(code)
