"""One run of a client command: its connection, its signals, and its two output streams."""

import signal
import sys
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Any

import msgspec
import trio
import typer
lazy from rich.progress import Progress

from .. import codec, types
from .._concurrency import open_nursery
from .._protocol.schema_walk import is_deeper
from ..client.connect import connect
from ..client.options import Options
from ..pool.config import Entry
from . import forms
from .text import fail, note, one_line, opener, safe, show_wire
lazy from .tables import progress_bar


class Terminal:
    """Results go to stdout. All else goes to stderr, so that scripts can read them."""

    def __init__(self, era: str, as_json: bool, wire: bool, output: Path | None = None) -> None:
        if as_json and output:
            raise typer.BadParameter("choose one of --json and --output.")
        self.as_json, self._wire, self._output = as_json, wire, output
        self.options: Options = {"era": era, "on_elicit": self._elicit, "on_log": self._log}
        if wire:
            self.options["on_wire"] = show_wire
        self._bar: Progress | None = None
        self._asking = trio.Lock()

    def run(self, function: Callable[..., Awaitable[None]], *args: Any) -> None:
        """The first Ctrl-C or SIGTERM cancels, which tells the server. A second ends at once."""
        received = 0

        async def on_signal(scope: trio.CancelScope, task_status: trio.TaskStatus[None]) -> None:
            nonlocal received
            with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
                task_status.started()
                received = await anext(signals)
            scope.cancel()

        async def main() -> None:
            async with open_nursery() as nursery:
                await nursery.start(on_signal, nursery.cancel_scope)
                await function(*args)
                nursery.cancel_scope.cancel()

        try:
            trio.run(main)
        finally:
            self._hide_progress()
        if received:
            raise typer.Exit(128 + received)

    def visit(self, entry: Entry, action: Callable[..., Awaitable[None]], *args: Any) -> None:
        async def connected() -> None:
            async with connect(opener(entry, self._wire), **self.options) as client:
                await action(self, client, *args)

        self.run(connected)

    def print(self, text: object) -> None:
        self._hide_progress()
        print(shown := safe(text), end="" if shown.endswith("\n") else "\n", flush=True)

    def print_json(self, value: object) -> None:
        data = codec.encode(value)
        # Indentation grows with the square of the depth.
        is_deep = data.count(b"[") + data.count(b"{") > 200 and is_deeper(codec.parse(data), 200)
        self.print((data if is_deep else msgspec.json.format(data)).decode())

    def print_content(self, blocks: Iterable[Any]) -> None:
        blocks = [b.resource if isinstance(b, types.EmbeddedResource) else b for b in blocks]
        if self._output is not None:
            return self._save(blocks, self._output)
        for block in blocks:
            if (text := getattr(block, "text", None)) is not None:
                self.print(text)
            elif hasattr(block, "to_bytes"):
                kind, size = block.mime_type or "binary", len(_bytes(block))
                self.print(f"[{kind}, {size:,} bytes: get it with --output FILE or --json]")
            elif isinstance(block, types.ResourceLink):
                self.print(f"[link: {block.uri}]")
            else:
                self.print_json(block)

    def _save(self, blocks: list[Any], path: Path) -> None:
        """Text around one image or file is its caption, and is printed."""
        files = [block for block in blocks if hasattr(block, "to_bytes")] or blocks
        if len(files) != 1 or not (hasattr(files[0], "to_bytes") or hasattr(files[0], "text")):
            self.print_json(blocks)
            fail("--output needs one text or file, so the content was printed as JSON instead.")
        self._output = None
        self.print_content(block for block in blocks if block is not files[0])
        try:
            path.write_bytes(_bytes(files[0]))
        except OSError as error:
            self.print_json(files[0])
            fail(f"cannot write {path}: {error.strerror}. The content was printed instead.")

    def progress(self, progress: float, total: float | None, message: str | None) -> None:
        if not sys.stderr.isatty() or self._wire:
            return note(f"[{progress:g}{f'/{total:g}' if total else ''}] {one_line(message or '')}")
        if self._asking.locked():
            return
        if self._bar is None:
            self._bar = progress_bar()
        [task] = self._bar.task_ids
        self._bar.update(task, completed=progress, total=total, description=one_line(message or ""))

    def _hide_progress(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None

    def _log(self, params: types.LoggingMessageNotificationParams) -> None:
        data = params.data if isinstance(params.data, str) else codec.encode(params.data).decode()
        note(f"[{params.level}] {one_line(data)}")

    async def _elicit(self, params: types.ElicitRequestParams) -> types.JSONObject | bool | None:
        async with self._asking:
            self._hide_progress()
            return await forms.ask(params)


def _bytes(block: Any) -> bytes:
    try:
        return bytes(block.to_bytes() if hasattr(block, "to_bytes") else block.text.encode())
    except ValueError:
        fail("the server's binary content is not valid base64. See it with --json.")
