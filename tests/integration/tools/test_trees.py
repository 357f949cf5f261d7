"""cairnctl on prefix trees: filters, tree, usage, purge and pins, and stopped stores."""

import hashlib
import json
import select
import socket
import socketserver
import threading

import pytest
from prompts import (
    ATTENTION,
    BLOBS,
    BLOCK,
    KIB,
    MIB,
    RECURRENT,
    Prompt,
    counter,
    hybrid,
    keys,
    noise,
    put_keys,
)
from protocol import Code, SlowWriter
from servers import EXIT_FAILURE, EXIT_USAGE, Tool, run_program

SIZE = 4 * KIB


class Family:
    """Two prompts that share two blocks, with snapshots at the fork and at their ends."""

    def __init__(self, cache):
        self.cache = cache
        self.left, self.right = self.branch(1, 5), self.branch(2, 4)

    def branch(self, token, blocks):
        prompt = Prompt(self.cache, blocks)
        prompt.chain = self.cache.chain([0] * (2 * BLOCK) + [token] * ((blocks - 2) * BLOCK))
        return prompt

    def store(self):
        for prompt in (self.left, self.right):
            prompt.store(prompt.whole() + prompt.positions(RECURRENT, 2))
        return self

    def hits(self):
        return self.left.restore() // BLOCK, self.right.restore() // BLOCK


@pytest.fixture
def server(start_server):
    return start_server(ram="1MiB", disk="16MiB")


@pytest.fixture
def ctl(server):
    return Tool("cairnctl", server.address("unix"))


@pytest.fixture
def family(server, connect):
    return Family(connect(server).open(hybrid(SIZE, shards=2))).store()


def flood(cache, mebibytes):
    size = cache.layout["groups"][0]["bytes"]
    for number in range(mebibytes * MIB // (4 * size)):
        prompt = Prompt(cache, 3, f"flood {number}")
        assert cache.put(prompt.chain, [(*at, bytes(size)) for at in prompt.whole()]).ok


def test_filters_combine(ctl, family, server):
    def count(*filters):
        return len(ctl.json("keys", *filters))

    assert count() == 20
    assert (count("--group", 0), count("--shard", 1), count("--group=0", "--shard=0")) == (6, 10, 3)
    assert count("--hash", family.left.chain[1].hex()[:9].upper()) == 4
    family.cache.flush()
    assert (count("--tier", "ram"), count("--tier", "ram+disk")) == (20, 20)
    server.crash_and_restart()
    assert (count("--tier", "ram"), count("--tier", "disk")) == (0, 20)
    for option in ("--group", "--shard", "--tier", "--hash"):
        assert f'{option}: "x' in ctl.error("keys", option, "xyz", status=EXIT_USAGE)


def test_the_checksum_is_the_same_in_ram_and_on_disk_and_is_no_use(start_server, connect):
    found = []
    for sizes in ({}, {"disk": "64MiB"}):
        server = start_server(**sizes)
        ctl, cache = Tool("cairnctl", server.address("unix")), connect(server).open(BLOBS)
        assert put_keys(cache, keys(2), 2 * MIB + 5).ok
        if sizes:
            cache.flush()
        names = sorted(row["key"] for row in ctl.json("keys"))
        found.append([ctl.json("inspect", name)["checksum"] for name in names])
        assert [row["gets"] for row in ctl.json("keys")] == [0, 0]
        assert counter(cache, "gets") == 0
    assert found[0] == found[1]
    assert len(set(found[0])) == 2


def test_a_key_as_vllm_logs_it(ctl, server, connect):
    identity = {"tensor_parallel_size": 4, "pipeline_parallel_size": 2}
    client = connect(server)
    prompt = Prompt(client.open(hybrid(64, shards=4, identity=identity, name="Qwen3")), 1).store()
    digest = prompt.chain[0].hex()

    def logged(tp_rank, pp_rank, prefix=""):
        return f"{prefix}Qwen3@tp_rank:{tp_rank}@pcp0@dcp0@pp_rank:{pp_rank}@group:1@{digest}"

    for key, shard in [
        (logged(1, 0), 1),
        (logged(0, 1, "team@"), 2),
        (f"['{logged(3, 1)}',", 3),
    ]:
        found = ctl.json("inspect", key)
        assert (found["group"], found["shard"], found["hash"]) == (1, shard, digest)
    assert "miss" in ctl.error("inspect", logged(0, 2))
    assert "8 to 64 bytes" in ctl.error("inspect", logged(0, 0)[:-1], status=EXIT_USAGE)
    twin = Prompt(client.open(hybrid(64, shards=4, name="Qwen3")), 1).store()
    assert "choose with --layout" in ctl.error("inspect", logged(0, 0))
    assert ctl.json("inspect", logged(3, 0), "--layout", twin.cache.fingerprint)["shard"] == 3


def test_the_tree_shows_forks_and_snapshots(ctl, family):
    assert family.cache.put_keys([((1, 0, b"unplaced"), bytes(SIZE))]).ok
    trunk, *ends = ctl.json("tree")
    assert (trunk["start_token"], trunk["end_token"], trunk["snapshot_tokens"]) == (0, 32, [32])
    assert (trunk["objects"], trunk["last_hash"]) == (6, family.left.chain[1].hex())
    assert {(end["parent_branch"], *end["resume_tokens"]) for end in ends} == {(1, 80), (1, 64)}
    assert [len(ctl.json("tree", "--depth", depth)) for depth in (1, 2)] == [1, 3]
    (part,) = ctl.json("tree", "--from", family.left.chain[3].hex()[:12])
    assert (part["start_token"], part["end_token"]) == (48, 80)

    assert family.cache.delete([family.left.key((ATTENTION, 1, 48))]).ok
    drawn = [line[48:] for line in ctl.text("tree").splitlines()]
    assert drawn[1].endswith(", with 1 objects by bare key")
    assert drawn[2] == "`- 0..32  snapshots at 32"
    assert [line[:6] for line in drawn[3:]] == ["   |- ", "   `- "]
    assert {line[6:] for line in drawn[3:]} == {
        "32..64  snapshots at 64",
        "32..80  snapshots at 80  but no hit can end there",
    }


def test_a_tree_of_many_pages_and_levels_is_complete(start_server, connect):
    server = start_server()
    cache = connect(server).open(hybrid(8))
    spine = [hashlib.sha256(b"%d" % i).digest()[:8] for i in range(1500)]
    for depth in range(1, len(spine)):
        chain = [*spine[:depth], hashlib.sha256(spine[depth]).digest()[:8]]
        assert cache.put(chain, [(RECURRENT, 0, len(chain) * BLOCK, bytes(8))]).ok
    ctl = Tool("cairnctl", server.address("unix"))
    assert sum(branch["objects"] for branch in ctl.json("tree")) == len(spine) - 1
    assert max(map(len, ctl.text("tree").splitlines())) < 200


class CountingRelay(socketserver.ThreadingTCPServer):
    """Stands between cairnctl and a server, and counts the bytes of the replies."""

    def __init__(self, server):
        super().__init__(("127.0.0.1", 0), None)
        self.port = int(server.address("tcp").rpartition(":")[2])
        self.reply_bytes = 0

    def finish_request(self, request, client_address):
        with socket.create_connection(("127.0.0.1", self.port)) as upstream:
            while True:
                source = select.select([request, upstream], [], [])[0][0]
                if not (data := source.recv(65536)):
                    return
                self.reply_bytes += len(data) if source is upstream else 0
                (request if source is upstream else upstream).sendall(data)

    def run(self, *arguments):
        """The objects that the command reports, and the bytes that it has fetched."""
        before = self.reply_bytes
        report = Tool("cairnctl", f"tcp://127.0.0.1:{self.server_address[1]}").json(*arguments)
        return report["objects"], self.reply_bytes - before


def test_a_whole_hash_fetches_no_listing(start_server, connect, request):
    server = start_server()
    prompt = Prompt(connect(server).open(hybrid(8)), 4000)
    prompt.store(prompt.positions(RECURRENT, 1, 4000))
    relay = CountingRelay(server)
    threading.Thread(target=relay.serve_forever, args=[0.01], daemon=True).start()
    request.addfinalizer(relay.server_close)
    request.addfinalizer(relay.shutdown)
    digits = prompt.chain[-1].hex()
    objects, listing_bytes = relay.run("pin", "--layout=test", "-n", "--to", digits[:16])
    assert (objects, listing_bytes > 4000 * len(prompt.chain[-1])) == (2, True)
    for command, expected in ("pin --to", 2), ("unpin --to", 2), ("purge --yes --from", 1):
        objects, fetched = relay.run(*command.split(), digits, "--layout=test")
        assert (objects, fetched < listing_bytes / 20) == (expected, True)


def test_the_start_of_a_hash_must_name_one_boundary(ctl, server, connect):
    cache = connect(server).open(BLOBS)
    short = bytes(range(8))
    hashes = [short + b"\x10a", short + b"\x10b", short + b"\x20a", short]
    assert put_keys(cache, [(0, 0, digest) for digest in hashes], 8).ok
    pin = ["pin", "--layout=test", "--to"]
    assert ctl.json(*pin, short.hex())["to"] == short.hex()
    assert ctl.json(*pin, short.hex() + "20")["to"] == hashes[2].hex()
    assert "give more digits" in ctl.error(*pin, short.hex() + "10")
    assert "no boundary whose hash starts with" in ctl.error(*pin, short.hex() + "30")


def test_usage_by_tenant_layout_group_and_tier(ctl, family):
    family.cache.flush()
    report = ctl.json("usage")
    (tenant,), (entry,) = report["tenants"], report["layouts"]
    assert (tenant["name"], tenant["ram_bytes"], tenant["disk_bytes"]) == (
        "default",
        20 * SIZE,
        20 * SIZE,
    )
    assert [(one["kind"], one["objects"], one["disk_bytes"]) for one in entry["groups"]] == [
        ("recurrent", 6, 6 * SIZE),
        ("attention", 14, 14 * SIZE),
    ]
    assert "6    24.0 KiB    24.0 KiB         0 B    0 recurrent" in ctl.text("usage")


def test_a_purge_from_a_boundary_asks_and_stays_done(ctl, family, server):
    family.cache.flush()
    purge = ["purge", "--layout", "test", "--from", family.left.chain[2].hex()[:16]]
    assert ctl.json(*purge, "--dry-run")["objects"] == 8
    assert "since no answer came; --yes does not ask" in ctl.error(*purge)
    refusal = ctl.error(*purge, stdin=b"n\n")
    assert "Delete 8 objects (32.0 KiB) of test#" in refusal
    assert family.hits() == (5, 4)
    report = ctl.json(*purge, stdin=b"y\n")
    assert (report["result"], report["objects"], report["object_bytes"]) == ("purged", 8, 8 * SIZE)
    assert family.hits() == (2, 4)
    server.crash_and_restart()
    assert len(ctl.json("keys")) == 12
    assert "no boundary whose hash starts with" in ctl.error(*purge, "--yes")


def test_a_purge_by_key_or_of_a_whole_layout(ctl, family, server, connect):
    other = Prompt(connect(server).open(hybrid(SIZE, name="other")), 1).store()
    (row,) = ctl.json("keys", "--hash", family.left.chain[1].hex(), "--group=0", "--shard=0")
    assert "another layout" in ctl.error(
        "purge", "-y", "--from", row["key"], "--layout=other", status=EXIT_USAGE
    )
    assert ctl.json("purge", "--yes", "--from", row["key"])["objects"] == 18
    assert "--layout is missing" in ctl.error("purge", "--yes", status=EXIT_USAGE)
    assert ctl.json("purge", "--yes", "--layout", "test")["objects"] == 2
    assert other.restore() == BLOCK


def test_a_purge_from_a_boundary_voids_the_puts_under_way(ctl, server, connect):
    cache = connect(server).open(BLOBS)
    stored, late = keys(2)
    assert put_keys(cache, [stored], SIZE).ok
    with SlowWriter(server, cache, late, SIZE) as writer:
        ctl.run("purge", "--yes", "--layout", "test", "--from", stored[2].hex())
        assert writer.finish(noise(late, SIZE)) == Code.VOIDED


def test_a_purge_refuses_where_objects_by_bare_key_may_continue_the_boundary(ctl, family):
    longer = family.branch(1, 7)
    bare = longer.positions(ATTENTION, 6, 7)
    assert family.cache.put_keys([(longer.key(at), longer.content(at)) for at in bare]).ok
    for block in (3, 6):
        purge = ["purge", "--layout=test", "--from", longer.chain[block - 1].hex()]
        for option in ("--yes", "--dry-run"):
            refusal = ctl.error(*purge, option)
            assert "2 boundaries were stored by bare key" in refusal
            assert "purge the whole layout" in refusal
    assert len(ctl.json("keys")) == 24
    longer.hit_tokens()
    assert ctl.json(*purge, "--yes")["objects"] == 4


def test_a_purge_from_inside_a_block_names_the_block_before_it(ctl, server, connect):
    cache = connect(server).open({**hybrid(8), "unit_tokens": 4, "align_tokens": 4})
    prompt = Prompt(cache, 3)
    prompt.store([*prompt.whole(), (RECURRENT, 0, BLOCK + 4)])
    purge = ["purge", "--yes", "--layout=test", "--from"]
    refusal = ctl.error(*purge, prompt.chain[4].hex())
    assert f"from the block before it, {prompt.chain[3].hex()}" in refusal
    assert ctl.json(*purge, prompt.chain[3].hex())["objects"] == 5


@pytest.mark.parametrize("policy", ["tree", "lru"])
@pytest.mark.parametrize("disk", [None, "16MiB"])
def test_pins_outlast_any_traffic_until_they_are_undone(start_server, connect, policy, disk):
    server = start_server("--eviction", policy, ram="1MiB", disk=disk)
    ctl, client = Tool("cairnctl", server.address("unix")), connect(server)
    family = Family(client.open(hybrid(SIZE, shards=2))).store()
    blobs = client.open({**BLOBS, "name": "blobs"})
    assert put_keys(blobs, keys(5), SIZE).ok
    traffic = client.open(hybrid(32 * KIB, name="traffic"))
    assert ctl.json("pin", "--layout=test", "--from", family.left.chain[2].hex())["objects"] == 14
    assert ctl.json("pin", "--layout=blobs")["objects"] == 5
    if disk:
        server.crash_and_restart()
    flood(traffic, 20 if disk else 2)
    assert all(family.cache.exists([family.left.key(at) for at in family.left.whole()]))
    assert all(blobs.exists(keys(5)))
    assert client.status()["pinned_bytes"] == 19 * SIZE
    assert family.left.restore() == 5 * BLOCK

    assert ctl.json("unpin", "--layout=blobs")["objects"] == 5
    if disk:
        server.crash_and_restart()
    flood(client.open(hybrid(32 * KIB, name="more traffic")), 40 if disk else 4)
    assert not any(blobs.exists(keys(5)))


def test_an_unpin_leaves_the_prefix_that_other_pins_need(ctl, family):
    def change(command, option, prompt, block):
        boundary = prompt.chain[block - 1].hex()
        return ctl.json(command, "--layout=test", option, boundary)["objects"]

    assert ctl.json("pin", "--layout=test", "--dry-run")["objects"] == 20
    assert change("pin", "--to", family.left, 5) == 14
    assert change("pin", "--to", family.right, 4) == 6
    assert change("unpin", "--to", family.left, 5) == 8
    assert sum(row["pinned"] for row in ctl.json("keys")) == 12
    assert change("unpin", "--from", family.right, 3) == 12
    assert change("pin", "--from", family.left, 2) == 20
    assert ctl.json("purge", "--layout=test", "--yes")["objects"] == 20
    assert ctl.json("status")["pinned_objects"] == 0


@pytest.mark.parametrize("first", [("--to", 2), ("--from", 2), ("--from", 1), ()])
def test_unpinning_a_conversation_leaves_an_earlier_pin_whole(ctl, family, server, first):
    def pinned():
        return {row["key"] for row in ctl.json("keys") if row["pinned"]}

    scope = [first[0], family.left.chain[first[1] - 1].hex()] if first else []
    ctl.run("pin", "--layout=test", *scope)
    before = pinned()
    longer = family.branch(1, 7).store()
    for prompt in (family.left, longer):
        ctl.run("pin", "--layout=test", "--to", prompt.chain[-1].hex())
    server.crash_and_restart()
    assert ctl.json("unpin", "--layout=test", "--to", family.left.chain[-1].hex())["objects"] == 0
    ctl.run("unpin", "--layout=test", "--to", longer.chain[-1].hex())
    assert pinned() == before != set()
    server.crash_and_restart()
    assert pinned() == before
    assert ctl.json("unpin", "--layout=test", *scope)["objects"] == len(before)


def test_pins_are_bounded_and_all_or_nothing(start_server, connect):
    for options, sizes, limit in [
        ([], {"ram": "1MiB"}, "may take half of --ram: 512.0 KiB"),
        (["--max-entries=400"], {}, "at most 100 objects may be pinned"),
    ]:
        server = start_server(*options, **sizes)
        ctl, cache = Tool("cairnctl", server.address("unix")), connect(server).open(BLOBS)
        assert put_keys(cache, keys(129), SIZE).ok
        assert limit in ctl.error("pin", "--layout=test")
        assert ctl.json("status")["pinned_objects"] == 0


def test_the_boundaries_before_pins_count_towards_their_limit(start_server, connect):
    server = start_server("--max-entries=400")
    ctl, client = Tool("cairnctl", server.address("unix")), connect(server)
    for name, blocks in (("first", 150), ("second", 100)):
        prompt = Prompt(client.open(hybrid(8, name=name)), blocks)
        prompt.store(prompt.positions(RECURRENT, blocks))
    assert ctl.json("pin", "--layout=first")["objects"] == 1
    assert "252 entries" in ctl.error("pin", "--layout=second")
    ctl.run("unpin", "--layout=first")
    assert ctl.json("pin", "--layout=second")["objects"] == 1


def test_a_put_that_cannot_fit_beside_the_pins_is_refused_at_once(start_server, connect):
    server = start_server(ram="1MiB")
    cache = connect(server).open(BLOBS)
    assert put_keys(cache, keys(1), 512 * KIB).ok
    Tool("cairnctl", server.address("unix")).run("pin", "--layout=test")
    refused = put_keys(cache, keys(1, "large"), 512 * KIB + 1, timeout=2)
    assert refused == ["too_large"]
    assert "--ram beside its pins" in refused.reason
    assert put_keys(cache, keys(1, "large"), 512 * KIB).ok


def test_a_smaller_disk_unpins_what_it_must(start_server, connect):
    server = start_server(ram="8MiB", disk="32MiB")
    ctl, cache = Tool("cairnctl", server.address("unix")), connect(server).open(BLOBS)
    assert put_keys(cache, keys(12), MIB).ok
    assert ctl.json("pin", "--layout=test")["objects"] == 12
    assert put_keys(cache, keys(4, "more"), MIB).ok
    assert "half of --disk" in ctl.error("pin", "--layout=test")
    server.stop()
    server.disk = "16MiB"
    assert "unpinned 5 objects" in server.start().log()
    cache = connect(server).open(BLOBS)
    assert put_keys(cache, keys(20, "new"), MIB).ok
    cache.flush()
    assert sum(row["pinned"] for row in ctl.json("keys")) == 7
    assert put_keys(cache, keys(1, "large"), 8 * MIB) == ["too_large"]


def read_stopped(server, *arguments, **options):
    return run_program("cairnctl", *arguments, "--dir", server.directory, **options)


def contents_of(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_a_stopped_store_answers_as_its_server_would_and_stays_as_it_is(
    ctl, family, server, connect, tmp_path
):
    assert put_keys(connect(server).open({**BLOBS, "name": "inline"}), keys(1), 100).ok
    ctl.run("pin", "--layout=test", "--to", family.left.chain[1].hex())
    server.stop()
    server.start()
    chain = tmp_path / "chain"
    chain.write_text("\n".join(digest.hex() for digest in family.branch(1, 7).chain))
    names = [ctl.json("keys", "--layout", name)[0]["key"] for name in ("test", "inline")]
    commands = [["keys"], ["layouts"], ["tree"], ["usage"], ["misses"], ["inspect", names[0]]]
    commands += [["explain", "--layout=test", "--chain", chain]]

    def steady(report):
        rows = report if isinstance(report, list) else [report]
        return sorted(json.dumps({**row, "age_s": 0}) for row in rows)

    served = [steady(ctl.json(*command)) for command in commands]
    payloads = [ctl.run("get", name).stdout for name in names]
    server.kill()
    before = contents_of(server.directory)
    for command, expected in zip(commands, served, strict=True):
        assert steady(json.loads(read_stopped(server, "--json", *command).stdout)) == expected
    assert [read_stopped(server, "get", name).stdout for name in names] == payloads
    assert json.loads(read_stopped(server, "--json", "status").stdout)["pinned_objects"] == 6
    is_unchanged = contents_of(server.directory) == before
    assert is_unchanged

    with (server.directory / "extents-0").open("r+b") as extents:
        extents.write(bytes(20 * SIZE))
    assert b"fails its checksum" in read_stopped(server, "get", names[0], status=1).stderr

    (server.directory / "extents-0").unlink()
    assert b"dropped 20 objects" in read_stopped(server, "keys").stderr
    assert not (server.directory / "extents-0").exists()


def test_a_store_that_cannot_be_read_is_named(ctl, server, tmp_path):
    assert b"another" in read_stopped(server, "keys", status=EXIT_FAILURE).stderr
    assert "not both" in ctl.error("keys", "--dir", server.directory, status=EXIT_USAGE)
    assert "goes with --dir" in ctl.error("keys", "--extent-dir", "red", status=EXIT_USAGE)
    result = run_program("cairnctl", "keys", "--dir", tmp_path / "absent", status=EXIT_FAILURE)
    assert b"is not a Cairn store" in result.stderr
    assert not (tmp_path / "absent").exists()
