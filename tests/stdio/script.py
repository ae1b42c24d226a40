"""A server in plain Python that misbehaves as its arguments say."""

import json
import os
import signal
import subprocess
import sys
import time

flags = set(sys.argv[1:])
SLEEPER = "import signal, time; signal.signal(15, signal.SIG_IGN); print(flush=1); time.sleep(60)"


def start_grandchild(**options):
    """It ignores SIGTERM, and holds our stdout as its stderr."""
    command = [sys.executable, "-S", "-c", SLEEPER]
    grandchild = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=1, **options)
    grandchild.stdout.readline()
    print("grandchild", grandchild.pid, file=sys.stderr, flush=True)


def reply(request, **fields):
    line = json.dumps({"jsonrpc": "2.0", "id": request["id"], **fields}, ensure_ascii=False)
    data = line.encode() + b"\n"
    if "untidy" in flags:
        data = b"\xef\xbb\xbf" + data[:-1] + b"\r\n\r\n  \n"
    if "trickle" in flags:
        for byte in data:
            os.write(1, bytes([byte]))
    else:
        sys.stdout.buffer.write(data)
        sys.stdout.flush()


def call(name, arguments):
    if name == "exit":
        print("last words", file=sys.stderr, flush=True)
        os._exit(3)
    if name == "mute":
        os.close(1)
        sys.stdin.read()
        sys.exit()
    if name == "flood":
        sys.stderr.write(("x" * 99 + "\n") * 20_000 + "y" * 2**20)
        sys.stderr.flush()
    if name == "surroundings":
        return json.dumps({"env": dict(os.environ), "cwd": os.getcwd()})
    return arguments.get("text", "alive") * arguments.get("times", 1)


print("pid", os.getpid(), file=sys.stderr, flush=True)
if "stubborn" in flags:
    signal.signal(signal.SIGTERM, lambda *_: print("TERM", file=sys.stderr, flush=True))
if "grandchild" in flags:
    start_grandchild()
if "runaway" in flags:
    start_grandchild(start_new_session=True)
if "banner" in flags:
    os.write(1, b'Welcome to v1\n[INFO] ready\n{"level": 30}\n\xff\xfe\n')
if "stillborn" in flags:
    sys.exit("No such module: widgets")

doomed = False
for line in sys.stdin.buffer:
    request = json.loads(line)
    method = request["method"]
    print("heard", method, file=sys.stderr, flush=True)
    if doomed or (method == "server/discover" and "exit-on-probe" in flags):
        sys.exit(1)
    if method == "server/discover":
        doomed = bool(flags & {"exit-after-silence", "exit-after-error"})
        if "exit-after-silence" not in flags:
            reply(request, error={"code": -32601, "message": "Method not found"})
    elif method == "initialize":
        info = {"name": "script", "version": "1"}
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
        reply(request, result={**result, "serverInfo": info})
    elif method == "tools/call" and request["params"]["name"] != "hold":
        text = call(request["params"]["name"], request["params"]["arguments"])
        reply(request, result={"content": [{"type": "text", "text": text}]})

print("EOF", file=sys.stderr, flush=True)
if "stubborn" in flags:
    time.sleep(60)
