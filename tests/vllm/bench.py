"""Times what a worker's own thread spends on starting a load of 32K tokens in 16-token pages.

The model has 80 layers, like Llama-70B. Listing the same pages as segments is timed beside it, and
so is the sampling of that many layers' weights, which the first figure leaves out.
"""

import contextlib
import pickle
import statistics
import tempfile
import time
from pathlib import Path

import conftest  # noqa: F401
import models
import torch

models.BLOCK = 16

import engines  # noqa: E402
import workers  # noqa: E402
from cairnkv._batch import Batch, Chain  # noqa: E402
from servers import Server  # noqa: E402

TOKENS, LAYERS, ROUNDS = 32768, 80, 7


def milliseconds(work):
    began = time.thread_time()
    work()
    return (time.thread_time() - began) * 1000


def list_segments(side, job):
    (pages,) = side._memory.values()
    size = pages.shard_info.object_bytes // LAYERS
    objects = [
        (group, 0, end, [(one.first + block * size, size) for one in pages.ranges])
        for group, end, block in job.objects
    ]
    Batch.with_buffers(Chain(job.chain), objects, writable=True)


def time_loads(worker):
    """Runs in the worker, which receives its metadata pickled."""
    side = worker.kv.kv_connector._worker
    start_loads, worker.times = side.start_loads, []

    def timed(metadata):
        sent = pickle.dumps(metadata)
        receiving = milliseconds(lambda: pickle.loads(sent))
        sampling = milliseconds(lambda: metadata.loads and side._has_same_weights(metadata))
        starting = milliseconds(lambda: start_loads(metadata))
        for job in metadata.loads:
            listing = milliseconds(lambda job=job: list_segments(side, job))
            worker.times.append((receiving + starting, listing, sampling))

    side.start_loads = timed


def add_layers(worker):
    """As many modules and tensors as Llama has in vLLM. A sample's size does not follow theirs."""
    nn = torch.nn
    worker.model.layers = nn.ModuleList(
        nn.Sequential(
            *(nn.Linear(512, 512, bias=False, dtype=torch.bfloat16) for _ in range(4)),
            *(nn.RMSNorm(8192, dtype=torch.bfloat16) for _ in range(2)),
            *(nn.Identity() for _ in range(4)),
        )
        for _ in range(LAYERS)
    )


def main():
    workers.WorkerDouble.time_loads = time_loads
    workers.WorkerDouble.add_layers = add_layers
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.closing(Server(ram="512MiB")) as server,
    ):
        setup = models.Setup(
            models.write_checkpoint(Path(scratch, "model")),
            server.start().address("unix"),
            layers=("attention",) * LAYERS,
            kernel_block=models.BLOCK,
            arguments={"max_model_len": TOKENS + 64, "num_gpu_blocks_override": 2200},
        )
        with contextlib.closing(engines.Engine(setup)) as engine:
            tokens = engines.prompt(TOKENS + 1)
            engine.executor.collective_rpc("add_layers")
            engine.run(tokens)
            engine.executor.collective_rpc("time_loads")
            for _ in range(ROUNDS):
                engine.forget()
                assert engine.run(tokens) == TOKENS
            (times,) = engine.read("times")
    by_block, by_segment, sampling = map(statistics.median, zip(*times, strict=True))
    print(f"By block ids {by_block:.1f} ms, as segments {by_segment:.1f} ms, in the thread's time")
    print(f"Sampling {6 * LAYERS} tensors {sampling:.1f} ms, a ratio of {sampling / by_block:.1f}")
    print(f"Ratio: {by_segment / by_block:.0f}, of the medians of {len(times)} loads")


if __name__ == "__main__":
    main()
