"""cairnkv with real torch tensors."""

import asyncio
import gc

import cairnkv
import pytest
import torch
from prompts import BLOBS, key, noise

SIZE = 4096
DTYPES = ["float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "int64", "uint8"]
NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.fixture(params=["unix", "tcp"])
def cache(request, server):
    with cairnkv.connect(server.address(request.param)) as client:
        yield client.open(BLOBS)


def noisy(seed, dtype=torch.bfloat16, device="cpu"):
    """Of random bits, NaNs among them."""
    return torch.frombuffer(bytearray(noise(seed, SIZE)), dtype=torch.uint8).to(device).view(dtype)


def content(tensor):
    return tensor.detach().flatten().view(torch.uint8).cpu().numpy().tobytes()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
def test_every_dtype_keeps_its_bits(cache, device):
    for name in DTYPES:
        source = noisy(name, getattr(torch, name), device).view(4, -1)
        target, plain = torch.empty_like(source), bytearray(SIZE)
        assert cache.put_keys([(key(name), source)]).ok
        assert cache.get_keys([(key(name), target), (key(name), plain)]).ok
        assert content(target) == plain == noise(name, SIZE)


def test_a_get_into_views_writes_the_pool_in_place_and_nothing_else(cache):
    assert cache.put_keys([(key(1), torch.nn.Parameter(noisy(1)))]).ok
    pool = torch.zeros(2, 3, SIZE // 4, dtype=torch.bfloat16)  # layer, block, element
    assert cache.get_keys([(key(1), [pool[0, 1], pool[1, 1][:0], pool[1, 1]])]).ok
    assert content(pool[:, 1]) == noise(1, SIZE)
    assert content(pool[:, ::2]) == bytes(2 * SIZE)


def test_a_transfer_keeps_its_tensor_alive_and_can_be_awaited(server, cache):
    async def hand_over():
        server.freeze()
        put = cache.start().put_keys([(key(1), noisy(1).clone())])
        gc.collect()
        litter = [noisy(2).clone() for _ in range(100)]
        server.thaw()
        assert (await put).ok
        assert (await cache.start().get_keys([(key(1), litter[0])])).ok
        return litter[0]

    assert content(asyncio.run(hand_over())) == noise(1, SIZE)


def test_a_tensor_whose_memory_is_not_its_values_is_refused(cache):
    matrix = torch.ones(8, 8)
    refused = [
        (matrix.T, "not contiguous"),
        (matrix[:, :4], "not contiguous"),
        (torch.ones(1).expand(64), "not contiguous"),
        (matrix.to("meta"), "meta"),
        (matrix.to_sparse(), "not contiguous"),
    ]
    for tensor, cause in refused:
        for call in (cache.put_keys, cache.get_keys):
            with pytest.raises(cairnkv.ArgumentError, match=cause):
                call([(key(1), tensor)])
    assert list(cache.keys()) == []


def test_a_tensor_of_tokens_makes_the_chain_of_its_values(cache):
    tokens = torch.arange(100)
    for form in (tokens[::2], tokens.int()[::2]):
        assert cache.chain(form) == cache.chain(range(0, 100, 2)) != []
