"""Calls, cancellations, progress and disconnects in any order, checked against a model."""

from collections import Counter
from dataclasses import dataclass, field

import trio
from hypothesis import given, settings
from hypothesis import strategies as st

import trio_mcp
from tests.client.helpers import CANCELLED, channel_pair, settle, tasks_below
from trio_mcp.testing import Recorder

ORDERS = ("progress", "ask", "finish", "fail")


@dataclass
class Call:
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    queue: tuple = field(default_factory=lambda: trio.open_memory_channel(1000))
    orders: list = field(default_factory=list)
    progress: list = field(default_factory=list)
    outcome: str | None = None
    runs: int = 0
    is_running: bool = False
    may_break: bool = False

    @property
    def is_ordered_to_end(self):
        return bool({"finish", "fail"} & set(self.orders))


class World:
    def __init__(self, reconnects):
        self.calls, self.is_down, self.reconnects = [], False, reconnects
        self.server = trio_mcp.Server("model")
        self.server.tool(self.obey)

    async def obey(self, n: int, ctx: trio_mcp.Context) -> str:
        call, steps = self.calls[n], 0
        call.runs, call.is_running = call.runs + 1, True
        try:
            while (order := await call.queue[1].receive()) != "finish":
                if order == "fail":
                    raise trio_mcp.ToolError(f"fail {n}")
                if order == "progress":
                    await ctx.progress(steps := steps + 1, None, str(n))
                elif await ctx.elicit(str(n), str) != str(n):
                    return "somebody else's answer"
            return f"finish {n}"
        finally:
            call.is_running = False

    async def call(self, client, n):
        call = self.calls[n]
        with call.scope:
            try:
                result = await client.call_tool(
                    "obey", {"n": n}, check=False, on_progress=lambda *p: call.progress.append(p)
                )
                call.outcome = result.text
            except trio_mcp.TransportError:
                call.outcome = "broken"
        call.outcome = call.outcome or "cancelled"

    def disturb(self):
        for call in self.calls:
            call.may_break |= call.outcome is None

    def check(self):
        """Holds whenever all tasks are blocked."""
        for n, call in enumerate(self.calls):
            expected = [(i + 1, None, str(n)) for i in range(call.orders.count("progress"))]
            assert call.runs <= 1
            assert call.progress == expected[: len(call.progress)]
            if call.outcome is None:
                assert not (call.is_ordered_to_end or call.scope.cancel_called or self.is_down)
                assert call.is_running
                assert call.progress == expected
            elif call.outcome == "cancelled":
                assert call.scope.cancel_called
            elif call.outcome == "broken":
                assert call.may_break
            else:
                assert call.outcome == f"{call.orders[-1]} {n}"
                assert call.progress == expected
            # A question that crossed the close of its connection stays open until it expires.
            may_linger = self.reconnects and call.may_break and "ask" in call.orders
            assert call.outcome is None or not call.is_running or self.is_down or may_linger


async def play(data, world, client, nursery, cut):
    for _ in range(data.draw(st.integers(1, 40), label="steps")):
        live = [call for call in world.calls if call.outcome is None]
        steps = ["call"] * 8 + ["check", "check", "reset", "disconnect"]
        step = data.draw(st.sampled_from(steps + [*ORDERS, "progress", "cancel"] * 3 * bool(live)))
        if step == "call":
            world.calls.append(Call(may_break=world.is_down))
            nursery.start_soon(world.call, client, len(world.calls) - 1)
        elif step == "check":
            await settle()
            world.check()
        elif step == "reset" and not world.is_down:
            world.disturb()
            await client.reset()
        elif step == "disconnect":
            world.disturb()
            world.is_down = True
            await data.draw(st.sampled_from([client.aclose, *cut]))()
        elif step != "reset":
            call = live[data.draw(st.integers(0, len(live) - 1), label="which")]
            if step == "cancel":
                call.scope.cancel()
            elif not call.is_ordered_to_end:
                call.orders.append(step)
                call.queue[0].send_nowait(step)
        for _ in range(data.draw(st.integers(0, 6), label="passes")):
            await trio.lowlevel.checkpoint()
    await settle()
    world.check()
    for call in world.calls:
        call.scope.cancel()


@settings(max_examples=2 * settings.default.max_examples)
@given(data=st.data(), over_channel=st.booleans())
async def test_no_call_hangs_or_gets_a_wrong_answer_and_no_task_is_left(
    era, autojump_clock, data, over_channel
):
    world, wire, (ours, theirs) = World(not over_channel), Recorder(), channel_pair(1)
    options = {"era": era, "on_wire": wire, "on_elicit": lambda params: {"value": params.message}}
    with trio.fail_after(3600):
        async with trio.open_nursery() as outer:
            if over_channel:
                outer.start_soon(trio_mcp.serve_stream, world.server, theirs)
            async with (
                trio_mcp.connect(ours if over_channel else world.server, **options) as client,
                trio.open_nursery() as nursery,
            ):
                cut = [theirs.aclose, theirs.sink.aclose] if over_channel else []
                await play(data, world, client, nursery, cut)
    assert tasks_below() == []
    assert not any(call.is_running for call in world.calls)
    answers = Counter(message["id"] for message in wire.received if "method" not in message)
    assert set(answers.values()) == {1}
    assert answers.keys() <= {message.get("id") for message in wire.sent if "method" in message}
    notices = Counter(m["params"]["requestId"] for m in wire.sent if m.get("method") == CANCELLED)
    assert set(notices.values()) <= {1}
