"""Times a rank's restore of 16K tokens from eight shards, against that at its own TP size.

The sizes are those of real models, in host memory. The two restores take turns, into one cache.
"""

import contextlib
import statistics
import tempfile
import time
from pathlib import Path

import conftest  # noqa: F401
import engines
import models
import workers
from cairnkv.vllm._memory import find_memory
from cairnkv.vllm._splits import Layers
from servers import Server
from split_models import Model

TOKENS, SHARDS, ROUNDS, TARGET = 16384, 8, 9, 0.85
ATTENTION = ("attention",) * 12
HYBRID = ("recurrent", "recurrent", "recurrent", "attention") * 12
QWEN3_NEXT = Model(
    states=("delta",) * 36, head_size=256, state_heads=32, state_width=128, state_words=1
)
# The name, the sizes, the block's tokens and the fields of a `Setup`. vLLM allows a hybrid only the
# orders in which a layer's page is contiguous.
ROWS = [
    *(
        ("Qwen3-Next", QWEN3_NEXT, 544, {"layers": HYBRID, "memory_layout": order})
        for order in ("LBNHC", "BLNHC", "LBHNC", "BLHNC")
    ),
    *(
        ("its attention", QWEN3_NEXT, 544, {"layers": ATTENTION, "memory_layout": order})
        for order in ("LHBNC", "BHLNC")
    ),
    ("Qwen3-Next", QWEN3_NEXT, 544, {"layers": HYBRID, "ranks": 2}),
    *(
        ("8 heads of 128", Model(heads=8, head_size=128), 16, {"layers": ATTENTION[:6], **order})
        for order in ({}, {"memory_layout": "LBHNC"})
    ),
]


def stored_prefix(side, shards):
    """Stores this rank's part of a prefix, and returns the call that restores it."""
    layers = Layers(side._config, side._weights.models().values())
    memory = find_memory(side._config, side._cache_config, side._views, layers, shards)
    count = TOKENS // models.BLOCK
    groups, buffers, objects = [], {}, []
    for number, one in enumerate(memory.values()):
        is_recurrent = "mamba_cache_dtype" in dict(one.shard_info.settings)
        kind = "recurrent" if is_recurrent else "attention"
        sizes = {"shards": len(one.buffers), "bytes": one.shard_info.object_bytes}
        groups.append({"kind": kind, "block_tokens": models.BLOCK, **sizes})
        buffers[number] = dict(enumerate(one.buffers))
        blocks = (
            {count: count + 1 + number} if is_recurrent else {i: i for i in range(1, count + 1)}
        )
        for end, block in blocks.items():
            objects += [(number, shard, end * models.BLOCK, block) for shard in buffers[number]]
    layout = {"name": f"{shards}", "unit_tokens": models.BLOCK, "groups": groups}
    cache = side._store.client.open(layout)
    chain = cache.chain(range(count * models.BLOCK))
    assert cache.put_blocks(chain, buffers, objects).ok
    return cache, lambda: cache.get_blocks(chain, buffers, objects)


def time_restores(worker):
    """Runs in each worker. The first returns the rates of whole pages and of shards, in GB/s."""
    if worker.rank:
        return None
    prefixes = [stored_prefix(worker.kv.kv_connector._worker, shards) for shards in (0, SHARDS)]
    rates = [], []
    for _ in range(ROUNDS):
        for (_, restore), own in zip(prefixes, rates, strict=True):
            began = time.perf_counter()
            statuses = restore()
            own.append(statuses.moved_bytes / (time.perf_counter() - began) / 1e9)
            assert statuses.ok
    for cache, _ in prefixes:
        cache.purge()
    return rates


def main():
    workers.WorkerDouble.time_restores = time_restores
    lines = [f"{'':29} whole  shards  ratio, in GB/s; the target is {TARGET}"]
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.closing(Server(ram="1280MiB")) as server,
    ):
        checkpoint = models.write_checkpoint(Path(scratch, "model"))
        address = server.start().address("unix")
        for name, model, models.BLOCK, fields in ROWS:
            setup = models.Setup(checkpoint, address, worker=model, **fields)
            setup.kernel_block = models.BLOCK
            blocks = TOKENS // models.BLOCK + 6
            setup.arguments = {"max_model_len": 1024, "num_gpu_blocks_override": blocks}
            with contextlib.closing(engines.Engine(setup)) as engine:
                (whole, sliced), *_ = engine.executor.call_unseen("time_restores")
            ratio = statistics.median(b / a for a, b in zip(whole, sliced, strict=True))
            lines.append(
                f"{name:16} TP{setup.ranks} {setup.memory_layout:8} "
                f"{statistics.median(whole):5.1f} {statistics.median(sliced):7.1f} {ratio:6.2f}"
            )
    print("\n".join(lines))


if __name__ == "__main__":
    main()
