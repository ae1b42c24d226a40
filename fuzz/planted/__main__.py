"""A correct MCP server into which faults can be planted: python fuzz/planted [--port N] FAULT..."""

import argparse
import json
import sys
import threading
import time

from faults import ACTIVE, FAULTS, on
from protocol import Server, parse


def serve_stdio():
    server, lock, skip = Server(), threading.Lock(), False

    def send(message):
        with lock:
            sys.stdout.write(json.dumps(message) + "\n")
            sys.stdout.flush()

    if on("banner"):
        print("planted server ready", flush=True)
    for data in sys.stdin.buffer:
        while server.frozen or (on("deaf-after-huge") and len(data) > 2 * 2**20):
            time.sleep(60)
        for line in data.split("\u2028".encode()) if on("line-separator") else [data]:
            if skip or not line.strip():
                skip = False
                continue
            message, refusal = parse(line)
            if refusal:
                skip = on("swallows-next")
                send(refusal)
            else:
                server.receive(message, send)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("faults", nargs="*", metavar="FAULT", help=", ".join(FAULTS))
parser.add_argument("--port", type=int, help="serve HTTP on 127.0.0.1, not stdio")
options = parser.parse_args()
if unknown := set(options.faults) - set(FAULTS):
    parser.error(f"unknown faults: {', '.join(unknown)}")
ACTIVE.update(options.faults)
if options.port:
    from web import serve

    serve(options.port)
else:
    serve_stdio()
