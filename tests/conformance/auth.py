"""Configures the library for each `auth/*` scenario, as a user would from the same facts."""

import httpx

from trio_mcp import auth

CLIENT_METADATA_URL = "https://conformance-test.local/client-metadata.json"
# No proxy, no certificates to load, and no hurry: the suite starts all its clients at once.
PLAIN_LOOPBACK = {"trust_env": False, "verify": False, "timeout": None}


async def approve(url):
    """Stand in for a browser: the suite's issuers approve at once and redirect to our port."""
    async with httpx.AsyncClient(follow_redirects=True, **PLAIN_LOOPBACK) as browser:
        await browser.get(url)


def registered_client(context, url):
    """A real client knows who issued its credentials. Some scenarios do not say, so look it up."""
    issuer = context.get("issuer")
    if issuer is None:
        server = httpx.URL(url)
        document = server.join("/.well-known/oauth-protected-resource" + server.path)
        issuer = httpx.get(document, **PLAIN_LOOPBACK).json()["authorization_servers"][0]
    return auth.OAuthClient(
        context["client_id"],
        issuer,
        secret=context.get("client_secret"),
        private_key=context.get("private_key_pem"),
        algorithm=context.get("signing_algorithm"),
    )


def auth_for(scenario, context, url):
    client = registered_client(context, url) if "client_id" in context else None
    if scenario.startswith("auth/client-credentials"):
        return auth.ClientCredentials(url, client)
    if scenario == "auth/wif-jwt-bearer":
        return auth.WorkloadIdentity(url, client, context["valid_jwt"])
    if scenario == "auth/enterprise-managed-authorization":
        idp = auth.OAuthClient(context["idp_client_id"], context["idp_issuer"])
        return auth.EnterpriseManaged(url, client, idp=idp, id_token=context["idp_id_token"])
    return auth.OAuth(
        url,
        approve,
        client=client,
        client_metadata_url=CLIENT_METADATA_URL,
        store=auth.MemoryStore(),
    )
