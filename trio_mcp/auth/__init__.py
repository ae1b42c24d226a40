"""Authorization: signing in as a client, and checking tokens as a server.

Names load on first use, because a stdio server imports `User` and must not pay for HTTP or crypto.
"""

lazy from .browser import open_browser
lazy from .flow import StoredAuth
lazy from .grants import ClientCredentials, EnterpriseManaged, WorkloadIdentity
lazy from .jwt import JWTVerifier
lazy from .oauth import OAuth
lazy from .store import Credential, CredentialStore, FileStore, MemoryStore, OAuthClient
lazy from .user import User
lazy from .verifier import StaticTokens, Verifier

__all__ = [
    "ClientCredentials",
    "Credential",
    "CredentialStore",
    "EnterpriseManaged",
    "FileStore",
    "JWTVerifier",
    "MemoryStore",
    "OAuth",
    "OAuthClient",
    "StaticTokens",
    "StoredAuth",
    "User",
    "Verifier",
    "WorkloadIdentity",
    "open_browser",
]
