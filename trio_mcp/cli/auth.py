"""`trio-mcp auth`: sign in to a server, sign out, and see what is stored."""

import os
import sys
import time
from functools import partial
from pathlib import Path
from typing import Annotated

import trio
import typer

from .. import auth
from .._misuse import words
from .target import Config, resolve
from .text import fail, note, one_line

app = typer.Typer(help="Sign in to servers.", no_args_is_help=True)

Target = Annotated[
    str, typer.Argument(metavar="TARGET", help="A URL, or a server's name with --config.")
]


@app.command()
def login(
    target: Target,
    config: Config = None,
    token: Annotated[
        bool, typer.Option("--token", help="Save a bearer token from a prompt or stdin.")
    ] = False,
    scope: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Ask for this scope too.")
    ] = None,
    client_id: Annotated[
        str | None,
        typer.Option(help="A registered client. Its secret, if any, is $TRIO_MCP_CLIENT_SECRET."),
    ] = None,
    issuer: Annotated[str | None, typer.Option(help="Where that client is registered.")] = None,
    client_metadata_url: Annotated[
        str | None, typer.Option(help="A client ID metadata document.")
    ] = None,
    redirect_uri: Annotated[
        str, typer.Option(help="Where the browser comes back to. Port 0 is any free one.")
    ] = "http://127.0.0.1:0/callback",
    trust: Annotated[
        list[str] | None, typer.Option(metavar="HOST", help="Allow this private host.")
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open the page, besides printing it.")] = True,
) -> None:
    """Sign in, and keep the token for later commands and programs."""
    if bool(client_id) != bool(issuer):
        raise typer.BadParameter("--client-id and --issuer go together.")
    client = None
    if client_id and issuer:
        client = auth.OAuthClient(client_id, issuer, os.environ.get("TRIO_MCP_CLIENT_SECRET"))
    if "authorization" in map(str.lower, resolve(target, config).headers):
        fail(f"{target} has an Authorization header in {config}, which is sent instead. Remove it.")
    try:
        flow = auth.OAuth(
            _url(target, config),
            partial(_show, browser),
            client=client,
            client_metadata_url=client_metadata_url,
            redirect_uri=redirect_uri,
            scopes=" ".join(scope or ()),
            store=auth.FileStore(),
            trusted_hosts=trust or (),
        )
        if token:
            trio.run(flow.save_token, _read_token())
        else:
            trio.run(flow.sign_in)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    print("The token is saved." if token else "Signed in.")
    if flow.current and (withheld := words(" ".join(scope or ())) - _scopes(flow.current)):
        note(f"The issuer did not grant: {' '.join(sorted(withheld))}")


@app.command()
def logout(target: Target, config: Config = None) -> None:
    """Forget the server's tokens, and ask their issuer to revoke them."""
    trio.run(_stored(target, config).sign_out)
    print("Signed out.")


@app.command()
def status(target: Target, config: Config = None) -> None:
    """Describe the stored credential. The exit code is 1 if there is no usable one."""
    credential = trio.run(_stored(target, config).credential)
    if credential is None:
        print("Not signed in.")
        raise typer.Exit(1)
    expires_at = credential.expires_at
    lapsed = expires_at is not None and expires_at <= time.time() and not credential.refresh_token
    print("The sign-in has expired." if lapsed else "Signed in.")
    facts = {
        "token": f"{credential.token_type}{', with refresh' if credential.refresh_token else ''}",
        "issuer": credential.issuer,
        "client": credential.client.id if credential.client else "",
        "scopes": " ".join(sorted(_scopes(credential))),
        "expires": time.ctime(expires_at) if expires_at else "",
    }
    for name, value in facts.items():
        if value:
            print(f"{name:8}{one_line(value)}")
    raise typer.Exit(int(lapsed))


def _scopes(credential: auth.Credential) -> frozenset[str]:
    return credential.scopes if credential.granted_scopes is None else credential.granted_scopes


def _url(target: str, config: Path | None) -> str:
    if not (url := resolve(target, config).url):
        raise typer.BadParameter("sign-in is for a URL. A command takes its keys from --env.")
    return url


def _stored(target: str, config: Path | None) -> auth.StoredAuth:
    try:
        return auth.StoredAuth(_url(target, config))
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def _read_token() -> str:
    if sys.stdin.isatty():
        return str(typer.prompt("Token", hide_input=True, err=True)).strip()
    return sys.stdin.buffer.read().decode("utf-8-sig").strip()


async def _show(browser: bool, url: str) -> str | None:
    """Show the page. A browser on another machine cannot call back, so take a paste as well."""
    if browser:
        await auth.open_browser(url)
    else:
        print(f"To sign in, open this page:\n\n{url}\n", file=sys.stderr)
    print("If the browser ends at a page that fails to load, paste its address.", file=sys.stderr)
    return await trio.to_thread.run_sync(_read_paste, abandon_on_cancel=True)


def _read_paste() -> str | None:
    # Unbuffered: a thread left waiting in `sys.stdin` would abort the interpreter at exit.
    with open(0, "rb", buffering=0, closefd=False) as stdin:
        for line in filter(bytes.strip, stdin):
            if b"state=" in line:
                return line.decode(errors="replace")
            note("That is not it. Paste the whole address, which has `state=` in it.")
    return None
