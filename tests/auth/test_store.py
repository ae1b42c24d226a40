import os
import stat

import pytest
import trio

from tests.auth.stubs import SERVER
from trio_mcp import auth
from trio_mcp.errors import AuthError


async def test_the_file_is_private(store_path):
    await auth.StoredAuth(SERVER).save_token("api-key")
    assert os.name == "nt" or stat.S_IMODE(store_path.stat().st_mode) == 0o600
    assert [path.name for path in store_path.parent.iterdir() if path.is_file()] == [
        store_path.name
    ]


async def test_writers_for_different_servers_lose_nothing():
    urls = [f"{SERVER}?tenant={n}" for n in range(8)]
    async with trio.open_nursery() as nursery:
        for url in urls:
            nursery.start_soon(auth.StoredAuth(url).save_token, url)
    assert [(await auth.StoredAuth(url).credential()).access_token for url in urls] == urls


async def test_a_file_that_an_editor_saved_reads_the_same(store_path):
    await auth.StoredAuth(SERVER).save_token("api-key")
    store_path.write_bytes(b"\xef\xbb\xbf" + store_path.read_bytes().replace(b"\n", b"\r\n"))
    assert (await auth.StoredAuth(SERVER).credential()).access_token == "api-key"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"version": 1, "servers": {"x": {"": {"access_token": "hunter2', "is damaged"),
        (b'{"version": 1, "servers": {"x": "hunter2"}}', "is damaged"),
        (b'{"version": 1, "servers": {"x": {"": {"access_token": "hunter2\\n"}}}}', "is damaged"),
        (b"\xff\xfe", "is damaged"),
        (b'{"version": 2}', "has format 2"),
    ],
)
async def test_a_damaged_file_is_reported_and_kept(net, store_path, content, message):
    store_path.parent.mkdir()
    store_path.write_bytes(content)
    flow = net.oauth()
    for action in (
        flow.sign_in,
        flow.sign_out,
        lambda: flow.save_token("x"),
        lambda: net.call(flow),
    ):
        with pytest.raises(AuthError, match=message) as caught:
            await action()
        assert str(store_path) in str(caught.value)
        assert "hunter2" not in str(caught.value)
    assert store_path.read_bytes() == content
    assert not net.shown

    net.pages[SERVER] = {}
    assert await net.call(auth.StoredAuth(SERVER)) == 200


async def test_an_empty_file_holds_no_credential(store_path):
    store_path.parent.mkdir()
    store_path.write_bytes(b"\r\n")
    assert await auth.StoredAuth(SERVER).credential() is None


async def test_a_failed_write_leaves_the_old_file(store_path, monkeypatch):
    def disk_full(handle):
        raise OSError("No space left on device")

    await auth.StoredAuth(SERVER).save_token("old")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(AuthError, match="No space left"):
        await auth.StoredAuth(SERVER).save_token("new")
    assert (await auth.StoredAuth(SERVER).credential()).access_token == "old"
    assert [path for path in store_path.parent.iterdir() if path.is_file()] == [store_path]


async def test_a_lock_that_is_never_released_is_an_error(autojump_clock):
    async with auth.FileStore().lock(SERVER):
        with pytest.raises(AuthError, match="has held"):
            await auth.StoredAuth(SERVER).save_token("api-key")
