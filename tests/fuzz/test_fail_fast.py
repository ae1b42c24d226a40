"""A run with `fail_fast` stops for a failure whatever came before it, and for nothing less."""

import math
import sys

import pytest
import trio

from fuzz.prove import planted
from trio_mcp.fuzz import Target, fuzz
from trio_mcp.fuzz.case import LEGACY, MODERN, Case, Message
from trio_mcp.fuzz.catalog import Catalog
from trio_mcp.fuzz.checks import Violation
from trio_mcp.fuzz.expect import Sent
from trio_mcp.fuzz.run import Run
from trio_mcp.fuzz.search import Search
from trio_mcp.fuzz.session import Outcome
from trio_mcp.fuzz.triage import Triage

# The planted server, but its first prompts/list ever gets a milder form of what later ones get.
WORSENING = """
import pathlib, runpy, sys
folder, marker, kind = sys.argv[1], pathlib.Path(sys.argv[2]), sys.argv[3]
sys.path.insert(0, folder)
del sys.argv[1:]
from protocol import Server, error

def receive(self, message, send, receive=Server.receive):
    if message.get("method") == "prompts/list" and "id" in message:
        first = not marker.exists()
        marker.touch()
        # Discovery has the small ids, so what it saw does not happen again.
        searched = type(message["id"]) is int and message["id"] > 10_000
        if kind == "wrongly-refused" and (first or searched):
            return send(error(message["id"], -32000 if first else -32601, "No"))
        if kind == "unexpected-response" and (first or searched):
            send({"jsonrpc": "2.0", "id": "never sent", "result": {}})
    return receive(self, message, send)

Server.receive = receive
runpy.run_path(folder, run_name="__main__")
"""


@pytest.mark.parametrize("check", ["wrongly-refused", "unexpected-response"])
async def test_a_failure_stops_a_run_after_a_warning_or_fluke_of_the_same_name(check, tmp_path):
    def stay_in_the_first_era(report):
        assert report.phase != f"searching {LEGACY[-1]}"

    server = [sys.executable, "-c", WORSENING, planted().command[-1], str(tmp_path / "seen"), check]
    report = await fuzz(
        server, max_time=120, fail_fast=True, seed=1, on_progress=stay_in_the_first_era
    )
    assert report.revisions == [MODERN, LEGACY[-1]]
    assert [finding.check for finding in report.failures] == [check]


@pytest.fixture
def scripted(monkeypatch):
    """Runs without a server. A case takes 1/8 s, and confirming takes 2 s."""

    async def run(script, **options):
        """`script` gives the violations of each case. Returns the report and what was done."""
        done = []

        async def discover(self):
            return [Catalog(MODERN), Catalog(LEGACY[-1])]

        async def search(self, stop, observe):
            while not stop():
                await trio.sleep(1 / 8)
                done.append(self.catalog.revision)
                observe(self.catalog, [Case([])], Outcome(script(len(done)), [], [], 0))

        async def confirm(self, suspect):
            await trio.sleep(math.inf if suspect.violation.detail == "elusive" else 2)
            done.append("confirm")
            suspect.hits = suspect.tries = int(suspect.violation.detail == "real")
            suspect.shrunk = True

        monkeypatch.setattr(Run, "_discover", discover)
        monkeypatch.setattr(Search, "run", search)
        monkeypatch.setattr(Triage, "confirm", confirm)
        target = Target(["never-started"])
        return await fuzz(target, max_time=100, fail_fast=True, seed=1, **options), done

    return run


def stray(detail):
    return [Violation("unexpected-response", "with an unknown id", detail, doubtful=True)]


async def test_one_sighting_after_a_fluke_is_enough(scripted, autojump_clock):
    report, done = await scripted(lambda n: {1: stray("fluke"), 3: stray("real")}.get(n, []))
    assert [finding.detail for finding in report.failures] == ["real"]
    # It searched for as long as the fluke had taken.
    assert done == [MODERN, "confirm", *[MODERN] * 16, "confirm"]


async def test_flukes_do_not_take_the_search_from_either_era(scripted, autojump_clock):
    report, done = await scripted(lambda n: stray("fluke"))
    assert report.failures == []
    searched = [era for era in done if era != "confirm"]
    assert searched.count(MODERN) == pytest.approx(searched.count(LEGACY[-1]), rel=0.25)
    assert len(searched) / 8 == pytest.approx(2 * done.count("confirm"), rel=0.25)


async def test_an_answer_that_is_only_late_does_not_interrupt_the_search(scripted, autojump_clock):
    late, lost = Sent(Message(b"late")), Sent(Message(b"lost"))

    def script(n):
        if n == 2:
            late.response = {"result": {}}
        sent = {1: late, 20: lost}.get(n)
        silence = Violation("no-response", "invalid params", "real", sent, doubtful=True)
        return [silence] if sent else []

    report, done = await scripted(script)
    assert [finding.title for finding in report.failures] == ["no-response: invalid params"]
    assert done == [*[MODERN] * 28, "confirm"]


async def test_other_suspects_do_not_hold_up_a_run_that_has_failed(scripted, autojump_clock):
    noise = Violation("not-protocol", "text", "real")
    hang = Violation("hang", "a cancellation", "elusive", doubtful=True)
    report, _ = await scripted(lambda n: [noise, hang], timeout=3)
    assert [finding.title for finding in report.failures] == ["not-protocol: text"]
    assert report.notes == [f"There was no time left to confirm a suspected {hang.signature}."]
    assert report.seconds == 1 / 8 + 2 + 2 * 3


async def test_an_accepted_failure_does_not_interrupt_the_search(
    scripted, autojump_clock, tmp_path
):
    (known := tmp_path / "known.json").write_text('{"format": 1, "accepted": ["*"]}')
    report, done = await scripted(lambda n: stray("real"), baseline=known)
    assert [finding.severity for finding in report.findings] == ["accepted"]
    assert done == [MODERN] * 400 + [LEGACY[-1]] * 400
