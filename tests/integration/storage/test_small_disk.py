"""Restarts, a full disk and failing writes, on a real file system that is little over --disk."""

import contextlib
import resource

import pytest
from campaigns import in_full
from prompts import BLOCK, KIB, MIB, Prompt, counter, get_keys, hybrid, keys, plain, put_keys
from servers import Server, await_gauges, flushes, wait_until
from volumes import Ext4, Tmpfs, fill, used_bytes

INLINE, EXTENT = 2 * KIB, 64 * KIB
OTHER_CASES = [in_full(Tmpfs, EXTENT), in_full(Ext4, INLINE), in_full(Ext4, EXTENT)]
CASES = pytest.mark.parametrize(("kind", "size"), [(Tmpfs, INLINE), *OTHER_CASES])
LIMIT = 16 * MIB


@pytest.fixture
def volume(kind):
    with contextlib.closing(kind("32M")) as mounted:
        yield mounted


@pytest.fixture
def server(volume):
    with contextlib.closing(Server(ram="2MiB", disk=str(LIMIT))) as started:
        started.directory = volume.path / "store"
        yield started.start()


@pytest.mark.parametrize("kind", [Tmpfs, in_full(Ext4)])
def test_use_matches_the_disk_and_keeps_the_limit_over_five_fills_and_kills(server, connect):
    for run in range(5):
        client = connect(server)
        cache = client.open(plain(MIB // 2))
        wanted = keys(32 if run == 0 else 12, run)
        assert cache.put_keys([(one, bytes([run]) * (MIB // 2)) for one in wanted]).ok
        prompt = Prompt(client.open(hybrid(20_000)), 4, name=str(run)).store()
        cache.flush()
        prompt.cache.flush()
        server.crash_and_restart()
        assert prompt.restore() == 4 * BLOCK
        reported, used = client.status()["disk_bytes"], used_bytes(server.directory)
        assert LIMIT * 3 // 4 < used <= LIMIT
        assert abs(used - reported) <= LIMIT // 16


@contextlib.contextmanager
def outlasting(fault, server, cache, size):
    """The server goes on as a RAM cache during the fault, and writes again after it."""
    before, during, after = keys(8, "before"), keys(3 * MIB // max(size, 4 * KIB)), keys(8, "after")
    assert put_keys(cache, before, size).ok
    cache.flush()
    with fault:
        assert put_keys(cache, during, size).ok  # more than the RAM, so none of it is pinned
        assert not flushes(cache)
        errors = counter(cache, "disk_errors")
        wait_until(
            lambda: not flushes(cache) and counter(cache, "disk_errors") > errors,
            "it has tried again",
        )
        assert get_keys(cache, during[-8:], size).ok
        yield before
    wait_until(lambda: flushes(cache), "the disk works again")
    assert put_keys(cache, after, size).ok
    cache.flush()
    await_gauges(cache.client, unwritten_objects=0, claims=0)
    server.crash_and_restart()
    assert get_keys(cache, before + after, size).ok


@contextlib.contextmanager
def filled(volume):
    fill(volume.path / "other")
    yield
    (volume.path / "other").unlink()


@CASES
def test_gets_go_on_while_something_else_fills_the_file_system(volume, server, connect, size):
    cache = connect(server).open(plain(size))
    with outlasting(filled(volume), server, cache, size) as flushed:
        assert get_keys(cache, flushed, size).ok


@contextlib.contextmanager
def failing_writes(server):
    """Unlike a full disk, the server cannot see this coming."""
    usual = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (0, usual[1]))
    yield
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, usual)


@CASES
def test_failing_writes_pin_no_ram_and_lose_nothing_flushed(server, connect, size):
    cache = connect(server).open(plain(size))
    with outlasting(failing_writes(server), server, cache, size):
        # Each try opens RocksDB anew, which then cannot write its own files either.
        errors = counter(cache, "disk_errors")
        wait_until(lambda: counter(cache, "disk_errors") > errors, "it has tried once more")
