"""Each command as a real process."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
import trio

from tests import peers
from tests.pool.programs import FIXTURE, SERVER, TRIO_MCP, config_file
from trio_mcp import connect

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")


def cli(*words, status=0, input="", **options):
    done = subprocess.run([*TRIO_MCP, *map(str, words)], input=input, **PIPES, **options)
    assert done.returncode == status, done.stderr
    return done


@contextmanager
def started(*words):
    with subprocess.Popen([*TRIO_MCP, *words], stdin=subprocess.PIPE, **PIPES) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def url():
    with peers.serving(FIXTURE) as (url, _):
        yield url


def test_inspect_shows_a_real_server():
    shown = cli("inspect", shlex.join(peers.everything_server())).stdout
    for line in [
        r"Era +legacy",
        r"get-sum +a: number +Returns the sum",
        r"demo://resource/dynamic/text/\{resourceId\} +text/plain",
        r"args-prompt +city",
    ]:
        assert re.search(f"^{line}", shown, re.MULTILINE)


def test_inspect_as_json_in_each_era(url, era):
    report = json.loads(cli("inspect", url, "--json", "--era", era).stdout)
    assert (report["serverInfo"], report["era"]) == ({"name": "fixture", "version": "1.2"}, era)
    assert report["tools"][0]["name"] == "pid" and report["prompts"][0]["name"] == "review"


def test_inspect_with_only_a_config_shows_each_server(tmp_path):
    config = config_file(tmp_path, good=FIXTURE, bad=["no-such-program"])
    done = cli("inspect", "--config", config, status=1)
    assert re.search(
        r"good +connected +\d\d +2026-07-28\nbad +failed +0 +Cannot start", done.stdout
    )
    assert done.stderr.count("\n") == 1


def test_call_reaches_the_reference_servers_by_name(tmp_path):
    (tmp_path / "a.txt").write_text("hello\nworld\n")
    config = config_file(tmp_path, fs=peers.filesystem_server(tmp_path), time=peers.time_server())
    done = cli("call", "fs", "-c", config, "read_text_file", f"path={tmp_path}/a.txt", "head=1")
    assert (done.stdout, done.stderr) == ("hello\n", "")
    done = cli("call", "--config", config, "time", "get_current_time", "timezone=UTC")
    assert json.loads(done.stdout)["timezone"] == "UTC"


def test_read_and_prompt_reach_a_real_server():
    target = shlex.join(peers.everything_server())
    assert cli("read", target, "demo://resource/dynamic/text/7").stdout.startswith("Resource 7")
    assert re.fullmatch(
        r"\[user\]\n.*Oslo.*\n", cli("prompt", target, "args-prompt", "city=Oslo").stdout
    )


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (
            "text=007 number=1.5 flag=yes ids=[1,2] tags=a,b anything=5 'point={\"x\": 1}'",
            dict(
                text="007",
                number=1.5,
                flag=True,
                ids=[1, 2],
                tags=["a,b"],
                anything=5,
                point={"x": 1},
            ),
        ),
        (
            "text=true=1 flag=False ids=1 ids=2 tags=1 tags=2 anything=x",
            dict(text="true=1", flag=False, ids=[1, 2], tags=["1", "2"], anything="x"),
        ),
        (
            "text= ids=3 tags=null 'anything:=\"5\"'",
            dict(text="", ids=[3], tags=None, anything="5"),
        ),
        ('\'{"text": "é"}\'', {"text": "é"}),
        ("-", {"number": 2}),
    ],
)
def test_values_are_typed_by_the_schema(url, words, expected):
    done = cli("call", url, "kinds", *shlex.split(words), "--json", input='\ufeff{"number": 2}')
    assert json.loads(done.stdout)["structuredContent"] == expected


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("call URL kinds numbr=1", 2, "Did you mean number?"),
        ("call URL kinds number=many", 2, "$.number"),
        ("call URL kinds text=a text=b", 2, "$.text"),
        ("call URL kinds number:=1e999", 2, "not a finite number"),
        ("call URL kinds {text", 2, "as JSON"),
        ("call URL knids", 2, "Did you mean kinds?"),
        ("call URL", 2, "Missing argument 'TOOL'. See `trio-mcp call --help`."),
        ("prompt URL review", 1, "code"),
        ("read URL no://such", 1, "not found"),
        ("inspect URL --era future", 2, "use one of auto"),
        ("inspect URL --header secret", 2, "'Name: value'"),
        ("inspect URL/wrong", 1, "Check the URL"),
        ("inspect localhost:1/mcp", 2, "starts with http://"),
        ("inspect no-such-program", 1, "Cannot start 'no-such-program'"),
        ("inspect no-such.py", 2, "there is no file"),
        ("inspect a --config no-such.json", 2, "cannot read no-such.json"),
        ("proxy no-such-program", 1, "Cannot start 'no-such-program'"),
        ("proxy no-such-program --port 0", 1, "Cannot start 'no-such-program'"),
        ("call FILE die", 1, "exited with code -9: FatalError: out of cheese."),
        ("run FILE --workers 2", 2, "Add --port"),
        ("run FILE --workers 2 --port 0", 1, "--stateless"),
        ("run FILE --port 0 --host 0.0.0.0", 1, "--allow-anonymous"),
        ("run FILE --port 0 --redis nonsense", 1, "redis://"),
    ],
)
def test_an_error_is_one_line(url, words, status, message):
    words = [word.replace("URL", url).replace("FILE", SERVER) for word in words.split()]
    done = cli(*words, status=status)
    assert re.fullmatch(f"Error: .*{re.escape(message)}.*\n", done.stderr) and not done.stdout


def test_headers_and_variables_are_passed_only_when_given(url):
    assert cli("call", url, "header", "name=x-a", "-H", "X-A: b: c").stdout == "b: c\n"
    env, words = os.environ | {"KEY": "secret"}, ["call", SERVER, "variable", "name=KEY"]
    assert cli(*words, env=env).stdout == "unset\n"
    assert cli(*words, "--env", "KEY", env=env).stdout == "secret\n"


@pytest.mark.parametrize(
    ("answers", "result"),
    [
        ("large\r\n3\r\n\r\n", "Order(size='large', count=3, gift=False)"),
        ("small\n1\ny\n", "Order(size='small', count=1, gift=True)"),
        ("huge\nsmall\n1\n\n", "None"),
        ("", "None"),
    ],
)
def test_a_form_is_answered_on_stdin(url, answers, result):
    assert cli("call", url, "order", input=answers).stdout == f"{result}\n"


def test_a_terminal_gets_a_progress_bar_and_is_asked_again_after_a_slip(url):
    def on_terminal(words, typed):
        ours, theirs = os.openpty()
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
        env = os.environ | {"TERM": "xterm", "COLUMNS": "150"}
        with subprocess.Popen([*TRIO_MCP, *words], env=env, **streams):
            os.close(theirs)
            os.write(ours, typed)
            shown = b""
            with pytest.raises(OSError):  # Reading fails once the other side has closed.
                while True:
                    shown += os.read(ours, 4096) or os.read(-1, 1)
        os.close(ours)
        return shown.decode()

    assert "count=2" in on_terminal(["call", url, "order"], b"huge\nsmall\nmany\n2\n\n")
    shown = on_terminal(["call", url, "hostile"], b"x\n")
    assert "50%" in shown and "[bold]x[/nothing]" in shown
    assert not re.search("\x1b]|\x1b\\[2J|\x9b|\x07", shown)


@pytest.mark.parametrize(
    ("words", "status"),
    [("inspect", 0), ("call hostile --wire", 0), ("call hostile fails=true --json", 1)],
)
def test_server_text_cannot_reach_the_terminal_as_escapes(words, status):
    command, *rest = words.split()
    done = subprocess.run([*TRIO_MCP, command, SERVER, *rest], input=b"x\n", capture_output=True)
    shown = (done.stdout + done.stderr).decode()
    assert done.returncode == status and not CONTROLS.search(shown)
    assert "[bold]x[/nothing]" in shown
    if "--json" in rest:
        assert json.loads(done.stdout)["content"][0]["text"].startswith(
            "\x1b]0;title\x07\x1b[2J\x9b"
        )
    if "--wire" in rest:
        assert re.search(r'^-> .*"tools/call".*\n(.*\n)*<- .*"result"', shown, re.MULTILINE)


def test_output_saves_content_byte_for_byte(url, tmp_path):
    assert cli("call", url, "picture").stdout.startswith("A dot\n[image/png, 3 bytes")
    assert cli("call", url, "picture", "-o", tmp_path / "a").stdout == "A dot\n"
    cli("read", url, "note://a", "-o", tmp_path / "b")
    assert [(tmp_path / name).read_bytes() for name in "ab"] == [
        b"\x89\x00\x1b",
        b"first\r\nsecond",
    ]


def test_ctrl_c_cancels_on_the_wire(era):
    with started("call", SERVER, "hang", "--wire", "--era", era) as process:
        next(line for line in process.stderr if line.startswith("[1]"))
        process.send_signal(signal.SIGINT)
        rest = process.stderr.read()
        assert process.wait() == 130
    assert re.fullmatch(r'-> .*"notifications/cancelled".*\n', rest)


def test_ctrl_c_ends_a_question(url):
    with started("call", url, "order") as process:
        assert "What will it be?" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130 and "Traceback" not in process.stderr.read()


def test_a_server_killed_mid_call_is_reported():
    with started("call", SERVER, "hang") as process:
        os.kill(int(process.stderr.readline().split()[1]), signal.SIGKILL)
        assert process.wait() == 1
        assert process.stderr.read().startswith("Error: The server exited with code -9")


def test_watch_prints_each_change(url, era):
    with started("watch", url, "note://a", "--json", "--era", era) as process:
        assert process.stderr.readline().startswith("Watching tools, prompts, resources, note://a")
        cli("call", url, "touch")
        assert json.loads(process.stdout.readline()) == {"kind": "resource", "uri": "note://a"}
        process.terminate()
        assert process.wait() == 143


OURS = "from trio_mcp import Server\nimport trio, trio_mcp\napp = Server('s')\n"
THEIRS = "from mcp.server import MCPServer\napp = MCPServer('s')\n"
TOOL = "from beside import ANSWER\n@app.tool()\ndef answer() -> int:\n    return ANSWER\n"
MAIN = "if __name__ == '__main__':\n    "
SCRIPTS = {
    "started at once": f"{OURS}{TOOL}print('hello')\napp.run()",
    "started on a port": f"{OURS}{TOOL}{MAIN}app.run(port=0, host='localhost')",
    "started in Trio": f"{OURS}{TOOL}{MAIN}trio.run(trio_mcp.serve_stdio, app)",
    "a main block that serves nothing": f"{OURS}{TOOL}{MAIN}ANSWER = 42",
    "made in a function": f"{OURS[:-18]}def main():\n    app = Server('s')\n"
    f"    app.tool(lambda: 42, name='answer')\n    app.run()\n{MAIN}main()",
    "another SDK": THEIRS + TOOL,
    "another SDK, started": f"{THEIRS}{TOOL}{MAIN}app.run()",
}


@pytest.mark.parametrize("kind", SCRIPTS)
def test_any_python_file_is_a_target_and_can_be_run(tmp_path, kind):
    peers.need_module("mcp")
    (tmp_path / "beside.py").write_text("ANSWER = 42")
    (path := tmp_path / "my server.py").write_text(SCRIPTS[kind], "utf-8-sig", newline="\r\n")
    assert cli("call", path, "answer").stdout == "42\n"
    if "SDK" in kind:
        assert "trio-mcp proxy" in cli("run", path, "--port", "0", status=1).stderr
        return
    with peers.serving([*TRIO_MCP, "run", str(path)]) as (url, _):
        assert trio.run(answer_at, url) == "42"


def test_run_does_not_serve_a_file_without_the_auth_of_its_main_block(tmp_path):
    guard = "import trio_mcp.auth\n    app.auth = trio_mcp.auth.StaticTokens({})\n    app.run()"
    (path := tmp_path / "guarded.py").write_text(f"{OURS}{MAIN}{guard}")
    assert "main block" in cli("run", f"{path}:app", "--port", "0", status=1).stderr


@pytest.mark.parametrize("options", ["tls=context", "**dict(tls=context)", "**{'tls': context}"])
def test_run_does_not_serve_a_file_without_the_tls_of_its_main_block(tmp_path, options):
    serve = f"given = dict({options})\n    trio.run(partial(trio_mcp.serve_http, app, **given))"
    (path := tmp_path / "private.py").write_text(f"{OURS}{MAIN}{serve}")
    assert "`tls`" in cli("run", path, "--port", "0", status=1).stderr


@pytest.mark.parametrize("word", ['{"price": 19.90}', "price:=19.90", "price=19.90"])
def test_a_number_keeps_its_digits(tmp_path, word):
    tool = "@app.tool\ndef pay(price: decimal.Decimal) -> str: return str(price)"
    (path := tmp_path / "shop.py").write_text(f"import decimal\n{OURS}\n{tool}")
    assert cli("call", path, "pay", word).stdout == "19.90\n"


async def answer_at(url):
    async with connect(url) as client:
        return (await client.call_tool("answer")).text


def test_one_of_several_servers_is_chosen_by_name(tmp_path):
    (path := tmp_path / "two.py").write_text(f"{OURS}other = Server('second')")
    assert "two.py:app or" in cli("inspect", path, status=1).stderr
    assert "second" in cli("inspect", f"{path}:other").stdout


def test_run_forks_stateless_workers():
    with peers.serving([*FIXTURE, "--workers", "2", "--stateless"]) as (url, process):
        assert int(cli("call", url, "pid").stdout) != process.pid
        process.terminate()
        assert process.wait() == 0


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("trio-mcp pr", ["prompt", "proxy"]),
        ("trio-mcp call --era l", ["legacy"]),
        ("trio-mcp call -c mcp.json f", ["fs"]),
    ],
)
def test_the_shell_completes_commands_options_and_names(tmp_path, line, offered):
    config_file(tmp_path, fs=["x"], time=["y"])
    asking = {
        "_TRIO_MCP_COMPLETE": "complete_bash",
        "COMP_WORDS": line,
        "COMP_CWORD": str(line.count(" ")),
    }
    assert cli(env=os.environ | asking, cwd=tmp_path).stdout.split() == offered


def test_a_stdio_call_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *TRIO_MCP[1:], "call", SERVER, "pid"], **PIPES
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "trio" in imported and not imported & {"rich", "httpx", "hypothesis", "cryptography"}


def test_a_file_in_a_package_can_import_from_it(tmp_path):
    (inner := tmp_path / "shop" / "api").mkdir(parents=True)
    (inner.parent / "__init__.py").write_text("PRICE = 7")
    (inner / "__init__.py").touch()
    (inner / "main.py").write_text(
        "import trio_mcp\n"
        "from .. import PRICE\n"
        "server = trio_mcp.Server('shop')\n"
        "server.tool(lambda n: PRICE // n, name='share')\n"
    )
    assert cli("call", inner / "main.py", "share", "n=1").stdout == "7\n"
    assert "--wire" in cli("call", inner / "main.py", "share", "n=0", status=1).stderr


def test_an_unquoted_command_line_gets_a_hint():
    assert "goes in quotes" in cli("inspect", "python", "server.py", status=2).stderr


def test_a_file_that_serves_without_any_sdk_ends_cleanly(tmp_path):
    (file := tmp_path / "plain.py").write_text("import sys\nprint(sys.stdin.read())")
    assert cli("run", file, input="bye").stdout == "bye\n"
