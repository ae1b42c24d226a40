"""Signing a person in: the authorization code grant with PKCE, and client registration."""

import secrets
from typing import Unpack

import msgspec
from authlib.oauth2.rfc7636 import create_s256_code_challenge

from .._protocol.hosts import is_loopback
from ..errors import AuthError
from .browser import OpenURL, open_browser, open_callback
from .discovery import Guess, IssuerMetadata
from .grants import Grant, GrantOptions
from .store import Credential, MemoryStore, OAuthClient
from .tokens import SECRET_BASIC, SECRET_POST, refusal, request_token
from .web import JSON, is_confidential, parse_url

_AUTH_METHODS = ("none", SECRET_BASIC, SECRET_POST)


class _Registration(msgspec.Struct):
    client_id: str
    client_secret: str | None = None
    token_endpoint_auth_method: str | None = None


class OAuth(Grant):
    """Signs a person in when the server at `url` asks for it, and keeps the tokens in the store.

    `open_url` shows the person the issuer's page; `open_browser` is one that does. The answer
    arrives at a loopback `redirect_uri` (by default on any free port), unless `open_url` returns
    the URL that the person was sent back to. The client is `client` if given, else
    `client_metadata_url` if the issuer takes those, else one that is registered on the spot.
    """

    def __init__(
        self,
        url: str,
        open_url: OpenURL,
        *,
        client: OAuthClient | None = None,
        client_metadata_url: str | None = None,
        client_name: str = "trio-mcp",
        redirect_uri: str = "http://127.0.0.1:0/callback",
        **options: Unpack[GrantOptions],
    ) -> None:
        # The file is this machine's user's. Who is shown a page in another way may be anybody.
        if options.get("store") is None and open_url is not open_browser:
            options["store"] = MemoryStore()
        super().__init__(url, client, **options)
        if not is_confidential(parse_url(redirect_uri, ValueError)):
            raise ValueError("redirect_uri must use HTTPS or be on loopback.")
        if client_metadata_url:
            document = parse_url(client_metadata_url, ValueError)
            if document.scheme != "https" or document.path == "/":
                raise ValueError("client_metadata_url must be an HTTPS URL with a path.")
        self._open_url = open_url
        self._metadata_url = client_metadata_url
        self._name = client_name
        self._redirect_uri = redirect_uri

    async def _obtain(self, draft: Credential, metadata: IssuerMetadata) -> Credential:
        if not metadata.authorization_endpoint:
            raise AuthError(f"The metadata of {draft.issuer!r} has no authorization_endpoint.")
        if "S256" not in (metadata.code_challenge_methods_supported or ()):
            raise AuthError(f"{draft.issuer!r} does not offer PKCE with S256, which MCP requires.")
        page = await self._web.check(metadata.authorization_endpoint)
        scopes = draft.scopes
        if scopes and "offline_access" in (metadata.scopes_supported or ()):
            scopes |= {"offline_access"}

        async with open_callback(self._redirect_uri, draft.redirect_uri) as callback:
            # A client that we registered earlier is good only for the same redirect URI.
            client = draft.client if self._client or draft.redirect_uri == callback.uri else None
            client = client or await self._register(metadata, callback.uri)
            verifier = secrets.token_urlsafe(48)
            query = {
                "response_type": "code",
                "client_id": client.id,
                "redirect_uri": callback.uri,
                "state": callback.state,
                "code_challenge": create_s256_code_challenge(verifier),
                "code_challenge_method": "S256",
                "resource": draft.resource,
            }
            if scopes:
                query["scope"] = " ".join(sorted(scopes))
            answer = await callback.ask(self._open_url, str(page.copy_merge_params(query)))
        form = {
            "grant_type": "authorization_code",
            "code": _code(answer, metadata),
            "code_verifier": verifier,
            "redirect_uri": callback.uri,
        }
        draft = msgspec.structs.replace(draft, client=client, redirect_uri=callback.uri)
        return await request_token(self._web, draft, form)

    async def _register(self, metadata: IssuerMetadata, redirect_uri: str) -> OAuthClient:
        if self._metadata_url and metadata.client_id_metadata_document_supported:
            return OAuthClient(self._metadata_url, metadata.issuer, auth_method="none")
        if not metadata.registration_endpoint:
            raise AuthError(
                f"{metadata.issuer!r} does not register clients on request. "
                "Register one there, and give it as `client=`, or with --client-id and --issuer."
            )
        offered = metadata.token_endpoint_auth_methods_supported or _AUTH_METHODS
        method = next((method for method in _AUTH_METHODS if method in offered), "none")
        request = {
            "client_name": self._name,
            "application_type": "native" if is_loopback(parse_url(redirect_uri).host) else "web",
            "redirect_uris": [redirect_uri],
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "token_endpoint_auth_method": method,
        }
        headers, body = {"Content-Type": JSON}, msgspec.json.encode(request)
        fetched = await self._web.send("POST", metadata.registration_endpoint, body, headers)
        if isinstance(metadata, Guess) and fetched.status in (401, 404, 405):
            raise AuthError(
                f"{metadata.issuer} offers no OAuth sign-in. "
                "If you have a token for it, save that with `trio-mcp auth login --token`."
            )
        if error := refusal(fetched):
            raise error
        granted = fetched.parse(_Registration)
        secret = granted.client_secret
        method = granted.token_endpoint_auth_method or (method if secret else "none")
        return OAuthClient(granted.client_id, metadata.issuer, secret, auth_method=method)


def _code(answer: dict[str, str], metadata: IssuerMetadata) -> str:
    # Until this check (RFC 9207), even the answer's error text may be another issuer's.
    assumed = None if metadata.authorization_response_iss_parameter_supported else metadata.issuer
    if answer.get("iss", assumed) != metadata.issuer:
        raise AuthError(f"The sign-in answer does not name {metadata.issuer!r} as its issuer.")
    if "error" in answer or not answer.get("code"):
        reason = f"{answer.get('error', 'no code')} {answer.get('error_description', '')}"
        raise AuthError(f"Sign-in was refused: {reason.strip()[:300]!r}")
    return answer["code"]
