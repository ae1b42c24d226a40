"""One worker's tie to the others that serve the same address, through their store.

Sessions, suspended calls and running tasks stay in the worker that began them, and their ids name
it. A request that lands elsewhere goes there through a tunnel. Changes go to every worker.
"""

import logging
import os
import re
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Literal
from weakref import WeakValueDictionary

import msgspec
import trio

from .._listeners import Listener, Listeners
from .._protocol.changes import Change
from ..errors import TransportError
from .store import Store

logger = logging.getLogger("trio_mcp")
_FORMAT = 1
_ID = re.compile(r"([0-9a-f]{16})\.")
_RETRY_DELAY = 0.5
# After an outage, the others get this long to come back before their absence counts as death.
_SETTLING_TIME = 3.0
# So long may one worker be away to connect again, and so many absences are remembered.
_ABSENCE, _MAX_ABSENT = 4 * _RETRY_DELAY, 1000
_BEAT, _SILENCE = 1.0, 5.0
# Bytes that a tunnel may have on their way. Redis drops a subscriber that falls far behind.
_WINDOW = 2 * 2**20


class _Frame(msgspec.Struct, array_like=True):
    version: int
    kind: Literal["change", "open", "data", "read", "close", "beat"]
    sender: str
    tunnel: bytes
    data: bytes


_decode_change = msgspec.msgpack.Decoder(tuple[str, Change]).decode


class Tunnel:
    """Ordered messages between two workers. Both methods raise `TransportError` once it breaks."""

    def __init__(self, worker: Worker, other: str, id: bytes) -> None:
        self._worker, self.other, self.id = worker, other, id
        self.heard = trio.current_time()
        self._inbox: deque[bytes] = deque()
        self._changed = trio.lowlevel.ParkingLot()
        self._failure: str | None = None
        self._unread = self._unreported = 0

    async def send(self, data: bytes) -> None:
        while self._unread > _WINDOW and self._failure is None:
            await self._changed.park()
        if self._failure is not None:
            raise TransportError(self._failure)
        self._unread += len(data)
        await self._worker.send(self.other, "data", self.id, data)

    async def receive(self) -> bytes:
        while not self._inbox:
            if self._failure is not None:
                raise TransportError(self._failure)
            await self._changed.park()
        self._unreported += len(data := self._inbox.popleft())
        if self._unreported > _WINDOW // 2:
            count, self._unreported = self._unreported, 0
            await self._worker.send(self.other, "read", self.id, b"%d" % count)
        return data

    def close(self) -> None:
        if self._failure is None:
            self.fail("The tunnel is closed")
            self._worker.send_soon(self.other, "close", self.id)

    def fail(self, reason: str) -> None:
        self._failure = self._failure or reason
        self._worker.tunnels.pop(self.id, None)
        self._worker.tunnel_ended.unpark_all()
        self._changed.unpark_all()

    def take(self, frame: _Frame) -> None:
        self.heard = trio.current_time()
        if frame.kind == "close":
            self.fail("The other worker closed the tunnel")
        elif frame.kind == "read":
            self._unread -= int(frame.data)
        else:
            self._inbox.append(frame.data)
        self._changed.unpark_all()


class Worker:
    """This process, or rather one runtime in it. `origin` is the same for all of a server's."""

    _nursery: trio.Nursery

    def __init__(
        self,
        store: Store,
        namespace: str,
        origin: str,
        listeners: Listeners,
        tell: Callable[[Change], None],
    ) -> None:
        self.id = os.urandom(8).hex()
        self.tunnels: dict[bytes, Tunnel] = {}
        self.tunnel_ended = trio.lowlevel.ParkingLot()
        #: Serves a tunnel that another worker opened, given its first message, and closes it.
        self.on_tunnel: Callable[[Tunnel, bytes], Awaitable[None]] | None = None
        self.is_connected = False
        #: Set after the first try at the store, whether or not it was there.
        self.has_tried = trio.Event()
        self.namespace = namespace
        self._store, self._origin, self._listeners, self._tell = store, origin, listeners, tell
        self._changes = Listener()
        self._settled_at = 0.0
        self._absent_since: dict[str, float] = {}
        self._uploads = WeakValueDictionary[str, trio.Semaphore]()
        self._is_beating = False

    def new_id(self) -> str:
        """An id that names this worker, and is unguessable."""
        return f"{self.id}.{os.urandom(18).hex()}"

    def holder_of(self, id: object) -> str | None:
        """The worker that an id names, if that is another."""
        match = _ID.match(id) if isinstance(id, str) else None
        return match[1] if match and match[1] != self.id else None

    def uploads_to(self, other: str) -> trio.Semaphore:
        """Turns for requests that are sent in pieces, since each fills a window of its own."""
        return self._uploads.setdefault(other, trio.Semaphore(2))

    def announce(self, change: Change) -> None:
        self._changes.put(change)

    async def open_tunnel(self, other: str, first: bytes) -> Tunnel | None:
        """`None` if that worker is gone, in which case it has not seen `first`."""
        if not self.is_connected:
            raise TransportError("The store that the workers share is down", may_have_run=False)
        tunnel = self._add(Tunnel(self, other, os.urandom(12).hex().encode()))
        try:
            while not await self.send(other, "open", tunnel.id, first):
                if len(self._absent_since) >= _MAX_ABSENT:
                    self._absent_since.clear()
                since = self._absent_since.setdefault(other, now := trio.current_time())
                if now >= max(self._settled_at, since + _ABSENCE):
                    tunnel.fail("Nobody is there")
                    return None
                await trio.sleep(0.1)
        except BaseException:
            tunnel.close()
            raise
        self._absent_since.pop(other, None)
        return tunnel

    async def send(self, other: str, kind: str, tunnel: bytes = b"", data: bytes = b"") -> bool:
        frame = msgspec.msgpack.encode((_FORMAT, kind, self.id, tunnel, data))
        try:
            return await self._store.publish(f"{self.namespace}:workers:{other}", frame)
        except TransportError as error:
            self._give_up_tunnels(error)
            raise

    def send_soon(self, other: str, kind: str, tunnel: bytes) -> None:
        async def send() -> None:
            # It may be a last word, as when this worker stops.
            with trio.move_on_after(_BEAT, shield=True), suppress(TransportError):
                await self.send(other, kind, tunnel)

        self._nursery.start_soon(send)

    def start(self, nursery: trio.Nursery, on_return: Callable[[], Awaitable[None]]) -> None:
        """`on_return` runs whenever the store is back."""
        self._nursery = nursery
        nursery.start_soon(self._stay_subscribed, self.has_tried, on_return)
        nursery.start_soon(self._announce_changes)

    async def _stay_subscribed(
        self, tried: trio.Event, on_return: Callable[[], Awaitable[None]]
    ) -> None:
        def ready() -> None:
            self.is_connected = True
            if tried.is_set():
                logger.warning("The store is back")
                self._settled_at = trio.current_time() + _SETTLING_TIME
                self._listeners.publish_all()
                self.send_soon("all", "beat", b"")  # so that nobody goes on counting our absence
                self._nursery.start_soon(on_return)
            tried.set()

        channels = [f"{self.namespace}:workers:{name}" for name in ("all", self.id)]
        while True:
            try:
                await self._store.subscribe(channels, self._receive, ready)
            except TransportError as error:
                if self.is_connected or not tried.is_set():
                    logger.warning(
                        "Serving without the store until it is back. %s: %r", error, self._store
                    )
                self.is_connected = False
                self._give_up_tunnels(error)
            finally:
                tried.set()
            await trio.sleep(_RETRY_DELAY)

    async def _announce_changes(self) -> None:
        async for change in self._changes:
            data = msgspec.msgpack.encode((self._origin, change))
            try:
                await self.send("all", "change", data=data)
            except TransportError:
                self._changes.put(change)
                await trio.sleep(_SETTLING_TIME)

    def _receive(self, message: bytes) -> None:
        try:
            frame = msgspec.msgpack.decode(message, type=_Frame)
            if frame.version != _FORMAT:
                return
            if frame.kind == "change":
                origin, change = _decode_change(frame.data)
                # The server has told each of its own runtimes already.
                return None if origin == self._origin else self._tell(change)
        except msgspec.DecodeError:
            return
        if frame.kind == "beat":
            self._absent_since.pop(frame.sender, None)
            for id in self.tunnels.keys() & frame.data.split():
                self.tunnels[id].heard = trio.current_time()
        elif frame.kind == "open" and self.on_tunnel is not None:
            opened = self._add(Tunnel(self, frame.sender, frame.tunnel))
            self._nursery.start_soon(self.on_tunnel, opened, frame.data)
        elif tunnel := self.tunnels.get(frame.tunnel):
            tunnel.take(frame)
        elif frame.kind in ("open", "data"):
            self.send_soon(frame.sender, "close", frame.tunnel)

    def _add(self, tunnel: Tunnel) -> Tunnel:
        self.tunnels[tunnel.id] = tunnel
        if not self._is_beating:
            self._is_beating = True
            self._nursery.start_soon(self._beat)
        return tunnel

    async def _beat(self) -> None:
        """Name our tunnels to their other ends, and fail those that are no longer named to us."""
        while self.tunnels:
            await trio.sleep(_BEAT)
            for other in {tunnel.other for tunnel in self.tunnels.values()}:
                tunnels = [tunnel for tunnel in self.tunnels.values() if tunnel.other == other]
                with suppress(TransportError):
                    is_there = await self.send(other, "beat", data=b" ".join(t.id for t in tunnels))
                    is_gone = not is_there and trio.current_time() > self._settled_at
                    for tunnel in tunnels:
                        if is_gone or trio.current_time() - tunnel.heard > _SILENCE:
                            tunnel.fail("The worker that held the call is gone")
        self._is_beating = False

    def _give_up_tunnels(self, error: TransportError) -> None:
        """A frame may have been lost."""
        for tunnel in list(self.tunnels.values()):
            tunnel.fail(str(error))
