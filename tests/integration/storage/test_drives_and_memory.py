"""How the server uses the machine: drives, io_uring, pages, and memory beyond --ram."""

import os
import re
import shutil
from pathlib import Path

import pytest
from prompts import KIB, MIB, get_keys, group, keys, layout, plain, put_keys
from servers import EXIT_FAILURE, program, run_program, wait_until

SIZE = 256 * KIB
NODES = Path("/sys/devices/system/node")
WITHOUT_MBIND = [program("confine"), "numa"]  # as under Docker's default profile


@pytest.fixture
def drives(tmp_path):
    paths = [tmp_path / name for name in "ab"]
    for path in paths:
        path.mkdir()
    return paths


def options_for(*drives):
    return [f"--extent-dir={drive}" for drive in drives]


@pytest.fixture
def stored(start_server, connect, drives):
    """A server with 30 objects on three drives, and its cache."""
    server = start_server(*options_for(*drives), disk="64MiB")
    cache = connect(server).open(plain(SIZE))
    assert put_keys(cache, keys(30), SIZE).ok
    cache.flush()
    return server, cache


@pytest.mark.parametrize(("writer", "reader"), [("auto", "threads"), ("threads", "auto")])
def test_either_way_of_disk_io_reads_what_the_other_wrote(start_server, connect, writer, reader):
    server = start_server("--disk-io", writer, disk="256MiB")
    cache = connect(server).open(plain(11 * MIB + 5))
    assert put_keys(cache, keys(3), 11 * MIB + 5).ok
    cache.flush()
    ways = {writer: cache.client.status()["disk_io"]}
    server.options = ["--disk-io", reader]
    server.crash_and_restart()
    ways[reader] = cache.client.status()["disk_io"]
    assert get_keys(cache, keys(3), 11 * MIB + 5).ok
    assert ways["threads"] == "threads"
    if ways["auto"] != "io_uring":
        pytest.skip("io_uring is forbidden here")


def test_drives_share_the_payloads_and_may_change_places(stored, drives):
    server, cache = stored
    for drive in drives:
        assert 10 * SIZE <= (drive / "extents").stat().st_blocks * 512 < 11 * SIZE
    server.kill()
    moved = drives[0].rename(drives[0].with_name("moved"))
    server.options = options_for(drives[1], moved)
    server.start()
    assert cache.client.status()["drives"] == 3
    assert get_keys(cache, keys(30), SIZE).ok


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_lost_drive_costs_only_its_objects(stored, drives, tmp_path, is_replaced):
    server, cache = stored
    (tmp_path / "new").mkdir()
    lost = cache.client.status()["drive_list"][1]["id"]
    server.options = options_for(drives[1], *[tmp_path / "new"] * is_replaced)
    server.options.append(f"--forget-drive={lost}")
    server.crash_and_restart()
    assert "dropped 10 objects whose drive is missing" in server.log()
    assert cache.client.status()["objects"] == 20
    assert sorted(map(str, get_keys(cache, keys(30), SIZE))) == ["miss"] * 10 + ["ok"] * 20
    assert put_keys(cache, keys(30), SIZE).ok
    cache.flush()

    server.options += options_for(drives[0])
    server.crash_and_restart()
    assert (drives[0] / "extents").stat().st_blocks * 512 < SIZE
    assert get_keys(cache, keys(30), SIZE).ok


def test_extent_files_under_each_others_labels_give_no_wrong_byte(stored, drives):
    server, cache = stored
    server.kill()
    first, second = (drive / "extents" for drive in drives)
    spare = first.rename(first.with_name("spare"))
    second.rename(first)
    spare.rename(second)
    server.start()
    assert cache.client.status()["objects"] == 30
    assert get_keys(cache, keys(30), SIZE).count("ok") == 10


def test_a_directory_that_is_not_this_stores_drive_is_refused(stored, drives, tmp_path):
    server, _ = stored
    server.stop()

    def refusal(store, *paths):
        options = ["--listen=tcp://127.0.0.1:0", "--ram=1MiB", "--disk=64MiB", f"--dir={store}"]
        result = run_program("cairn-server", *options, *options_for(*paths), status=EXIT_FAILURE)
        return result.stderr.decode()

    copy = shutil.copytree(drives[0], tmp_path / "copy")
    assert "belongs to another store" in refusal(tmp_path / "other", drives[0])
    assert "No such file" in refusal(server.directory, *drives, tmp_path / "mistyped")
    assert f"is a copy of {drives[0]}" in refusal(server.directory, drives[0], copy)
    assert "is given twice" in refusal(server.directory, drives[0], drives[0])
    (copy / "DRIVE").write_text("damaged")
    assert "DRIVE file is damaged" in refusal(server.directory, copy)
    (copy / "DRIVE").unlink()
    assert "no DRIVE file" in refusal(server.directory, copy)


@pytest.mark.parametrize("pages", ["auto", "transparent", "off"])
def test_the_pool_is_faulted_in_and_serves_with_any_pages(start_server, connect, transport, pages):
    cache = connect(start_server("--huge-pages", pages)).open(plain(3 * MIB))
    assert put_keys(cache, keys(4), 3 * MIB).ok
    wait_until(lambda: cache.client.status()["ram_faulted_bytes"] == 64 * MIB, "all is faulted in")
    assert get_keys(cache, keys(4), 3 * MIB).ok
    status = cache.client.status()
    assert (status["huge_pages"] == "none") == (status["ram_huge_bytes"] == 0)
    assert status["huge_pages"] == "none" or pages in ("auto", status["huge_pages"])


def pool_bytes_by_node(server, client):
    ram_bytes = client.status()["ram_limit_bytes"]
    wait_until(lambda: client.status()["ram_faulted_bytes"] == ram_bytes, "all is faulted in")
    line = re.search(".*cairn-pool.*", Path(f"/proc/{server.process.pid}/numa_maps").read_text())[0]
    page_bytes = int(re.search(r"kernelpagesize_kB=(\d+)", line)[1]) * KIB
    return {int(node): int(count) * page_bytes for node, count in re.findall(r"N(\d+)=(\d+)", line)}


@pytest.mark.skipif(not NODES.exists(), reason="the kernel has no NUMA")
def test_a_named_node_is_reached_by_first_touch_where_mbind_is_forbidden(start_server, connect):
    server = start_server("--numa=0", prefix=WITHOUT_MBIND)
    assert "placed by first touch, on 1 of 1 NUMA nodes" in server.log()
    assert pool_bytes_by_node(server, connect(server, transport="tcp")) == {0: 64 * MIB}


@pytest.mark.rdma  # for the guest, which has such nodes
@pytest.mark.skipif(
    not (NODES / "node1/cpu1").exists() or (NODES / "has_cpu").read_text() != "0-1\n",
    reason="needs two NUMA nodes with cores, and core 1 on the second",
)
@pytest.mark.parametrize(
    ("prefix", "expected", "said"),
    [
        ([], {0: 32 * MIB, 1: 32 * MIB}, "ready"),
        (WITHOUT_MBIND, {0: 32 * MIB, 1: 32 * MIB}, "by first touch, on 2 of 2 NUMA nodes"),
        (["taskset", "-c", "1", *WITHOUT_MBIND], {1: 64 * MIB}, "on 1 of 2 NUMA nodes; for the"),
    ],
    ids=["mbind", "first-touch", "cores-of-one-node"],
)
def test_the_pool_is_spread_over_the_nodes_with_cores(
    start_server, connect, prefix, expected, said
):
    server = start_server(prefix=prefix)
    client = connect(server, transport="tcp")
    assert pool_bytes_by_node(server, client) == expected
    assert client.status()["numa_nodes"] == len(expected)
    assert said in server.log()


def test_a_boundary_with_one_object_takes_at_most_200_bytes(start_server, connect):
    server = start_server()
    process = Path(f"/proc/{server.process.pid}")
    if re.search("lib[at]san", (process / "maps").read_text()):
        pytest.skip("a sanitizer has memory of its own")
    cache = connect(server).open(layout(*[{"kind": "blob"}] * 3, group("attention", KIB)))

    def private_bytes_after(count):
        for _ in range(count // 1000):
            assert cache.put_keys([((0, 0, os.urandom(32)), b"") for _ in range(1000)]).ok
        return int(re.search(r"RssAnon:\s*(\d+)", (process / "status").read_text())[1]) * KIB

    # From this size on, the index keeps a fixed amount of memory faulted in ahead of its use.
    before = private_bytes_after(60_000)
    # The index and its table each grow by a huge page at a time.
    assert private_bytes_after(250_000) - before <= 200 * 250_000 + 4 * MIB
