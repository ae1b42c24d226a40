"""A server that keeps notes in memory. Try `trio-mcp inspect examples/notes.py`."""

import trio_mcp

server = trio_mcp.Server("notes", version="1.0", instructions="Keep each note short.")
notes: dict[str, str] = {}


@server.tool
async def save(name: str, text: str) -> str:
    """Save a note."""
    notes[name] = text
    server.resource_updated(f"notes://{name}")
    return f"Saved {name}."


@server.tool(read_only=True)
async def load(name: str) -> str:
    """Return a note's text."""
    if name not in notes:
        raise trio_mcp.ToolError(f"There is no note {name!r}.")
    return notes[name]


@server.tool(destructive=True)
async def erase(name: str) -> str:
    """Erase a note."""
    return "Erased." if notes.pop(name, None) is not None else "There was no such note."


@server.resource("notes://{name}")
async def note(name: str) -> str | None:
    return notes.get(name)


@server.prompt
async def summarize(name: str) -> str:
    """Ask for a summary of a note."""
    return f"Summarize this note:\n{await load(name)}"


if __name__ == "__main__":
    server.run()
