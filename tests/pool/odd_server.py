"""A server of the era in argv[1] that uses fields and methods which no revision has."""

import json
import sys

IS_MODERN = sys.argv[1] == "modern"
INFO = {"name": "odd", "version": "7", "mascot": "newt"}
HELLO = {"capabilities": {"tools": {}, "telepathy": {"range": 3}}, "motto": "Onward"}
heard = []


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def answer(method, params):
    if method == "server/discover" and IS_MODERN:
        meta = {"io.modelcontextprotocol/serverInfo": INFO}
        return {"supportedVersions": ["2026-07-28"], "_meta": meta, **HELLO}
    if method == "initialize":
        heard.append(params)
        return {"protocolVersion": params["protocolVersion"], "serverInfo": INFO, **HELLO}
    if method == "tools/list":
        return {"tools": [{"name": "t", "inputSchema": {"type": "object"}, "colour": "red"}]}
    if method == "tools/call":
        token = params["_meta"]["progressToken"]
        send(
            method="notifications/progress",
            params={"progressToken": token, "progress": 1, "eta": 5},
        )
        send(method="notifications/message", params={"level": "error", "data": "d", "tint": 2})
        send(method="odd/news", params={"n": 1})
        return {"content": [{"type": "text", "text": "t", "font": "serif"}], "got": params}
    if method == "odd/ask":
        send(id="q", method="odd/question", params={"riddle": 1})
        return {"reply": json.loads(sys.stdin.readline())}
    return {"heard": heard, "big": 2**70} if method == "odd/heard" else None


for line in sys.stdin:
    message = json.loads(line)
    if "id" not in message:
        heard.append(message)
    elif (result := answer(message["method"], message.get("params", {}))) is None:
        send(id=message["id"], error={"code": 4242, "message": "Odd", "data": {"why": [1]}})
    else:
        send(id=message["id"], result={"resultType": "complete", **result} if IS_MODERN else result)
