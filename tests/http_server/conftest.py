from functools import partial

import httpx
import pytest
import trio

import trio_mcp
from tests.http_server.site import Site, Tools, mounted, under_hypercorn


@pytest.fixture
async def tools():
    return Tools()


@pytest.fixture
async def start(nursery, tools):
    """Serves a server, by default that of `tools`, and gives a bare HTTP client for it."""

    async def start(server=None, runner="builtin", **settings):
        server = server or tools.server()
        if runner == "builtin":
            url = await nursery.start(partial(trio_mcp.serve_http, server, **settings))
        else:
            app = trio_mcp.asgi_app(server, **settings)
            prefix = "/tools" if runner == "starlette" else ""
            app = mounted(app, prefix, server) if prefix else app
            url = await nursery.start(under_hypercorn, app) + prefix + "/mcp"
        return Site(http, url, server)

    http = httpx.AsyncClient(timeout=None, trust_env=False)
    yield start
    with trio.move_on_after(5, shield=True):
        await http.aclose()


@pytest.fixture(params=["builtin", "hypercorn", "starlette"])
def runner(request):
    return request.param


@pytest.fixture
async def site(start, runner):
    return await start(runner=runner)
