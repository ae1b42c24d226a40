"""From a refused request to the authorization server that can help (RFC 9728, RFC 8414)."""

import re
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

import httpx
import msgspec

from .._misuse import words
from ..errors import AuthError
from .guard import METADATA_PATH
from .web import Web, bare, origin, parse_url

T = TypeVar("T")

# A scheme, or a parameter with a quoted or a plain value.
_ITEM = re.compile(r'([^\s,="]+)(\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?')


class Challenge(NamedTuple):
    """What the Bearer and DPoP challenges of a `WWW-Authenticate` header say."""

    error: str | None = None
    scopes: frozenset[str] = frozenset()
    metadata_url: str | None = None
    dpop: bool = False

    @classmethod
    def of(cls, headers: httpx.Headers) -> "Challenge":
        schemes: dict[str, dict[str, str]] = {}
        current: dict[str, str] = {}
        header = headers.get("www-authenticate", "")
        for name, assignment, quoted, plain in _ITEM.findall(header):
            if assignment:
                current[name.lower()] = re.sub(r"\\(.)", r"\1", quoted) or plain
            else:
                current = schemes.setdefault(name.lower(), {})
        found = schemes.get("bearer", {}) | schemes.get("dpop", {})
        scopes = words(found.get("scope", ""))
        return cls(found.get("error"), scopes, found.get("resource_metadata"), "dpop" in schemes)


class _ResourceMetadata(msgspec.Struct):
    resource: str
    authorization_servers: list[str]
    scopes_supported: list[str] | None = None
    dpop_bound_access_tokens_required: bool | None = None


class IssuerMetadata(msgspec.Struct):
    issuer: str
    token_endpoint: str | None = None
    authorization_endpoint: str | None = None
    registration_endpoint: str | None = None
    revocation_endpoint: str | None = None
    jwks_uri: str | None = None
    scopes_supported: list[str] | None = None
    code_challenge_methods_supported: list[str] | None = None
    token_endpoint_auth_methods_supported: list[str] | None = None
    client_id_metadata_document_supported: bool | None = None
    authorization_response_iss_parameter_supported: bool | None = None


class Discovery(NamedTuple):
    resource: str
    metadata: IssuerMetadata
    scopes: frozenset[str] = frozenset()
    dpop: bool = False
    guessed: bool = False  # The server published nothing, so these are the defaults.


async def discover(
    web: Web, server: httpx.URL, challenge: Challenge, issuer: str | None, preferred: str | None
) -> Discovery:
    """Find out who issues tokens for `server`. If `issuer` is given, no other will do."""
    root = origin(server)
    path = bare(server).removeprefix(root).rstrip("/")
    urls = [root + METADATA_PATH + path, root + METADATA_PATH]
    if challenge.metadata_url:
        urls = [challenge.metadata_url]
    found = await _first(web, urls, _ResourceMetadata, required=bool(challenge.metadata_url))
    if found is None:
        # In revision 2025-03-26 a server is its own issuer, and even that metadata is optional.
        metadata = await issuer_metadata(web, issuer) if issuer else await _own_metadata(web, root)
        guess = IssuerMetadata(
            issuer=root,
            authorization_endpoint=f"{root}/authorize",
            token_endpoint=f"{root}/token",
            registration_endpoint=f"{root}/register",
            code_challenge_methods_supported=["S256"],
        )
        return Discovery(root + path, metadata or guess, dpop=challenge.dpop, guessed=not metadata)

    # Otherwise a server could have us fetch, and hand over, a token that is meant for another.
    if not f"{root}{path}/".startswith(bare(parse_url(found.resource)).rstrip("/") + "/"):
        raise AuthError(
            f"The metadata of {bare(server)} is for another resource, {found.resource!r}."
        )
    issuers = found.authorization_servers
    if not issuers:
        raise AuthError(f"The metadata of {bare(server)} names no authorization server.")
    if issuer and issuer not in issuers:
        raise AuthError(
            f"The client is registered with {issuer!r}, but {bare(server)} uses {issuers!r}."
        )
    if not issuer:
        issuer = preferred if preferred and preferred in issuers else issuers[0]
    return Discovery(
        found.resource,
        await issuer_metadata(web, issuer),
        frozenset(found.scopes_supported or ()),
        challenge.dpop or bool(found.dpop_bound_access_tokens_required),
    )


async def issuer_metadata(web: Web, issuer: str) -> IssuerMetadata:
    url = parse_url(issuer)
    root = origin(url)
    path = bare(url).removeprefix(root).rstrip("/")
    urls = [
        f"{root}/.well-known/oauth-authorization-server{path}",
        f"{root}/.well-known/openid-configuration{path}",
        f"{root}{path}/.well-known/openid-configuration",
    ]
    metadata = await _first(web, urls, IssuerMetadata, required=True)
    assert metadata
    return _issued_by(metadata, issuer)


async def _own_metadata(web: Web, root: str) -> IssuerMetadata | None:
    url = f"{root}/.well-known/oauth-authorization-server"
    metadata = await _first(web, [url], IssuerMetadata, required=False)
    return metadata and _issued_by(metadata, root, root + "/")


def _issued_by(metadata: IssuerMetadata, *names: str) -> IssuerMetadata:
    if metadata.issuer not in names:
        raise AuthError(f"The metadata of {names[0]!r} is for another issuer, {metadata.issuer!r}.")
    return metadata


async def _first(web: Web, urls: Iterable[str], kind: type[T], *, required: bool) -> T | None:
    tried = []
    for url in dict.fromkeys(urls):
        fetched = await web.get(url)
        # Many sites answer every unknown path with their front page.
        if fetched.status == 200 and fetched.body.lstrip().startswith(b"{"):
            return fetched.parse(kind)
        tried.append(f"{fetched.url} (HTTP {fetched.status})")
    if required:
        raise AuthError(f"There is no metadata at {', '.join(tried)}.")
    return None
