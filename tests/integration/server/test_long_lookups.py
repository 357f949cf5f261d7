"""A lookup of the longest chain takes many turns of the store thread, which clients cannot tell."""

import struct

import pytest
from prompts import group, layout
from protocol import Code, Op, RawClient, frame

SURVEY = 40  # the operation
HASHES = 262_144
BLOCK_HASHES = 8
BLOCKS = HASHES // BLOCK_HASHES
LAYOUT = layout(
    group("attention", 8, block_tokens=BLOCK_HASHES),
    group("recurrent", 8, block_tokens=BLOCK_HASHES),
    unit_tokens=1,
)
CHAIN = [struct.pack("<Q", number) for number in range(HASHES)]
CHAIN_FIELDS = struct.pack("<qBI", HASHES, 8, HASHES) + b"".join(CHAIN)


@pytest.fixture
def server(start_server, connect):
    """It has all attention blocks of the chain, and a snapshot in its middle."""
    server = start_server("--ram=192MiB")
    cache = connect(server).open(LAYOUT)
    objects = [(0, 0, block * BLOCK_HASHES, bytes(8)) for block in range(1, BLOCKS + 1)]
    objects.append((1, 0, HASHES // 2, bytes(8)))
    assert set(cache.put(CHAIN, objects)) == {"ok"}
    return server


def held_lookup(fingerprint):
    return frame(Op.LOOKUP, fingerprint + struct.pack("<II", 0, 60_000) + CHAIN_FIELDS)


def test_a_long_lookup_keeps_its_place_in_its_connection(server, connect):
    with connect(server).open(LAYOUT).lookup(CHAIN) as hit:
        assert (hit.tokens, hit.attention_tokens) == (HASHES // 2, HASHES)
        assert len(hit.objects) == BLOCKS // 2 + 1

    with RawClient(server.address("unix")) as raw:
        fingerprint = raw.open(LAYOUT)
        lookup = held_lookup(fingerprint)
        survey = frame(SURVEY, fingerprint + struct.pack("<IHQ", 0, 0, 0) + CHAIN_FIELDS)
        with RawClient(server.address("unix")) as leaving:
            leaving.send(lookup * 2)
        raw.send(survey + lookup + frame(Op.PURGE, fingerprint) + lookup)
        replies = [raw.receive() for _ in range(4)]
    assert [reply.status for reply in replies] == [Code.OK] * 4
    hits = [(reply.op, *reply.unpack("I")) for reply in replies if reply.op != Op.PURGE]
    assert hits == [(SURVEY, HASHES // 2), (Op.LOOKUP, HASHES // 2), (Op.LOOKUP, 0)]


def test_a_long_lookup_lists_every_boundary(server, connect):
    cache = connect(server).open(LAYOUT)
    snapshots = (BLOCK_HASHES, 1000 * BLOCK_HASHES, HASHES // 2, HASHES - BLOCK_HASHES, HASHES)
    assert cache.put(CHAIN, [(1, 0, token, bytes(8)) for token in snapshots]).ok
    with cache.lookup(CHAIN, every_boundary=True) as hit:
        assert hit.resumable_tokens == snapshots


def test_the_server_stops_while_long_lookups_wait(server):
    with RawClient(server.address("unix")) as raw:
        raw.send(held_lookup(raw.open(LAYOUT)) * 8)
        server.stop(expected_status=0)
