"""Packed groups take fewer bytes everywhere, and give every bit back on every data path."""

import ctypes
import itertools
import random
import struct

import cairnkv
import pytest
from clusters import list_of
from prompts import BLOCK, KIB, MIB, Turn, counter, group, key, keys, layout, noise
from protocol import Code, Op, RawClient, get_body, put_body
from servers import PATIENCE_S, Tool, await_gauges, run_program

CHUNK = 256 * KIB
SIZE = 5 * CHUNK + 1001
PACK = {"pack": "bf16-v1"}
# High bytes of either sign over twelve exponents. One value in 256 needs an escape.
HIGH_BYTES = bytes([0x10, *((byte & 0x80) + 0x3C + byte % 6 for byte in range(1, 256))])


def packed(size=SIZE):
    return layout(group("attention", size, **PACK))


def values(seed, size=SIZE):
    data = bytearray(noise(seed, size))
    data[1::2] = data[1::2].translate(HIGH_BYTES)
    return data


def misleading(seed, size=SIZE):
    """Its last whole chunk has noise everywhere but in the runs that the plan samples."""
    data = values(seed, size)
    start = (size // CHUNK - 1) * CHUNK
    sampled = {i * 256 + ((i * i * 0x9E3779B9 & 0xFFFFFFFF) >> 24) for i in range(32)}
    for run in set(range(0, CHUNK // 32, 8)) - sampled:
        data[start + run * 32 : start + run * 32 + 32] = noise(run, 32)
    return data


def fetch(cache, one, size=SIZE):
    buffer = bytearray(size)
    assert cache.get_keys([(one, buffer)]) == ["ok"]
    return buffer


def packed_bytes(cache, one):
    return cache.stat([one])[0].packed_bytes


def store_raw(server, cache, one, size, stored):
    """Puts any bytes as a packed object, and returns the status."""
    with RawClient(server.addresses["unix"]) as raw:
        raw.attach_stream()
        body = put_body(raw.open(cache.layout), [one], size) + struct.pack("<I", len(stored))
        reply = raw.ask(Op.PUT, body)
        (status,) = reply.results()
        return raw.finish_put(reply.unpack("Q")[0], stored)[0] if status == Code.PENDING else status


def load_raw(server, cache, one, size):
    with RawClient(server.addresses["unix"]) as raw:
        raw.attach_stream()
        reply = raw.ask(Op.GET, get_body(raw.open(cache.layout), [one], size))
        assert reply.results() == [Code.PENDING]
        assert reply.unpack("I") == (len(reply.payload),)
        return reply.payload


def unpack_as_documented(stored, size):
    """Written from docs/packing.md, without the library."""
    count = -(-size // CHUNK)
    assert stored[:4] == b"CPK\x01"
    start, plain = -(-(4 + 4 * count) // 64) * 64, b""
    for end in struct.unpack_from(f"<{count}I", stored, 4):
        chunk, start, length = stored[start:end], end, min(CHUNK, size - len(plain))
        if len(chunk) == length:
            plain += chunk
            continue
        checksum, _, base, _ = struct.unpack("<IHBB", chunk[-8:])
        rows, words = -(-length // 256), []
        escapes = iter(chunk[192 * rows :])
        for row in (chunk[192 * i : 192 * i + 192] for i in range(rows)):
            for j in range(128):
                code = row[128 + j % 64] >> (4 * (j // 64)) & 15
                sign, step = (code - 1) % 2, (code - 1) // 2
                high = next(escapes) if code == 15 else code and 128 * sign + base + step
                words.append(high << 8 | row[j])
        padded = struct.pack(f"<{len(words)}H", *words)
        assert sum(struct.unpack(f"<{64 * rows}I", padded)) % 2**32 == checksum
        plain += padded[:length]
    return plain


@pytest.mark.usefixtures("transport")
class TestOnEveryTransport:
    def test_a_batch_of_packed_plain_and_blob_objects_comes_back(self, open_cache):
        groups = group("attention", SIZE, **PACK), group("recurrent", SIZE), {"kind": "blob"}
        cache = open_cache(layout(*groups))
        contents = [
            (0, values(0)),
            (2, b""),
            (0, noise(1, SIZE)),
            (1, values(2)),
            (0, values(3, 2 * CHUNK) + noise(3, SIZE - 2 * CHUNK)),
            (2, b"blob"),
            (0, bytes(SIZE)),
        ]
        objects = [((number, 0, key(i)[2]), data) for i, (number, data) in enumerate(contents)]
        assert cache.put_keys(objects).moved == [len(data) for _, data in objects]
        stats = cache.stat([one for one, _ in objects])
        assert [stat.bytes for stat in stats] == [len(data) for _, data in objects]
        assert [stat.packed_bytes > 0 for stat in stats] == [1, 0, 0, 0, 1, 0, 1]
        assert SIZE / stats[0].packed_bytes > 1.3

        buffers = [(one, bytearray(len(data))) for one, data in objects]
        statuses = cache.get_keys([*buffers, (key("absent"), bytearray(SIZE))])
        assert statuses == ["ok"] * len(objects) + ["miss"]
        assert buffers == objects

    def test_threads_share_one_large_object_in_odd_segments(self, shared_server, connect):
        size = 6 * MIB + 3
        cache = connect(shared_server, threads=4).open(packed(size))
        content, memory = memoryview(values("large", size)), bytearray(size + 2)
        cuts = [0, *sorted(random.Random(1).sample(range(size), 300)), size]
        bounds = list(itertools.pairwise(cuts))
        assert cache.put_keys([(key(1), [content[a:b] for a, b in bounds])]) == ["ok"]
        into = memoryview(memory)[1:-1]
        assert cache.get_keys([(key(1), [into[: size // 3], into[size // 3 :]])]) == ["ok"]
        assert memory == b"\0" + content + b"\0"
        assert cache.delete([key(1)]) == ["ok"]

    def test_data_that_misleads_the_sample_is_still_packed(self, shared_server, connect, transport):
        client = connect(shared_server, threads=1)
        cache = client.open({**packed(), "name": f"misled over {transport}"})
        objects = [(key(1), values(1)), (key(2), misleading(2))]
        assert cache.put_keys(objects) == ["ok", "ok"]
        assert [(one, fetch(cache, one)) for one, _ in objects] == objects
        # Only an exact plan leaves so little room to spare.
        assert SIZE / packed_bytes(cache, key(1)) > 1.325
        assert 0 < packed_bytes(cache, key(2)) < 0.8 * SIZE

    @pytest.mark.parametrize("place", [0, 4, CHUNK], ids=["magic", "directory", "value"])
    def test_a_damaged_object_fails_alone_and_once(self, shared_server, open_cache, place):
        cache = open_cache(packed())
        assert cache.put_keys([(key(1), values(1))]) == ["ok"]
        damaged = bytearray(load_raw(shared_server, cache, key(1), SIZE))
        damaged[place] ^= 4
        assert store_raw(shared_server, cache, key(2), SIZE, damaged) == Code.OK

        good = bytearray(SIZE)
        statuses = cache.get_keys([(key(2), bytearray(SIZE)), (key(1), good)])
        assert statuses == ["corrupt", "ok"]
        assert "packing is damaged, and it has been deleted" in statuses.reason
        assert good == values(1)
        assert cache.put_keys([(key(2), good)]).moved == [SIZE]
        assert fetch(cache, key(2)) == good
        cache.purge()


def test_another_client_can_read_the_format_from_its_description(shared_server, open_cache):
    size = 2 * CHUNK + 999
    cache = open_cache(packed(size))
    content = noise(1, CHUNK) + values(1, size - CHUNK - 100) + bytes(100)
    assert cache.put_keys([(key(1), content)]) == ["ok"]
    assert unpack_as_documented(load_raw(shared_server, cache, key(1), size), size) == content


def test_sizes_are_enforced_as_plain_sizes(shared_server, open_cache):
    cache = open_cache(layout(group("attention", **PACK)), sizes={(0, 0): CHUNK})
    assert cache.put_keys([(key(1), values(1, CHUNK - 2))]) == ["wrong_size"]
    assert cache.put_keys([(key(1), values(1, CHUNK))]) == ["ok"]
    assert cache.get_keys([(key(1), bytearray(packed_bytes(cache, key(1))))]) == ["wrong_size"]
    assert store_raw(shared_server, cache, key(2), CHUNK, bytes(CHUNK)) == Code.WRONG_SIZE
    unpacked = open_cache(layout(group("attention", CHUNK)))
    assert store_raw(shared_server, unpacked, key(2), CHUNK, bytes(64)) == Code.WRONG_SIZE


def test_strided_rows_of_a_paged_buffer_are_packed(open_cache):
    cache = open_cache(packed(CHUNK))
    source, target = values(1, 2 * CHUNK), bytearray(2 * CHUNK)
    chain = cache.chain(range(BLOCK))
    for memory, move in (source, cache.put_blocks), (target, cache.get_blocks):
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        buffer = cairnkv.PagedBuffer([(address, 2 * CHUNK, CHUNK, 256, 512)], 1)
        assert move(chain, {0: buffer}, [(0, 0, BLOCK, 0)]) == ["ok"]
    rows = range(0, 2 * CHUNK, 512)
    assert target == b"".join(source[at : at + 256] + bytes(256) for at in rows)
    assert packed_bytes(cache, (0, 0, chain[0])) > 0


def test_a_full_pool_holds_more_and_evicts_only_what_a_put_needs(start_server, connect):
    cache = connect(start_server(ram="16MiB")).open(packed(MIB))
    content = values(1, MIB)
    for one in keys(25):
        assert cache.put_keys([(one, content)]) == ["ok"]
    assert len(list(cache.keys())) == 20  # of 196 pages each
    assert counter(cache, "put_bytes") == 25 * packed_bytes(cache, keys(25)[-1])


def test_cairnctl_and_a_restart_see_the_plain_bytes(start_server, connect):
    server = start_server(disk="64MiB")
    ctl = Tool("cairnctl", server.address("unix"))
    cache = connect(server).open(packed())
    name = f"test#{cache.fingerprint}@shard:0@group:0@{key(1)[2].hex()}"
    ctl.run("put", name, stdin=bytes(values(1)))
    checksum = ctl.json("inspect", name)["checksum"]
    cache.flush()
    stored = packed_bytes(cache, key(1))
    (usage,) = ctl.json("usage")["layouts"]
    assert (usage["plain_bytes"], usage["stored_bytes"]) == (SIZE, stored)
    assert usage["ram_bytes"] == usage["disk_bytes"] == -(-stored // (4 * KIB)) * 4 * KIB
    assert "PLAIN" in ctl.text("usage")

    server.crash_and_restart()
    assert ctl.run("get", name).stdout == values(1)
    inspected = ctl.json("inspect", name)
    assert (inspected["checksum"], inspected["packed_bytes"]) == (checksum, stored)
    server.stop()
    assert run_program("cairnctl", "get", name, "--dir", server.directory).stdout == values(1)
    run_program("cairnctl", "verify", "--dir", server.directory)


class PackedTurn(Turn):
    def content(self, position):
        return values(self.key(position), 16 * KIB)


PACKED_HYBRID = layout(*(group(kind, 16 * KIB, **PACK) for kind in ("recurrent", "attention")))


def test_a_decode_client_waits_for_a_packed_prefix(open_cache, transport):
    prefill, decode = (PackedTurn(open_cache(PACKED_HYBRID), ("prompt", 3)) for _ in range(2))
    lookup = decode.cache.start().lookup(decode.chain, wait=PATIENCE_S)
    *first, last = prefill.whole()
    prefill.store(first)
    await_gauges(decode.cache.client, waiters=1)
    prefill.store([last])
    with lookup.result() as hit:
        assert hit.tokens == decode.restore() == 3 * BLOCK
    assert all(packed_bytes(decode.cache, decode.key(one)) > 0 for one in decode.whole())


def test_a_hold_keeps_a_packed_prefix_while_the_pool_turns_over(start_server, connect):
    client = connect(start_server(ram="16MiB"))
    held, other = (PackedTurn(client.open(PACKED_HYBRID), (name, 3)) for name in ("held", "other"))
    filler, content = client.open(packed(MIB)), values(1, MIB)
    with held.store().cache.lookup(held.chain, hold=PATIENCE_S):
        other.store()
        for one in keys(100):
            assert filler.put_keys([(one, content)]) == ["ok"]
        assert (held.restore(), other.hit_tokens()) == (3 * BLOCK, 0)


def test_a_cluster_copies_a_packed_head_to_each_new_home(fleet):
    members = fleet.members(2, ram="32MiB")
    cache = fleet.connect(list_of(members)).open(PACKED_HYBRID)
    prompts = [PackedTurn(cache, ("head", 12), (number, 3)) for number in range(24)]
    assert [prompt.serve() for prompt in prompts][1:] == [12 * BLOCK] * 23
    assert [prompt.restore() for prompt in prompts] == [15 * BLOCK] * 24
    for member in members:
        alone = fleet.connect(member.reachable_address()).open(PACKED_HYBRID)
        assert packed_bytes(alone, prompts[0].key((1, 0, BLOCK))) > 0
