import ntpath
import posixpath
import re
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

import trio_mcp
from trio_mcp import testing
from trio_mcp._protocol.paths import escapes_folder
from trio_mcp._protocol.uri_template import TemplateIndex, UriTemplate

TEMPLATES = ["{a}", "x{a}x", "{a}/{b}", "{a}x{b}.{c}", "{+a}/{b}", "{a}.{+b}x/{c}", "{+a}x{b}x{c}"]


@given(st.text(min_size=1), st.text(min_size=1), st.text(min_size=1), st.text())
def test_matching_undoes_expansion(a, path, b, q):
    uri = f"doc://{quote(a, '')}/{quote(path)}/{quote(b, '')}.md?other=1&q={quote(q, '')}"
    values = UriTemplate("doc://{a}/{+path}/{b}.md{?q,r}").match(uri)
    assert values == {"a": a, "path": path, "b": b, "q": q}


@pytest.mark.parametrize("text", TEMPLATES)
@given(uris=st.lists(st.text("x./y", max_size=9), min_size=10))
def test_a_uri_matches_exactly_when_some_values_expand_to_it(text, uris):
    pattern = re.sub(r"\{\w\}", "[^/]+", re.sub(r"\{\+\w\}", ".+", text.replace(".", r"\.")))
    for uri in uris:
        values = UriTemplate(text).match(uri)
        assert (values is not None) == bool(re.fullmatch(pattern, uri))
        assert values is None or text.replace("+", "").format(**values) == uri


ALIKE = [
    f"t:{start}{middle}{end}"
    for start in ("", "/", "x/", "x")
    for middle in ("{a}", "{+a}", "{a}/x/{b}", "{+a}/y/{b}", "{a}x")
    for end in ("", "/x", "/y", "/y{?q}", "/")
]


@given(
    st.lists(st.sampled_from(ALIKE), unique=True, min_size=15),
    st.lists(st.lists(st.sampled_from(["x", "y", "/", "/x", "/y", "?q=/"])), min_size=20),
)
def test_the_index_finds_what_trying_each_template_would(texts, uris):
    index, templates = TemplateIndex(), {text: UriTemplate(text) for text in texts}
    for text, template in templates.items():
        index.add(template, text)
    in_order = sorted(
        texts, key=lambda text: (-len(templates[text].prefix), templates[text].breadth)
    )
    for uri in ("t:" + "".join(parts) for parts in uris):
        matches = ((text, templates[text].match(uri)) for text in in_order)
        assert index.find(uri) == next((m for m in matches if m[1] is not None), None)


def test_a_uri_that_would_make_a_regular_expression_backtrack_is_turned_down():
    template = UriTemplate("".join(f"{{v{n}}}-" for n in range(30)) + "{+rest}!{last}")
    assert template.match("-" * 5_000_000) is None


@pytest.mark.parametrize("text", ["{a}{b}", "{+a}/{+b}", "{#a}", "{a", "{a}/{a}", "x{?a,}"])
def test_a_template_that_we_cannot_match_is_refused(text):
    with pytest.raises(ValueError, match=re.escape(text)):
        UriTemplate(text)


@given(st.lists(st.lists(st.sampled_from(["..", ".", "/", "\\", "C:", "a"])).map("".join)))
def test_a_value_that_is_let_through_stays_in_its_folder(values):
    for value in values:
        for paths, folder in [(posixpath, "/srv/docs"), (ntpath, "D:\\srv\\docs")]:
            joined = paths.normpath(paths.join(folder, value)) + paths.sep
            assert escapes_folder(value) or joined.startswith(folder + paths.sep)


async def test_values_are_decoded_once_and_may_not_climb(era):
    server = trio_mcp.Server("docs")

    @server.resource("doc://{n}")
    async def doc(n: str) -> str:
        return n

    async with testing.connect(server, era=era) as client:
        for sent, seen in [("a%20b", "a b"), ("%252e%252e", "%2e%2e"), ("a..b", "a..b")]:
            assert (await client.read_resource(f"doc://{sent}")).text == seen
        for sent in ["..%2F..%2Fx", "%2e%2e", "..%5Cx", "%2Fetc", "C:x", "a%00", "..%20%5Cx"]:
            with pytest.raises(trio_mcp.RPCError, match="climbs out"):
                await client.read_resource(f"doc://{sent}")
