"""The three clients under test, each in a process that runs jobs on request."""

import json
import subprocess
import sys
import tempfile
from contextlib import contextmanager

from benchmarks.harness import MCP, OURS, TYPESCRIPT, Sample
from benchmarks.harness.servers import PROGRAMS
from tests import peers

CLIENTS = (OURS, MCP, TYPESCRIPT)


@contextmanager
def client_process(name, era, target):
    """Give `run(job, seconds, in_flight=, size=, traced=)`; programs/client.py has the jobs."""
    if name == TYPESCRIPT:
        command = peers.node_script(PROGRAMS / "client.mjs", era, *target)
    else:
        command = [sys.executable, "-m", "benchmarks.programs.client", name, era, *target]

    def run(job, seconds, *, in_flight=1, size=1, traced=False):
        order = dict(job=job, seconds=seconds, in_flight=in_flight, size=size, traced=traced)
        print(json.dumps(order), file=process.stdin, flush=True)
        if not (line := process.stdout.readline()):
            errors.seek(0)
            last_words = " ".join(errors.read().decode(errors="replace").split())[-300:]
            raise EOFError(f"the client stopped: ...{last_words}")
        return Sample(*json.loads(line))

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(command, stderr=errors, **pipes) as process,
    ):
        try:
            yield run
        finally:
            process.kill()  # A stdio server then ends with its input.
