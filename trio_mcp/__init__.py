"""A Trio-native Model Context Protocol client and server.

Names load on first use, so that `trio_mcp.codec` imports no Trio and a stdio server no HTTP.
"""

from typing import TYPE_CHECKING

from ._lazy import exports
from ._version import __version__ as __version__

if TYPE_CHECKING:
    from ._protocol.changes import Change as Change
    from .auth.user import User as User
    from .client.client import Client as Client
    from .client.connect import connect as connect
    from .client.connect import run_client as run_client
    from .client.events import Event as Event
    from .client.http import HTTP as HTTP
    from .client.rounds import Task as Task
    from .client.targets import Stdio as Stdio
    from .errors import ApprovalError as ApprovalError
    from .errors import AuthError as AuthError
    from .errors import CapabilityError as CapabilityError
    from .errors import DecodeError as DecodeError
    from .errors import EncodeError as EncodeError
    from .errors import HTTPError as HTTPError
    from .errors import InvalidParamsError as InvalidParamsError
    from .errors import MCPError as MCPError
    from .errors import ProtocolError as ProtocolError
    from .errors import RemoteError as RemoteError
    from .errors import RPCError as RPCError
    from .errors import ToolError as ToolError
    from .errors import TransportError as TransportError
    from .pool.pool import Pool as Pool
    from .pool.pool import PoolEvent as PoolEvent
    from .pool.pool import open_pool as open_pool
    from .server.http import asgi_app as asgi_app
    from .server.http import serve_http as serve_http
    from .server.limits import Limits as Limits
    from .server.rate_limit import RateLimit as RateLimit
    from .server.redis import RedisStore as RedisStore
    from .server.server import Server as Server
    from .server.stdio import serve_stdio as serve_stdio
    from .server.stdio import serve_stream as serve_stream
    from .server.store import MemoryStore as MemoryStore
    from .server.store import Store as Store
    from .tools.context import Context as Context
    from .tools.questions import Elicit as Elicit
    from .tools.questions import ElicitURL as ElicitURL
    from .tools.questions import Roots as Roots
    from .tools.questions import Sample as Sample
    from .tools.tool import Tool as Tool
    from .tools.toolbox import Toolbox as Toolbox
else:
    __getattr__, __dir__, __all__ = exports(
        __name__,
        {
            "_protocol.changes": "Change",
            "auth.user": "User",
            "client.client": "Client",
            "client.connect": "connect run_client",
            "client.events": "Event",
            "client.http": "HTTP",
            "client.rounds": "Task",
            "client.targets": "Stdio",
            "errors": "ApprovalError AuthError CapabilityError DecodeError EncodeError HTTPError "
            "InvalidParamsError MCPError ProtocolError RemoteError RPCError ToolError "
            "TransportError",
            "pool.pool": "Pool PoolEvent open_pool",
            "server.http": "asgi_app serve_http",
            "server.limits": "Limits",
            "server.rate_limit": "RateLimit",
            "server.redis": "RedisStore",
            "server.server": "Server",
            "server.stdio": "serve_stdio serve_stream",
            "server.store": "MemoryStore Store",
            "tools.context": "Context",
            "tools.questions": "Elicit ElicitURL Roots Sample",
            "tools.tool": "Tool",
            "tools.toolbox": "Toolbox",
        },
        submodules=("auth", "codec", "testing", "types"),
    )
