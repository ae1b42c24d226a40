"""Lines of code, without blank lines, comments and docstrings. `mcp` is counted with `mcp-types`,
which holds its types. Each side's command line is left out, and so is our fuzzer.
"""

import ast
import io
import tokenize
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path

from benchmarks.harness import MCP, OURS, Bound, Row, Target

_BLANK = {tokenize.COMMENT, tokenize.NL, tokenize.NEWLINE, tokenize.INDENT, tokenize.DEDENT}


def code_lines(source):
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    code = [token for token in tokens if token.string and token.type not in _BLANK]
    lines = {n for token in code for n in range(token.start[0], token.end[0] + 1)}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Expr) and isinstance(getattr(node.value, "value", None), str):
            lines -= set(range(node.lineno, node.end_lineno + 1))
    return len(lines)


def count(package):
    root = Path(find_spec(package).origin).parent
    paths = [*root.rglob("*.py"), *root.rglob("*.pyi")]
    kept = [path for path in paths if path.relative_to(root).parts[0] not in ("cli", "fuzz")]
    return sum(code_lines(path.read_text()) for path in kept)


def rows():
    sides = {
        OURS: nullcontext(lambda seconds: count("trio_mcp")),
        MCP: nullcontext(lambda seconds: count("mcp") + count("mcp_types")),
    }
    targets = [Bound(10_000), Target(2, MCP)]
    yield Row("the library", "lines", sides, targets, lower_is_better=True, max_rounds=1)
