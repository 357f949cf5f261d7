"""Tags and times of origin: what a put states, and what the store keeps of it."""

import hashlib
import pickle
import shutil
import time

import cairnkv
import pytest
from clusters import list_of
from prompts import ATTENTION, BLOBS, BLOCK, KIB, MIB, Prompt, hybrid, keys, noise, put_keys
from servers import Tool, flushes, wait_until
from test_every_boundary import fake_old_server

ALICE = int.from_bytes(hashlib.sha256(b"cairn tag 1alice").digest()[:8], "big")
NO_SALT = 1
FEATURE_TAGS = 16
LONG_AGO_S = 1_000_000_000


def origins(cache):
    return {one.key: (one.tag, one.stored_at_s) for one in cache.keys()}


def test_a_chain_has_the_tag_of_its_salt(open_cache):
    cache = open_cache(hybrid())
    assert cairnkv.salt_tag("alice") == cairnkv.salt_tag(b"alice") == ALICE
    assert cache.chain(range(64)).tag == cairnkv.salt_tag(None) == NO_SALT
    chain = cache.chain(range(64), salt="alice")
    assert [one.tag for one in (chain[:2], chain.copy(), pickle.loads(pickle.dumps(chain)))] == [
        ALICE
    ] * 3
    with pytest.raises(cairnkv.ArgumentError, match="the salt is empty"):
        cairnkv.salt_tag("")


def test_a_key_keeps_the_tag_and_the_time_of_its_first_put(open_cache):
    cache = open_cache(BLOBS)
    old, future, untagged = keys(3)
    began_s = int(time.time()) - 1
    assert put_keys(cache, [old], KIB, tag=ALICE, stored_at_s=LONG_AGO_S).ok
    assert put_keys(cache, [future], KIB, tag=NO_SALT, stored_at_s=2**40).ok
    assert put_keys(cache, [untagged], KIB).ok
    assert put_keys(cache, [old, future, untagged], KIB, tag=cairnkv.salt_tag("bob")).ok
    stats = cache.stat([old, future, untagged, *keys(1, "absent")])
    assert [one.tag for one in stats] == [ALICE, NO_SALT, None, None]
    assert stats[0].stored_at_s == LONG_AGO_S
    assert all(began_s <= one.stored_at_s <= time.time() for one in stats[1:3])


def test_tags_and_times_outlast_a_crash_and_a_rebuild(start_server, connect):
    server = start_server(disk="64MiB")
    cache = connect(server).open(hybrid(KIB))
    prompt = Prompt(cache, 6, "alice")
    # The end comes first, and the start comes by key and is linked later.
    prompt.store(prompt.positions(ATTENTION, 6), stored_at_s=LONG_AGO_S)
    assert put_keys(cache, [prompt.key((ATTENTION, 0, BLOCK))], KIB, tag=ALICE).ok
    prompt.store()
    Prompt(cache, 2, None).store()
    assert put_keys(cache, keys(2), KIB).ok
    expected = origins(cache)
    assert sorted(tag or 0 for tag, _ in expected.values()) == [0] * 2 + [NO_SALT] * 3 + [ALICE] * 7
    cache.flush()
    server.crash_and_restart()
    assert origins(cache) == expected
    shutil.rmtree(server.directory / "index")
    wait_until(lambda: flushes(cache) and (server.directory / "index").exists(), "it is rebuilt")
    rows = Tool("cairnctl", server.address("unix")).json("keys")
    assert {row["tag"] for row in rows} == {None, "no_salt", f"{ALICE:016x}"}
    server.crash_and_restart()
    assert origins(cache) == expected


def test_every_slice_of_a_large_put_has_the_tag(open_cache, transport):
    cache = open_cache(BLOBS)
    assert put_keys(cache, keys(3), 2 * MIB, tag=ALICE, stored_at_s=LONG_AGO_S).ok
    assert put_keys(cache, keys(1100, "small"), 0, tag=ALICE, stored_at_s=LONG_AGO_S).ok
    assert list(origins(cache).values()) == [(ALICE, LONG_AGO_S)] * 1103


def test_a_server_that_knows_no_tags_stores_the_objects_untagged(fleet):
    with fake_old_server(fleet.member().reachable_address(), FEATURE_TAGS) as relayed:
        prompt = Prompt(fleet.connect(relayed).open(hybrid()), 2, "alice").store()
        assert prompt.restore() == prompt.tokens
        assert {one.tag for one in prompt.cache.keys()} == {None}


def test_a_clusters_copies_keep_each_blocks_tag_and_time(fleet):
    members = fleet.members(3)
    cache = fleet.connect(list_of(members)).open(hybrid(KIB))
    alone = [fleet.connect(one.reachable_address()).open(hybrid(KIB)) for one in members]
    head = Prompt(cache, 12, "alice")
    for number, at in enumerate(head.whole()):
        chain = head.chain if number % 3 else list(head.chain)
        assert cache.put(chain, [(*at, head.content(at))], stored_at_s=LONG_AGO_S + number).ok
    expected = origins(cache)
    assert {tag for tag, _ in expected.values()} == {ALICE, None}
    assert {one.key: (one.tag, one.stored_at_s) for one in cache.stat(expected)} == expected
    for fork in range(1, 30):
        chain = cache.chain([*range(head.tokens), *[fork] * 20 * BLOCK], salt="alice")
        ends = range(head.tokens + BLOCK, 33 * BLOCK, BLOCK)
        assert cache.put(chain, [(ATTENTION, 0, end, noise(end, KIB)) for end in ends]).ok
    found = [origins(one) for one in alone]
    assert sum(expected.keys() <= one.keys() for one in found) > 1
    for key, origin in (item for one in found for item in one.items()):
        assert origin == expected[key] if key in expected else origin[0] == ALICE
