"""Mixed calls on many connections, some of which are abused meanwhile."""

import os
import signal
from collections import Counter
from contextlib import suppress

import trio

import trio_mcp
from benchmarks.harness import expect

HANG = 60
JUNK = [b"{", b"[]", b"\xc3\x28", b"[" * 5000, b'{"jsonrpc":"2.0","id":null,"method":"ping"}', b"7"]


class NoisyStream(trio.abc.Stream):
    """Puts malformed lines between the messages that it sends."""

    def __init__(self, stream, random, tally):
        self._stream, self._random, self._tally = stream, random, tally

    async def send_all(self, data):
        if self._random.random() < 0.1:
            self._tally["malformed messages"] += 1
            data += self._random.choice(JUNK) + b"\n"
        await self._stream.send_all(data)

    async def receive_some(self, max_bytes=None):
        return await self._stream.receive_some(max_bytes)

    async def wait_send_all_might_not_block(self):
        await self._stream.wait_send_all_might_not_block()

    async def aclose(self):
        await self._stream.aclose()


class Lane:
    """One client. Only where it is `abused` may a call fail, and only with `TransportError`."""

    def __init__(self, client, share, random, tally: Counter, abuse=None):
        self.client, self.share, self._abuse = client, share, abuse
        self._random, self._tally = random, tally

    async def run(self, calls):
        tokens = iter(range(calls))
        async with trio.open_nursery() as nursery:
            for _ in range(16):
                nursery.start_soon(self._work, tokens)

    async def _work(self, tokens):
        for token in tokens:
            self._tally["calls"] += 1
            with trio.fail_after(HANG):
                try:
                    if self._abuse and self._random.random() < 0.001:
                        await self._abuse(self.client, self._tally)
                    await self._maybe_cancelled(token)
                except trio_mcp.TransportError:
                    if self._abuse is None:
                        raise
                    self._tally["failed by that abuse"] += 1
                    with suppress(trio_mcp.TransportError):
                        await self.recover()

    async def recover(self):
        try:
            await self.client.ping()
        except trio_mcp.TransportError:
            await self.client.reset()

    async def _maybe_cancelled(self, token):
        if self._random.random() > 0.05:
            return await self._call(token)
        with trio.move_on_after(self._random.random() / 200) as scope:
            await self._call(token)
        self._tally["cancelled"] += scope.cancelled_caught

    async def _call(self, token):
        call, dice = self.client.call_tool, self._random.random()
        if dice < 0.75:
            tool = "add_task" if dice < 0.003 else "add"
            expect((await call(tool, {"a": token, "b": 1})).text, str(token + 1))
        elif dice < 0.80:
            text = f"é{token}" * self._random.choice([1, 10, 1000])
            expect((await call("echo", {"text": text})).text, text)
        elif dice < 0.85:
            seen = []
            result = await call(
                "count", {"steps": 3, "token": token}, on_progress=lambda *p: seen.append(p)
            )
            expect((result.text, seen), (str(token), [(n, None, str(token)) for n in (1, 2, 3)]))
        elif dice < 0.88:
            expect((await call("ask", {"token": token})).text, str(token))
        elif dice < 0.92:
            with trio.CancelScope() as scope:
                await call("hang", on_progress=lambda *_: scope.cancel())
            self._tally["cancelled"] += 1
        elif dice < 0.96:
            result = await call("fail", {"token": token}, check=False)
            expect((result.is_error, result.text), (True, str(token)))
        elif dice < 0.998:
            expect((await self.client.read_resource(f"doc://{token}")).text, str(token))
        else:
            async with self.client.listen(
                uris=[uri := f"doc://heard-{os.urandom(8).hex()}"]
            ) as changes:
                await self.client.read_resource(uri)
                expect((await anext(changes)).uri, uri)


async def kill(client, tally):
    pid = (await client.call_tool("census")).structured_content["pid"]
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
        tally["children killed"] += 1


async def disconnect(client, tally):
    tally["disconnects"] += 1
    await client.reset()
