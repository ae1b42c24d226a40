"""A resource server's rules (RFC 6750, RFC 9728), with no I/O of their own.

Each refusal is an `AuthError` with the status and the `WWW-Authenticate` value to send.
"""

import logging
import re
import time
from collections.abc import Collection
from urllib.parse import urlsplit

import msgspec

from ..errors import AuthError
from .user import User
from .verifier import Verifier

METADATA_PATH = "/.well-known/oauth-protected-resource"

#: The endpoint's URL as its clients spell it, and its metadata's unless that is the standard one.
URLs = tuple[str, str | None]

logger = logging.getLogger("trio_mcp.auth")

_UNQUOTABLE = re.compile(r"[^ !#-\[\]-~]")


class Guard:
    def __init__(self, verifier: Verifier) -> None:
        self._verifier = verifier

    def metadata(self, resource: str) -> bytes | None:
        """The protected-resource metadata, or None if there is no issuer to send clients to."""
        if self._verifier.issuer is None:
            return None
        document = {
            "resource": resource,
            "authorization_servers": [self._verifier.issuer],
            "bearer_methods_supported": ["header"],
        }
        if self._verifier.scopes:
            document["scopes_supported"] = sorted(self._verifier.scopes)
        return msgspec.json.encode(document)

    async def authenticate(self, authorization: str | None, urls: URLs) -> User:
        """The user behind an `Authorization` header, who has the scopes that all requests need."""
        scheme, _, token = (authorization or "").partition(" ")
        if scheme.lower() != "bearer":
            raise self._refusal(None, "A bearer token is needed.", urls)
        try:
            if not (user := await self._verifier.verify(token.strip())):
                raise AuthError("The token is not valid.")
            if user.expires_at is not None and user.expires_at <= time.time():
                raise AuthError("The token has expired.")
        except AuthError as error:
            raise self._refusal("invalid_token", str(error), urls) from None
        except Exception:
            # Not a 401: that would make clients throw good tokens away.
            logger.exception("A token could not be checked")
            raise AuthError("Tokens cannot be checked just now.", status=503) from None
        if self._verifier.implies:
            user = self._verifier.widened(user)
        self.authorize(user, self._verifier.scopes, urls)
        return user

    def authorize(self, user: User, scopes: Collection[str], urls: URLs) -> None:
        """Refuse a user who lacks any of `scopes`."""
        if not user.scopes.issuperset(scopes):
            text = f"The token lacks the scope {' '.join(sorted(set(scopes) - user.scopes))}."
            raise self._refusal("insufficient_scope", text, urls, scopes)

    def _refusal(
        self, code: str | None, message: str, urls: URLs, scopes: Collection[str] = ()
    ) -> AuthError:
        url, metadata_url = urlsplit(urls[0]), urls[1]
        well_known = f"{url.scheme}://{url.netloc}{METADATA_PATH}{url.path.rstrip('/')}"
        parameters = {
            "realm": "mcp",
            "error": code,
            "error_description": code and message,
            # All that the request needs, so that one more sign-in is enough.
            "scope": " ".join(sorted(self._verifier.scopes.union(scopes))),
            "resource_metadata": self._verifier.issuer and (metadata_url or well_known),
        }
        challenge = ", ".join(
            f'{name}="{_UNQUOTABLE.sub("?", value)}"' for name, value in parameters.items() if value
        )
        status = 403 if code == "insufficient_scope" else 401
        return AuthError(message, status=status, www_authenticate=f"Bearer {challenge}")
