"""From a refused request to the authorization server that can help (RFC 9728, RFC 8414)."""

import re
from typing import NamedTuple

import httpx
import msgspec

from .._misuse import words
from ..errors import AuthError
from .guard import METADATA_PATH
from .web import Web, bare, origin, parse_url

_OAUTH_PATH = "/.well-known/oauth-authorization-server"
_OPENID_PATH = "/.well-known/openid-configuration"

# A scheme, or a parameter with a quoted or a plain value.
_ITEM = re.compile(r'([^\s,="]+)(\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?')


class Challenge(NamedTuple):
    """What the Bearer and DPoP challenges of a `WWW-Authenticate` header say."""

    error: str | None = None
    scopes: frozenset[str] = frozenset()
    metadata_url: str | None = None
    dpop: bool = False

    @classmethod
    def of(cls, headers: httpx.Headers) -> Challenge:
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


class ResourceMetadata(msgspec.Struct):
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


class Guess(IssuerMetadata):
    """Stands in for the metadata of a server that publishes none at all."""


Discovery = tuple[ResourceMetadata, IssuerMetadata]


async def discover(
    web: Web, server: httpx.URL, challenge: Challenge, issuer: str | None, preferred: str | None
) -> Discovery:
    """Find out who issues tokens for `server`. If `issuer` is given, no other will do."""
    root, path = _split(server)
    implied = ResourceMetadata(root + path, [issuer or root])
    if challenge.metadata_url:
        found = await _first(web, [challenge.metadata_url], ResourceMetadata)
    else:
        urls = [root + METADATA_PATH + path, root + METADATA_PATH]
        found = await _first(web, urls, ResourceMetadata, default=implied)
    if found is implied and not issuer:
        return found, await _own_metadata(web, root)

    name, issuers = bare(server), found.authorization_servers
    # Otherwise a server could have us fetch, and hand over, a token that is meant for another.
    if not f"{root}{path}/".startswith(bare(parse_url(found.resource)).rstrip("/") + "/"):
        raise AuthError(f"The metadata of {name} is for another resource, {found.resource!r}.")
    if not issuers:
        raise AuthError(f"The metadata of {name} names no authorization server.")
    if issuer and issuer not in issuers:
        raise AuthError(f"The client is registered with {issuer!r}, but {name} uses {issuers!r}.")
    usual = preferred if preferred and preferred in issuers else issuers[0]
    return found, await issuer_metadata(web, issuer or usual)


async def issuer_metadata(web: Web, issuer: str) -> IssuerMetadata:
    root, path = _split(parse_url(issuer))
    urls = [root + _OAUTH_PATH + path, root + _OPENID_PATH + path, root + path + _OPENID_PATH]
    return _issued_by(await _first(web, urls, IssuerMetadata), issuer)


async def _own_metadata(web: Web, root: str) -> IssuerMetadata:
    """In revision 2025-03-26 a server is its own issuer, and even that metadata is optional."""
    guess = Guess(
        issuer=root,
        authorization_endpoint=f"{root}/authorize",
        token_endpoint=f"{root}/token",
        registration_endpoint=f"{root}/register",
        code_challenge_methods_supported=["S256"],
    )
    metadata = await _first(web, [root + _OAUTH_PATH], IssuerMetadata, default=guess)
    return _issued_by(metadata, root, root + "/")


def _issued_by(metadata: IssuerMetadata, *names: str) -> IssuerMetadata:
    if metadata.issuer not in names:
        raise AuthError(f"The metadata of {names[0]!r} is for another issuer, {metadata.issuer!r}.")
    return metadata


def _split(url: httpx.URL) -> tuple[str, str]:
    """The origin and the path, between which a well-known name goes."""
    return origin(url), bare(url).removeprefix(origin(url)).rstrip("/")


async def _first[T](web: Web, urls: list[str], kind: type[T], default: T | None = None) -> T:
    """The first document at any of `urls`. Without a `default`, there has to be one."""
    tried = []
    for url in dict.fromkeys(urls):
        fetched = await web.follow("GET", url)
        # Many sites answer every unknown path with their front page.
        if fetched.status == 200 and fetched.body.lstrip().startswith(b"{"):
            return fetched.parse(kind)
        tried.append(f"{fetched.url} (HTTP {fetched.status})")
    if default is None:
        raise AuthError(f"There is no metadata at {', '.join(tried)}.")
    return default
