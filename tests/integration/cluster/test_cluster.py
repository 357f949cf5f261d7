"""A fixed list of servers as one cache: placement, and every call of the API across them."""

import ctypes
import json
import random
from concurrent.futures import ThreadPoolExecutor

import cairnkv
import pytest
from clusters import list_of
from prompts import (
    ATTENTION,
    BLOBS,
    BLOCK,
    KIB,
    MIB,
    RECURRENT,
    Turn,
    get_keys,
    group,
    hybrid,
    keys,
    layout,
    noise,
    put_keys,
)
from servers import LAYOUTS, PATIENCE_S, RDMA_HOST, Tool, await_gauges, run_program, wait_until

SYSTEM = "system", 12


class Cluster:
    """A cache over the members, and the same layout on each of them alone."""

    def __init__(self, fleet, members, description, **options):
        self.fleet, self.members, self.description = fleet, members, description
        self.address = list_of(members)
        self.cache = self.open(**options)
        self.alone = [fleet.connect(one.reachable_address()).open(description) for one in members]

    def open(self, **options):
        return self.fleet.connect(self.address, **options).open(self.description)

    def homes(self, prompt):
        """The members on which the prompt is whole."""
        hits = [cache.lookup(prompt.chain, hold=0).tokens for cache in self.alone]
        return [number for number, tokens in enumerate(hits) if tokens == prompt.tokens]

    def copies(self, key):
        return sum(cache.exists([key]).ok for cache in self.alone)


@pytest.fixture
def members(fleet):
    """New for each test, since placement goes by the servers' recent load."""
    return [fleet.member(transports=[one], ram="32MiB") for one in ("tcp", "unix", "tls", "tcp")]


@pytest.fixture
def cluster_of(fleet, members):
    return lambda description: Cluster(fleet, members, description)


@pytest.fixture
def cluster(cluster_of):
    return cluster_of(hybrid(KIB, shards=2))


def chats(cache, count, blocks=3):
    prompts = [Turn(cache, SYSTEM, (number, blocks)) for number in range(count)]
    for prompt in prompts:
        prompt.serve()
    return prompts


def test_prompts_with_one_head_spread_and_each_is_whole_on_one_server(cluster):
    prompts = [Turn(cluster.cache, SYSTEM, (number, 3)) for number in range(80)]
    assert [prompt.serve() for prompt in prompts] == [0] + [12 * BLOCK] * 79
    homes = [cluster.homes(prompt) for prompt in prompts]
    assert {len(one) for one in homes} == {1}
    assert max(homes.count([number]) for number in range(4)) <= 1.4 * 20
    assert [prompt.restore() for prompt in prompts] == [15 * BLOCK] * 80


def test_a_conversation_stays_where_it_began_and_copies_nothing(cluster):
    parts = [(turn, 2**turn) for turn in range(6)]
    for count in range(1, 7):
        turn = Turn(cluster.cache, *parts[:count])
        assert turn.serve() == turn.tokens - parts[count - 1][1] * BLOCK
    assert sum(any(cache.keys()) for cache in cluster.alone) == 1


def test_blocks_beyond_the_hit_that_an_engine_leaves_out_follow_it_to_a_new_home(cluster):
    for number in range(30):
        prompt = Turn(cluster.cache, SYSTEM, (number, 20))
        with cluster.cache.lookup(prompt.chain) as hit:
            assert (hit.tokens, hit.attention_tokens) == (0, 12 * BLOCK if number else 0)
        prompt.store([one for one in prompt.whole() if one[2] > hit.attention_tokens])
        assert prompt.restore() == prompt.tokens
    assert cluster.copies(prompt.key((ATTENTION, 1, BLOCK))) == 4


def test_ranks_that_write_in_chunks_at_their_own_pace_meet_on_one_server(fleet):
    # Without TLS: on a busy machine, hundreds of handshakes take longer than an arbiter remembers
    # where a prompt was sent, and the prompt may then be split.
    members = [fleet.member(transports=[one], ram="32MiB") for one in ("tcp", "unix") * 2]
    cluster = Cluster(fleet, members, hybrid(KIB, shards=4))
    chats(cluster.cache, 3)
    prompts = [Turn(cluster.cache, SYSTEM, (f"race {number}", 12)) for number in range(30)]

    def write(rank):
        cache = cluster.open()
        puts = []
        for prompt in random.Random(rank // 2).sample(prompts, len(prompts)):
            for end in 16, 20, 24:
                ours = [
                    (*one, prompt.content(one))
                    for one in prompt.after((end - 4) * BLOCK)
                    if one[1] == rank and one[2] <= end * BLOCK
                ]
                puts.append(cache.start().put(prompt.chain[:end], ours))
        return all(put.result().ok for put in puts)

    with ThreadPoolExecutor(4) as ranks:
        assert all(ranks.map(write, range(4)))
    assert [prompt.restore() for prompt in prompts] == [24 * BLOCK] * 30
    assert len({cluster.homes(prompt)[0] for prompt in prompts}) > 1


def test_a_head_with_windows_tails_and_large_objects_is_copied_whole(cluster_of):
    groups = [
        group("recurrent", MIB),
        {**group("attention", 256 * KIB), "block_tokens": 2 * BLOCK},
        group("window", KIB, window_tokens=3 * BLOCK),
    ]
    cluster = cluster_of(layout(*groups, align_tokens=BLOCK))
    for number in range(8):
        prompt = Turn(cluster.cache, ("head", 5), (number, 6))
        hit_tokens = prompt.restore()
        assert hit_tokens == (5 * BLOCK if number else 0)
        wanted = [(0, 0, 5), (0, 0, 11), *((1, 0, end) for end in (2, 4, 5, 6, 8, 10, 11))]
        wanted += [(2, 0, end) for end in range(1, 12)]
        prompt.store([(g, s, end * BLOCK) for g, s, end in wanted if end * BLOCK > hit_tokens])
        (home,) = cluster.homes(prompt)
        assert cluster.alone[home].lookup(prompt.chain[:5], hold=0).tokens == 5 * BLOCK
        assert prompt.restore() == prompt.tokens
    assert cluster.copies(prompt.key((0, 0, 5 * BLOCK))) > 1


def test_what_was_put_with_a_chain_is_found_and_deleted_by_bare_key(cluster):
    prompts = chats(cluster.cache, 20)
    head = prompts[0].key((ATTENTION, 0, BLOCK))
    wanted = [head] + [prompt.key((RECURRENT, 1, prompt.tokens)) for prompt in prompts]
    assert cluster.copies(head) == 4
    assert get_keys(cluster.cache, wanted, KIB).ok
    assert [one.end_token for one in cluster.cache.stat(wanted)] == [BLOCK] + [15 * BLOCK] * 20
    again = cluster.cache.put_keys([(key, bytes(KIB)) for key in wanted])
    assert (again.ok, again.moved_bytes) == (True, 0)
    assert cluster.cache.delete([*wanted, *keys(1)]) == ["ok"] * 21 + ["miss"]
    assert not any(map(cluster.copies, wanted))


def test_bare_keys_spread_by_their_hash_and_are_found_with_a_chain(cluster):
    prompt = Turn(cluster.cache, ("bare", 100))
    positions = prompt.positions(ATTENTION)
    assert put_keys(cluster.cache, list(map(prompt.key, positions)), KIB).ok
    assert all(20 <= len(list(cache.keys())) <= 80 for cache in cluster.alone)
    buffers = [bytearray(KIB) for _ in positions]
    objects = [(*where, into) for where, into in zip(positions, buffers, strict=True)]
    assert cluster.cache.get(prompt.chain, objects).ok
    assert buffers == list(map(prompt.content, positions))


def test_refusals_are_those_of_one_server(cluster):
    prompt = Turn(cluster.cache, SYSTEM)
    objects = [(1, 0, BLOCK, bytearray(1)), (1, 0, 3, bytearray(KIB)), (9, 0, BLOCK, bytearray(1))]
    objects.append((1, 0, 99 * BLOCK, bytearray(KIB)))
    for call in "put", "get":
        ours, theirs = (
            getattr(cache, call)(prompt.chain, objects)
            for cache in (cluster.cache, cluster.alone[0])
        )
        assert (ours, ours.reason) == (theirs, theirs.reason)
        assert ours == ["wrong_size", "wrong_position", "wrong_key", "wrong_position"]
    assert cluster.cache.put_keys([((0, 0, b"short"), bytes(KIB))]) == ["wrong_key"]
    assert cluster.cache.put([], objects[:1]) == ["wrong_position"]
    assert cluster.cache.lookup([]).tokens == 0
    assert cluster.cache.put_keys([]) == cluster.cache.delete([]) == []
    undeclared = layout(group("attention"), name="undeclared")
    cluster.cache.client.open(undeclared, {(0, 0): 1})
    with pytest.raises(cairnkv.Error, match="bad_layout"):
        cluster.cache.client.open(undeclared, {(0, 0): 2})
    with pytest.raises(cairnkv.Error, match="no_disk"):
        cluster.cache.flush()


def test_a_lookup_leaves_one_hold_and_one_count_and_any_client_releases_it(cluster):
    client = cluster.cache.client
    prompt = chats(cluster.cache, 20)[-1]
    hit = cluster.cache.lookup(prompt.chain)
    await_gauges(client, holds=1)
    assert all(one.held for one in cluster.cache.stat(hit.objects, chain=prompt.chain))
    cluster.open().release_hold(hit.hold)
    assert client.status()["holds"] == 0
    assert client.status()["counters"]["lookups"] == 21
    head = [(ATTENTION, 0, BLOCK)]
    assert cluster.cache.exists(head, chain=prompt.chain, hold=60).ok
    assert cluster.cache.stat(head, chain=prompt.chain)[0].held
    assert cluster.cache.release([prompt.key(head[0])]).ok
    assert not cluster.cache.stat(head, chain=prompt.chain)[0].held


def test_waits_end_wherever_the_objects_arrive(cluster_of):
    cluster, blobs = cluster_of(hybrid(KIB)), cluster_of(BLOBS)
    patience = 3 * PATIENCE_S
    prompts = [Turn(cluster.cache, SYSTEM, (number, 3)) for number in range(12)]
    lookups = [cluster.cache.start().lookup(one.chain, wait=patience) for one in prompts]
    last_key = prompts[-1].key(prompts[-1].whole()[0])
    by_key = cluster.cache.start().stat([last_key], wait=patience)
    stats = blobs.cache.start().stat(keys(40), wait=patience)
    assert cluster.cache.client.own_status()["waiting_calls"] == 13
    chats(cluster.open(), 12)
    assert put_keys(blobs.open(), keys(39), 10).ok
    assert [lookup.result(PATIENCE_S).tokens for lookup in lookups] == [15 * BLOCK] * 12
    assert by_key.result(PATIENCE_S)[0].ok
    assert not stats.done()
    assert put_keys(blobs.open(), keys(40), 10).ok
    assert all(stats.result(PATIENCE_S))
    await_gauges(cluster.cache.client, waiters=0)


def test_a_wait_ends_with_its_time_a_cancel_or_its_client(cluster):
    chain = Turn(cluster.cache, SYSTEM).chain
    assert cluster.cache.lookup(chain, wait=0.05).tokens == 0
    with pytest.raises(cairnkv.Error, match="timeout"):
        cluster.cache.lookup(chain, wait=60, timeout=0.05)
    cancelled = cluster.cache.start("one").lookup(chain, wait=600)
    assert cluster.cache.start("one").lookup(chain, wait=600) is cancelled
    closed = cluster.cache.start().lookup(chain, wait=600)
    assert cancelled.cancel()
    assert cancelled.wait(PATIENCE_S)
    cluster.cache.client.close()
    assert cancelled.status == closed.status == "cancelled"


def test_a_purge_that_one_member_refuses_deletes_nothing_on_the_others(fleet):
    members = fleet.members(3)
    cache = fleet.connect(list_of(members)).open(hybrid(KIB))
    prompts = [Turn(cache, (number, 2)).store() for number in range(6)]
    assert put_keys(cache, keys(1), KIB).ok
    ctl = Tool("cairnctl", list_of(members))
    for prompt in prompts:
        purge = ["purge", "--yes", "--layout=test", "--from", prompt.chain[0].hex()]
        assert "stored by bare key" in ctl.error(*purge)
        assert prompt.restore() == prompt.tokens


def test_a_purge_voids_queued_puts_and_a_delete_beats_the_copying_of_heads(cluster):
    prompts = [Turn(cluster.cache, (number, 2)) for number in range(200)]
    work = [(one.chain, [(*at, one.content(at)) for at in one.whole()]) for one in prompts]
    puts = [cluster.cache.start().put(*arguments) for arguments in work]
    cluster.cache.purge()
    assert {status for put in puts for status in put.result()} <= {"ok", "voided"}
    assert not list(cluster.cache.keys())
    deleter = cluster.open()
    for attempt in range(20):
        head = Turn(cluster.cache, (("head", attempt), 4))
        forks = [Turn(cluster.cache, *head.parts, (number, 4)) for number in range(8)]
        forks[0].serve()
        work = [(f.chain, [(*at, f.content(at)) for at in f.after(head.tokens)]) for f in forks]
        puts = [cluster.cache.start().put(*arguments) for arguments in work]
        doomed = head.key((ATTENTION, 0, BLOCK))
        assert deleter.delete([doomed]).ok
        assert all(put.result().ok for put in puts)
        assert cluster.copies(doomed) == 0


def test_a_dead_server_costs_its_share_and_a_delete_says_so(fleet):
    cluster = Cluster(fleet, fleet.members(3, disk="32MiB"), hybrid(KIB))
    prompts = chats(cluster.cache, 24)
    survivors = [prompt for prompt in prompts if cluster.homes(prompt) != [0]]
    cluster.members[0].kill()
    assert [prompt for prompt in prompts if prompt.restore() == prompt.tokens] == survivors
    lost = next(prompt for prompt in prompts if prompt not in survivors)
    assert get_keys(cluster.cache, [lost.key(lost.whole()[0])], KIB) == ["miss"]
    assert lost.serve() == 12 * BLOCK
    assert lost.restore() == lost.tokens
    assert put_keys(cluster.cache, keys(30), KIB).ok
    assert get_keys(cluster.cache, keys(30), KIB).ok
    with pytest.raises(cairnkv.Error, match=r"incomplete: 1 of 3 .*refused"):
        cluster.cache.delete(keys(30))
    assert not any(cluster.cache.exists(keys(30)))
    for member in cluster.members[1:]:
        member.kill()
    with pytest.raises(cairnkv.Error, match=r"unavailable.*refused"):
        lost.restore()
    with pytest.raises(cairnkv.Error, match="unavailable"):
        fleet.connect(cluster.address)


def test_a_frozen_server_does_not_take_the_others_hits_with_it(fleet):
    cluster = Cluster(fleet, fleet.members(3), hybrid(KIB), timeout=4)
    prompts = chats(cluster.cache, 12)
    survivors = [prompt for prompt in prompts if cluster.homes(prompt) != [0]]
    cluster.members[0].freeze()
    assert [prompt for prompt in prompts if prompt.restore() == prompt.tokens] == survivors
    fresh = Turn(cluster.cache, ("fresh", 4)).store()
    assert fresh.restore() == fresh.tokens
    with pytest.raises(cairnkv.Error, match="incomplete"):
        cluster.cache.delete(keys(1))
    cluster.members[0].thaw()
    wait_until(lambda: all(one.restore() == one.tokens for one in prompts), "all hits are back")


def test_a_large_cluster_asks_some_for_a_prompt_and_all_for_a_stray_key(fleet):
    cluster = Cluster(fleet, fleet.members(26, ram="4MiB"), hybrid(KIB))
    engine = cluster.open()
    Turn(engine, SYSTEM, ("probe", 60)).hit_tokens()
    assert engine.client.own_status()["idle_links"] <= 12 + 3  # those of the open, and 3 anchors
    prompts = [Turn(cluster.cache, SYSTEM, (number, 30)) for number in range(20)]
    for prompt in prompts:
        prompt.serve()
        longer = Turn(engine, *prompt.parts, ("next turn", 40))
        assert longer.serve() == prompt.tokens
        assert longer.restore() == longer.tokens
    assert len({cluster.homes(prompt)[0] for prompt in prompts}) > 5
    strays = [prompt.key(prompt.whole()[0]) for prompt in prompts]
    waiting = engine.start().exists(keys(60), wait=3 * PATIENCE_S)
    assert put_keys(cluster.cache, keys(60), KIB).ok
    assert waiting.result(PATIENCE_S).ok
    assert get_keys(engine, strays + keys(60), KIB).ok
    assert engine.delete(strays).ok
    assert not any(map(cluster.copies, strays))


def test_cairnctl_covers_the_whole_cluster(fleet, tmp_path):
    cluster = Cluster(fleet, fleet.members(3, disk="32MiB"), hybrid(KIB))
    ctl = Tool("cairnctl", cluster.address)
    prompts = chats(cluster.cache, 15)
    unique = 12 + 1 + 15 * 4
    stored = sum(len(list(cache.keys())) for cache in cluster.alone)
    assert stored == unique + 2 * 13
    listed = [one["key"] for one in ctl.json("keys")]
    assert len(set(listed)) == len(listed) == unique
    status = ctl.json("status")
    assert (status["objects"], status["ram_limit_bytes"]) == (stored, 3 * 64 * MIB)
    assert (status["members"], status["members_up"], status["layouts"]) == (3, 3, 1)
    assert sum(one["status"]["objects"] for one in ctl.json("members")) == stored
    assert [one["objects"] for one in ctl.json("layouts")] == [stored]
    usage = ctl.json("usage")
    assert usage["tenants"][0]["objects"] == stored
    assert [one["group"] for one in usage["layouts"][0]["groups"]] == [0, 1]
    assert len(ctl.json("tree")) == 1 + 15
    misses = ctl.json("misses")
    assert (misses["lookups"], len(misses["recent"])) == (15, 15)
    sample = json.loads(ctl.text("--json", "top", "--count=1", "--interval=0.05"))
    assert sample["tiers"]["ram"]["limit_bytes"] == 3 * 64 * MIB
    assert sample["hit_rate"]["tokens_since_start"] == pytest.approx(14 * 12 / (15 * 15))
    assert ctl.json("flush")[0]["result"] == "flushed"
    assert all(one.on_disk for cache in cluster.alone for one in cache.keys())

    chain_file = tmp_path / "chain"
    for number, prompt in enumerate(prompts[:6]):
        chain_file.write_text("\n".join(one.hex() for one in prompt.chain))
        explain = "explain", "--layout=test", "--chain", chain_file
        assert ctl.json(*explain)["hit_tokens"] == prompt.tokens
        boundary = "--layout=test", "--from", prompt.chain[12].hex()
        assert ctl.json("pin", *boundary)["objects"] >= 4
        assert ctl.json("unpin", *boundary)["objects"] >= 4
        assert ctl.json("purge", "--dry-run", *boundary)["objects"] == 4
        assert ctl.json("purge", "--yes", *boundary)["objects"] == 4
        assert ctl.json(*explain)["cause"] == "deleted"
        assert prompt.hit_tokens() == 12 * BLOCK
        assert ctl.json("misses")["lost_tokens"]["deleted"] == (number + 1) * 3 * BLOCK

    cluster.members[0].kill()
    assert ctl.run("keys").stderr.count(b" is left out: ") == 1
    assert "unreachable" in ctl.text("members")
    assert "1 of 3 members could not be reached" in ctl.error("purge", "--layout=test", "--yes")
    cluster.members[0].start()
    assert ctl.json("purge", "--layout=test", "--yes")["objects"] > 0
    assert ctl.json("keys") == []


@pytest.mark.rdma
def test_members_are_reached_by_rdma_with_memory_that_is_registered_once(fleet):
    members = [fleet.member(transports=[one]) for one in ("rdma", "rdma", "tcp")]
    # The third refuses RDMA, as one on another fabric would fail to connect.
    client = fleet.connect(list_of(members).replace("tcp://", "rdma://"))
    cache = client.open(BLOBS)
    memory = (ctypes.c_char * (30 * KIB))()
    places = [(ctypes.addressof(memory) + i * KIB, KIB) for i in range(30)]
    client.register(ctypes.addressof(memory), len(memory))
    assert put_keys(cache, keys(30), KIB).ok
    assert cache.get_keys(zip(keys(30), places, strict=True)).ok
    assert memory.raw == b"".join(noise(key, KIB) for key in keys(30))
    assert sorted(one["data_path"] for one in client.members()) == ["rdma", "rdma", "stream"]
    assert "not registered" not in client.explain_path(places[0]).reason
    client.unregister(ctypes.addressof(memory))


@pytest.mark.skipif(bool(RDMA_HOST), reason="this host has a NIC")
def test_a_client_without_a_card_takes_tcp_to_members_that_offer_rdma(fleet, members):
    # To such a client an rdma:// listener is a TCP one.
    address = list_of([members[0], members[3]]).replace("tcp://", "rdma://")
    cache = fleet.connect(address).open(layout({"kind": "blob"}, name="no NIC"))
    assert put_keys(cache, keys(10), KIB).ok
    assert cache.client.data_path == "stream"


def write_trace(path, head_blocks):
    """Conversations of a few turns, side by side, after one system prompt."""
    generator = random.Random(1)
    turns = []
    for chat in range(1500):
        ids, start = list(range(head_blocks)), generator.random()
        for turn in range(generator.randint(1, 4)):
            ids = ids + [(chat + 1) * 1000 + len(ids) + i for i in range(generator.randint(4, 12))]
            turns.append((start + turn / 50, {"input_length": len(ids) * 512 + 1, "hash_ids": ids}))
    path.write_text("".join(json.dumps(one) + "\n" for _, one in sorted(turns, key=lambda t: t[0])))


@pytest.mark.parametrize(("servers", "head_blocks"), [(4, 40), (256, 1)])
def test_the_simulation_shows_balance_moved_data_and_fan_out(tmp_path, servers, head_blocks):
    write_trace(tmp_path / "trace", head_blocks)
    options = [f"--servers={servers}", f"--ram={64 * MIB // servers}", "--interval=8", "--json"]
    options += ["--layout", LAYOUTS / "trace-small.json"]
    # It only computes, which takes long with sanitizers on a busy machine.
    ran = run_program("cairn-bench", "spread", tmp_path / "trace", *options, patience_s=300)
    spread = json.loads(ran.stdout)
    assert spread["token_hit_rate"] > spread["token_hit_rate_of_one_server"] - 0.1
    assert spread["most_held"] <= 1.2
    assert spread["most_served"] <= (1.4 if servers == 4 else 4)
    assert 4 <= spread["most_fan_out"] <= 12
    assert spread["lost_to_join"] <= 3 / servers
    assert 0 < spread["lost_to_leave"] <= 3 / servers
    assert spread["keys_moved_by_join"] == pytest.approx(1 / (servers + 1), rel=0.2)


def test_hot_forks_balance_a_simulated_cluster_with_one_system_prompt(tmp_path):
    write_trace(tmp_path / "trace", 0)
    options = [
        "--servers=64",
        "--ram=2MiB",
        "--system-prompt=20000",
        "--copies=2",
        "--limit=500",
        "--json",
    ]
    options += [tmp_path / "trace", "--layout", LAYOUTS / "trace-small.json"]
    before, after = (
        json.loads(run_program("cairn-bench", "spread", *options, *more, patience_s=300).stdout)
        for more in (["--no-hot-forks"], [])
    )
    assert (before["most_served"] > 6, after["most_served"] <= 3) == (True, True)
    assert after["token_hit_rate"] >= before["token_hit_rate"]
    assert after["second_round_share"] > before["second_round_share"] == 0
    assert after["most_lookup_share"] == 1


def test_a_simulated_cluster_without_hits_loses_none(tmp_path):
    request = {"input_length": 64 * 512 + 1, "hash_ids": list(range(64))}
    (tmp_path / "trace").write_text(json.dumps(request))
    options = ["--ram=64KiB", "--interval=64", "--json", "--layout", LAYOUTS / "trace-small.json"]
    spread = json.loads(run_program("cairn-bench", "spread", tmp_path / "trace", *options).stdout)
    assert spread["lost_to_join"] == spread["lost_to_leave"] == 0
