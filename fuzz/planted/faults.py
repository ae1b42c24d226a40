"""The faults that can be switched on, and the check that has to report each."""

from typing import NamedTuple


class Fault(NamedTuple):
    check: str
    what: str
    era: str = "auto"
    http: bool = False


FAULTS = {
    # The envelope and framing.
    "id-to-number": Fault("id-changed", 'the id "12" comes back as 12'),
    "id-to-float": Fault("id-changed", "large ids pass through a float"),
    "id-falsy": Fault("no-response", 'the ids 0 and "" are taken for notifications'),
    "answers-notifications": Fault("unexpected-response", "unknown notifications get an error"),
    "bad-utf8": Fault("crash", "dies on bytes that are not UTF-8"),
    "deep-json": Fault("crash", "dies on deep nesting"),
    "not-an-object": Fault("crash", "dies on JSON that is not an object"),
    "line-separator": Fault("no-response", "splits its input at U+2028"),
    "deaf-after-huge": Fault("hang", "stops reading after a 2 MiB line"),
    "swallows-next": Fault("no-response", "loses the line after a parse error"),
    "banner": Fault("not-protocol", "greets on stdout"),
    "list-params": Fault("no-response", "ignores a request whose params are a list"),
    "unknown-method-code": Fault("error-code", "an unknown method gets -32603"),
    "string-code": Fault("message-shape", "one error has its code as a string"),
    "unknown-tool-served": Fault("not-refused", "an unknown tool succeeds"),
    "any-version": Fault("not-refused", "serves any protocol version", "modern"),
    "echoes-version": Fault("version", "agrees to any version in the handshake", "legacy"),
    "no-ttl": Fault("message-shape", "resource reads lack ttlMs", "modern"),
    "null-cursor": Fault("message-shape", "the last page has nextCursor: null"),
    "cursor-loop": Fault("pagination", "the last page leads to the first"),
    "cursor-endless": Fault("pagination", "empty pages follow for ever"),
    "cursor-crash": Fault("crash", "dies on a cursor that is not a number"),
    "bad-schema": Fault("tool-definition", "an inputSchema has an unknown type"),
    # Rare values.
    "rare-integer": Fault("crash", "dies when an integer is 737"),
    "rare-length": Fault("crash", "dies on a text of 173 characters"),
    "rare-hang": Fault("hang", "freezes when a limit is 256"),
    "rare-silence": Fault("no-response", "never answers for a text that ends in a backslash"),
    "astral-print": Fault("not-protocol", "prints a warning for text outside the BMP"),
    "overflow": Fault("not-protocol", "writes Infinity when a product overflows"),
    "empty-list": Fault("output-schema", "the mean of no numbers is null"),
    "deep-tree": Fault("output-schema", "a tree four levels deep gets a text for its depth"),
    "pattern-value": Fault("crash", "dies on a well-formed code that starts with Z"),
    "template-escape": Fault("crash", "dies on a bad percent escape in a URI"),
    "prompt-role": Fault("message-shape", "a prompt has the role system for an empty argument"),
    "completion-flood": Fault("message-shape", "gives 150 completions for an empty prefix"),
    # Combinations of arguments.
    "three-arguments": Fault("crash", "dies for one order, with a limit of 0 and reversed"),
    "equal-arguments": Fault("duplicate-response", "answers twice when start == end > 100"),
    # Sequences.
    "use-after-close": Fault("crash", "dies on a read from a handle that was closed"),
    "long-run": Fault("crash", "dies on its 1,500th request"),
    "burst": Fault("no-response", "drops a request when 8 are running"),
    "shared-result": Fault("wrong-answer", "concurrent calls share one result variable"),
    "cancel-running": Fault("crash", "dies when a running call is cancelled"),
    "cancel-finished": Fault("crash", "dies when a finished call is cancelled"),
    "cancel-by-text": Fault("no-response", 'cancelling 7 also cancels "7"'),
    "cancel-ignored": Fault("after-cancel", "progress goes on after a cancellation", "modern"),
    "cancel-zero": Fault("after-cancel", "the request with id 0 cannot be cancelled", "modern"),
    "progress-late": Fault("progress", "reports progress after the response"),
    "progress-back": Fault("progress", "progress falls at the fifth step"),
    "state-crash": Fault("crash", "dies on an altered requestState", "modern"),
    "decline-crash": Fault("crash", "dies when its question is declined"),
    "undeclared": Fault("client-capability", "asks a client that cannot answer", "modern"),
    "unasked-topic": Fault("subscription", "tells every subscriber of everything", "modern"),
    "unasked-log": Fault("logging", "logs without a logLevel", "modern"),
    # HTTP.
    "any-origin": Fault("http-origin", "accepts any Origin", http=True),
    "origin-prefix": Fault("http-origin", "checks only how an Origin begins", http=True),
    "name-unchecked": Fault("http-headers", "ignores Mcp-Name", "modern", http=True),
    "session-undead": Fault("http-session", "serves a deleted session", "legacy", http=True),
    "notification-200": Fault("http-status", "answers notifications with 200", http=True),
    "http-crash": Fault("crash", "dies on a Content-Length that is no number", http=True),
}

ACTIVE: set[str] = set()


def on(name: str) -> bool:
    assert name in FAULTS, name
    return name in ACTIVE
