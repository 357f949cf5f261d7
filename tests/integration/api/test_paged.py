"""A paged cache is described once, and transfers name only its blocks."""

import contextlib
import ctypes
import mmap
import random

import cairnkv
import numpy as np
import pytest
from prompts import ATTENTION, BLOCK, RECURRENT, group, layout, noise

BLOCKS, LAYERS, PAGE = 12, 3, 48
OBJECT = LAYERS * PAGE
LAYOUT = layout(group("recurrent", OBJECT), group("attention", OBJECT))

# Each layer's offset, and the stride.
ORDERS = {
    "layer by layer": ([k * BLOCKS * PAGE for k in range(LAYERS)], PAGE),
    "block by block": ([k * PAGE for k in range(LAYERS)], OBJECT),
    "padded, with layers out of order": ([PAGE, 2 * PAGE, 0], OBJECT + 5),
}


class Pool:
    def __init__(self, seed, order="layer by layer"):
        self.offsets, self.stride = ORDERS[order]
        self.memory = bytearray(noise(seed, BLOCKS * (OBJECT + 5)))
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
        layers = [(self.address + offset, self.stride, PAGE) for offset in self.offsets]
        self.buffer = cairnkv.PagedBuffer(layers, BLOCKS)

    def pages(self, block):
        starts = [offset + block * self.stride for offset in self.offsets]
        return [memoryview(self.memory)[start : start + PAGE] for start in starts]


def prefix(cache, seed, blocks=8):
    """A chain, and its objects in shuffled blocks."""
    ids = random.Random(seed).sample(range(BLOCKS), blocks + 1)
    objects = [(ATTENTION, 0, (i + 1) * BLOCK, ids[i]) for i in range(blocks)]
    return cache.chain(range(blocks * BLOCK)), [*objects, (RECURRENT, 0, blocks * BLOCK, ids[-1])]


def with_pages(pools, objects):
    return [(*position, pools[position[0]].pages(block)) for *position, block in objects]


def buffers(pools):
    return {number: pool.buffer for number, pool in enumerate(pools)}


def expect_get_like_segments(cache, chain, objects, order):
    """Whole memories are compared, so that a write outside the blocks shows."""
    by_block, by_segment = ([Pool(n, order) for n in "ab"] for _ in range(2))
    assert cache.get(chain, with_pages(by_segment, objects)).ok
    statuses = cache.start().get_blocks(chain, buffers(by_block), objects).result()
    assert (statuses.ok, statuses.moved_bytes) == (True, len(objects) * OBJECT)
    assert [pool.memory for pool in by_block] == [pool.memory for pool in by_segment]
    return by_block


@pytest.mark.parametrize("order", ORDERS)
def test_a_block_is_its_pages_in_the_order_of_the_layers(open_cache, transport, order):
    cache = open_cache(LAYOUT)
    sources = [Pool(n, order) for n in range(2)]
    chain, stored = prefix(cache, 1)
    assert cache.put_blocks(chain, buffers(sources), stored).ok
    _, wanted = prefix(cache, 2)
    targets = expect_get_like_segments(cache, chain, wanted, order)
    assert with_pages(targets, wanted) == with_pages(sources, stored)


def test_a_shard_may_be_a_strided_slice_of_the_pages(open_cache, transport):
    heads, head_bytes = 3, 4
    cache = open_cache(layout(group("attention", OBJECT // heads, shards=heads)))
    chain = cache.chain(range(BLOCK))

    def by_head(pool):
        sizes = (pool.stride, PAGE // heads, head_bytes, heads * head_bytes)
        firsts = (pool.address + head * head_bytes for head in range(heads))
        layers = ([(first + offset, *sizes) for offset in pool.offsets] for first in firsts)
        return {0: {head: cairnkv.PagedBuffer(one, BLOCKS) for head, one in enumerate(layers)}}

    source, target, expected = Pool("a"), Pool("b", "block by block"), Pool("b", "block by block")
    assert cache.put_blocks(chain, by_head(source), [(0, k, BLOCK, 5) for k in range(heads)]).ok
    assert cache.get_blocks(chain, by_head(target), [(0, 1, BLOCK, 7)]).ok
    for stored, page in zip(source.pages(5), expected.pages(7), strict=True):
        page.cast("I")[1::heads] = stored.cast("I")[1::heads]
    assert target.memory == expected.memory


@pytest.mark.parametrize(
    ("head_bytes", "offset", "tokens"), [(256, 0, 700), (768, 0, 233), (512, 8, 350), (600, 0, 300)]
)
def test_megabytes_of_strided_rows_reach_their_places(open_cache, head_bytes, offset, tokens):
    """So many bytes are shared among threads, and copied past the caches several rows at a time."""
    shape = layers, blocks, _, heads, _ = 3, 3, tokens, 3, head_bytes
    cache = open_cache(layout(group("attention", layers * tokens * head_bytes, shards=heads)))
    chain = cache.chain(range(2 * BLOCK))

    def pool(seed):
        memory = np.frombuffer(mmap.mmap(-1, offset + np.prod(shape)), np.uint8, offset=offset)
        memory[:] = np.frombuffer(np.random.default_rng(seed).bytes(memory.size), np.uint8)
        return memory.reshape(shape)

    def by_head(pages):
        sizes = (pages.strides[1], tokens * head_bytes, head_bytes, heads * head_bytes)
        firsts = ([pages[layer, 0, 0, k].ctypes.data for layer in (1, 0, 2)] for k in range(heads))
        buffers = (cairnkv.PagedBuffer([(at, *sizes) for at in one], blocks) for one in firsts)
        return {0: dict(enumerate(buffers))}

    def objects(*ids):
        return [(0, k, (i + 1) * BLOCK, ids[i]) for i in range(2) for k in range(heads)]

    source, target, expected = pool(1), pool(2), pool(2)
    assert cache.put_blocks(chain, by_head(source), objects(0, 1)).ok
    whole = bytearray(layers * tokens * head_bytes)
    assert cache.get(chain, [(0, 2, 2 * BLOCK, whole)]).ok
    assert whole == source[[1, 0, 2], 1, :, 2].tobytes()
    assert cache.get_blocks(chain, by_head(target), objects(2, 0)[:-1]).ok
    expected[:, 2], expected[:, 0, :, :2] = source[:, 0], source[:, 1, :, :2]
    assert np.array_equal(target, expected)


def test_the_rows_of_a_block_have_a_limit():
    with pytest.raises(cairnkv.Error, match=r"layer 1: .* more rows than the limit of 262144"):
        cairnkv.PagedBuffer([(4096, 2**20, 2**18, 1, 2), (4097, 2**20, 1)], 1)


def test_each_member_of_a_cluster_fills_the_right_blocks(start_server):
    servers = [start_server() for _ in range(3)]
    with contextlib.closing(
        cairnkv.connect(",".join(s.address("unix") for s in servers))
    ) as client:
        cache = client.open(LAYOUT)
        chain, objects = prefix(cache, 1, blocks=11)
        # Bare keys spread over the members.
        keys = [(number, shard, chain[end // BLOCK - 1]) for number, shard, end, _ in objects]
        assert cache.put_keys([(key, noise(key, OBJECT)) for key in keys]).ok
        targets = expect_get_like_segments(cache, chain, objects, "layer by layer")

        other = cache.chain(range(1, 11 * BLOCK + 1))
        assert cache.put_blocks(other, buffers(targets), objects).ok
        again = expect_get_like_segments(cache, other, objects, "block by block")
        assert with_pages(again, objects) == with_pages(targets, objects)


def test_a_block_outside_its_buffer_is_refused_and_nothing_moves(open_cache):
    cache, pool = open_cache(LAYOUT), Pool(0)
    chain, _ = prefix(cache, 1)
    refused = [
        ((ATTENTION, 0, BLOCK, BLOCKS), f"object 1: there is no block {BLOCKS} in a paged buffer"),
        ((ATTENTION, 0, BLOCK, -1), "negative"),
        ((RECURRENT, 0, BLOCK, 0), "no paged buffer for group 0"),
    ]
    for bad, cause in refused:
        for call in (cache.put_blocks, cache.get_blocks):
            with pytest.raises(cairnkv.ArgumentError, match=cause):
                call(chain, {ATTENTION: pool.buffer}, [(ATTENTION, 0, 2 * BLOCK, 0), bad])
    assert list(cache.keys()) == []
    short = cairnkv.PagedBuffer([(pool.address, PAGE, PAGE)], BLOCKS)
    assert cache.put_blocks(chain, {1: short}, [(1, 0, BLOCK, 0)]) == ["wrong_size"]


@pytest.mark.parametrize(
    ("layers", "blocks", "cause"),
    [
        ([], 1, "needs layers"),
        ([(4096, 8, 8)], 0, "needs layers, blocks"),
        ([(4096, 8, 8), (0, 8, 8)], 1, "layer 1: its address is NULL"),
        ([(4096, 8, 0)], 1, "empty"),
        ([(4096, 8, 16)], 2, "overlap"),
        ([(4096, 2**62, 8)], 5, "past the end of memory"),
        ([(2**64 - 16, 8, 8)], 3, "past the end of memory"),
        ([(4096, -8, 8)], 2, "a stride"),
        ([(4096, 8, 8, 4)], 2, "3 numbers, or 5"),
        ([(4096, 64, 8, 3, 4)], 2, "not whole rows of 3"),
        ([(4096, 64, 8, 0, 4)], 2, "not whole rows of 0"),
        ([(4096, 64, 8, 4, 2)], 2, "rows of 4 bytes overlap"),
        ([(4096, 16, 8, 4, 16)], 2, "pages of 20 bytes overlap"),
        ([(4096, 64, 8, 1, 2**62)], 1, "past the end of memory"),
    ],
)
def test_a_description_that_cannot_be_right_is_refused(layers, blocks, cause):
    with pytest.raises(cairnkv.ArgumentError, match=cause):
        cairnkv.PagedBuffer(layers, blocks)


def test_an_id_cannot_be_repeated_with_other_blocks(open_cache):
    cache, pools = open_cache(LAYOUT), buffers([Pool(0), Pool(1)])
    chain, objects = prefix(cache, 1)
    first = cache.start("load").get_blocks(chain, pools, objects)
    assert cache.start("load").get_blocks(chain, pools, objects) is first
    with pytest.raises(cairnkv.ArgumentError, match="another transfer"):
        cache.start("load").get_blocks(chain, pools, prefix(cache, 2)[1])
    first.wait()
