"""Prompts with one system prompt, in a cluster too large for a client to ask every member."""

import collections
import itertools
import json
import struct
import threading

import pytest
from campaigns import full_only
from clusters import Fleet, list_of
from prompts import BLOBS, BLOCK, KIB, Turn, hybrid, keys, put_keys
from protocol import HEADER, Code, RawClient, string
from relays import Relay
from release import ReleasedMember, run_released_python
from servers import PATIENCE_S, Tool

SERVERS = 26  # more than those in which every chain has 12 candidates
HEAD_BLOCKS = 12
ASSIGN, HOT_FORKS = 41, 53
LAYOUT = hybrid(KIB, shards=2)


@pytest.fixture(scope="module")
def members():
    with Fleet() as fleet:
        yield fleet.members(SERVERS, ram="8MiB")


@pytest.fixture
def new_cache(fleet, members):
    return lambda: fleet.connect(list_of(members)).open(LAYOUT)


@pytest.fixture
def home_of(fleet, members):
    alone = {one: fleet.connect(one.reachable_address()).open(LAYOUT) for one in members}

    def find(prompt):
        hits = {one: cache.lookup(prompt.chain, hold=0).tokens for one, cache in alone.items()}
        (home,) = (one for one, tokens in hits.items() if tokens == prompt.tokens)
        return home

    return find


def chat(cache, system, name):
    return Turn(cache, (system, HEAD_BLOCKS), (name, 3))


def chats(cache, system, names):
    prompts = [chat(cache, system, name) for name in names]
    for prompt in prompts:
        prompt.serve()
    return prompts


def make_busy(fleet, member):
    """So that prompts leave it when they can, whatever earlier tests have done to the others."""
    assert put_keys(fleet.connect(member.reachable_address()).open(BLOBS), keys(500), 4 * KIB).ok


def is_found(cache, prompt):
    return Turn(cache, *prompt.parts).restore() == prompt.tokens


def exchange_forks(member, prompt, *tokens, layout=LAYOUT, expect=Code.OK):
    chain = struct.pack("<BI", len(prompt.chain[0]), len(prompt.chain)) + b"".join(prompt.chain)
    news = string(struct.pack(f"<{len(tokens)}I", *tokens))
    with RawClient(member.reachable_address()) as client:
        reply = client.ask(HOT_FORKS, client.open(layout) + news + chain, expect=expect)
    return reply.string()


def test_they_spread_and_every_call_of_a_new_client_finds_them(
    members, new_cache, home_of, tmp_path
):
    prompts = chats(new_cache(), "spread", range(80))
    homes = list(map(home_of, prompts))
    assert max(collections.Counter(homes).values()) <= 12
    moved = next(
        one for one, home in zip(prompts[::-1], homes[::-1], strict=True) if home != homes[0]
    )
    cache = new_cache()
    assert all(is_found(cache, one) for one in prompts)
    assert Turn(cache, *moved.parts, ("next turn", 40)).serve() == moved.tokens

    worker = new_cache()
    assert worker.get(moved.chain, [(*one, bytearray(KIB)) for one in moved.whole()]).ok
    assert worker.client.own_status()["idle_links"] <= 12 + 2 + 3 + 2  # and not every member

    (tmp_path / "chain").write_text("\n".join(one.hex() for one in moved.chain))
    ctl = Tool("cairnctl", list_of(members))
    explained = ctl.json("explain", "--layout=test", "--chain", tmp_path / "chain")
    assert explained["hit_tokens"] == moved.tokens


def test_a_hot_fork_outlasts_the_server_that_found_it(fleet, new_cache, home_of):
    prompts = chats(new_cache(), "outlasts", ["first"])
    finder = home_of(prompts[0])
    make_busy(fleet, finder)
    prompts += chats(new_cache(), "outlasts", range(19))
    others = [one for one in prompts if home_of(one) != finder]
    assert len(others) >= 8
    finder.kill()
    try:
        assert is_found(new_cache(), others[0])
        placed = chats(new_cache(), "outlasts", ["while it is down"])
    finally:
        finder.start()
    assert all(is_found(new_cache(), one) for one in placed + others[:3])
    assert exchange_forks(finder, prompts[0]) == b""
    chats(new_cache(), "outlasts", ["once it is back"])
    assert exchange_forks(finder, prompts[0]) == struct.pack("<I", HEAD_BLOCKS * BLOCK)


def test_a_wait_that_began_before_the_fork_was_hot_ends_with_the_put(fleet, new_cache, home_of):
    writer, reader = new_cache(), new_cache()
    (first,) = chats(writer, "wait", ["first"])
    make_busy(fleet, home_of(first))
    awaited = [chat(writer, "wait", f"awaited {number}") for number in range(4)]
    waits = [reader.start().lookup(one.chain, wait=3 * PATIENCE_S) for one in awaited]
    chats(writer, "wait", range(10))
    for prompt in awaited:
        prompt.serve()
    assert [one.result(PATIENCE_S).tokens for one in waits] == [first.tokens] * 4
    assert home_of(first) not in map(home_of, awaited)


def test_a_rank_that_probed_before_the_fork_was_hot_follows_one_that_probed_after(
    fleet, members, home_of
):
    arbiter, *others = members
    relay = fleet.own(Relay(arbiter.reachable_address))
    early, late = (
        fleet.connect(f"{relay.address},{list_of(others)}").open(LAYOUT) for _ in range(2)
    )
    is_held, may_go = threading.Event(), threading.Event()
    fleet.callback(may_go.set)

    def hold_first_proposal(data):
        if (
            len(data) >= HEADER.size
            and HEADER.unpack_from(data)[1] == ASSIGN
            and not is_held.is_set()
        ):
            is_held.set()
            may_go.wait()

    def put_shard(cache, prompt, shard):
        own = [one for one in prompt.after(HEAD_BLOCKS * BLOCK) if one[1] == shard]
        return cache.start().put(prompt.chain, [(*one, prompt.content(one)) for one in own])

    alone = fleet.connect(arbiter.reachable_address()).open(LAYOUT)
    make_busy(fleet, arbiter)
    for system in itertools.count():
        (first,) = chats(late, system, ["first"])
        if alone.lookup(first.chain, hold=0).tokens > 0:
            break
    prompt = chat(late, system, "by two ranks")
    relay.on_request = hold_first_proposal
    held = put_shard(early, prompt, 0)
    assert is_held.wait(PATIENCE_S)
    chats(late, system, range(10))
    may_go_after = put_shard(late, prompt, 1).result()
    may_go.set()
    assert (may_go_after.ok, held.result().ok) == (True, True)
    assert is_found(late, prompt)
    assert home_of(prompt) != arbiter


@pytest.mark.parametrize("tokens", [[0], [BLOCK + 1], [16 * BLOCK], [BLOCK] * 5])
def test_a_fork_that_is_no_boundary_of_the_chain_is_refused(fleet, members, tokens):
    prompt = chat(fleet.connect(members[0].reachable_address()).open(LAYOUT), "wrong", "fork")
    assert b"boundaries" in exchange_forks(members[0], prompt, *tokens, expect=Code.INVALID)
    assert exchange_forks(members[0], prompt) == b""
    exchange_forks(members[0], prompt, BLOCK, layout=BLOBS, expect=Code.INVALID)


def test_one_tenants_hot_fork_moves_no_prompt_of_another(fleet, tmp_path):
    with (tmp_path / "auth.ini").open("w") as auth:
        for name in "red", "blue":
            (tmp_path / name).write_text(name * 8)
            auth.write(f"[secret {name}]\nsecret = {name * 8}\nrole = write\ntenant = {name}\n")
    address = list_of(fleet.members(13, f"--auth-file={auth.name}", ram="4MiB"))

    def servers_used(tenant, count):
        cache = fleet.connect(address, secret_file=tmp_path / tenant).open(LAYOUT)
        chats(cache, "system", range(count))
        alone = (fleet.connect(one, secret_file=tmp_path / tenant) for one in address.split(","))
        return sum(any(one.open(LAYOUT).keys()) for one in alone)

    assert servers_used("red", 20) > 1
    assert servers_used("blue", 7) == 1


def serve_with_release(address, *prompts):
    """Has a new client of 0.1 serve prompts with these parts. Returns their hits, in blocks."""
    code = """
        import cairnkv, json, sys
        from prompts import BLOCK, KIB, Turn, hybrid
        assert cairnkv.__version__.startswith("0.1")
        with cairnkv.connect(sys.argv[1]) as client:
            cache = client.open(hybrid(KIB, shards=2))
            print([Turn(cache, *parts).serve() // BLOCK for parts in json.loads(sys.argv[2])])
    """
    return json.loads(run_released_python(code, address, json.dumps(prompts)))


@full_only
@pytest.mark.parametrize("released_servers", [0, SERVERS // 2, SERVERS])
def test_clients_of_release_0_1_work_beside_new_ones(fleet, released_servers):
    members = [fleet.own(ReleasedMember(ram="8MiB")).start() for _ in range(released_servers)]
    members += fleet.members(SERVERS - released_servers, ram="8MiB")
    address, whole = list_of(members), HEAD_BLOCKS + 3
    cache = fleet.connect(address).open(LAYOUT)
    earlier, later = ([chat(cache, "system", n).parts for n in range(k, k + 20)] for k in (0, 20))

    assert serve_with_release(address, *earlier) == [0] + [HEAD_BLOCKS] * 19
    placed = [one.parts for one in chats(cache, "system", range(40, 60))]
    assert serve_with_release(address, *later) == [HEAD_BLOCKS] * 20
    assert serve_with_release(address, *earlier, *later) == [whole] * 40
    cache = fleet.connect(address).open(LAYOUT)
    assert {Turn(cache, *parts).restore() for parts in earlier + placed + later} == {whole * BLOCK}

    # An old client stores again what it does not find, and a new one finds the longer copy.
    longer = [(*parts, ("next turn", 2)) for parts in placed]
    hits = serve_with_release(address, *longer)
    if released_servers in (0, SERVERS):
        assert min(hits) == (whole if released_servers else HEAD_BLOCKS)
    assert {Turn(cache, *parts).restore() for parts in longer} == {(whole + 2) * BLOCK}
