"""Lookups that list every boundary at which a prompt can resume."""

import contextlib
import random
import socket
import struct
import threading

import cairnkv
import pytest
from clusters import list_of
from prompts import ATTENTION, BLOBS, BLOCK, RECURRENT, Prompt, group, hybrid, layout
from protocol import HEADER, MAGIC, Op, RawClient

FEATURE_EVERY_BOUNDARY = 4
FLAG_EVERY_BOUNDARY = 64
BLOCKS = 24

ATTENTION_GROUP = group("attention", 8, shards=2)
SNAPSHOTS = group("recurrent", 8, shards=2)
WINDOW = group("window", 8, shards=2, window_tokens=2 * BLOCK + 1)
LAYOUTS = {
    "snapshots": layout(ATTENTION_GROUP, SNAPSHOTS),
    "window": layout(ATTENTION_GROUP, WINDOW),
    "no attention": layout(WINDOW, SNAPSHOTS, group("chunked", 8, chunk_tokens=3 * BLOCK)),
    "tails": layout(
        group("attention", 8, shards=2, block_tokens=4 * BLOCK), SNAPSHOTS, align_tokens=BLOCK
    ),
}


def resumable(cache, chain, limit_tokens=None):
    hit = cache.lookup(chain, limit_tokens, hold=0, every_boundary=True)
    assert hit.tokens == max(hit.resumable_tokens, default=0)
    return hit.resumable_tokens


def with_snapshots(cache, *blocks):
    prompt = Prompt(cache, 12)
    return prompt.store(prompt.positions(ATTENTION) + prompt.positions(RECURRENT, *blocks))


def store_at_random(prompt, rng):
    """Some shards are left out. Attention has a tail wherever one may end."""
    positions = []
    for number, described in enumerate(prompt.cache.layout["groups"]):
        missing = 0.01 if described["kind"] == "attention" else 0.12
        positions += [one for one in prompt.positions(number) if rng.random() > missing]
    prompt.store(positions)
    return set(positions)


def resumes_inside_a_block(stored, tokens):
    """In the layout with tails: by a later tail or the whole block, which a limit would hide."""
    block_end = -(-tokens // (4 * BLOCK)) * 4 * BLOCK

    def has(number, end):
        return {(number, 0, end), (number, 1, end)} <= stored

    return (
        has(1, tokens)
        and all(has(0, end) for end in range(4 * BLOCK, tokens, 4 * BLOCK))
        and any(has(0, end) for end in range(tokens, block_end + 1, BLOCK))
    )


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_boundaries_are_those_that_lookups_with_each_limit_hit(open_cache, name):
    cache = open_cache(LAYOUTS[name])
    ends = range(BLOCK, (BLOCKS + 1) * BLOCK, BLOCK)
    total = 0
    for seed in range(12):
        rng = random.Random(seed)
        prompt = Prompt(cache, BLOCKS, f"prompt {seed}")
        stored = store_at_random(prompt, rng)
        expected = {prompt.hit_tokens(limit) for limit in ends} - {0}
        if name == "tails":
            expected |= {end for end in ends if resumes_inside_a_block(stored, end)}
        assert resumable(cache, prompt.chain) == tuple(sorted(expected)), seed
        limit = rng.randrange(BLOCKS // 4) * 4 * BLOCK + rng.randrange(BLOCK)
        within = tuple(sorted(tokens for tokens in expected if tokens <= limit))
        assert resumable(cache, prompt.chain, limit) == within, seed
        total += len(expected)
    assert 12 * 4 < total < 12 * (BLOCKS - 4)


def test_only_a_hit_that_asks_for_them_has_boundaries(open_cache):
    prompt = with_snapshots(open_cache(hybrid()), 1, 3, 10)
    cache, chain = prompt.cache, prompt.chain
    assert cache.lookup(chain).resumable_tokens == ()
    assert resumable(cache, chain, BLOCK - 1) == resumable(cache, []) == ()
    assert resumable(open_cache(BLOBS), chain) == ()
    started = cache.start("lookup").lookup(chain, every_boundary=True)
    assert started.result().resumable_tokens == (16, 48, 160)
    with pytest.raises(cairnkv.ArgumentError):
        cache.start("lookup").lookup(chain)


def test_the_hold_covers_the_longest_hit_alone(open_cache):
    prompt = with_snapshots(open_cache(hybrid()), 1, 3)
    needed = prompt.positions(RECURRENT, 3) + prompt.positions(ATTENTION, 1, 2, 3)
    with prompt.cache.lookup(prompt.chain, every_boundary=True) as hit:
        assert sorted(hit.objects) == needed
        held = {info.key for info in prompt.cache.keys() if info.held}
        assert held == {prompt.key(position) for position in needed}


def test_the_reply_ends_with_the_documented_bit_map(start_server, connect):
    server = start_server()
    chain = with_snapshots(connect(server).open(hybrid()), 1, 3, 10).chain
    fields = struct.pack("<IqBI", 0, 1000, len(chain[0]), len(chain)) + b"".join(chain)
    with RawClient(server.address("unix")) as raw:
        fingerprint = raw.open(hybrid())
        plain, listed = (
            raw.ask(Op.LOOKUP, fingerprint + struct.pack("<I", flags) + fields).body
            for flags in (0, FLAG_EVERY_BOUNDARY)
        )
    assert listed == plain + bytes.fromhex("02000000 05 02")


def test_a_cluster_lists_the_boundaries_of_all_its_candidates(fleet):
    members = [fleet.member(transports=["tcp"], ram="32MiB") for _ in range(2)]
    for member, blocks in zip(members, [(1, 9), (3, 10)], strict=True):
        alone = fleet.connect(member.reachable_address()).open(hybrid())
        prompt = with_snapshots(alone, *blocks)
    cache = fleet.connect(list_of(members)).open(hybrid())
    assert resumable(cache, prompt.chain) == (16, 48, 144, 160)
    assert resumable(cache, prompt.chain, 150) == (16, 48, 144)
    assert cache.lookup(prompt.chain).resumable_tokens == ()
    for position in prompt.positions(RECURRENT, 1, 3, 9, 10):
        into = bytearray(len(prompt.content(position)))
        assert cache.get(prompt.chain, [(*position, into)]).ok
        assert into == prompt.content(position)


@contextlib.contextmanager
def fake_old_server(address, feature=FEATURE_EVERY_BOUNDARY):
    """A relay that takes the feature out of each HELLO, so that the server does not offer it."""
    host, _, port = address.removeprefix("tcp://").rpartition(":")

    def forward(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def relay(client):
        with client, socket.create_connection((host, int(port))) as server:
            hello = bytearray(client.recv(HEADER.size + len(MAGIC) + 5, socket.MSG_WAITALL))
            hello[-1] &= ~feature
            server.sendall(hello)
            threading.Thread(target=forward, args=(server, client), daemon=True).start()
            forward(client, server)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=relay, args=(listener.accept()[0],), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"tcp://127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)


def test_a_server_without_the_feature_contributes_its_longest_hit(fleet):
    old, new = (fleet.member(transports=["tcp"], ram="32MiB").reachable_address() for _ in range(2))
    with_snapshots(fleet.connect(old).open(hybrid()), 1, 9)
    chain = with_snapshots(fleet.connect(new).open(hybrid()), 3, 10).chain
    with fake_old_server(old) as relayed:
        assert resumable(fleet.connect(relayed).open(hybrid()), chain) == (144,)
        assert resumable(fleet.connect(f"{relayed},{new}").open(hybrid()), chain) == (48, 144, 160)
