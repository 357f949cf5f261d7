"""What is deleted leaves the store's files, and its space is given back."""

import contextlib
import signal
import time

import cairnkv
from prompts import (
    ATTENTION,
    BLOBS,
    KIB,
    MIB,
    Prompt,
    counter,
    get_keys,
    hybrid,
    keys,
    noise,
    plain,
    put_keys,
)
from servers import Tool, await_gauges, wait_until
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


def test_expired_bytes_and_a_purged_salts_leave_all_files(start_server, connect, tmp_path):
    """Those of evicted objects too, which stay in RocksDB when the index has forgotten them."""
    auth_file, secret = tmp_path / "auth.ini", tmp_path / "secret"
    secret.write_text("secret" * 4)
    auth_file.write_text(f"[secret all]\nsecret = {secret.read_text()}\nrole = admin\n")
    options = "--disk-inline-max=128KiB", "--max-entries=32", f"--auth-file={auth_file}"

    def store_old_and_young(**origin):
        server = start_server(*options, disk="256MiB")
        cache, marks = connect(server, secret_file=secret).open(BLOBS), []
        for name, size in [*((number, KIB) for number in range(20)), *SIZES.items()]:
            assert put_keys(cache, keys(1, name), size, **origin).ok
            cache.flush()
            marks.append(noise(keys(1, name)[0], size)[-32:])
        assert put_keys(cache, keys(1, "young"), KIB).ok
        cache.flush()
        assert counter(cache, "index_evictions") > 0
        assert all(files_with(server.directory, [mark]) for mark in marks)
        return server, cache, marks

    salted = store_old_and_young(tag=cairnkv.salt_tag("alice"))
    salted[1].client.purge_salts(["alice"])
    restarted, running = (store_old_and_young(stored_at_s=int(time.time()) - 7200) for _ in "12")
    restarted[0].options.append("--max-age=1h")
    restarted[0].crash_and_restart()
    auth_file.write_text(auth_file.read_text() + "[tenant default]\nmax-age = 1h\n")
    running[0].process.send_signal(signal.SIGHUP)
    for server, cache, marks in (salted, restarted, running):
        store = server.directory
        await_gauges(cache.client, objects=1)
        cache.flush()
        wait_until(lambda store=store: not (store / "ERASING").exists(), "the pass has ended")
        assert files_with(store, marks) == []
        assert get_keys(cache, keys(1, "young"), KIB).ok


def test_a_lower_limit_shrinks_an_idle_store(start_server, connect):
    server = start_server(disk="256MiB")
    cache = connect(server).open(plain(2 * KIB))
    assert put_keys(cache, keys(12_000), 2 * KIB).ok
    server.stop()
    assert used_bytes(server.directory) > 22 * MIB
    server.disk = "16MiB"
    server.start()
    wait_until(lambda: used_bytes(server.directory) <= 16 * MIB, "the store has shrunk")
