"""What a client has cached for one user is not given to the next."""

import httpx
import pytest

import trio_mcp
from trio_mcp import auth


@pytest.fixture
async def url(nursery):
    server = trio_mcp.Server("mail", auth=auth.StaticTokens({"ann": "ann", "bo": "bo"}))

    @server.resource("mail://inbox", cache_ttl=600)
    async def inbox(ctx: trio_mcp.Context) -> str:
        return ctx.user.id

    server.resource("mail://news", cache_ttl=600, cache_scope="public")(inbox)
    return await nursery.start(trio_mcp.serve_http, server)


async def read_both(client):
    return [(await client.read_resource(uri)).text for uri in ("mail://inbox", "mail://news")]


async def test_a_new_sign_in_gets_its_own_private_results(url):
    stored = auth.StoredAuth(url, store=auth.MemoryStore())
    await stored.save_token("ann")
    async with trio_mcp.connect(trio_mcp.HTTP(url, auth=stored)) as client:
        assert await read_both(client) == await read_both(client) == ["ann", "ann"]
        assert client.statistics().requests_sent == 2
        await stored.save_token("bo")
        assert await read_both(client) == ["bo", "ann"]


@pytest.mark.parametrize("through", ["auth", "client"])
async def test_a_flow_of_the_users_own_may_change_the_user_at_any_time(url, through):
    class Whoever(httpx.Auth):
        user = "ann"

        def auth_flow(self, request):
            request.headers["authorization"] = f"Bearer {self.user}"
            yield request

    flow = Whoever()
    async with httpx.AsyncClient(auth=flow, trust_env=False) as http:
        target = trio_mcp.HTTP(url, **{through: flow if through == "auth" else http})
        async with trio_mcp.connect(target) as client:
            assert await read_both(client) == ["ann", "ann"]
            flow.user = "bo"
            assert await read_both(client) == ["bo", "ann"]


@pytest.mark.parametrize("through", ["hook", "headers"])
async def test_a_client_of_the_users_own_may_change_the_user_without_a_flow(url, through):
    async def sign(request):
        request.headers.setdefault("authorization", "Bearer ann")

    async def sign_for_bo(request):
        request.headers["authorization"] = "Bearer bo"

    http = httpx.AsyncClient(event_hooks={"request": [sign]}, trust_env=False)
    async with http, trio_mcp.connect(trio_mcp.HTTP(url, client=http)) as client:
        assert await read_both(client) == ["ann", "ann"]
        if through == "hook":
            http.event_hooks["request"].append(sign_for_bo)
        else:
            http.headers["authorization"] = "Bearer bo"
        assert await read_both(client) == ["bo", "ann"]


async def test_a_result_that_took_a_sign_in_is_gone_after_signing_out(url):
    store = auth.MemoryStore()
    stored = auth.StoredAuth(url, store=store)
    await stored.save_token("ann")
    async with trio_mcp.connect(trio_mcp.HTTP(url, auth=stored)) as client:
        await stored.sign_out()
        await auth.StoredAuth(url, store=store).save_token("bo")  # as another process would
        assert (await client.read_resource("mail://inbox")).text == "bo"
        await stored.sign_out()
        with pytest.raises(trio_mcp.AuthError):
            await client.read_resource("mail://inbox")
