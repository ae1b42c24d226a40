"""What a server should not send, or sends only now and then."""

import httpx
import pytest

import trio_mcp
from tests.http_client.scripted import TOOLS_CHANGED, event
from trio_mcp import HTTP, HTTPError, ProtocolError, Toolbox, TransportError

pytestmark = pytest.mark.filterwarnings("error")
PING = {"jsonrpc": "2.0", "id": "q", "method": "ping"}


async def test_an_unreadable_answer_on_a_stream_fails_its_call(server):
    server.on("tools/call")(lambda r: r.begin(event({"id": r.id, "result": {}})))
    async with server.connect() as client:
        with pytest.raises(ProtocolError, match="answer is unreadable"):
            await client.call_tool("a")


async def test_a_modern_server_may_not_send_a_request(modern):
    modern.on("tools/call")(lambda request: request.begin(event(PING)))
    async with modern.connect() as client:
        with pytest.raises(ProtocolError, match="sent the request 'ping'"):
            await client.call_tool("a")


async def test_a_subscription_that_the_server_ends_is_made_again_but_not_for_ever(modern, clock):
    @modern.on("subscriptions/listen")
    async def _(request):
        granted = {"method": "notifications/subscriptions/acknowledged", "params": request.params}
        ended = {"method": "notifications/cancelled", "params": {"requestId": request.id}}
        await request.begin(*(event(TOOLS_CHANGED | m) for m in (granted, {}, ended)))
        await request.hang()

    async with modern.connect() as client, client.listen(tools=True) as changes:
        with pytest.raises(TransportError, match="ended the subscription"):
            async for change in changes:
                assert change.kind == "tools"
        assert len(modern.seen("subscriptions/listen")) == 7
        await Toolbox().follow(client)  # It ends with a warning, and leaves its host running.


async def test_the_stream_is_tried_again_and_a_refused_answer_on_it_is_a_warning(legacy, clock):
    legacy.on("response")(lambda request: request.reply(500))

    @legacy.on("GET")
    async def _(request):
        if len(legacy.seen("GET")) == 1:
            return await request.reply(503)
        await request.begin(event(PING))
        await request.hang()

    async with legacy.connect(roots=[]) as client:
        events = client.events()
        assert (await anext(events)).kind == "connected"
        assert "answer did not reach" in (await anext(events)).reason


async def test_a_redirect_to_nonsense_is_refused():
    stub = httpx.MockTransport(lambda _: httpx.Response(307, headers={"location": "/\x7f"}))
    async with httpx.AsyncClient(transport=stub) as http:
        with pytest.raises(TransportError, match=r"not a valid URL|Invalid URL"):
            async with trio_mcp.connect(HTTP("http://localhost/mcp", client=http)):
                pass


async def test_an_httpx_error_in_an_auth_flow_is_ours(modern):
    class Offline(httpx.Auth):
        def auth_flow(self, request):
            yield request
            raise httpx.ConnectError("No route")

    with pytest.raises(TransportError, match=r"Cannot connect.*No route"):
        async with trio_mcp.connect(HTTP(modern.url, auth=Offline())):
            pass


async def test_a_server_error_on_initialize_is_no_sign_of_http_and_sse(legacy):
    legacy.on("initialize")(lambda request: request.reply(500))
    with pytest.raises(HTTPError, match="500"):
        async with legacy.connect():
            pass
    assert not legacy.seen("GET")
