"""Input that the tests of the codec and those of whole connections share."""

import sys

IDS = [12, "12", 0, "", 9007199254740993]
# Later versions of Python let C code recurse further.
_LEVELS = 5000 if sys.version_info < (3, 12) else 1_000_000
DEEP = b"[" * _LEVELS + b"]" * _LEVELS

_PING = b'{"jsonrpc":"2.0","id":%b,"method":"ping"}'
_ID_FIRST = b'{"jsonrpc":"2.0","id":7,"method":"ping","params":{"a":%b}}'
_ID_LAST = b'{"method":"ping","params":{"error":%b},"jsonrpc":"2.0","id":"z"}'
# A line, and the code, the id and the cause of the error for it.
REFUSED = {
    "null id": (_PING % b"null", -32600, None, "string or an integer"),
    "true id": (_PING % b"true", -32600, None, "got `bool`"),
    "fractional id": (_PING % b"1.5", -32600, None, "got `float`"),
    "no version": (b'{"id":7,"method":"ping"}', -32600, 7, "jsonrpc"),
    "numeric method": (b'{"jsonrpc":"2.0","id":7,"method":1}', -32600, 7, "method"),
    "no object": (b"7", -32600, None, "Expected `object`"),
    "no JSON": (b"hello", -32700, None, "malformed"),
    "bad JSON": (_ID_FIRST % b"NaN", -32700, 7, "malformed"),
    "cut JSON": ((_ID_FIRST % b"1")[:-2], -32700, 7, "truncated"),
    "bad UTF-8": (_ID_FIRST % b'"\xc3\x28"', -32700, 7, "UTF-8"),
    "bad UTF-8, id last": (_ID_LAST % b'"{\xff"', -32700, "z", "UTF-8"),
    "deep": (_ID_FIRST % DEEP, -32700, 7, "nested too deeply"),
    "deep, id last": (_ID_LAST % DEEP, -32700, "z", "nested too deeply"),
    "batch": (b"[%b]" % (_PING % b"1"), -32600, None, "batches are not allowed"),
}
