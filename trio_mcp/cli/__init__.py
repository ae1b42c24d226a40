"""The `trio-mcp` command: parsing and printing only."""


def main() -> None:
    # Imported here, so that a server started through `cli.script` pays for none of it.
    from .app import run_app

    run_app()
