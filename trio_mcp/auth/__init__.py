"""Authorization: signing in as a client, and checking tokens as a server.

Names load on first use, because a stdio server imports `User` and must not pay for HTTP or crypto.
"""

from typing import TYPE_CHECKING

from .._lazy import exports

if TYPE_CHECKING:
    from .browser import open_browser as open_browser
    from .flow import StoredAuth as StoredAuth
    from .grants import ClientCredentials as ClientCredentials
    from .grants import EnterpriseManaged as EnterpriseManaged
    from .grants import WorkloadIdentity as WorkloadIdentity
    from .jwt import JWTVerifier as JWTVerifier
    from .oauth import OAuth as OAuth
    from .store import Credential as Credential
    from .store import CredentialStore as CredentialStore
    from .store import FileStore as FileStore
    from .store import MemoryStore as MemoryStore
    from .store import OAuthClient as OAuthClient
    from .user import User as User
    from .verifier import StaticTokens as StaticTokens
    from .verifier import Verifier as Verifier
else:
    __getattr__, __dir__, __all__ = exports(
        __name__,
        {
            "browser": "open_browser",
            "flow": "StoredAuth",
            "grants": "ClientCredentials EnterpriseManaged WorkloadIdentity",
            "jwt": "JWTVerifier",
            "oauth": "OAuth",
            "store": "Credential CredentialStore FileStore MemoryStore OAuthClient",
            "user": "User",
            "verifier": "StaticTokens Verifier",
        },
    )
