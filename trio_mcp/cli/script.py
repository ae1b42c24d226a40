"""Serving the server in a Python file, whether or not the file starts it.

`python -m trio_mcp.cli.script FILE [ARGS]` is what a `.py` TARGET runs.
"""

import ast
import sys
import traceback
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any

from ..errors import MCPError
from ..server.server import Server
from .text import explain, fail
lazy from ..server.redis import RedisStore

_OTHER_SDKS = {"mcp", "fastmcp"}
_run = Server.run


def run_server(server: Server, http_options: dict[str, Any], redis: str | None = None) -> None:
    """A refused setting is an error line, in the words of the command line."""
    try:
        if redis:
            server.store = RedisStore(redis)
        _run(server, **http_options)
    except MCPError as error:
        fail(explain(error))
    except (ValueError, ImportError) as error:
        *_, (frame, _line) = traceback.walk_tb(error.__traceback__)
        if not frame.f_globals["__name__"].startswith("trio_mcp."):
            raise  # The file's own fault, which its author needs the traceback for.
        fail(str(error).replace("`allow_anonymous=True`", "--allow-anonymous"))


def serve(spec: str, args: list[str], redis: str | None = None, **http_options: Any) -> None:
    """Serve `file.py` or `file.py:name` on stdio, or on HTTP if `http_options` has a port."""
    file, _, name = (spec, "", "") if spec.endswith(".py") else spec.rpartition(":")
    path = Path(file)
    if not (path.suffix == ".py" and path.is_file()):
        fail(f"there is no Python file {file or spec}.")
    tree = ast.parse(path.read_bytes(), file)
    mentions = _mentions(tree)
    is_foreign = "trio_mcp" not in mentions and bool(mentions & _OTHER_SDKS)
    if http_options and is_foreign:
        fail(f"{file} uses another SDK. Serve it with: trio-mcp proxy {file} --port N")
    served = []

    def run_as_asked(server: Server, **own_options: Any) -> None:
        served.append(server)
        is_open = server.auth is None and not http_options.get("allow_anonymous")
        if http_options and not is_main and "tls" in _keywords(tree):
            fail(f"{file} passes `tls`, but its main block is not run here. Use python.")
        if http_options and not is_main and is_open and "auth" in _keywords(tree) | mentions:
            fail(
                f"{file} speaks of `auth`, but its main block is not run here, and the server has "
                "none. Set it outside that block, or pass --allow-anonymous."
            )
        run_server(server, own_options | http_options if http_options else {}, redis)

    # The file's main block may finish setting the server up, so it runs if it can be steered.
    picks_transport = bool(mentions & {"serve_http", "serve_stdio"})
    is_main = not (name or (picks_transport and (http_options or "serve_stdio" not in mentions)))
    module = ModuleType("__main__" if is_main else f"_served_{path.stem}")
    module.__file__, sys.modules[module.__name__] = file, module
    sys.argv = [file, *args]
    folder = path.resolve().parent
    packages = [*takewhile(lambda p: (p / "__init__.py").is_file(), path.resolve().parents)]
    # As for a script, and also as for `python -m`, so that a file in a package can import from it.
    module.__package__ = ".".join(package.name for package in reversed(packages))
    sys.path.insert(0, str(folder))
    sys.path.extend(str(package.parent) for package in packages[-1:])
    Server.run = run_as_asked  # type: ignore[method-assign, assignment]
    exec(compile(tree, file, "exec"), vars(module))
    is_self_serving = is_main and (picks_transport or (is_foreign and _starts(tree)))
    # A server written with no SDK at all has done its work by now.
    is_self_serving |= is_main and "trio_mcp" not in mentions and "stdin" in mentions
    if not (served or is_self_serving):
        _find(module, file, name).run()


def _mentions(tree: ast.AST) -> set[str]:
    """The names and packages in a file."""
    found: set[str] = set()
    for node in ast.walk(tree):
        for field in ("id", "attr", "name", "module"):
            if isinstance(text := getattr(node, field, None), str):
                found.add(text.partition(".")[0])
    return found


def _keywords(tree: ast.AST) -> set[object]:
    """Those of calls, and the keys of dicts, which may become some."""
    nodes = list(ast.walk(tree))
    keys = [*node.keys for node in nodes if isinstance(node, ast.Dict)]
    keys += [node.slice for node in nodes if isinstance(node, ast.Subscript)]
    named = {node.arg for node in nodes if isinstance(node, ast.keyword)}
    return {*named, *(key.value for key in keys if isinstance(key, ast.Constant))}


def _starts(tree: ast.Module) -> bool:
    """Whether the file has a main block, or calls `run` at its top level."""
    statements = [node for node in tree.body if isinstance(node, ast.If | ast.Expr | ast.Try)]
    return any({"run", "__name__"} & _mentions(statement) for statement in statements)


def _find(module: ModuleType, file: str, name: str) -> Any:
    servers = {
        key: value
        for key, value in vars(module).items()
        if name in ("", key)
        and any(k is Server or k.__name__ in ("FastMCP", "MCPServer") for k in type(value).__mro__)
    }
    if not servers:
        fail(f"{file} has no top-level server{f' named {name}' if name else ''}.")
    if len({id(server) for server in servers.values()}) > 1:
        choices = " or ".join(f"{file}:{key}" for key in servers)
        fail(f"{file} has several servers. Choose one: {choices}")
    return next(iter(servers.values()))


if __name__ == "__main__":
    serve(sys.argv[1], sys.argv[2:])
