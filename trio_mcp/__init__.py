"""A Trio-native Model Context Protocol client and server.

Names load on first use, so that `trio_mcp.codec` imports no Trio and a stdio server no HTTP.
"""

from ._version import __version__ as __version__
lazy from . import auth as auth
lazy from . import codec as codec
lazy from . import testing as testing
lazy from . import types as types
lazy from ._protocol.changes import Change
lazy from .auth.user import User
lazy from .client.client import Client
lazy from .client.connect import connect, run_client
lazy from .client.events import Event
lazy from .client.http import HTTP
lazy from .client.rounds import Task
lazy from .client.targets import Stdio
lazy from .errors import (
    ApprovalError,
    AuthError,
    CapabilityError,
    DecodeError,
    EncodeError,
    HTTPError,
    InvalidParamsError,
    MCPError,
    ProtocolError,
    RemoteError,
    RPCError,
    ToolError,
    TransportError,
)
lazy from .pool.pool import Pool, PoolEvent, open_pool
lazy from .server.http import asgi_app, serve_http
lazy from .server.limits import Limits
lazy from .server.rate_limit import RateLimit
lazy from .server.redis import RedisStore
lazy from .server.server import Server
lazy from .server.stdio import serve_stdio, serve_stream
lazy from .server.store import MemoryStore, Store
lazy from .tools.context import Context
lazy from .tools.questions import Elicit, ElicitURL, Roots, Sample
lazy from .tools.tool import Tool
lazy from .tools.toolbox import Toolbox

__all__ = [
    "HTTP",
    "ApprovalError",
    "AuthError",
    "CapabilityError",
    "Change",
    "Client",
    "Context",
    "DecodeError",
    "Elicit",
    "ElicitURL",
    "EncodeError",
    "Event",
    "HTTPError",
    "InvalidParamsError",
    "Limits",
    "MCPError",
    "MemoryStore",
    "Pool",
    "PoolEvent",
    "ProtocolError",
    "RPCError",
    "RateLimit",
    "RedisStore",
    "RemoteError",
    "Roots",
    "Sample",
    "Server",
    "Stdio",
    "Store",
    "Task",
    "Tool",
    "ToolError",
    "Toolbox",
    "TransportError",
    "User",
    "asgi_app",
    "connect",
    "open_pool",
    "run_client",
    "serve_http",
    "serve_stdio",
    "serve_stream",
]
