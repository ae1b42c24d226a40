from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from trio_mcp import Server, testing


async def test_a_span_has_a_uri_without_its_user_and_its_query():
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    server = Server("s", trace=provider)
    server.resource("db://{host}/a@b{?key}", name="row")(lambda host, key="": "")
    async with testing.connect(server, trace=provider) as client:
        await client.read_resource("db://ann:secret@host/a@b?key=secret")
    reads = [span for span in exporter.get_finished_spans() if span.name == "resources/read"]
    assert [span.attributes["mcp.resource.uri"] for span in reads] == ["db://host/a@b"] * 2
