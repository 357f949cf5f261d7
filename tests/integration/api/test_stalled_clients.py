"""One side of a transfer is slow, frozen or killed, and no byte goes wrong."""

import re

import pytest
from prompts import (
    ATTENTION,
    BLOBS,
    BLOCK,
    KIB,
    MIB,
    RECURRENT,
    Prompt,
    get_keys,
    hybrid,
    key,
    keys,
    noise,
    plain,
    put_keys,
)
from protocol import Code, SlowWriter
from servers import STALL_S, await_gauges, wait_until

SIZE = 64 * KIB
REUSED = b"\xa5" * SIZE
RAM_OBJECTS = 8


@pytest.fixture
def server(start_server):
    return start_server("--stall-timeout", str(STALL_S), ram=str(RAM_OBJECTS * SIZE))


@pytest.fixture
def cache(server, connect):
    """The healthy client."""
    return connect(server, transport="unix").open(plain(SIZE))


def churn(cache):
    """Writes over all the RAM that can be reused. Returns the keys."""
    others = keys(2 * RAM_OBJECTS, "churn")
    for one in others:
        assert put_keys(cache, [one], SIZE) == ["ok"]
    return others


def test_a_frozen_writer_is_overtaken_and_changes_nothing_when_it_thaws(
    shared_server, open_cache, start_peer, transport
):
    cache = open_cache(plain(SIZE))
    peer = start_peer(shared_server, cache.layout, SIZE)
    peer.memory[:] = noise("the frozen writer's", SIZE)
    peer.begin("put", [key(1)], SIZE, "freeze")
    await_gauges(cache.client, claims=1)
    assert put_keys(cache, [key(1)], SIZE).moved_bytes == SIZE
    peer.thaw()
    assert peer.answer() == ("ok", ["ok"])
    assert get_keys(cache, [key(1)], SIZE) == ["ok"]
    await_gauges(cache.client, claims=0)


def test_a_writer_that_thaws_long_after_its_time_harms_no_other_object(
    server, cache, start_peer, transport
):
    peer = start_peer(server, cache.layout, SIZE)
    peer.memory[:] = noise(key(1), SIZE)
    peer.begin("put", [key(1)], SIZE, "freeze")
    # Once a later writer is cut off, the server has had every reason to give up on the first.
    with SlowWriter(server, cache, key(2), SIZE) as later:
        assert later.await_farewell()[0] == Code.TIMEOUT
    can_still_write = transport == "unix"
    await_gauges(cache.client, claims=int(can_still_write))
    others = churn(cache)
    peer.thaw()
    assert (peer.answer()[1] == ["ok"]) == can_still_write
    assert get_keys(cache, [*others, key(1)], SIZE).count("ok") == RAM_OBJECTS
    assert peer.call("put", [key(1)], SIZE) == ("ok", ["ok"])


@pytest.mark.parametrize("operation", ["put", "get"])
def test_the_log_names_a_frozen_client_that_keeps_ram(
    start_server, connect, start_peer, transport, operation
):
    size = 16 * MIB  # more than a socket takes
    server = start_server("--stall-timeout", str(STALL_S), ram=str(2 * size))
    cache = connect(server, transport="unix").open(BLOBS)
    assert cache.put_keys([(key("get"), bytes(size))]).ok
    peer = start_peer(server, BLOBS, size)
    peer.begin(operation, [key(operation)], size, "freeze")
    is_local = transport in ("unix", "unmapped")
    who = rf"process {peer.process.pid} \(\S+\)" if is_local else r"\S+ port \d+ \(\S+\)"
    line = rf"{who} of the tenant default still keeps .*16(\.0+)? ?MiB( of RAM)? for {operation}s"
    wait_until(lambda: re.search(line, server.log()), "the log names it")
    peer.kill()
    await_gauges(cache.client, stalled_bytes=0, stalled_clients=[], claims=0)
    assert "keeps no RAM any more" in server.log()


def test_a_later_put_completes_the_boundary_that_a_killed_writer_left_open(
    shared_server, open_cache, start_peer, transport
):
    prompt = Prompt(open_cache(hybrid(SIZE)), 2)
    client = prompt.cache.client
    prompt.store(prompt.positions(ATTENTION))
    (snapshot,) = prompt.positions(RECURRENT, 2)
    peer = start_peer(shared_server, prompt.cache.layout, SIZE)
    peer.begin("put", [prompt.key(snapshot)], SIZE, "freeze")
    await_gauges(client, claims=1)
    peer.kill()
    await_gauges(client, claims=0, quarantined_bytes=0)
    assert prompt.cache.put(prompt.chain, [(*snapshot, b"too short")]) == ["wrong_size"]
    assert prompt.hit_tokens() == 0
    assert prompt.store([snapshot]).restore() == 2 * BLOCK


def test_a_reader_that_stalls_past_its_hold_gets_the_right_bytes_or_an_error(
    server, cache, start_peer, transport
):
    # One reader has a single object, and the other a batch that is small enough for one grant.
    batches = [keys(1, "single"), keys(2, "batch")]
    peers = [start_peer(server, cache.layout, len(wanted) * SIZE) for wanted in batches]
    everything = batches[0] + batches[1]
    assert put_keys(cache, everything, SIZE).ok
    assert cache.exists(everything, hold=0.05).ok
    for peer, wanted in zip(peers, batches, strict=True):
        peer.begin("get", wanted, SIZE, "freeze")
    firsts = [wanted[0] for wanted in batches]
    wait_until(lambda: all(stat.gets for stat in cache.stat(firsts)), "the server has begun both")
    await_gauges(cache.client, claims=0)
    wait_until(lambda: not any(stat.held for stat in cache.stat(everything)), "the holds expire")
    churn(cache)
    assert set(cache.exists(everything)) == {"miss"}
    for peer, wanted in zip(peers, batches, strict=True):
        peer.thaw()
        for i, status in enumerate(peer.answer()[1]):
            is_right = peer.memory[i * SIZE : (i + 1) * SIZE] == noise(wanted[i], SIZE)
            assert status in ("timeout", "unavailable") or (status == "ok" and is_right)


def test_a_killed_reader_pins_nothing(start_server, connect, start_peer, transport):
    size = 16 * MIB  # more than a socket takes
    server = start_server("--stall-timeout", "600", ram=str(size))
    cache = connect(server, transport="unix").open(BLOBS)
    assert cache.put_keys([(key(1), bytes(size))]).ok
    peer = start_peer(server, BLOBS, size)
    peer.begin("get", [key(1)], size, "freeze")
    await_gauges(cache.client, claims=1)
    peer.kill()
    assert cache.put_keys([(key(2), bytes(size))]).moved_bytes == size


@pytest.mark.parametrize("transport", ["unix", "unmapped", "tcp"])
def test_a_load_that_is_slow_but_moves_outlasts_the_stall_timeout(
    start_server, connect, start_peer, transport
):
    # The peer pauses for 50 ms some 24 times: a stream at each 2 MiB, a mapping between requests.
    wanted = keys(4 if transport == "unix" else 1)
    size = 48 * MIB // len(wanted)
    server = start_server("--stall-timeout", str(STALL_S))
    assert put_keys(connect(server).open(BLOBS), wanted, size).ok
    peer = start_peer(server, BLOBS, 48 * MIB)
    assert peer.call("get", wanted, size, "dawdle") == ("ok", ["ok"] * len(wanted))
    is_right = peer.memory[:] == b"".join(noise(one, size) for one in wanted)
    assert is_right


def test_a_server_that_freezes_or_dies_during_a_put_never_stores_the_reused_buffer(
    start_server, connect, start_peer, transport
):
    server = start_server(ram="1MiB")
    cache = connect(server).open(plain(SIZE))
    peer = start_peer(server, cache.layout, SIZE)

    def put_until_granted(one, **options):
        peer.memory[:] = noise(one, SIZE)
        peer.begin("put", [one], SIZE, "freeze", **options)
        await_gauges(cache.client, claims=1)

    def put_and_get(one):
        peer.memory[:] = noise(one, SIZE)
        wait_until(lambda: peer.call("put", [one], SIZE) == ("ok", ["ok"]), "the peer is back")
        peer.memory[:] = REUSED
        assert peer.call("get", [one], SIZE) == ("ok", ["ok"])
        assert peer.memory[:] == noise(one, SIZE)

    put_and_get(key(0))
    put_until_granted(key(1), timeout=STALL_S)
    server.freeze()
    peer.thaw()
    assert peer.answer() == ("timeout", ["timeout"])
    peer.memory[:] = REUSED
    server.thaw()
    await_gauges(cache.client, claims=0)
    assert get_keys(cache, [key(1)], SIZE) in (["ok"], ["miss"])
    put_and_get(key(1))

    # The peer is frozen throughout, so its grant, its layout and its mapping are of a dead server.
    put_until_granted(key(2))
    server.crash_and_restart()
    others = keys(4, "of the new server")
    assert put_keys(cache, others, SIZE).ok
    peer.thaw()
    assert peer.answer() == ("unavailable", ["unavailable"])
    assert get_keys(cache, [*others, key(2)], SIZE) == ["ok"] * 4 + ["miss"]
    put_and_get(key(2))
