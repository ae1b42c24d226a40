"""Whole runs against real processes. `python -m fuzz.prove` tries every planted fault."""

import json
import sys
from pathlib import Path

import pytest
import trio
import trio.testing

from fuzz.planted.faults import FAULTS
from fuzz.prove import hunt, over_http, planted
from tests import peers
from trio_mcp.fuzz import CannotRun, Target, fuzz, http, replay
from trio_mcp.fuzz.case import Message
from trio_mcp.fuzz.catalog import Catalog
from trio_mcp.fuzz.judge import Judge

OURS = [sys.executable, str(Path(__file__).parents[2] / "fuzz" / "real" / "trio_server.py")]
# A run stops at its first failure, so this only bounds a test that is going to fail.
UNTIL_FOUND = {"max_time": 120, "fail_fast": True, "seed": 1}
DOOR = """
import trio_mcp

server = trio_mcp.Server("door")

@server.tool(read_only=True)
async def knock(word: str) -> str:
    return "Open" if word == "xyzzy" else "Say xyzzy"

server.run()
"""


@pytest.mark.parametrize("over_url", [False, True])
@pytest.mark.parametrize("server", ["planted", "ours"])
async def test_a_correct_server_passes_in_both_eras(server, over_url):
    target = (
        planted(http=over_url) if server == "planted" else over_http(OURS) if over_url else OURS
    )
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
    with pytest.raises(CannotRun, match="no longer has the tool"):
        await replay(finding.file, [sys.executable, "-c", DOOR])


async def test_a_server_that_holds_the_port_is_not_tested_in_place_of_ours():
    with peers.serving(OURS) as (url, _), pytest.raises(CannotRun, match="listens at"):
        await fuzz(Target(OURS, url))


async def test_no_invariant_passes_unheard():
    async def unawaited(call):
        raise AssertionError

    with pytest.raises(TypeError, match="plain function"):
        await fuzz(OURS, invariants=[unawaited])
    door = [sys.executable, "-c", DOOR]
    report = await fuzz(door, **UNTIL_FOUND, tools="knock", invariants=[lambda call: False])
    assert report.failures[0].check == "invariant"


async def test_an_invariant_sees_calls_and_its_failure_is_shrunk():
    def sums_stay_small(call):
        if call.name == "add" and call.succeeded:
            assert call.result["structuredContent"]["sum"] < 50, "too large"

    report = await fuzz(planted(), **UNTIL_FOUND, invariants=[sums_stay_small])
    [finding] = report.failures
    assert finding.title == "invariant: sums_stay_small on tools/call add"
    with pytest.raises(AssertionError, match="too large"):
        report.raise_for_failures()


async def test_a_word_from_a_reply_is_reused_in_the_first_of_two_eras(tmp_path):
    (server := tmp_path / "door.py").write_text(DOOR)

    def stays_shut(call):
        assert "Open" not in str(call.result)

    report = await fuzz([sys.executable, str(server)], **UNTIL_FOUND, invariants=[stays_shut])
    assert [finding.revisions for finding in report.failures] == [["2026-07-28"]]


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


async def test_a_server_that_we_cannot_restart_is_reported_when_it_dies():
    with peers.serving(planted("empty-list", "bad-utf8").command) as (url, _):
        report = await fuzz(url, max_time=120, seed=1, era="legacy")
    assert {finding.check for finding in report.failures} == {"crash", "output-schema"}
    assert "ended early" in report.notes[0]


async def test_a_remote_target_is_rate_limited(monkeypatch, autojump_clock):
    times = []

    async def stub(url):
        times.append(trio.current_time())
        ours, theirs = trio.testing.memory_stream_pair()
        await theirs.send_all(b"HTTP/1.1 202 Accepted\r\nconnection: close\r\n\r\n")
        await theirs.send_eof()
        return ours

    monkeypatch.setattr(http, "connect", stub)
    async with trio.open_nursery() as nursery:
        judge = Judge(Catalog("2025-11-25"), "2025-11-25")
        wire = http.HTTPWire(judge, nursery, None, Target(url="https://fuzz.invalid/mcp"))
        await wire.send([judge.read(Message(b"{}")) for _ in range(21)], 0, 1)
    assert len(times) == 21
    assert times[-1] - times[0] == pytest.approx(2)


async def test_an_invariant_is_not_blamed_for_a_field_that_the_fuzzer_damaged():
    calls = []
    notes = [sys.executable, str(Path(__file__).parents[2] / "examples" / "notes.py")]
    await fuzz(notes, tools=["save"], invariants=[calls.append], max_time=5, seed=7719)
    assert any(call.succeeded for call in calls)
    assert [call for call in calls if "requestState" in str(call.error)[:120]] == []
