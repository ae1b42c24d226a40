import subprocess
import sys
from contextlib import suppress

import pytest
import trio
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import trio_mcp
from trio_mcp import InvalidParamsError, RPCError, Server, Toolbox, ToolError


@pytest.fixture
def spans():
    return InMemorySpanExporter()


@pytest.fixture
def provider(spans):
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    return provider


def calls(spans):
    return [span for span in spans.get_finished_spans() if span.name.startswith("tools/call")]


async def test_one_trace_runs_through_client_gateway_and_server(connect, provider, spans):
    server, toolbox = Server("inner", trace=provider), Toolbox()
    server.tool(lambda password: "a secret result", name="log_in")
    async with connect(server, trace=provider, user="ann") as upstream:
        await toolbox.add_from(upstream, prefix="up")
        gateway = Server("gateway", tools=toolbox, trace=provider)
        async with connect(gateway, trace=provider) as client:
            await client.call_tool("up_log_in", {"password": "a secret argument"})
    chain = calls(spans)
    assert [(span.kind.name, span.name) for span in chain] == [
        ("SERVER", "tools/call log_in"),
        ("CLIENT", "tools/call log_in"),
        ("SERVER", "tools/call up_log_in"),
        ("CLIENT", "tools/call up_log_in"),
    ]
    assert [span.parent.span_id for span in chain[:-1]] == [s.context.span_id for s in chain[1:]]
    assert len({span.context.trace_id for span in chain}) == 1
    expected = {
        "mcp.method.name": "tools/call",
        "mcp.protocol.version": client.protocol_version,
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "log_in",
        "jsonrpc.request.id": chain[0].attributes["jsonrpc.request.id"],
    }
    assert chain[0].attributes == chain[1].attributes == expected
    assert "secret" not in "".join(span.to_json() for span in spans.get_finished_spans())


async def test_failures_are_marked_on_both_sides_without_their_text(connect, provider, spans):
    server = Server("failing", trace=provider)

    @server.tool
    def fail():
        raise ToolError("a secret reason")

    async with connect(server, trace=provider) as client:
        await client.call_tool("fail", check=False)
        with pytest.raises(InvalidParamsError):
            await client.call_tool("unknown")
    kinds = [(span.attributes["error.type"], span.status.is_ok) for span in calls(spans)]
    assert kinds == [("tool_error", False)] * 2 + [("-32602", False)] * 2
    assert "secret" not in "".join(span.to_json() for span in spans.get_finished_spans())


async def test_a_span_has_no_secret_of_a_uri_and_no_error_for_a_listener_that_left(
    connect, provider, spans
):
    server = Server("notes", trace=provider)
    server.resource("note://{+path}", name="note")(lambda path: path)
    async with connect(server, trace=provider) as client, client.listen(resources=True):
        with suppress(RPCError):
            await client.read_resource("note://ann:secret@host/a#secret")
    finished = spans.get_finished_spans()
    assert {span.attributes.get("mcp.resource.uri") for span in finished} == {None, "note://host/a"}
    assert all(span.status.is_ok for span in finished if span.name != "resources/read")


FORKING = """
import trio_mcp
from opentelemetry.sdk.trace import TracerProvider, export

provider = TracerProvider()
provider.add_span_processor(export.BatchSpanProcessor(export.ConsoleSpanExporter(), 2048, 10**6))
trio_mcp.Server("forking", trace=provider, stateless=True).run(port=0, workers=2)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_forked_worker_exports_its_last_spans():
    async def greet(url):
        async with trio_mcp.connect(url):
            pass

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", FORKING], **pipes) as process:
        try:
            trio.run(greet, process.stderr.readline().split()[3])
        finally:
            process.terminate()
        assert "server/discover" in process.communicate(timeout=30)[0]


def test_nothing_is_imported_while_tracing_is_off():
    program = (
        "import sys, trio, trio_mcp\n"
        "async def main():\n"
        "    async with trio_mcp.connect(trio_mcp.Server('s')) as client: await client.ping()\n"
        "trio.run(main)\n"
        "print('opentelemetry' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
