"""The shape of the package: which way imports point, what is exported, and what loads when."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import trio_mcp

ROOT = Path(trio_mcp.__file__).parent
LAYERS = """
    __main__ cli fuzz testing proxy pool client server tools auth _httpd _stream _listeners _backoff
    _concurrency _misnesting _protocol codec _lenient _large errors types _misuse _version
"""
HEAVY = {"httpx", "httptools", "cryptography", "joserfc", "jsonschema_rs", "typer", "rich", "anyio"}


def imports(node, package):
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        base = resolve_name("." * node.level + (node.module or ""), package)
        yield from (f"{base}.{alias.name}" for alias in node.names)
    for child in ast.iter_child_nodes(node):
        yield from imports(child, package)


def test_imports_point_down_and_none_is_of_another_event_loop():
    layers, wrong = LAYERS.split(), []
    for path in ROOT.rglob("*.py"):
        parts = path.relative_to(ROOT).with_suffix("").parts
        allowed = layers if parts[0] == "__init__" else layers[layers.index(parts[0]) :]
        for name in imports(ast.parse(path.read_bytes()), ".".join(("trio_mcp", *parts[:-1]))):
            top, layer, *_ = *name.split("."), ""
            if top in ("asyncio", "anyio") or (top == "trio_mcp" and layer not in allowed):
                wrong.append(f"{'/'.join(parts)} imports {name}")
    assert wrong == []


@pytest.mark.parametrize("package", [trio_mcp, trio_mcp.auth])
def test_the_exports_resolve_and_are_all_listed(package):
    tree = ast.parse(Path(package.__file__).read_bytes())
    statements = [node for node in tree.body if isinstance(node, ast.ImportFrom)]
    names = {alias.name for node in statements for alias in node.names if not alias.asname}
    assert names == set(package.__all__)
    assert all(getattr(package, name).__name__ == name for name in names)


def test_a_star_import_needs_no_extra_and_shadows_no_helper():
    program = """if True:
        import sys
        sys.modules.update(coredis=None, opentelemetry=None, hypothesis=None)
        field = types = __version__ = "mine"
        from trio_mcp.types import *
        from trio_mcp import *
        print(field, types, __version__, CallToolResult.__name__)
        RedisStore("redis://localhost")
    """
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.stdout == "mine mine mine CallToolResult\n"
    assert "Redis needs the extra trio-mcp[redis]" in run.stderr


@pytest.mark.parametrize(
    ("program", "unwanted"),
    [
        ("from trio_mcp import codec, types", HEAVY | {"trio"}),
        ("import trio_mcp; s = trio_mcp.Server('s'); s.tool(lambda: 1, name='f'); s.run()", HEAVY),
    ],
)
def test_heavy_libraries_load_only_when_used(program, unwanted):
    command = [sys.executable, "-c", f"{program}; import sys; print(*sys.modules)"]
    loaded = subprocess.run(command, input="", capture_output=True, text=True, check=True).stdout
    assert "msgspec" in loaded.split()
    assert unwanted & set(loaded.split()) == set()
