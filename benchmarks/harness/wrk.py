"""HTTP load from wrk, with every answer checked by wrk.lua."""

import itertools
import json
import subprocess
from pathlib import Path

from benchmarks.harness import Sample, WrongAnswer, wire
from benchmarks.harness.sockets import LEGACY_HEADERS, modern_headers, open_session
from tests import peers

CONNECTIONS = 32
PROGRESS_STEPS = 3


def load(url, era="modern", *, progress=False, headers=None):
    """A `measure` function that calls `add`, or `count` with progress, on 32 connections."""
    program = peers.need("wrk")
    if progress:
        tool, steps = "count", PROGRESS_STEPS
        body = wire.call_template(tool, {"steps": steps}, era, progressToken=wire.NUMBER)
    else:
        tool, steps, body = "add", 0, wire.add_template(era)
    if era == "modern":
        headers, sessions = modern_headers("tools/call", tool) | (headers or {}), []
    else:
        headers = LEGACY_HEADERS | (headers or {})
        sessions = [open_session(url, headers) for _ in range(CONNECTIONS)]
    options = [
        "-t1",
        f"-c{CONNECTIONS}",
        "--timeout=10s",
        f"-s{Path(__file__).with_suffix('.lua')}",
    ]
    options += [f"-H{name}: {value}" for name, value in headers.items()]
    first_ids = itertools.count(1, 10**7)  # A session must never see an id twice.

    def measure(seconds):
        duration = f"-d{max(1, round(seconds))}s"
        script_args = [body.decode(), str(next(first_ids)), str(steps), *sessions]
        output = subprocess.check_output([program, *options, duration, url, "--", *script_args])
        report = json.loads(output.splitlines()[-1])
        if report["errors"] or not report["right"]:
            raise WrongAnswer(output.decode(errors="replace")[-1000:])
        return Sample(report["right"] / report["seconds"], report["p50_ms"], report["p99_ms"])

    return measure
