"""Two workers behind a round-robin balancer, with no stickiness."""

import json
import os
import re
import signal
import sys
from contextlib import suppress
from itertools import count

import pytest
import trio

from tests import peers
from tests.cluster.rig import WORKER, Program, Rig
from trio_mcp import (
    Change,
    MCPError,
    RedisStore,
    RemoteError,
    Server,
    TransportError,
    connect,
)


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("rig")).running() as rig:
        yield rig


@pytest.fixture
def own_rig(tmp_path):
    """For a test that kills something."""
    with Rig(tmp_path).running() as rig:
        yield rig


@pytest.fixture
def entry(request):
    return request.node.name


async def until(condition):
    """Other processes give no event to wait on. The deadline only turns a hang into a failure."""
    with trio.fail_after(60):
        while True:
            with suppress(MCPError):
                if await condition():
                    return
            await trio.sleep(0.02)


def has(rig, entry):
    return lambda: trio.to_thread.run_sync(lambda: entry in rig.entries())


async def test_modern_calls_reach_both_workers_and_never_redis(rig):
    def commands():
        calls = re.findall(r"cmdstat_(\w+):calls=(\d+)", rig.ask_redis("info", "commandstats"))
        return sum(int(n) for name, n in calls if name != "info")

    async with connect(rig.url) as client:
        before = commands()
        pids = {(await client.call_tool("pid")).text for _ in range(300)}
    assert pids == {str(worker.process.pid) for worker in rig.workers}
    assert commands() - before < 30  # An idle worker checks its subscription now and then.


@pytest.mark.parametrize("tool", ["confirm", "confirm_rerun", "confirm_task"])
async def test_answers_find_their_call(rig, era, tool, entry):
    async with connect(rig.url, era=era, on_elicit=lambda params: {"value": 2}) as client:
        assert (await client.call_tool(tool, {"entry": entry})).text == "6"
    is_rerun = (tool, era) == ("confirm_rerun", "modern")
    assert rig.entries().count(entry) == (4 if is_rerun else 1)


@pytest.mark.parametrize("tool", ["hang", "hang_task", "confirm"])
@pytest.mark.parametrize("shift", [0, 1])
async def test_a_cancellation_finds_its_call(rig, era, tool, shift, entry):
    async def stop(*_):
        for _ in range(shift):  # so that the notice lands on each worker in one of the runs
            await client.ping()
        scope.cancel()
        await trio.sleep_forever()

    async with connect(rig.url, era=era, on_elicit=stop) as client:
        with trio.CancelScope() as scope:
            await client.call_tool(tool, {"entry": entry}, on_progress=stop)
        await until(has(rig, f"{entry} cancelled"))


async def test_changes_reach_listeners_on_any_worker(rig, era):
    async with connect(rig.url, era=era) as client, client.listen(uris=["doc://a"]) as changes:
        for worker in rig.workers:
            async with connect(f"http://127.0.0.1:{worker.port}/mcp") as direct:
                await direct.call_tool("touch", {"uri": "doc://a"})
            assert await anext(changes) == Change("resource", "doc://a")


async def test_a_result_larger_than_the_buffer_of_redis_passes_between_workers(rig):
    async with connect(rig.url, era="legacy") as client:
        for _ in rig.workers:
            assert (await client.call_tool("filler", {"size": 20 * 2**20})).text == "é" * 20 * 2**20


async def test_every_record_has_a_version_and_an_expiry(rig):
    async with connect(rig.url) as client:
        await client.call_tool("pid_task")
    keys = rig.ask_redis("keys", "*").split()
    assert keys
    for key in keys:
        assert json.loads(rig.ask_redis("get", key))["version"] == 1
        assert 0 < int(rig.ask_redis("ttl", key)) <= 3600


async def test_a_finished_task_survives_its_worker_and_a_running_one_fails(own_rig):
    rig = own_rig
    async with connect(f"http://127.0.0.1:{rig.workers[0].port}/mcp") as direct:
        finished = await direct.start_tool("pid_task")
        pid = (await finished.result()).text
        running = await direct.start_tool("hang_task", {"entry": "task"})
        await until(has(rig, "task"))
    rig.workers[0].kill()
    rig.workers[0].start().wait()
    async with connect(rig.url) as client:
        for _ in rig.workers:
            assert (await client.task(finished.id).result()).text == pid
            with pytest.raises(RemoteError, match="worker that ran the task stopped"):
                await client.task(running.id).result()
    assert rig.entries() == ["task"]


@pytest.mark.parametrize("tool", ["hang", "confirm"])
@pytest.mark.parametrize("shift", [0, 1])
async def test_a_call_whose_worker_dies_fails_and_never_runs_twice(own_rig, era, tool, shift):
    rig = own_rig

    def on_elicit(params):
        rig.worker_with(params.message).kill()
        return {"value": 1}

    async with connect(rig.url, era=era, on_elicit=on_elicit) as client:
        for _ in range(shift):
            await client.ping()
        with pytest.raises(MCPError):
            await client.call_tool(
                tool,
                {"entry": "once"},
                on_progress=lambda *report: rig.worker_with(report[2]).kill(),
            )
        await until(lambda: client.call_tool("pid"))
    assert rig.entries() == ["once"]


async def test_a_listener_outlasts_a_rolling_restart(own_rig, era):
    rig = own_rig
    async with connect(rig.url, era=era) as client, client.listen(uris=["doc://a"]) as changes:
        for worker in rig.workers:
            worker.process.terminate()
            await trio.to_thread.run_sync(worker.process.wait)
            await trio.to_thread.run_sync(worker.start().wait)
        assert await anext(changes) == Change("resource", "doc://a")  # for the gap


async def test_databases_of_one_redis_keep_their_workers_apart(rig):
    staging, live = (RedisStore(f"{rig.redis_url}/{number}") for number in (1, 2))
    async with trio.open_nursery() as nursery:
        for store, channel in ((staging, "staging"), (live, "live")):
            await nursery.start(
                lambda task_status, store=store, channel=channel: store.subscribe(
                    [channel], print, task_status.started
                )
            )
        assert [await store.publish("live", b"") for store in (staging, live)] == [False, True]
        nursery.cancel_scope.cancel()


async def test_a_frozen_worker_is_taken_for_dead(own_rig):
    first, second = own_rig.workers
    async with connect(f"http://127.0.0.1:{first.port}/mcp") as direct:
        id = (await direct.start_tool("hang_task", {"entry": "task"})).id
    first.process.send_signal(signal.SIGSTOP)
    async with connect(f"http://127.0.0.1:{second.port}/mcp") as client:
        with pytest.raises(TransportError, match="worker that held the call is gone"):
            await client.task(id).status()


async def test_under_load_killing_a_worker_and_redis_repeats_nothing_and_all_recovers(own_rig):
    rig, numbers, answered = own_rig, count(), {"modern": [], "legacy": []}

    async def load(client):
        for _ in range(20_000):
            entry = f"call {next(numbers)}"
            try:
                assert (await client.call_tool("record", {"entry": entry})).text == entry
                answered[client.era].append(entry)
            except MCPError:
                await trio.sleep(0.02)

    async def more_answers(*eras):
        wanted = {era: len(answered[era]) + 50 for era in eras}
        await until(
            lambda: trio.to_thread.run_sync(
                lambda: all(len(answered[e]) >= n for e, n in wanted.items())
            )
        )

    async with (
        connect(rig.url, era="modern") as modern,
        connect(rig.url, era="legacy") as legacy,
        trio.open_nursery() as nursery,
    ):
        for client in (modern, legacy) * 4:
            nursery.start_soon(load, client)
        await more_answers("modern", "legacy")

        rig.redis.kill()
        await more_answers("modern")
        with pytest.raises(RemoteError, match="Redis"):
            await modern.call_tool("pid_task")
        rig.redis.start()
        await until(lambda: modern.call_tool("pid_task"))
        await more_answers("modern", "legacy")

        rig.worker_with((await legacy.call_tool("pid")).text).kill()
        await more_answers("modern", "legacy")
        nursery.cancel_scope.cancel()
    ran = rig.entries()
    assert len(ran) == len(set(ran))
    assert {*answered["modern"], *answered["legacy"]} <= set(ran)


async def test_a_change_made_while_redis_is_down_arrives_afterwards(own_rig):
    first, second = (f"http://127.0.0.1:{worker.port}/mcp" for worker in own_rig.workers)
    async with connect(first) as a, connect(second) as b, a.listen(uris=["doc://a"]) as changes:
        own_rig.redis.kill()
        await b.call_tool("touch", {"uri": "doc://a"})
        own_rig.redis.start()
        assert await anext(changes) == Change("resource", "doc://a")


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
async def test_forked_workers_are_replaced_and_end_with_their_parent(rig, tmp_path, ending, capfd):
    port, pids = peers.free_port(), set()
    parent = Program(port, sys.executable, WORKER, port, rig.redis_url, tmp_path / "journal", 2)

    async def meet(wanted):
        async def ask():
            async with connect(f"http://127.0.0.1:{port}/mcp") as client:
                pids.add(int((await client.call_tool("pid")).text))

        async with trio.open_nursery() as nursery:
            for _ in range(4):
                nursery.start_soon(ask)
        return len(pids) == wanted

    async def is_closed():
        try:
            await (await trio.open_tcp_stream("127.0.0.1", port)).aclose()
        except OSError:
            return True

    try:
        parent.start().wait()
        await until(lambda: meet(2))
        os.kill(min(pids), signal.SIGKILL)
        await until(lambda: meet(3))
        parent.process.send_signal(ending)
        await until(is_closed)
        assert parent.process.wait() == (0 if ending == signal.SIGTERM else -ending)
        assert capfd.readouterr().err.count(f"at http://127.0.0.1:{port}/mcp (no sign-in)\n") == 1
    finally:
        parent.kill()


def test_workers_that_share_nothing_are_refused_with_the_reason():
    with pytest.raises(ValueError, match=r"would lose sessions.*--redis.*stateless"):
        Server("alone").run(port=0, workers=2)


async def test_a_failure_of_coredis_as_the_server_stops_is_quiet(rig, monkeypatch, caplog):
    cleaned = []

    async def clean_up(self):
        cleaned.append(self)
        raise RuntimeError("closed already")

    monkeypatch.setattr("coredis.patterns.pubsub.BasePubSub._cleanup", clean_up)
    async with Server("quiet", store=RedisStore(rig.redis_url)).running() as server:
        assert server.statistics().store_connected
    assert cleaned
    assert "store" not in caplog.text


async def test_the_log_names_a_redis_that_is_down_but_not_its_password(caplog):
    port = peers.free_port()
    async with Server("lonely", store=RedisStore(f"redis://:hush@127.0.0.1:{port}")).running():
        assert f"127.0.0.1:{port}" in caplog.text
    assert "hush" not in caplog.text


def test_workers_need_a_port():
    with pytest.raises(ValueError, match="give a `port`"):
        Server("alone").run(workers=2, stateless=True)


async def test_workers_that_never_start_are_given_up():
    program = "import trio_mcp; trio_mcp.Server('a', lifespan=int, stateless=True)"
    command = [sys.executable, "-c", program + ".run(port=0, workers=2)"]
    ended = await trio.run_process(command, capture_stderr=True, check=False)
    assert (ended.returncode, b"TypeError" in ended.stderr) == (1, True)
    assert ended.stderr.endswith(b"The workers keep failing as they start\n")
