"""What a server passes as `auth=`: something that turns a bearer token into a `User`."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping

import trio
from msgspec.structs import replace

from .._misuse import expect, words
from ..errors import AuthError
from .user import User

Implies = Mapping[str, Iterable[str]]


class Verifier(ABC):
    """Subclass this to check tokens in your own way, by introspection for example.

    `issuer` is the authorization server that clients are sent to. Every request needs `scopes`.
    `implies` maps a broad scope to the narrower ones that come with it.
    """

    issuer: str | None = None
    scopes: frozenset[str] = frozenset()
    implies: Implies | None = None

    def __init__(
        self, issuer: str | None = None, scopes: Iterable[str] = (), implies: Implies | None = None
    ) -> None:
        self.issuer = issuer
        self.scopes = words(scopes)
        self.implies = implies

    def widened(self, user: User) -> User:
        """The user with each scope that their own imply."""
        implies = self.implies or {}
        wider = user.scopes.union(*(words(implies[s]) for s in user.scopes if s in implies))
        return user if wider == user.scopes else self.widened(replace(user, scopes=wider))

    @abstractmethod
    async def verify(self, token: str) -> User | None:
        """Return the token's user, or `None` to refuse it. It is called for every request.

        Raise `AuthError` to refuse it with a message for the client. Any other exception
        means that the token could not be checked; it is logged, and the client gets a 503.
        """


class StaticTokens(Verifier):
    """A fixed table of tokens, each mapped to a `User` or to a user's id."""

    def __init__(self, tokens: Mapping[str, User | str], *, implies: Implies | None = None) -> None:
        super().__init__(implies=implies)
        if not all(isinstance(token, str) and token.split() == [token] for token in tokens):
            raise ValueError("A static token must be a non-empty string without white space.")
        for user in tokens.values():
            expect("tokens", user, User | str, "a User or a user's id for each token")
        self._users = {
            _digest(token): User(user) if isinstance(user, str) else user
            for token, user in tokens.items()
        }

    async def verify(self, token: str) -> User:
        await trio.lowlevel.checkpoint()
        if (user := self._users.get(_digest(token))) is None:
            raise AuthError("The token is not known.")
        return user


def _digest(token: str) -> bytes:
    # Comparing digests keeps the time of a look-up from saying how much of a guess was right.
    return hashlib.sha256(token.encode()).digest()
