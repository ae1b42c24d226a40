"""Authorization: signing in as a client, and checking tokens as a server.

Names load on first use, because a stdio server imports `User` and must not pay for HTTP or crypto.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .browser import open_browser as open_browser
    from .flow import StoredAuth as StoredAuth
    from .jwt import JWTVerifier as JWTVerifier
    from .machine import ClientCredentials as ClientCredentials
    from .machine import EnterpriseManaged as EnterpriseManaged
    from .machine import WorkloadIdentity as WorkloadIdentity
    from .oauth import OAuth as OAuth
    from .store import Credential as Credential
    from .store import CredentialStore as CredentialStore
    from .store import FileStore as FileStore
    from .store import MemoryStore as MemoryStore
    from .store import OAuthClient as OAuthClient
    from .user import User as User
    from .verifier import StaticTokens as StaticTokens
    from .verifier import Verifier as Verifier

_EXPORTS = {
    "browser": "open_browser",
    "flow": "StoredAuth",
    "jwt": "JWTVerifier",
    "machine": "ClientCredentials EnterpriseManaged WorkloadIdentity",
    "oauth": "OAuth",
    "store": "Credential CredentialStore FileStore MemoryStore OAuthClient",
    "user": "User",
    "verifier": "StaticTokens Verifier",
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)
