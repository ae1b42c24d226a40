import json
import shlex
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from fuzz.prove import planted
from trio_mcp.fuzz import Target

SECRET = "s3cr3t-value"
# Prints markup, a terminal escape and its credential, and then is the planted server.
NOISY = """
import os, runpy, sys
print("<script>alert(1)</script> \\x1b[2J [red] " + os.environ["API"], flush=True)
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


CARELESS = """
import traceback
import trio_mcp

server = trio_mcp.Server("careless")

@server.tool(read_only=True)
async def invert(n: bool) -> float:
    return 1 / n

@server.tool(read_only=True)
async def shrug(n: bool) -> str:
    try:
        return ["only"][n]
    except IndexError:
        traceback.print_exc()
        return "none"
"""


def run(folder, *arguments, prelude=""):
    program = f"{prelude}\nfrom trio_mcp.cli import main; main()"
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=150)


def test_a_failure_exits_with_1_and_every_report_is_escaped_and_masked(tmp_path):
    (tmp_path / "noisy.py").write_text(NOISY)
    server = [
        shlex.join([sys.executable, "noisy.py", planted().command[-1]]),
        "-e",
        f"API={SECRET}",
    ]
    files = ["--json", "r.json", "--junit", "r.xml", "--html", "r.html"]
    result = run(tmp_path, "fuzz", *server, "--fail-fast", "--max-time", 100, *files)
    assert result.returncode == 1, result.stderr
    assert "SKIPPED 1 of 14 tools: wipe" in result.stdout
    assert "[red] ***" in result.stdout
    [finding] = json.loads((tmp_path / "r.json").read_text())["findings"]
    written = [(tmp_path / name).read_text() for name in (*files[1::2], finding["file"])]
    for text in (result.stdout, result.stderr, *written):
        assert SECRET not in text and "\x1b" not in text
    assert "<script>" not in written[2] and "&lt;script&gt;" in written[2]
    assert "<script>" in ElementTree.fromstring(written[1]).find("testcase/failure").text

    assert "needs API" in run(tmp_path, "replay", finding["file"]).stderr
    assert run(tmp_path, "replay", finding["file"], "--target", *server).returncode == 1
    fixed = shlex.join(planted().command)
    assert run(tmp_path, "replay", finding["file"], "--target", fixed).returncode == 0


def test_an_exception_in_a_tool_warns_with_its_request_and_traceback(tmp_path):
    (tmp_path / "careless.py").write_text(CARELESS)
    result = run(tmp_path, "fuzz", "careless.py", "--max-time", 8, "--era", "modern")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Fuzzing careless.py on" in result.stderr
    warnings = dict(text.split("\n", 1) for text in result.stdout.split("WARNING ")[1:])
    for tool, n, error in (("invert", "false", "ZeroDivision"), ("shrug", "true", "IndexError")):
        text = warnings[f"internal-error: tools/call {tool}"]
        assert f'"arguments":{{"n":{n}' in text and error in text


def test_a_clean_run_exits_with_0_and_leaves_nothing_behind(tmp_path):
    result = run(tmp_path, "fuzz", shlex.join(planted().command), "--max-time", 1)
    assert result.returncode == 0, result.stdout + result.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "prelude", "reason"),
    [
        (["fuzz", "trio-mcp-no-such-program"], "", "Cannot start"),
        (["replay", "missing.json"], "", "Cannot read missing.json"),
        (["fuzz", "a"], "import sys; sys.modules['hypothesis'] = None", "trio-mcp[fuzz]"),
        (["fuzz", "a"], "import sys; sys.modules['json5'] = None", "trio-mcp[fuzz]"),
    ],
)
def test_what_cannot_run_exits_with_2(tmp_path, arguments, prelude, reason):
    result = run(tmp_path, *arguments, prelude=prelude)
    assert (result.returncode, "Traceback" in result.stderr) == (2, False)
    assert reason in result.stderr


@pytest.mark.parametrize(
    "target",
    [
        Target(url=f"http://localhost/mcp?api_key={SECRET}"),
        Target(url=f"http://me:{SECRET}@localhost/mcp"),
        Target(url="http://localhost", headers={"Authorization": f"Bearer {SECRET}"}),
        Target(["server", "--token", SECRET]),
        Target(["server", f"--token={SECRET}"]),
    ],
)
def test_a_credential_is_masked_wherever_it_turns_up(target):
    assert SECRET not in str(target) + target.mask(f"the server said {SECRET}")
