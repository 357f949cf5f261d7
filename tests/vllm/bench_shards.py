"""Times a rank's restore of a prefix from eight shards, against that at its own TP size.

The sizes are those of real models, in host memory. The two restores take turns, into one cache.
Each is timed by the clock, and by the processor time of the client and the server together.
"""

import contextlib
import sys
import tempfile
import time
from pathlib import Path

import conftest  # noqa: F401
import engines
import models
import numpy as np
import workers
from cairnkv import connect
from cairnkv.vllm._memory import find_memory
from cairnkv.vllm._splits import Layers
from servers import Server, wait_until
from split_models import Model

SHARDS, ROUNDS, TARGET = 8, 15, 0.85
RAM_BYTES = 1280 << 20
ATTENTION = ("attention",)
HYBRID = ("recurrent", "recurrent", "recurrent", "attention") * 12
QWEN3_NEXT = Model(
    states=("delta",) * 36, head_size=256, state_heads=32, state_width=128, state_words=1
)
LLAMA_8B, LLAMA_1B = Model(heads=8, head_size=128), Model(heads=8, head_size=64)
# The name, the sizes, the layers, the tokens of a block and of the prefix, the TP size, and the
# memory orders. vLLM allows a hybrid only the orders in which a layer's page is contiguous.
ROWS = [
    ("Qwen3-Next", QWEN3_NEXT, HYBRID, 544, 16384, 1, ("LBNHC", "BLNHC", "LBHNC", "BLHNC")),
    ("Qwen3-Next", QWEN3_NEXT, HYBRID, 544, 16384, 2, ("LBNHC",)),
    ("its attention", QWEN3_NEXT, ATTENTION * 12, 544, 16384, 1, ("LHBNC", "BHLNC")),
    ("Llama 3 8B", LLAMA_8B, ATTENTION * 32, 16, 3072, 1, ("LBNHC", "LBHNC")),
    ("Llama 3 8B", LLAMA_8B, ATTENTION * 32, 16, 3072, 2, ("LBNHC",)),
    ("Llama 3.2 1B", LLAMA_1B, ATTENTION * 16, 16, 12288, 1, ("LBNHC", "LBHNC")),
]


def stored_prefix(side, shards, tokens):
    """Stores this rank's part of a prefix, and returns the call that restores it."""
    layers = Layers(side._config, side._weights.models().values())
    memory = find_memory(side._config, side._cache_config, side._views, layers, shards)
    count = tokens // models.BLOCK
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


def time_restores(worker, tokens, server_pid):
    """Runs in each worker. For whole pages and for shards, the first returns each round's GB in a
    second of the clock, and in a second of processor time."""
    if worker.rank:
        return None
    side = worker.kv.kv_connector._worker
    prefixes = [stored_prefix(side, shards, tokens) for shards in (0, SHARDS)]
    server_clock = ~server_pid << 3 | 2  # as from clock_getcpuclockid(), which Python lacks

    def now():
        return np.array([time.monotonic(), time.process_time() + time.clock_gettime(server_clock)])

    rates = [], []
    for _ in range(ROUNDS):
        for (_, restore), own in zip(prefixes, rates, strict=True):
            began = now()
            statuses = restore()
            own.append(statuses.moved_bytes / (now() - began) / 1e9)
            assert statuses.ok
    for cache, _ in prefixes:
        cache.purge()
    return np.array(rates)


def measure(setup, tokens, server_pid):
    """Returns a line's figures."""
    setup.kernel_block = models.BLOCK
    setup.options = {"transfer_timeout": 600}
    setup.arguments = {"max_model_len": 1024, "num_gpu_blocks_override": tokens // models.BLOCK + 6}
    with contextlib.closing(engines.Engine(setup)) as engine:
        (whole, sliced), *_ = engine.executor.call_unseen("time_restores", tokens, server_pid)
    medians = np.median([whole, sliced, sliced / whole], axis=1)
    return "".join(f"{figure:8.2f}" for figure in medians.T.flat)


def main(word=""):
    """Runs the rows that have `word` in their name."""
    workers.WorkerDouble.time_restores = time_restores
    lines = [
        f"{f'The target is {TARGET}':26}{'GB/s by the clock':>24}{'by processor time':>24}",
        " " * 26 + "   whole  shards   ratio" * 2,
    ]
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.closing(Server(ram=str(RAM_BYTES))) as server,
    ):
        checkpoint = models.write_checkpoint(Path(scratch, "model"))
        address = server.start().address("unix")
        with connect(address) as client:  # the server's page faults would count as a restore's work
            wait_until(lambda: client.status()["ram_faulted_bytes"] == RAM_BYTES, "it is idle", 600)
        for name, model, layers, models.BLOCK, tokens, ranks, orders in ROWS:
            for order in orders:
                if word in (label := f"{name} TP{ranks} {order}"):
                    fields = {"worker": model, "ranks": ranks, "memory_layout": order}
                    setup = models.Setup(checkpoint, address, layers, **fields)
                    lines.append(f"{label:26}{measure(setup, tokens, server.process.pid)}")
    print("\n".join(lines))


if __name__ == "__main__":
    main(*sys.argv[1:])
