"""One drive of several is absent, fails, hangs or fills, and the others go on."""

import contextlib
import os
import re
import shutil

import pytest
from campaigns import full_only, in_full
from prompts import BLOCK, KIB, MIB, Prompt, counter, get_keys, hybrid, keys, plain, put_keys
from servers import EXIT_FAILURE, Server, Tool, run_program, wait_until
from service import HTTP, fetch
from volumes import Btrfs, Ext4, Tmpfs, fill

SIZE = 64 * KIB


def states(client):
    return [drive["state"] for drive in client.status()["drive_list"]]


def await_states(client, *wanted):
    wait_until(lambda: states(client) == list(wanted), f"the drives are {wanted}")


def restart(server):
    server.stop()
    server.start()


@pytest.fixture
def drive(tmp_path):
    (tmp_path / "drive").mkdir()
    return tmp_path / "drive"


@pytest.fixture
def server(start_server, drive):
    return start_server(HTTP, f"--extent-dir={drive}", ram="4MiB", disk="64MiB")


def unmount(drive):
    """Leaves what an unmount does."""
    drive.rename(drive.with_name("away"))
    drive.mkdir()


def mount(drive):
    if drive.exists():
        drive.rmdir()  # which fails if the server has written there
    drive.with_name("away").rename(drive)


@pytest.mark.parametrize("how", ["empty", "missing", "left-out"])
def test_the_objects_of_an_absent_drive_miss_until_it_is_back(server, connect, drive, how):
    client = connect(server)
    cache, other = client.open(hybrid(SIZE)), client.open(plain(SIZE))
    old = Prompt(cache, 4, name="old").store()
    assert put_keys(other, keys(8), SIZE).ok
    server.stop()
    unmount(drive)
    if how == "missing":
        drive.rmdir()
    options = list(server.options)
    server.options = options[:-1] if how == "left-out" else options
    server.start()
    assert states(client) == ["ok", "unavailable"]
    assert old.restore() < 4 * BLOCK
    assert get_keys(other, keys(8), SIZE) == other.exists(keys(8))
    assert other.exists(keys(8)).count("miss") == 4
    assert other.delete(keys(8)[:2]).ok
    new = Prompt(cache, 4, name="new").store()
    cache.flush()
    server.crash_and_restart()
    assert new.restore() == 4 * BLOCK

    mount(drive)
    if how == "left-out":
        server.options = options
        restart(server)
    await_states(client, "ok", "ok")
    assert (old.restore(), new.restore()) == (4 * BLOCK, 4 * BLOCK)
    assert get_keys(other, keys(8), SIZE) == ["miss"] * 2 + ["ok"] * 6
    assert counter(cache, "damaged_objects") == 0


def test_a_purge_reaches_an_absent_drive_when_it_is_back(server, connect, drive):
    client = connect(server)
    cache = client.open(plain(SIZE))
    assert put_keys(cache, keys(8), SIZE).ok
    server.stop()
    unmount(drive)
    server.start()
    assert cache.purge() == 8
    cache.flush()
    mount(drive)
    await_states(client, "ok", "ok")
    assert not any((drive / "extents").read_bytes())
    assert cache.exists(keys(8)) == ["miss"] * 8


def test_a_put_stores_an_unavailable_object_anew_and_keeps_its_pin(server, connect, drive):
    client = connect(server)
    prompt = Prompt(client.open(hybrid(SIZE)), 4).store()
    ctl = Tool("cairnctl", server.address("unix"))
    pin = ("--layout", prompt.cache.fingerprint, "--to", prompt.chain[-1].hex())
    ctl.run("pin", *pin)
    pinned = client.status()["pinned_objects"]
    server.stop()
    unmount(drive)
    server.start()
    prompt.store().cache.flush()
    server.crash_and_restart()
    assert prompt.restore() == 4 * BLOCK
    assert client.status()["pinned_objects"] == pinned > 0
    ctl.run("unpin", *pin)
    assert client.status()["pinned_objects"] == 0


def test_a_drive_that_is_given_up_can_be_replaced(server, connect, drive):
    client = connect(server)
    cache = client.open(plain(SIZE))
    assert put_keys(cache, keys(8), SIZE).ok
    forget = f"--forget-drive={client.status()['drive_list'][1]['id']}"
    server.stop()
    options = ["--listen=tcp://127.0.0.1:0", "--ram=1MiB", "--disk=64MiB", f"--extent-dir={drive}"]
    for more, said in [(forget, "which is there"), ("--forget-drive=nvme1", "takes a drive's id")]:
        store = f"--dir={server.directory}"
        refusal = run_program("cairn-server", *options, store, more, status=EXIT_FAILURE)
        assert said in refusal.stderr.decode()
    shutil.rmtree(drive)
    drive.mkdir()
    server.start()
    assert forget.replace("=", " ") in server.log()
    server.options.append(forget)
    for _ in range(2):  # the option does no harm if it stays
        restart(server)
        assert states(client) == ["ok", "ok"]
        assert client.status()["objects"] == 4
    assert put_keys(cache, keys(8), SIZE).ok
    restart(server)
    assert client.status()["drive_list"][1]["used_bytes"] > 0
    assert get_keys(cache, keys(8), SIZE).ok


def test_no_store_is_made_in_the_empty_mount_point_of_the_first_drive(server, drive, tmp_path):
    server.stop()
    (tmp_path / "empty").mkdir()
    options = ["--listen=tcp://127.0.0.1:0", "--ram=1MiB", "--disk=64MiB", f"--extent-dir={drive}"]
    result = run_program("cairn-server", *options, f"--dir={tmp_path}/empty", status=EXIT_FAILURE)
    assert "mount the drive of --dir" in result.stderr.decode()
    assert list((tmp_path / "empty").iterdir()) == []


@contextlib.contextmanager
def server_on(volume, *options, **sizes):
    with contextlib.closing(Server(HTTP, *options, **sizes)) as server:
        (volume.path / "drive").mkdir()
        server.options.append(f"--extent-dir={volume.path / 'drive'}")
        yield server.start()


@pytest.mark.parametrize(
    ("fault", "found_by"),
    [("shut_down", "write"), in_full("shut_down", "read"), ("detach", "write")],
)
def test_the_other_drives_go_on_while_one_fails(connect, fault, found_by):
    with (
        contextlib.closing(Ext4("64M")) as volume,
        server_on(volume, ram="4MiB", disk="64MiB") as server,
    ):
        client = connect(server)
        cache = client.open(hybrid(SIZE))
        other = client.open(plain(SIZE))
        old = Prompt(cache, 4, name="old").store()
        assert put_keys(other, keys(2), SIZE).ok
        restart(server)
        used = client.status()["drive_list"][1]["used_bytes"]
        getattr(volume, fault)()
        if found_by == "read":
            assert not get_keys(other, keys(2), SIZE).ok
        new = Prompt(cache, 4, name="new").store()
        cache.flush()
        assert states(client) == ["ok", "unavailable"]
        assert client.status()["disk"] == "ok"
        assert old.restore() < 4 * BLOCK
        assert f"drive 1 ({volume.path}/drive, id" in server.log()
        unavailable = re.findall(r'_unavailable{drive="(\d)"} 1', fetch(server, "/metrics")[1])
        assert unavailable == ["1"]

        wait_until(volume.remount, "the server has let go of the drive")
        await_states(client, "ok", "ok")
        assert old.restore() == 4 * BLOCK
        assert get_keys(other, keys(2), SIZE).ok
        assert client.status()["drive_list"][1]["used_bytes"] == used
        assert put_keys(other, keys(2, "later"), SIZE).ok
        other.flush()
        assert client.status()["drive_list"][1]["used_bytes"] == used + SIZE
        server.crash_and_restart()
        assert (old.restore(), new.restore()) == (4 * BLOCK, 4 * BLOCK)
        assert counter(cache, "damaged_objects") == 0


@pytest.mark.parametrize("io", ["auto", in_full("threads")])
def test_the_other_drives_go_on_while_one_hangs(connect, io):
    options = ("--drive-timeout=2", f"--disk-io={io}")
    with (
        contextlib.closing(Ext4("64M")) as volume,
        server_on(volume, *options, ram="4MiB", disk="64MiB") as server,
    ):
        client = connect(server)
        cache = client.open(plain(SIZE))
        assert put_keys(cache, keys(8, "old"), SIZE).ok
        cache.flush()
        with volume.frozen():
            new = store_flushed(cache, "new", 6)
            assert cache.delete(keys(8, "old")[:2]).ok
            assert states(client) == ["ok", "unavailable"]
            assert "has not answered for 2 s" in server.log()
            assert all(get_keys(cache, batch, SIZE).ok for batch in new)
        await_states(client, "ok", "ok")
        pages = (volume.path / "drive" / "extents").read_bytes()
        written = sum(any(pages[at : at + SIZE]) for at in range(0, len(pages), SIZE))
        assert written == 3, "the late writes and the deleted object are erased"
        server.crash_and_restart()
        assert get_keys(cache, keys(8, "old"), SIZE) == ["miss"] * 2 + ["ok"] * 6
        assert all(get_keys(cache, batch, SIZE).ok for batch in new)


def store_flushed(cache, name, count):
    """Each batch has 1 MiB."""
    batches = [keys(MIB // SIZE, (name, i)) for i in range(count)]
    for batch in batches:
        assert put_keys(cache, batch, SIZE).ok
        cache.flush()
    return batches


@pytest.mark.parametrize("kind", [Tmpfs, in_full(Ext4)])
def test_the_server_evicts_to_fit_its_file_system_and_grows_again(connect, kind):
    with (
        contextlib.closing(kind("32M")) as volume,
        contextlib.closing(Server(HTTP, ram="2MiB", disk="16MiB")) as server,
    ):
        server.directory = volume.path / "store"
        client = connect(server.start())
        cache = client.open(plain(SIZE))
        store_flushed(cache, "old", 8)
        fill(volume.path / "other")
        newest = store_flushed(cache, "new", 8)[-1]
        assert states(client) == ["full"]
        assert client.status()["disk_usable_bytes"] < 9 * MIB
        assert "is full, so the server evicts to fit" in server.log()
        assert 'cairn_drive_full{drive="0"} 1' in fetch(server, "/metrics")[1]
        server.crash_and_restart()
        assert get_keys(cache, newest, SIZE).ok

        (volume.path / "other").unlink()
        wait_until(lambda: client.status()["disk_usable_bytes"] == 16 * MIB, "it has seen the room")
        store_flushed(cache, "later", 8)
        assert states(client) == ["ok"]
        assert client.status()["disk_bytes"] > 12 * MIB


@pytest.mark.parametrize("kind", [in_full(Btrfs)])
def test_the_server_does_not_evict_for_space_that_a_snapshot_keeps(connect, kind):
    with (
        contextlib.closing(kind("512M")) as volume,
        contextlib.closing(Server(ram="8MiB", disk="256MiB")) as server,
    ):
        server.directory = volume.path / "store"
        client = connect(server.start())
        cache = client.open(plain(SIZE))
        store_flushed(cache, "old", 128)
        volume.btrfs("subvolume snapshot . snapshot")
        with (volume.path / "other").open("wb") as other:
            while (excess := shutil.disk_usage(volume.path).free - 12 * MIB) > 0:
                os.posix_fallocate(other.fileno(), os.fstat(other.fileno()).st_size, excess)
                volume.btrfs("filesystem sync .")  # which may bring deferred frees
        assert put_keys(cache, keys(16, "new"), SIZE).ok
        for tries in range(1, 9):
            wait_until(lambda tries=tries: counter(cache, "disk_errors") >= tries, f"try {tries}")
        assert "has not given back the space" in server.log()
        assert 80 * MIB < client.status()["disk_bytes"] < 128 * MIB

        volume.btrfs("subvolume delete --commit-after snapshot")
        volume.btrfs("subvolume sync .")
        volume.btrfs("filesystem sync .")
        wait_until(lambda: client.status()["unwritten_objects"] == 0, "it writes again")
        assert client.status()["disk_bytes"] > 80 * MIB


def test_the_other_drives_take_what_a_full_one_cannot(connect):
    with (
        contextlib.closing(Tmpfs("16M")) as volume,
        server_on(volume, ram="2MiB", disk="16MiB") as server,
    ):
        client = connect(server)
        cache = client.open(plain(SIZE))
        batches = store_flushed(cache, "old", 2)
        fill(volume.path / "other")
        batches += store_flushed(cache, "new", 10)
        await_states(client, "ok", "full")
        server.crash_and_restart()
        assert all(get_keys(cache, batch, SIZE).ok for batch in batches)


@full_only
def test_a_small_first_drive_does_not_limit_the_tier(connect, drive):
    with (
        contextlib.closing(Tmpfs("16M")) as volume,
        contextlib.closing(Server(f"--extent-dir={drive}", ram="4MiB", disk="64MiB")) as server,
    ):
        server.directory = volume.path / "store"
        client = connect(server.start())
        cache = client.open(plain(SIZE))
        batches = store_flushed(cache, "fill", 48)
        await_states(client, "full", "ok")
        server.crash_and_restart()
        assert all(get_keys(cache, batch, SIZE).ok for batch in batches)
