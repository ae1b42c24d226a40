"""What a server offers in one era, and which of it the fuzzer may touch."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import jsonschema_rs

from .._protocol.headers import Bindings, find_bindings
from .case import LISTS, MODERN, dig, encode
from .checks import Violation


@dataclass
class Catalog:
    revision: str
    capabilities: dict[str, Any] = field(default_factory=dict)
    # List method -> name -> item.
    items: dict[str, dict[str, Any]] = field(default_factory=lambda: {m: {} for m in LISTS})
    paginated: set[str] = field(default_factory=set)
    # Whether every list was read to its end, so that a name outside them is really unknown.
    complete: bool = False
    inputs: dict[str, jsonschema_rs.Validator] = field(default_factory=dict)
    outputs: dict[str, jsonschema_rs.Validator] = field(default_factory=dict)
    bindings: dict[str, Bindings] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
    _forbidden: re.Pattern[bytes] | None = None

    @property
    def tools(self) -> dict[str, Any]:
        return self.items["tools/list"]

    def declares(self, method: str) -> bool:
        return self.capabilities.get(method.partition("/")[0]) is not None

    def is_read_only(self, name: str) -> bool:
        return dig(self.tools.get(name), "annotations", "readOnlyHint") is True

    def allow(self, named: Collection[str], everything: bool, excluded: Collection[str]) -> None:
        self.skipped = [
            name
            for name in self.tools
            if name in excluded or not (everything or name in named or self.is_read_only(name))
        ]
        if self.skipped:
            names = b"|".join(re.escape(encode(name)) for name in self.skipped)
            self._forbidden = re.compile(rb'"name"\s*:\s*(?:%b)' % names)

    def permits(self, data: bytes) -> bool:
        """The last gate before the wire: mutation or shrinking may hit on a skipped tool's name."""
        return not (self._forbidden and b"tools/call" in data and self._forbidden.search(data))

    def compile(self) -> Iterator[Violation]:
        """Prepare each tool's validators, and report the definitions that are broken."""
        for name, tool in self.tools.items():
            if not re.fullmatch(r"[A-Za-z0-9_.-]{1,128}", name) and self.revision >= "2025-11-25":
                yield Violation(
                    "names", f"tool {name}", "The name has unusual characters or length."
                )
            for member, table in (("inputSchema", self.inputs), ("outputSchema", self.outputs)):
                if not isinstance(schema := tool.get(member), dict):
                    continue
                try:
                    table[name] = jsonschema_rs.validator_for(
                        schema, offline=True, validate_formats=False
                    )
                except (ValueError, jsonschema_rs.ReferencingError) as error:
                    reason = str(error).partition("\n")[0]
                    # A schema may lean on a document or a regex dialect that we do not have.
                    ours = re.search(r"retriev|regex|meta-schema|specification", reason, re.I)
                    yield Violation(
                        "tool-definition",
                        f"{member} of {name}",
                        f"The {member} cannot be used: {reason}",
                        advisory=bool(ours) or self.revision < "2025-11-25",
                    )
            if self.revision == MODERN and isinstance(tool.get("inputSchema"), dict):
                try:
                    self.bindings[name] = find_bindings(tool["inputSchema"])
                except ValueError as error:
                    yield Violation("tool-definition", f"headers of {name}", f"{error}.")
