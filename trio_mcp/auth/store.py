"""Where a client keeps its tokens, by server and issuer."""

import hashlib
import os
import tempfile
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Annotated, Any

import msgspec
import platformdirs
import trio
lazy import filelock

from .._misuse import expect
from ..errors import AuthError

VERSION = 1
LOCK_TIMEOUT = 60

# Anything else could break the header that it goes into, and be quoted in the error.
HeaderWord = Annotated[str, msgspec.Meta(pattern=r"\A[!-~]+\Z")]


class OAuthClient(msgspec.Struct, frozen=True, omit_defaults=True):
    """A client as registered with `issuer`, the only party that is ever shown its credentials.

    It proves itself with `secret`, with `private_key` (PEM), or not at all. `algorithm` follows
    from the key, and `auth_method` from the issuer's metadata, unless they are given.
    """

    id: str
    issuer: str
    secret: str | None = None
    private_key: str | None = None
    key_id: str | None = None
    algorithm: str | None = None
    auth_method: str | None = None

    def __post_init__(self) -> None:
        expect("secret", self.secret, str | None, "a str")
        expect("private_key", self.private_key, str | None, "the text of a PEM file")

    def __repr__(self) -> str:
        return f"OAuthClient(id={self.id!r}, issuer={self.issuer!r})"

    def __rich_repr__(self) -> list[tuple[str, Any]]:
        return [("id", self.id), ("issuer", self.issuer)]


class Credential(msgspec.Struct, frozen=True, omit_defaults=True):
    """A token and what it takes to renew it. A plain bearer token has no issuer.

    `scopes` are those that were asked for, and `granted_scopes` the issuer's answer if it gave one.
    Times are Unix times.
    """

    access_token: HeaderWord
    issuer: str = ""
    token_type: HeaderWord = "Bearer"
    scopes: frozenset[str] = frozenset()
    expires_at: float | None = None
    refresh_at: float | None = None
    refresh_token: str | None = None
    resource: str | None = None
    client: OAuthClient | None = None
    redirect_uri: str | None = None
    token_endpoint: str | None = None
    revocation_endpoint: str | None = None
    dpop_key: dict[str, Any] | None = None
    granted_scopes: frozenset[str] | None = None

    def __repr__(self) -> str:
        return f"Credential(issuer={self.issuer!r}, expires_at={self.expires_at})"

    def __rich_repr__(self) -> list[tuple[str, Any]]:
        return [("issuer", self.issuer), ("expires_at", self.expires_at)]


class CredentialStore(ABC):
    """Subclass this to keep credentials in a keychain or a database. msgspec can encode them."""

    @abstractmethod
    async def load(self, server: str) -> dict[str, Credential]:
        """The server's credentials by issuer, in the order saved: the last is the current one."""

    @abstractmethod
    async def save(self, server: str, credentials: dict[str, Credential]) -> None:
        """Replace the server's credentials. The caller holds `lock(server)`."""

    @abstractmethod
    def lock(self, server: str) -> AbstractAsyncContextManager[object]:
        """Exclude all who share the store, so that a refresh token is spent only once."""


class MemoryStore(CredentialStore):
    """Keeps credentials until the process ends."""

    def __init__(self) -> None:
        self._servers: dict[str, dict[str, Credential]] = {}
        self._locks: dict[str, trio.Lock] = defaultdict(trio.Lock)

    async def load(self, server: str) -> dict[str, Credential]:
        await trio.lowlevel.checkpoint()
        return dict(self._servers.get(server, {}))

    async def save(self, server: str, credentials: dict[str, Credential]) -> None:
        await trio.lowlevel.checkpoint()
        self._servers[server] = dict(credentials)

    def lock(self, server: str) -> trio.Lock:
        return self._locks[server]


class _Header(msgspec.Struct):
    version: int


class _File(_Header):
    servers: dict[str, dict[str, Credential]]


class FileStore(CredentialStore):
    """A JSON file that only its owner can read, and that several processes can share.

    The default path is `$TRIO_MCP_CREDENTIALS`, or `credentials.json` in the user's config folder.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        default = platformdirs.user_config_path("trio-mcp", appauthor=False) / "credentials.json"
        path = path or os.environ.get("TRIO_MCP_CREDENTIALS") or default
        self.path = Path(path).expanduser().resolve()

    async def load(self, server: str) -> dict[str, Credential]:
        return (await trio.to_thread.run_sync(self._read)).servers.get(server, {})

    async def save(self, server: str, credentials: dict[str, Credential]) -> None:
        async with self._locked("file"):
            await trio.to_thread.run_sync(self._write, server, credentials)

    def lock(self, server: str) -> AbstractAsyncContextManager[None]:
        # One lock for each server, so that a slow issuer holds up no other.
        return self._locked(hashlib.sha256(server.encode()).hexdigest()[:16])

    def _read(self) -> _File:
        with self._reporting():
            try:
                if not (text := self.path.read_text("utf-8-sig").strip()):
                    return _File(VERSION, {})
                if (version := msgspec.json.decode(text, type=_Header).version) != VERSION:
                    raise AuthError(f"{self.path} has format {version}; only {VERSION} is known.")
                return msgspec.json.decode(text, type=_File)
            except FileNotFoundError:
                return _File(VERSION, {})
            except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
                raise AuthError(f"{self.path} is damaged ({error}). Repair or remove it.") from None

    def _write(self, server: str, credentials: dict[str, Credential]) -> None:
        content = self._read()
        content.servers[server] = credentials
        if not credentials:
            del content.servers[server]
        with self._reporting():
            handle, draft = tempfile.mkstemp(dir=self.path.parent, prefix=self.path.name)  # 0600
            try:
                with open(handle, "wb") as file:
                    file.write(msgspec.json.format(msgspec.json.encode(content)) + b"\n")
                    file.flush()
                    os.fsync(handle)
                os.replace(draft, self.path)
            finally:
                Path(draft).unlink(missing_ok=True)

    @asynccontextmanager
    async def _locked(self, name: str) -> AsyncIterator[None]:
        path = self.path.with_name(f"{self.path.name}.locks") / name
        lock = filelock.FileLock(path, mode=0o600, thread_local=False)
        # Polling, since a thread that blocks on the lock could not be cancelled.
        with self._reporting(), trio.move_on_after(LOCK_TIMEOUT):
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            await trio.lowlevel.checkpoint()
            while not lock.is_locked:
                try:
                    lock.acquire(blocking=False)
                except filelock.Timeout:
                    await trio.sleep(0.02)
        if not lock.is_locked:
            raise AuthError(f"Another process has held {path} for {LOCK_TIMEOUT} s.")
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise AuthError(f"The credential store {self.path} cannot be used: {error}") from None
