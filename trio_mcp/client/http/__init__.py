"""The client's side of Streamable HTTP, and of the HTTP+SSE transport that came before it."""

from .target import HTTP

__all__ = ["HTTP"]
