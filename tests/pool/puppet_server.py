"""A legacy server that writes the messages in `say` of whatever it is sent, and no others."""

import json
import sys

HELLO = {
    "protocolVersion": "2025-11-25",
    "serverInfo": {"name": "puppet", "version": "1"},
    "capabilities": {"logging": {}, "resources": {"subscribe": True}},
}
heard = []

for line in sys.stdin:
    message = json.loads(line)
    method, params = message.get("method"), message.get("params", {})
    heard.append(method)
    replies = params.get("say", [])
    if method == "initialize":
        replies.append({"id": message["id"], "result": HELLO})
    elif method == "fail" or params.get("uri") == "no://such":
        replies.append({"id": message["id"], "error": {"code": 4242, "message": "No"}})
    elif method != "hang" and "id" in message:
        replies.append({"id": message["id"], "result": {"heard": heard}})
    # In one write, so that the proxy reads them together.
    sys.stdout.write("".join(json.dumps({"jsonrpc": "2.0", **r}) + "\n" for r in replies))
    sys.stdout.flush()
