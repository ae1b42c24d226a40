"""The errors page quotes messages that exist, and draws the exception tree as it is."""

import ast
import re
from pathlib import Path

import pytest

import trio_mcp

PAGE = (Path(__file__).parent.parent / "docs" / "errors.md").read_text(encoding="utf-8")
FIRST_CELLS = re.findall(r"^\| (`.*?) \|", PAGE, re.M)
QUOTES = [text.strip() for cell in FIRST_CELLS for _, text in re.findall(r"(``?)(.+?)\1", cell)]
BRANCHES = re.findall(r"^([│ ]*)[├└]── (\w+) +(\w+)", PAGE, re.M)


def texts_in(node):
    """The strings below `node`, docstrings aside, with `…` for each field of an f-string."""
    if isinstance(node, ast.JoinedStr):
        yield "".join(p.value if isinstance(p, ast.Constant) else "…" for p in node.values)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from texts_in(child)


@pytest.fixture(scope="module")
def source_texts():
    files = Path(trio_mcp.__file__).parent.rglob("*.py")
    return [text for file in files for text in texts_in(ast.parse(file.read_bytes()))]


@pytest.mark.parametrize("quote", QUOTES)
def test_a_quoted_text_occurs_in_the_source(quote, source_texts):
    pattern = re.compile(".+".join(map(re.escape, quote.strip("… ").split("…"))))
    assert any(map(pattern.search, source_texts))


def test_every_row_begins_with_a_quote():
    rows = re.findall(r"^\| (?!Text )", PAGE, re.M)
    assert len(FIRST_CELLS) == len(rows) > 0


def test_the_tree_shows_every_exported_error_under_its_base():
    drawn, parent = {"MCPError": "Exception"}, None
    for indent, name, _ in BRANCHES:
        drawn[name] = parent if indent else "MCPError"
        parent = parent if indent else name
    exported = [name for name in dir(trio_mcp) if name.endswith("Error")]
    assert drawn == {name: getattr(trio_mcp, name).__base__.__name__ for name in exported}


def test_the_tree_says_what_is_retryable():
    examples = {
        "RemoteError": [trio_mcp.RemoteError(code, "") for code in (-32603, -32600)],
        "HTTPError": [trio_mcp.HTTPError(status, {}, "") for status in (503, 404)],
    }
    meanings = {"no": [False], "yes": [True], "maybe": [True, False]}
    for _, name, word in BRANCHES:
        errors = examples.get(name, [getattr(trio_mcp, name)])
        assert [error.retryable for error in errors] == meanings[word], name
