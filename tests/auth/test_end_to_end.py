"""Our client and our server, with a real authorization server between them."""

import shlex
import subprocess
import sys
from functools import partial

import httpx
import msgspec
import pytest
import trio

import trio_mcp
from tests import peers
from tests.auth.server import make_server
from trio_mcp import auth

CALLER = """
import sys, trio, trio_mcp

async def main():
    async with trio_mcp.connect(sys.argv[1]) as client:
        print((await client.call_tool("whoami")).text, flush=True)
        while sys.stdin.readline():
            print((await client.call_tool("whoami")).text, flush=True)

trio.run(main)
"""
CLI = [sys.executable, "-m", "trio_mcp", "auth"]


@pytest.fixture
async def url(nursery, issuer):
    port = peers.free_port()
    verifier = auth.JWTVerifier(issuer.url, f"http://127.0.0.1:{port}/mcp", scopes=["read"])
    verifier = Revocable(verifier)
    issuer.revoke_access_tokens = verifier.revoke_all
    server = make_server(verifier)
    return await nursery.start(partial(trio_mcp.serve_http, server, port=port))


class Revocable(auth.Verifier):
    """Lets a test make the server refuse tokens that clients still believe in."""

    def __init__(self, inner):
        super().__init__(inner.issuer, inner.scopes)
        self.inner, self.seen, self.revoked = inner, set(), set()

    def revoke_all(self):
        self.revoked |= self.seen

    async def verify(self, token):
        self.seen.add(token)
        if token in self.revoked:
            raise trio_mcp.AuthError("The token was revoked.")
        return await self.inner.verify(token)


async def allow(page, user="alice"):
    """Submit the sign-in form, and return where it sends the browser."""
    async with httpx.AsyncClient(trust_env=False) as browser:
        return (await browser.post(page, data={"user": user})).headers["location"]


async def run(*command, stdin=b""):
    done = await trio.run_process(
        command, stdin=stdin, capture_stdout=True, capture_stderr=True, check=False
    )
    return done.returncode, (done.stdout + done.stderr).decode()


async def start(nursery, *command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return await nursery.start(partial(trio.run_process, command, check=False, **pipes))


async def read_line(process):
    line = b""
    while not line.endswith(b"\n"):
        byte = await process.stdout.receive_some(1)
        assert byte, f"The process ended after {line}"
        line += byte
    return line.decode().strip()


async def test_one_sign_in_in_chromium_lasts_across_restarts(url, issuer, tmp_path, monkeypatch):
    chromium = [
        peers.need("chromium"),
        "--headless",
        "--no-sandbox",
        "--no-proxy-server",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"--user-data-dir={tmp_path / 'profile'}",
        "--virtual-time-budget=10000",
        "--dump-dom",
    ]
    monkeypatch.setenv("BROWSER", shlex.join(chromium) + " %s")
    code, output = await run(*CLI, "login", url)
    assert code == 0, output
    assert await run(sys.executable, "-c", CALLER, url) == (0, "alice read\n")

    store = auth.FileStore()
    first = (await store.load(url))[issuer.url]
    await store.save(url, {issuer.url: msgspec.structs.replace(first, expires_at=1, refresh_at=1)})
    assert await run(sys.executable, "-c", CALLER, url) == (0, "alice read\n")
    assert issuer.grants == ["authorization_code", "refresh_token"]
    assert first.access_token not in output
    assert first.refresh_token not in output


async def test_login_without_a_browser_then_status_and_logout(url, issuer, nursery):
    assert (await run(*CLI, "status", url))[0] == 1
    await auth.OAuth(url, allow, store=auth.FileStore()).sign_in()  # This one must not linger.
    login = await start(nursery, *CLI, "login", url, "--no-browser", "--scope", "write")
    while not (page := await read_line(login)).startswith(issuer.url):
        pass
    await login.stdin.send_all(f"a slip\n{await allow(page)}\r\n".encode())
    assert await login.wait() == 0

    code, output = await run(*CLI, "status", url)
    assert code == 0
    assert issuer.url in output
    assert "read write" in output
    assert (await auth.StoredAuth(url).credential()).access_token not in output

    assert (await run(*CLI, "logout", url))[0] == 0
    assert not issuer.refresh_tokens
    with pytest.raises(trio_mcp.AuthError, match="auth login"):
        async with trio_mcp.connect(url):
            pass


async def test_a_saved_token_is_sent_unless_a_literal_one_is_given(url, issuer, tmp_path):
    config = tmp_path / "mcp.json"
    config.write_bytes(msgspec.json.encode({"mcpServers": {"notes": {"url": url}}}))
    token = issuer.sign("saved", url, scope="read")
    login = [*CLI, "login", "notes", "--config", config, "--token"]
    assert (await run(*login, stdin=f"{token}\r\n".encode("utf-8-sig")))[0] == 0
    literal = trio_mcp.HTTP(url, token=issuer.sign("literal", url, scope="read"))
    for target, expected in [(url, "saved read"), (literal, "literal read")]:
        async with trio_mcp.connect(target) as client:
            assert (await client.call_tool("whoami")).text == expected


async def test_login_is_refused_where_a_header_would_be_sent_instead(url, tmp_path):
    entry = {"url": url, "headers": {"Authorization": "Bearer old"}}
    (config := tmp_path / "mcp.json").write_bytes(msgspec.json.encode({"servers": {"a": entry}}))
    code, output = await run(*CLI, "login", "a", "--config", config, "--no-browser")
    assert (code, "Authorization header" in output) == (1, True)


async def test_login_to_an_open_server_says_so(nursery):
    url = await nursery.start(trio_mcp.serve_http, make_server(None))
    code, output = await run(*CLI, "login", url, "--no-browser")
    assert code != 0
    assert "does not ask for sign-in" in " ".join(output.split())


@pytest.mark.parametrize("era", ["modern", "legacy"])
async def test_a_client_signs_in_steps_up_and_refreshes_once_for_eight_calls(url, issuer, era):
    async with trio_mcp.connect(trio_mcp.HTTP(url, auth=auth.OAuth(url, allow)), era=era) as client:
        assert (await client.call_tool("erase")).text == "erased"
        issuer.revoke_access_tokens()
        async with trio.open_nursery() as nursery:
            for _ in range(8):
                nursery.start_soon(client.call_tool, "erase")
    assert issuer.grants == ["authorization_code", "authorization_code", "refresh_token"]
    assert len(issuer.clients) == 1


async def test_a_slow_person_is_not_taken_for_a_silent_server(url, mock_clock):
    pages = []

    async def dawdle(page):
        pages.append(page)
        mock_clock.jump(300)
        return await allow(page)

    target = trio_mcp.HTTP(url, auth=auth.OAuth(url, dawdle))
    async with trio_mcp.connect(target, idle_timeout=60) as client:
        assert client.protocol_version == "2026-07-28"
    assert len(pages) == 1


async def test_two_processes_spend_a_refresh_token_once(url, issuer, nursery):
    await auth.OAuth(url, allow, store=auth.FileStore()).sign_in()
    callers = [await start(nursery, sys.executable, "-c", CALLER, url) for _ in range(2)]
    assert [await read_line(caller) for caller in callers] == ["alice read"] * 2
    for rounds in (1, 2, 3):
        issuer.revoke_access_tokens()
        for caller in callers:
            await caller.stdin.send_all(b"\n")
        assert [await read_line(caller) for caller in callers] == ["alice read"] * 2
        assert issuer.grants.count("refresh_token") == rounds


async def test_nobody_gets_the_stored_credential_by_accident(url, issuer):
    await auth.OAuth(url, allow, store=auth.FileStore()).sign_in()
    assert await auth.OAuth(url, auth.open_browser).credential()
    assert await auth.OAuth(url, allow).credential() is None
    with pytest.raises(trio_mcp.AuthError):
        async with trio_mcp.connect(trio_mcp.HTTP(url, token=None)):
            pass


async def test_a_machine_signs_in_with_its_secret(url, issuer):
    issuer.add_client(
        client_id="job:1",
        client_secret="p@ss word+é",
        grant_types=["client_credentials"],
        token_endpoint_auth_method="client_secret_basic",
    )

    async def whoami(secret):
        flow = auth.ClientCredentials(url, auth.OAuthClient("job:1", issuer.url, secret))
        async with trio_mcp.connect(trio_mcp.HTTP(url, auth=flow)) as client:
            return (await client.call_tool("whoami")).text

    assert await whoami("p@ss word+é") == "job:1 read"
    with pytest.raises(trio_mcp.AuthError, match="invalid_client"):
        await whoami("wrong")
