"""Resources, prompts, completion, custom methods, pages and change notifications."""

import pytest
import trio

from trio_mcp import (
    CapabilityError,
    Change,
    Context,
    InvalidParamsError,
    RemoteError,
    Server,
    testing,
    types,
)


async def test_resources_are_text_bytes_or_json(server, connect):
    server.resource("data://text", name="t")(lambda: "é")
    server.resource("data://blob", name="b", mime_type="image/png")(lambda: b"\x00\xff")
    server.resource("data://json", name="j")(lambda: {"a": [1]})
    async with connect(server) as client:
        listed = await client.list_resources()
        text, blob, data = [(await client.read_resource(r.uri)).contents[0] for r in listed]
    assert (text.text, text.mime_type) == ("é", "text/plain")
    assert isinstance(blob, types.BlobResourceContents)
    assert (blob.to_bytes(), blob.mime_type) == (b"\x00\xff", "image/png")
    assert (data.text, data.mime_type) == ('{"a":[1]}', "application/json")


async def test_template_values_are_decoded_once_and_typed(server, connect):
    @server.resource("doc://{name}")
    async def doc(name: str) -> str:
        """One document."""
        return name

    @server.resource("doc://rows/{id}{?limit}")
    def row(id: int, limit: int = 10) -> list[int]:
        return [id, limit]

    async with connect(server) as client:
        first, _ = await client.list_resource_templates()
        uris = ["doc://a%20b", "doc://a%2520b", "doc://7", "doc://rows/7", "doc://rows/7?limit=2"]
        texts = [(await client.read_resource(uri)).text for uri in uris]
        with pytest.raises(InvalidParamsError, match=r"\$.id"):
            await client.read_resource("doc://rows/seven")
    assert (first.uri_template, first.description) == ("doc://{name}", "One document.")
    assert texts == ["a b", "a%20b", "7", "[7,10]", "[7,2]"]


@pytest.mark.parametrize("value", ["..%2F..%2Fx", "..", "%2Fetc%2Fpasswd", "a%5C..%5Cb", "a%00"])
async def test_a_value_that_leaves_its_folder_is_refused_by_default(server, value):
    server.resource("doc://{n}", name="doc")(lambda n: n)
    server.resource("raw://{n}", name="raw", unsafe_paths=True)(lambda n: "let through")
    async with testing.connect(server) as client:
        with pytest.raises(InvalidParamsError, match="climbs out"):
            await client.read_resource(f"doc://{value}")
        assert (await client.read_resource(f"raw://{value}")).text == "let through"


@pytest.mark.parametrize(("query", "named"), [("staus=open", "staus"), ("tag=a&tag=b", "tag")])
async def test_no_query_value_is_dropped(server, query, named):
    server.resource("q://all{?status,tag}", name="q")(lambda status="", tag="": status + tag)
    async with testing.connect(server) as client:
        assert (await client.read_resource("q://all?tag=b&status=a&")).text == "ab"
        with pytest.raises(InvalidParamsError, match=f"'{named}' is unknown or repeated"):
            await client.read_resource(f"q://all?{query}")


@pytest.mark.parametrize(
    ("updated", "wanted"),
    [
        ("to do", "to%20do"),
        ("caf\xe9", "caf%c3%a9"),
        ("a%40b", "a@b"),
        ("a%40b%20c", "a@b%20c"),
        ("100%25", "100%2525"),
    ],
)
async def test_an_update_reaches_a_listener_in_its_own_encoding(server, connect, updated, wanted):
    server.resource("doc://{name}", name="doc")(lambda name: name)
    async with connect(server) as client, client.listen(uris=[f"doc://{wanted}"]) as changes:
        server.resource_updated(f"doc://{updated}")
        assert (await anext(changes)).uri == f"doc://{wanted}"


@pytest.mark.parametrize("uri", ["other://x", "doc://none", "doc://missing"])
async def test_a_missing_resource_has_its_eras_code(server, connect, era, tmp_path, uri):
    @server.resource("doc://{name}")
    def doc(name: str):
        return None if name == "none" else (tmp_path / name).read_text()

    async with connect(server) as client:
        with pytest.raises(InvalidParamsError, match="not found") as caught:
            await client.read_resource(uri)
    assert caught.value.code == {"modern": -32602, "legacy": -32002}[era]
    assert caught.value.data == {"uri": uri}


async def test_a_failing_resource_or_prompt_is_masked(server, connect):
    def fail():
        raise RuntimeError("dsn=secret")

    server.resource("doc://a")(fail)
    server.prompt(fail)
    async with connect(server) as client:
        for request in (lambda: client.read_resource("doc://a"), lambda: client.get_prompt("fail")):
            with pytest.raises(RemoteError, match=r"^Internal error \(code -32603\)$"):
                await request()


def test_a_template_must_agree_with_its_function(server):
    with pytest.raises(TypeError, match="disagree on name, title"):
        server.resource("doc://{name}")(lambda title: "")
    with pytest.raises(TypeError, match="needs its URI"):
        server.resource(lambda: "")


async def test_prompts_take_typed_arguments_and_give_messages(server, connect):
    @server.prompt
    async def review(code: str, depth: int = 1):
        """Review code.

        Args:
            code: The source.
        """
        return [f"{code} x{depth + 1}", types.PromptMessage("assistant", types.TextContent("Ok"))]

    async with connect(server) as client:
        [prompt] = await client.list_prompts()
        result = await client.get_prompt("review", {"code": "1", "depth": 2})
        with pytest.raises(InvalidParamsError, match="code"):
            await client.get_prompt("review")
        with pytest.raises(InvalidParamsError, match="Unknown prompt"):
            await client.get_prompt("other")
    described = [(a.name, a.description, a.required) for a in prompt.arguments]
    assert described == [("code", "The source.", True), ("depth", None, False)]
    assert [(m.role, m.content.text) for m in result.messages] == [
        ("user", "1 x3"),
        ("assistant", "Ok"),
    ]


async def test_completion_is_cut_at_a_hundred(server, connect):
    server.prompt(lambda city: city, name="trip")

    @server.completion
    async def complete(params: types.CompleteRequestParams):
        country = params.context.arguments["country"]
        return [f"{country}-{params.argument.value}{n}" for n in range(150)]

    async with connect(server) as client:
        found = await client.complete("trip", "city", "p", context={"country": "fr"})
    assert (found.values[0], len(found.values)) == ("fr-p0", 100)
    assert (found.total, found.has_more) == (150, True)


async def test_a_server_declares_only_what_it_has(server, connect):
    server.prompt(lambda: "", name="p")
    async with connect(server) as client:
        assert client.capabilities.prompts is not None
        for request in (client.list_tools, client.list_resources, lambda: client.request("a/b")):
            with pytest.raises(CapabilityError):
                await request()


async def test_custom_methods(server, connect):
    @server.method("acme/search")
    async def search(query: str, ctx: Context, limit: int = 1):
        return {"hits": [query] * limit, "by": ctx.meta["acme/by"]}

    async with connect(server) as client:
        params = {"query": "q", "limit": 2, "_meta": {"acme/by": "me"}}
        result = await client.request("acme/search", params)
        with pytest.raises(InvalidParamsError, match="query"):
            await client.request("acme/search")
    assert (result["hits"], result["by"]) == (["q", "q"], "me")


async def test_pages_do_not_shift_when_an_earlier_entry_goes(connect):
    server = Server("paged", page_size=2)
    for name in "abcde":
        server.tool(lambda: "", name=name)
    async with connect(server) as client:
        assert [tool.name for tool in await client.list_tools()] == list("abcde")
        first = await client.list_page("tools")
        server.tools.remove("a")
        second = await client.list_page("tools", first.next_cursor)
        with pytest.raises(InvalidParamsError, match="cursor"):
            await client.list_page("tools", "made up")
    assert [tool.name for tool in first.tools + second.tools] == list("abcd")


async def test_cache_hints_default_to_stale_and_private(server):
    server.resource("doc://plain", name="p")(lambda: "")
    server.resource("doc://kept", name="k", cache_ttl=1.5, cache_scope="public")(lambda: "")
    async with testing.connect(server) as client:
        results = [await client.list_page("resources")]
        results += [await client.read_resource(f"doc://{name}") for name in ("plain", "kept")]
    hints = [(result.ttl_ms, result.cache_scope) for result in results]
    assert hints == [(0, "private"), (0, "private"), (1500, "public")]


async def test_one_call_notifies_both_eras_even_from_a_thread(server, transport):
    server.resource("doc://{name}", name="doc")(lambda name: name)
    async with (
        server.running(),
        testing.connect(server, era="modern", transport=transport) as modern,
        testing.connect(server, era="legacy", transport=transport) as legacy,
        modern.listen(uris=["doc://a"]) as to_modern,
        legacy.listen(uris=["doc://a"]) as to_legacy,
    ):
        server.resource_updated("doc://other")
        await trio.to_thread.run_sync(server.resource_updated, "doc://a")
        assert await anext(to_modern) == await anext(to_legacy) == Change("resource", "doc://a")


async def test_adding_and_removing_notify_only_those_who_asked(server, connect):
    server.tool(lambda: "", name="t")
    server.prompt(lambda: "", name="p")
    server.resource("doc://a", name="a")(lambda: "")
    async with connect(server) as client, client.listen(prompts=True, resources=True) as changes:
        server.tool(lambda: "", name="u")
        server.remove_prompt("p")
        assert await anext(changes) == Change("prompts")
        server.remove_resource("doc://a")
        assert await anext(changes) == Change("resources")
        assert await client.list_prompts() == await client.list_resources() == []


async def test_what_a_legacy_session_keeps_is_bounded(server, transport):
    server.resource("doc://{name}", name="doc")(lambda name: name)
    options = {"era": "legacy", "transport": transport}
    async with testing.connect(server, **options) as client:
        with pytest.raises(InvalidParamsError, match="limit 8192"):
            await client.request("resources/subscribe", {"uri": "doc://" + "a" * 9000})
    with pytest.raises(InvalidParamsError, match="`initialize` is too large"):
        async with testing.connect(server, info=types.Implementation("a" * 2**19, "1"), **options):
            pass
