"""What is deleted leaves the store's files, and its space is given back."""

import contextlib

from prompts import ATTENTION, KIB, MIB, Prompt, get_keys, hybrid, keys, noise, plain, put_keys
from servers import Tool, wait_until
from volumes import used_bytes

SIZES = {"table": KIB, "blob": 64 * KIB, "extent": 256 * KIB}


def files_with(directory, marks):
    found = []
    for path in directory.rglob("*"):
        with contextlib.suppress(FileNotFoundError, IsADirectoryError):
            content = path.read_bytes()
            found += [path.name] * any(mark in content for mark in marks)
    return found


def test_deleted_bytes_leave_all_files_of_idle_and_of_killed_servers(start_server, connect):
    def delete_some(kills):
        server = start_server("--disk-inline-max=128KiB", disk="256MiB")
        client = connect(server)
        caches = {size: client.open(plain(size)) for size in SIZES.values()}
        purged = client.open(plain(2 * KIB))
        marks = []
        for age in ("in-tables", "in-log"):
            for size, cache in caches.items():
                assert put_keys(cache, keys(4, age), size).ok
                marks.append(noise(keys(4, age)[1], size)[-32:])
            assert put_keys(purged, keys(1, ("purged", age)), 2 * KIB).ok
            marks.append(noise(keys(1, ("purged", age))[0], 2 * KIB)[-32:])
            if age == "in-tables":
                server.stop()
                server.start()
        prompt = Prompt(client.open(hybrid(KIB)), 4).store()
        marks += [prompt.content(one)[-32:] for one in prompt.positions(ATTENTION, 3, 4)]
        for cache in [*caches.values(), purged, prompt.cache]:
            cache.flush()
        assert all(files_with(server.directory, [mark]) for mark in marks)
        for cache in caches.values():
            assert cache.delete([keys(4, age)[1] for age in ("in-tables", "in-log")]).ok
        purged.purge()
        subtree = ("--layout", prompt.cache.fingerprint, "--from", prompt.chain[2].hex())
        Tool("cairnctl", server.address("unix")).run("purge", "--yes", *subtree)
        if kills:
            server.crash_and_restart()
        return server, caches, marks

    for server, caches, marks in [delete_some(kills) for kills in (False, True)]:
        store = server.directory
        wait_until(lambda store=store: not (store / "ERASING").exists(), "the pass has ended")
        assert files_with(store, marks) == []
        server.crash_and_restart()
        for size, cache in caches.items():
            assert get_keys(cache, keys(4, "in-tables"), size) == ["ok", "miss", "ok", "ok"]


def test_a_lower_limit_shrinks_an_idle_store(start_server, connect):
    server = start_server(disk="256MiB")
    cache = connect(server).open(plain(2 * KIB))
    assert put_keys(cache, keys(12_000), 2 * KIB).ok
    server.stop()
    assert used_bytes(server.directory) > 22 * MIB
    server.disk = "16MiB"
    server.start()
    wait_until(lambda: used_bytes(server.directory) <= 16 * MIB, "the store has shrunk")
