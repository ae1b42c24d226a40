"""A small HTTP/1.1 server for ASGI apps, on Trio and httptools. It knows nothing of MCP.

Each connection is one task, which calls the app directly, so a request costs no task, cancel
scope or timer of its own. Not supported: HTTP/2, WebSocket, and the ASGI lifespan,
since the caller starts its own app. The app is trusted to keep to a length that it declares.
"""
