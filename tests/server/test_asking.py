"""Questions to the client in the middle of a call."""

import dataclasses
from typing import Literal

import pytest
import trio

import trio_mcp
from tests.server.wire import raw
from trio_mcp import (
    CapabilityError,
    Context,
    Elicit,
    InvalidParamsError,
    Limits,
    RemoteError,
    Roots,
    Sample,
    Server,
    ToolError,
    testing,
    types,
)

YES = {"action": "accept", "content": {"value": True}}
KEYS = ["k" * 32]
both_ways = pytest.mark.parametrize("rerun", [False, True], ids=["suspended", "rerun"])


@dataclasses.dataclass
class Order:
    size: Literal["s", "l"]
    extras: list[Literal["milk", "sugar"]]
    count: int = 1
    note: str | None = None


def confirming(rerun=False, **options):
    server, steps = Server("confirm", **options), []

    @server.tool(rerun=rerun)
    async def purge(folder: str, ctx: Context) -> str:
        steps.append("before")
        try:
            answer = await ctx.elicit(f"Empty {folder}?", bool, key="sure")
        except trio.Cancelled:
            steps.append("cancelled")
            raise
        steps.append(answer)
        return str(answer)

    return server, steps


async def test_the_body_runs_once_however_many_questions_it_asks(server, connect):
    steps = []

    @server.tool
    async def order(ctx: Context) -> str:
        steps.append("start")
        steps.append(await ctx.elicit("What?", Order))
        await ctx.progress(1)
        steps.append(await ctx.elicit("Name?", str))
        await ctx.progress(2)
        return "ordered"

    seen, answers = [], [{"size": "l", "extras": ["milk"]}, "Ann"]
    async with connect(server, answers=answers) as client:
        result = await client.call_tool("order", on_progress=lambda n, *_: seen.append(n))
    assert (result.text, seen) == ("ordered", [1, 2])
    assert steps == ["start", Order("l", ["milk"]), "Ann"]


@both_ways
@pytest.mark.parametrize("action", ["decline", "cancel"])
async def test_a_declined_question_is_never_a_yes(rerun, action):
    server, steps = confirming(rerun)
    async with raw(server) as wire:
        first = await wire.call("purge", {"folder": "a"})
        answers = {"sure": {"action": action, "content": {"value": True}}}
        await wire.call("purge", {"folder": "a"}, first, answers)
    assert steps[-1] is None


@both_ways
async def test_several_questions_share_one_round(server, connect, era, rerun):
    @server.tool(rerun=rerun)
    async def survey(ctx: Context) -> str:
        name, reply, roots = await ctx.ask(Elicit("Name?", str), Sample("Hello"), Roots())
        return f"{name} {reply.text} {roots[0].uri}"

    wire = testing.Recorder()
    options = {"on_sample": lambda params: params.messages[0].text + "!", "roots": ["file:///a"]}
    async with connect(server, answers=["Ann"], on_wire=wire, **options) as client:
        assert (await client.call_tool("survey")).text == "Ann Hello! file:///a"
    assert len(wire.find("tools/call")) == {"modern": 2, "legacy": 1}[era]


async def test_questions_from_several_tasks_each_get_their_answer(server, connect):
    @server.tool
    async def poll(ctx: Context) -> list[str]:
        answers = []

        async def ask(question):
            answers.append(f"{question}={await ctx.elicit(question, str)}")

        async with trio.open_nursery() as nursery:
            for question in "abc":
                nursery.start_soon(ask, question)
        return sorted(answers)

    async with connect(server, on_elicit=lambda p: {"value": p.message.upper()}) as client:
        assert (await client.call_tool("poll")).text == '["a=A","b=B","c=C"]'


@both_ways
async def test_prompts_and_resources_can_ask_too(server, connect, rerun):
    async def greet(ctx: Context) -> str:
        return f"Hi {await ctx.elicit('Name?', str)}"

    server.prompt(greet, rerun=rerun)
    server.resource("doc://greeting", rerun=rerun, cache_ttl=60)(greet)
    async with connect(server, answers=["Ann", "Bo", "Cy"]) as client:
        assert (await client.get_prompt("greet")).text == "Hi Ann"
        assert (await client.read_resource("doc://greeting")).text == "Hi Bo"
        assert (await client.read_resource("doc://greeting")).text == "Hi Cy"


async def test_url_elicitation(server, connect):
    @server.tool
    async def pay(ctx: Context) -> bool:
        return await ctx.elicit_url("Pay here", "https://pay.example/1")

    async with connect(server, on_elicit=lambda p: p.url.endswith("/1")) as client:
        assert (await client.call_tool("pay")).text == "true"


async def test_a_client_that_cannot_answer_is_told_what_it_lacks(connect):
    server, _ = confirming()
    async with connect(server) as client:
        with pytest.raises(CapabilityError, match="elicitation") as caught:
            await client.call_tool("purge", {"folder": "a"})
    assert (caught.value.code, list(caught.value.data["requiredCapabilities"])) == (
        -32021,
        ["elicitation"],
    )


async def test_an_answer_of_the_wrong_type_does_not_reach_the_body(connect):
    server, steps = confirming()
    async with connect(server, answers=["yes please"]) as client:
        with pytest.raises(InvalidParamsError, match="Expected `bool`"):
            await client.call_tool("purge", {"folder": "a"})
    assert steps == ["before"]


def test_a_form_cannot_be_nested():
    with pytest.raises(TypeError, match="`value`"):
        Elicit("What?", list[Order])


@both_ways
async def test_a_missing_answer_is_asked_again_and_keyed_ones_need_no_state(rerun):
    server, _ = confirming(rerun)
    async with raw(server) as wire:
        first = await wire.call("purge", {"folder": "a"})
        again = await wire.call("purge", {"folder": "a"}, first, {"other": YES})
        assert list(again["inputRequests"]) == ["sure"]
        done = await wire.call("purge", {"folder": "a"}, again, {"sure": YES, "other": YES})
        direct = await wire.call("purge", {"folder": "b"}, None, {"sure": YES})
    assert done["content"][0]["text"] == direct["content"][0]["text"] == "True"


@both_ways
async def test_state_is_bound_to_its_request_and_user_and_cannot_be_altered(rerun):
    server, steps = confirming(rerun)
    async with server.running(), raw(server, "ann") as ann, raw(server, "bob") as bob:
        first = await ann.call("purge", {"folder": "a"})
        state = first["requestState"]
        altered = [
            state[:-1],
            state + "A",
            state + "\n",
            "0" + state,
            state[:20] + "!" + state[20:],
        ]
        attempts = [(bob, "a", state), (ann, "b", state), *((ann, "a", s) for s in altered)]
        for wire, folder, sent in attempts:
            error = await wire.call(
                "purge", {"folder": folder}, {"requestState": sent}, {"sure": YES}
            )
            assert (error["code"], "requestState" in error["message"]) == (-32602, True)
        assert True not in steps
        await ann.call("purge", {"folder": "a"}, first, {"sure": YES})
    assert steps[-1] is True


async def test_spent_state_is_refused_and_the_error_names_rerun():
    server, steps = confirming()
    async with raw(server) as wire:
        first = await wire.call("purge", {"folder": "a"})
        await wire.call("purge", {"folder": "a"}, first, {"sure": YES})
        error = await wire.call("purge", {"folder": "a"}, first, {"sure": YES})
    assert "rerun=True" in error["message"]
    assert steps == ["before", True]


async def test_suspended_calls_are_capped_and_expire(autojump_clock):
    server, steps = confirming(limits=Limits(max_suspended=1, suspend_ttl=60))
    async with raw(server) as wire:
        first = await wire.call("purge", {"folder": "a"})
        assert "limit 1" in (await wire.call("purge", {"folder": "b"}))["message"]
        assert server.statistics().suspended_calls == 1
        await trio.sleep(61)
        assert server.statistics().suspended_calls == 0
        assert "expired" in (await wire.call("purge", {"folder": "a"}, first, {}))["message"]
    assert steps == ["before", "before", "cancelled", "cancelled"]


async def test_a_call_that_gave_up_on_its_question_still_delivers(server, autojump_clock):
    @server.tool
    async def patient(ctx: Context) -> str:
        with trio.move_on_after(5):
            return await ctx.elicit("Name?", str)
        return "nobody"

    async with raw(server) as wire:
        first = await wire.call("patient", {})
        await trio.sleep(10)
        assert (await wire.call("patient", {}, first, {}))["content"][0]["text"] == "nobody"


async def test_a_retry_brings_its_own_credentials(server):
    @server.tool
    async def scopes(ctx: Context) -> list[list[str]]:
        before = sorted(ctx.user.scopes)
        await ctx.elicit("Go on?", bool, key="sure")
        return [before, sorted(ctx.user.scopes)]

    old, new = (trio_mcp.User("ann", scopes={scope}) for scope in ("old", "new"))
    async with server.running(), raw(server, old) as first, raw(server, new) as second:
        result = await second.call("scopes", {}, await first.call("scopes", {}), {"sure": YES})
    assert result["structuredContent"] == {"result": [["old"], ["new"]]}


async def test_rerun_state_moves_between_servers_that_share_a_key():
    minting, _ = confirming(rerun=True, state_keys=KEYS)
    rotated, steps = confirming(rerun=True, state_keys=["n" * 32, *KEYS])
    stranger, _ = confirming(rerun=True)
    async with raw(minting) as a, raw(rotated) as b, raw(stranger) as c:
        first = await a.call("purge", {"folder": "a"})
        await b.call("purge", {"folder": "a"}, first, {"sure": YES})
        error = await c.call("purge", {"folder": "a"}, first, {"sure": YES})
    assert steps == ["before", True]
    assert "state_keys" in error["message"]


async def test_rerun_state_expires():
    server, _ = confirming(rerun=True, limits=Limits(suspend_ttl=-1))
    async with raw(server) as wire:
        first = await wire.call("purge", {"folder": "a"})
        error = await wire.call("purge", {"folder": "a"}, first, {"sure": YES})
    assert "expired" in error["message"]


async def test_a_rerun_answer_counts_only_for_the_question_it_was_given_to(server):
    counts, asked = iter([1, 500, 500]), []

    @server.tool(rerun=True)
    async def purge(ctx: Context) -> str:
        try:
            return str(await ctx.elicit(f"Delete {next(counts)} files?", bool))
        except Exception:
            return "swallowed"

    def on_elicit(params):
        asked.append(params.message)
        return {"value": "1 files" in params.message}

    async with testing.connect(server, on_elicit=on_elicit) as client:
        assert (await client.call_tool("purge")).text == "False"
    assert asked == ["Delete 1 files?", "Delete 500 files?"]


async def test_a_stateless_server_asks_only_from_rerun_functions():
    for rerun in (True, False):
        server, _ = confirming(rerun, stateless=True)
        async with testing.connect(server, answers=[True]) as client:
            if rerun:
                assert (await client.call_tool("purge", {"folder": "a"})).text == "True"
            else:
                with pytest.raises(RemoteError, match="rerun=True"):
                    await client.call_tool("purge", {"folder": "a"})


async def test_a_legacy_clients_error_is_not_taken_for_an_answer():
    server, steps = confirming()

    def on_elicit(params):
        raise trio_mcp.RPCError(-1, "The user rejected it")

    async with testing.connect(server, era="legacy", on_elicit=on_elicit) as client:
        with pytest.raises(ToolError):
            await client.call_tool("purge", {"folder": "a"})
    assert steps == ["before"]


async def test_sampling_with_tools_needs_its_own_capability(server):
    @server.tool
    async def think(ctx: Context) -> str:
        return (await ctx.sample("Hi", tools=[types.Tool("t", {"type": "object"})])).text

    async with testing.connect(server, on_sample=lambda params: "") as client:
        with pytest.raises(CapabilityError, match=r"sampling\.tools"):
            await client.call_tool("think")
