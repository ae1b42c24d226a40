"""An authorization server made of Authlib's parts. Its refresh tokens work only once."""

import secrets
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import flask
from authlib.integrations.flask_oauth2 import AuthorizationServer
from authlib.oauth2 import rfc6749, rfc7009, rfc7591, rfc7636, rfc9207
from joserfc import jwk, jwt
from werkzeug.serving import make_server

PUBLIC = ("none", "client_secret_basic")
# The script plays the person, so only a real browser gets past this page.
SIGN_IN_PAGE = """<!doctype html><title>Sign in</title>
<form method="post"><input name="user"><button>Allow</button></form>
<script>document.forms[0].user.value = "alice"; document.querySelector("button").click()</script>"""


class Client(SimpleNamespace, rfc6749.ClientMixin):
    def get_client_id(self):
        return self.client_id

    def get_allowed_scope(self, scope):
        return scope or ""

    def check_redirect_uri(self, redirect_uri):
        return redirect_uri in self.redirect_uris

    def check_client_secret(self, client_secret):
        return client_secret == self.client_secret

    def check_endpoint_auth_method(self, method, endpoint):
        return method == self.token_endpoint_auth_method

    def check_response_type(self, response_type):
        return response_type == "code"

    def check_grant_type(self, grant_type):
        return grant_type in self.grant_types


class Issued(SimpleNamespace):
    """An authorization code or a refresh token."""

    def get_redirect_uri(self):
        return self.redirect_uri

    def get_scope(self):
        return self.scope

    def check_client(self, client):
        return client is self.client


class Codes(rfc6749.AuthorizationCodeGrant):
    TOKEN_ENDPOINT_AUTH_METHODS = PUBLIC

    def save_authorization_code(self, code, request):
        self.server.codes[code] = Issued(
            **{"scope": "", **request.args}, code=code, user=request.user
        )

    def query_authorization_code(self, code, client):
        return self.server.codes.get(code)

    def delete_authorization_code(self, authorization_code):
        del self.server.codes[authorization_code.code]

    def authenticate_user(self, authorization_code):
        return authorization_code.user


class Refreshes(rfc6749.RefreshTokenGrant):
    TOKEN_ENDPOINT_AUTH_METHODS = PUBLIC
    INCLUDE_NEW_REFRESH_TOKEN = True

    def authenticate_refresh_token(self, refresh_token):
        return self.server.refresh_tokens.pop(refresh_token, None)

    def authenticate_user(self, refresh_token):
        return refresh_token.user

    def revoke_old_credential(self, refresh_token):
        """Looking it up has spent it already."""


class Registration(rfc7591.ClientRegistrationEndpoint):
    def authenticate_token(self, request):
        return True

    def get_server_metadata(self):
        return self.server.metadata()

    def save_client(self, client_info, client_metadata, request):
        return self.server.add_client(**client_info, **client_metadata)


class Revocation(rfc7009.RevocationEndpoint):
    CLIENT_AUTH_METHODS = PUBLIC

    def query_token(self, token_string, token_type_hint):
        return self.server.refresh_tokens.get(token_string)

    def revoke_token(self, token, request):
        del self.server.refresh_tokens[request.form["token"]]


class Issuer(AuthorizationServer):
    """`grants` lists the grant type of every token request, refused ones too."""

    def __init__(self):
        self.url = None
        self.key = jwk.ECKey.generate_key("P-256", auto_kid=True)
        self.clients, self.codes, self.refresh_tokens = {}, {}, {}
        self.grants = []
        self.app = app = flask.Flask(__name__)
        super().__init__(app, self.clients.get, lambda token, request: None)
        self.register_token_generator("default", self.issue)
        self.register_grant(Codes, [rfc7636.CodeChallenge()])
        self.register_grant(Refreshes)
        self.register_grant(rfc6749.ClientCredentialsGrant)
        self.register_endpoint(Registration)
        self.register_endpoint(Revocation)
        naming = rfc9207.IssuerParameter()
        naming.get_issuer = lambda: self.url
        self.register_extension(naming)

        app.get("/.well-known/oauth-authorization-server")(self.metadata)
        app.get("/keys")(lambda: {"keys": [self.key.as_dict(private=False)]})
        app.route("/authorize", methods=["GET", "POST"])(self.authorize)
        app.post("/token")(self.token)
        app.post("/endpoint/<name>")(self.create_endpoint_response)

    def metadata(self):
        return {
            "issuer": self.url,
            "authorization_endpoint": f"{self.url}/authorize",
            "token_endpoint": f"{self.url}/token",
            "registration_endpoint": f"{self.url}/endpoint/client_registration",
            "revocation_endpoint": f"{self.url}/endpoint/revocation",
            "jwks_uri": f"{self.url}/keys",
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": list(PUBLIC),
            "authorization_response_iss_parameter_supported": True,
        }

    def add_client(self, **fields):
        client = self.clients[fields["client_id"]] = Client(**fields)
        return client

    def authorize(self):
        grant = self.get_consent_grant()
        if flask.request.method == "GET":
            return SIGN_IN_PAGE
        user = flask.request.form["user"] or None
        return self.create_authorization_response(grant=grant, grant_user=user)

    def token(self):
        self.grants.append(flask.request.form["grant_type"])
        return self.create_token_response()

    def sign(self, sub, aud, **claims):
        claims = {"iss": self.url, "exp": int(time.time()) + 3600, **claims, "sub": sub, "aud": aud}
        return jwt.encode({"alg": "ES256", "kid": self.key.kid}, claims, self.key)

    def issue(self, grant_type, client, user, scope, expires_in, include_refresh_token, request):
        audience = request.form["resource"]
        access = self.sign(user or client.client_id, audience, scope=scope, jti=secrets.token_hex())
        token = {"access_token": access, "token_type": "Bearer", "expires_in": 3600}
        if include_refresh_token:
            token["refresh_token"] = secrets.token_urlsafe()
            issued = Issued(user=user, scope=scope, client=client)
            self.refresh_tokens[token["refresh_token"]] = issued
        return token


@contextmanager
def run_issuer():
    issuer = Issuer()
    server = make_server("127.0.0.1", 0, issuer.app, threaded=True)
    issuer.url = f"http://127.0.0.1:{server.port}"
    thread = threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01})
    thread.start()
    try:
        yield issuer
    finally:
        server.shutdown()
        thread.join()
