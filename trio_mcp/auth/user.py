"""Who is calling. A stdio server imports this too, so it needs no HTTP or crypto code."""

from collections.abc import Mapping
from typing import Any

import msgspec

from .._misuse import expect, words


class User(msgspec.Struct, frozen=True):
    """The principal behind a request, as a verifier found it. It never holds the token.

    `expires_at` is the Unix time at which the credential stops being valid, if it does.
    """

    id: str
    issuer: str | None = None
    scopes: frozenset[str] = frozenset()
    claims: Mapping[str, Any] = {}
    client_id: str | None = None
    expires_at: float | None = None

    def __post_init__(self) -> None:
        expect("issuer", self.issuer, str | None, "a str (scopes go by keyword)")
        msgspec.structs.force_setattr(self, "scopes", words(self.scopes))

    @property
    def key(self) -> str:
        """What sessions, request state and tasks are bound to. It outlasts a token refresh."""
        return msgspec.json.encode((self.issuer, self.id)).decode()

    def __hash__(self) -> int:
        return hash((self.issuer, self.id))

    def __repr__(self) -> str:
        return f"User(id={self.id!r}, issuer={self.issuer!r}, scopes={sorted(self.scopes)})"
