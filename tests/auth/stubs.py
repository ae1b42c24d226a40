"""A made-up internet: a stub transport and a stub resolver, so no packet leaves the process."""

import inspect
import socket
from urllib.parse import parse_qsl, urlencode

import httpx
import trio

from trio_mcp import auth

SERVER = "https://mcp.example/mcp"
ISSUER = "https://id.example"
RESOURCE_METADATA = "https://mcp.example/.well-known/oauth-protected-resource/mcp"
ISSUER_METADATA = f"{ISSUER}/.well-known/oauth-authorization-server"


def form(request):
    return dict(parse_qsl(request.content.decode()))


async def hang(_):
    await trio.sleep_forever()


class Internet(trio.abc.HostnameResolver):
    """`pages` maps a URL to a JSON document, a response, or a function that returns either."""

    def __init__(self):
        self.addresses = {}
        self.requests, self.shown, self.valid = [], [], set()
        self.challenge = f'Bearer resource_metadata="{RESOURCE_METADATA}"'
        self.http = httpx.AsyncClient(transport=httpx.MockTransport(self.handle))
        self.pages = {
            SERVER: self.serve,
            RESOURCE_METADATA: {"resource": SERVER, "authorization_servers": [ISSUER]},
            ISSUER_METADATA: {
                "issuer": ISSUER,
                "authorization_endpoint": f"{ISSUER}/authorize",
                "token_endpoint": f"{ISSUER}/token",
                "registration_endpoint": f"{ISSUER}/register",
                "jwks_uri": f"{ISSUER}/keys",
                "code_challenge_methods_supported": ["S256"],
            },
            f"{ISSUER}/register": {"client_id": "registered"},
            f"{ISSUER}/token": self.issue,
        }

    async def getaddrinfo(self, host, port, family=0, type=0, proto=0, flags=0):
        address = self.addresses.get(host.decode(), "1.2.3.4")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (address, 0))]

    async def getnameinfo(self, sockaddr, flags):
        raise NotImplementedError

    async def handle(self, request):
        # A copy, since the same request is signed and sent again.
        self.requests.append(
            httpx.Request(
                request.method, request.url, headers=request.headers, content=request.content
            )
        )
        await trio.lowlevel.checkpoint()
        page = self.pages.get(str(request.url), httpx.Response(404))
        page = page(request) if callable(page) else page
        page = await page if inspect.isawaitable(page) else page
        return page if isinstance(page, httpx.Response) else httpx.Response(200, json=page)

    def sent_to(self, url):
        return [request for request in self.requests if str(request.url) == url]

    def grants(self):
        return [form(request)["grant_type"] for request in self.sent_to(f"{ISSUER}/token")]

    def serve(self, request):
        if request.headers.get("authorization", "").partition(" ")[2] in self.valid:
            return {}
        return httpx.Response(401, headers={"www-authenticate": self.challenge})

    def issue(self, request):
        serial = len(self.requests)
        self.valid.add(f"access-{serial}")
        return {
            "access_token": f"access-{serial}",
            "refresh_token": f"refresh-{serial}",
            "token_type": "DPoP" if "dpop" in request.headers else "bearer",
            "expires_in": "3600",
        }

    async def approve(self, url):
        query = httpx.URL(url).params
        self.shown.append(query)
        return f"{query['redirect_uri']}?{urlencode({'code': 'the-code', 'state': query['state']})}"

    def oauth(self, open_url=None, url=SERVER, **options):
        options = {"redirect_uri": "https://app.example/back", "store": auth.FileStore(), **options}
        return auth.OAuth(url, open_url or self.approve, http=self.http, **options)

    async def call(self, flow, url=SERVER):
        return (await self.http.post(url, json={}, auth=flow)).status_code

    async def call_together(self, flow):
        outcomes = []

        async def one():
            try:
                outcomes.append(await self.call(flow))
            except Exception as error:
                outcomes.append(type(error))

        async with trio.open_nursery() as nursery:
            for _ in range(8):
                nursery.start_soon(one)
        return outcomes
