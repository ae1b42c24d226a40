"""Whole runs against real processes. `python -m fuzz.prove` tries every planted fault."""

import json
import sys
from pathlib import Path

import pytest

from fuzz.planted.faults import FAULTS
from fuzz.prove import hunt, over_http, planted
from trio_mcp.fuzz import CannotRun, Target, fuzz, replay

OURS = [sys.executable, str(Path(__file__).parents[2] / "fuzz" / "real" / "trio_server.py")]
# A run stops at its first failure, so this only bounds a test that is going to fail.
UNTIL_FOUND = {"max_time": 120, "fail_fast": True, "seed": 1}


@pytest.mark.parametrize("http", [False, True])
@pytest.mark.parametrize("server", ["planted", "ours"])
async def test_a_correct_server_passes_in_both_eras(server, http):
    target = planted(http=http) if server == "planted" else over_http(OURS) if http else OURS
    report = await fuzz(target, max_time=4, seed=1)
    report.raise_for_failures()
    assert report.revisions == ["2026-07-28", "2025-11-25"]
    assert report.valid_calls
    # The planted server dies if this tool is called.
    assert report.skipped_tools == (["wipe"] if server == "planted" else [])


@pytest.mark.parametrize(
    "name",
    [
        *("banner", "cursor-loop", "bad-schema", "any-version", "unasked-log", "id-falsy"),
        *("cancel-zero", "session-undead", "origin-prefix"),
    ],
)
async def test_a_planted_fault_is_found(name):
    report = await hunt(name, seed=1, max_time=40, era=FAULTS[name].era, timeout=1)
    assert {finding.check for finding in report.failures} == {FAULTS[name].check}


async def test_a_crash_is_confirmed_saved_and_replayed(tmp_path):
    report = await fuzz(planted("pattern-value"), **UNTIL_FOUND, save_to=tmp_path, era="legacy")
    [finding] = report.failures
    assert (finding.check, finding.hits) == ("crash", finding.tries)
    assert "no shelf for Z" in finding.stderr
    [request] = [json.loads(line.text) for line in finding.transcript if "tools/call" in line.text]
    assert request["params"]["arguments"].keys() == {"order", "code"}  # The rest was shrunk away.
    assert (await replay(finding.file)).title == finding.title
    assert await replay(finding.file, planted()) is None


async def test_an_invariant_sees_calls_and_its_failure_is_shrunk():
    def sums_stay_small(call):
        if call.name == "add" and call.succeeded:
            assert call.result["structuredContent"]["sum"] < 50, "too large"

    report = await fuzz(planted(), **UNTIL_FOUND, invariants=[sums_stay_small])
    [finding] = report.failures
    assert finding.title == "invariant: sums_stay_small on tools/call add"
    with pytest.raises(AssertionError, match="too large"):
        report.raise_for_failures()


async def test_a_named_tool_is_called():
    report = await fuzz(planted(), **UNTIL_FOUND, tools=["wipe"])
    assert report.skipped_tools == []
    assert "tools/call wipe" in report.failures[0].title


async def test_a_baseline_accepts_known_findings_only(tmp_path):
    first = await fuzz(planted("banner"), **UNTIL_FOUND)
    baseline = tmp_path / "baseline.json"
    text = "\ufeff// From the SDK.\n" + first.to_baseline()
    baseline.write_bytes(text.replace("\n", "\r\n").encode())
    report = await fuzz(planted("banner", "empty-list"), **UNTIL_FOUND, baseline=baseline)
    assert [finding.check for finding in report.failures] == ["output-schema"]
    assert [f.check for f in report.findings if f.severity == "accepted"] == ["not-protocol"]


@pytest.mark.parametrize(
    ("target", "options", "reason"),
    [
        (["trio-mcp-no-such-program"], {}, "Cannot start"),
        ([sys.executable, "-c", "raise SystemExit('no database')"], {}, "no database"),
        (planted(), {"tools": ["wipes"]}, "no tool 'wipes'"),
        # It is refused before any name is looked up.
        (Target(url="https://fuzz.invalid/mcp"), {}, "--allow-remote"),
    ],
)
async def test_a_run_that_cannot_start_says_why(target, options, reason):
    with pytest.raises(CannotRun, match=reason):
        await fuzz(target, **options)
