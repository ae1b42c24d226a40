"""MCP over HTTP on bare sockets, for more open requests than a client library allows."""

import re
import socket
from urllib.parse import urlsplit

from benchmarks.harness import WrongAnswer, wire

_HEADERS = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
LEGACY_HEADERS = _HEADERS | {"MCP-Protocol-Version": wire.LEGACY}


def modern_headers(method, name=None):
    named = {"Mcp-Name": name} if name else {}
    return _HEADERS | {"MCP-Protocol-Version": wire.MODERN, "Mcp-Method": method} | named


def connect(url):
    address = urlsplit(url)
    return socket.create_connection((address.hostname, address.port))


def post(url, headers, body, connection=None):
    address = urlsplit(url)
    headers = headers | {"Host": address.netloc, "Content-Length": len(body)}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    connection = connection or connect(url)
    connection.sendall(f"POST {address.path} HTTP/1.1\r\n{head}\r\n".encode() + body)
    return connection


def read_until(connection, marker):
    received = b""
    while marker not in received:
        if not (chunk := connection.recv(4096)) or b'"error"' in chunk:
            raise WrongAnswer(f"no {marker} in {received + chunk}")
        received += chunk
    return received


def open_session(url, headers=LEGACY_HEADERS):
    """A legacy session's id."""
    with post(url, headers, wire.INITIALIZE) as connection:
        answer = read_until(connection, b'"serverInfo"').decode()
    session = re.search(r"(?im)^mcp-session-id: *(\S+)", answer)[1]
    with post(url, headers | {"Mcp-Session-Id": session}, wire.INITIALIZED) as connection:
        read_until(connection, b" 202 ")
    return session
