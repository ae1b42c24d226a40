"""A protected server, seen from the wire."""

import re
import time

import httpx
import pytest

import trio_mcp
from tests.auth.server import make_server
from trio_mcp import auth

MODERN = "2026-07-28"
CAPABILITIES = {"elicitation": {}, "extensions": {"io.modelcontextprotocol/tasks": {}}}
TOKENS = {
    "alice": auth.User("alice", scopes=["read"]),
    "alice-later": auth.User("alice", scopes=["admin"]),
    "bob": "bob",
    "alice-elsewhere": auth.User("alice", "https://other.example"),
    "lapsed": auth.User("carol", expires_at=time.time() - 1),
}


@pytest.fixture
async def serve(nursery):
    return lambda verifier: nursery.start(trio_mcp.serve_http, make_server(verifier))


@pytest.fixture
async def url(serve):
    return await serve(auth.StaticTokens(TOKENS, implies={"admin": "edit", "edit": ["write"]}))


async def send(url, token, method="POST", headers=(), **options):
    headers = {"accept": "application/json, text/event-stream", **dict(headers)}
    if token:
        headers["authorization"] = f"Bearer {token}"
    async with httpx.AsyncClient(trust_env=False, verify=False) as http:
        return await http.request(method, url, headers=headers, **options)


async def post(url, token, method="tools/call", **params):
    headers = {"mcp-protocol-version": MODERN, "mcp-method": method}
    if name := params.get("name") or params.get("taskId"):
        headers["mcp-name"] = name
    params["_meta"] = {
        "io.modelcontextprotocol/protocolVersion": MODERN,
        "io.modelcontextprotocol/clientCapabilities": CAPABILITIES,
    }
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return await send(url, token, headers=headers, json=message)


def challenge(response):
    header = response.headers["www-authenticate"]
    assert header.startswith("Bearer ")
    return dict(re.findall(r'(\w+)="([^"]*)"', header))


@pytest.mark.parametrize("method", ["POST", "GET", "DELETE"])
@pytest.mark.parametrize(
    ("token", "error"), [(None, None), ("guess", "invalid_token"), ("lapsed", "invalid_token")]
)
async def test_every_method_needs_a_valid_token(url, method, token, error):
    response = await send(url, token, method)
    assert (response.status_code, challenge(response).get("error")) == (401, error)


async def test_a_token_in_the_query_does_not_count(url):
    assert (await post(f"{url}?access_token=alice", None, name="whoami")).status_code == 401


async def test_the_challenge_leads_to_metadata_that_needs_no_token(serve, issuer):
    url = await serve(auth.JWTVerifier(issuer.url, "notes", scopes=["read"]))
    found = challenge(await post(url, None, name="whoami"))
    assert found["scope"] == "read"
    assert (await send(found["resource_metadata"], None, "GET")).json() == {
        "resource": url,
        "authorization_servers": [issuer.url],
        "scopes_supported": ["read"],
        "bearer_methods_supported": ["header"],
    }


async def test_a_403_names_every_scope_that_the_call_needs(serve, issuer):
    url = await serve(auth.JWTVerifier(issuer.url, "notes", scopes=["read"]))
    for scope, tool, needed in [("", "whoami", "read"), ("read", "erase", "read write")]:
        response = await post(url, issuer.sign("alice", "notes", scope=scope), name=tool)
        assert response.status_code == 403
        assert challenge(response).items() >= {("error", "insufficient_scope"), ("scope", needed)}


@pytest.mark.parametrize("era", ["modern", "legacy"])
async def test_scopes_hide_and_guard_a_tool_and_a_broad_scope_opens_it(url, era):
    async with trio_mcp.connect(trio_mcp.HTTP(url, token="alice"), era=era) as client:
        assert "erase" not in [tool.name for tool in await client.list_tools()]
        with pytest.raises(trio_mcp.AuthError) as caught:
            await client.call_tool("erase")
        assert caught.value.status == 403
        assert (await client.call_tool("whoami")).text == "alice read"
    async with trio_mcp.connect(trio_mcp.HTTP(url, token="alice-later"), era=era) as client:
        assert "erase" in [tool.name for tool in await client.list_tools()]
        assert (await client.call_tool("erase")).text == "erased"


@pytest.mark.parametrize("stranger", ["bob", "alice-elsewhere"])
async def test_a_session_belongs_to_its_user_and_sees_each_requests_token(url, stranger):
    call = {"jsonrpc": "2.0", "id": "x", "method": "tools/call", "params": {"name": "whoami"}}
    async with trio_mcp.connect(trio_mcp.HTTP(url, token="alice"), era="legacy") as client:
        session = {"mcp-session-id": client.session_id}
        assert (await send(url, stranger, "POST", session, json=call)).status_code == 404
        assert (await send(url, stranger, "GET", session)).status_code == 404
        assert (await send(url, stranger, "DELETE", session)).status_code == 404
        assert "alice admin" in (await send(url, "alice-later", "POST", session, json=call)).text


@pytest.mark.parametrize("stranger", ["bob", "alice-elsewhere"])
async def test_request_state_belongs_to_its_user_and_sees_the_retrys_token(url, stranger):
    retry = {
        "name": "confirm",
        "requestState": (await post(url, "alice", name="confirm")).json()["result"]["requestState"],
        "inputResponses": {"sure": {"action": "accept", "content": {"value": True}}},
    }
    assert (await post(url, stranger, **retry)).json()["error"]["code"] == -32602
    result = (await post(url, "alice-later", **retry)).json()["result"]
    assert result["content"][0]["text"] == "alice admin edit write"


async def test_a_task_belongs_to_its_user(url):
    task = (await post(url, "alice", name="later")).json()["result"]["taskId"]
    for method in ("tasks/get", "tasks/cancel"):
        assert (await post(url, "bob", method, taskId=task)).json()["error"]["code"] == -32602
    assert (await post(url, "alice", "tasks/get", taskId=task)).json()["result"]["taskId"] == task


async def test_a_verifiers_refusal_stays_text_and_its_crash_is_a_masked_503(serve, caplog):
    class Custom(auth.Verifier):
        async def verify(self, token):
            if token == "crash":
                raise RuntimeError("dsn=hunter2")
            raise trio_mcp.AuthError('No", scope="x\r\nX-Evil: é')

    url = await serve(Custom())
    refused = await post(url, "any", name="whoami")
    assert refused.status_code == 401
    assert "x-evil" not in refused.headers
    assert "scope" not in challenge(refused)
    crashed = await post(url, "crash", name="whoami")
    assert crashed.status_code == 503
    assert "hunter2" not in crashed.text
    assert "hunter2" in caplog.text


@pytest.mark.parametrize("no", [None, False])
async def test_a_verifier_that_returns_no_user_refuses_the_token(nursery, no):
    class Refusing(trio_mcp.auth.Verifier):
        async def verify(self, token):
            return no

    url = await nursery.start(trio_mcp.serve_http, trio_mcp.Server("s", auth=Refusing()))
    with pytest.raises(trio_mcp.AuthError, match="401"):
        async with trio_mcp.connect(trio_mcp.HTTP(url, token="t")):
            pass
