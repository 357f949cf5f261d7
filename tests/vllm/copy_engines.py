"""A test double of the GPU's copies to and from vLLM's CPU tier, which only GPU platforms have."""

import ctypes

import numpy as np
from vllm import platforms
from vllm.v1.kv_offload.cpu.engines.base import CopyBatch
from vllm.v1.kv_offload.cpu.platforms.base import DeviceRuntime, RuntimeCapabilities
from vllm.v1.kv_offload.cpu.platforms.factory import DeviceRuntimeFactory


class CopyDouble:
    """Stands in for a GPU's copy engine and its streams. It copies at once, in host memory."""

    def __init__(self, device_to_cpu):
        self.device_to_cpu = device_to_cpu

    def new_stream(self):
        return self

    def new_batch(self, count):
        return CopyBatch(*(np.empty(count, kind) for kind in (np.uint64, np.uint64, np.int64)))

    def submit(self, batch, count):
        columns = batch.dst_ptrs, batch.src_ptrs, batch.sizes
        for copy in zip(*(column[:count].tolist() for column in columns), strict=True):
            ctypes.memmove(*copy)

    def done(self):
        return True

    def wait_for(self, previous=None):
        pass

    wait_for_compute = make_compute_wait = synchronize = elapsed_seconds = close = wait_for


class RuntimeDouble(DeviceRuntime):
    capabilities = RuntimeCapabilities(cpu_offload=True, shared_region=True)

    def create_copy_engine(self, *, device_to_cpu, **rest):
        return CopyDouble(device_to_cpu)


def register():
    DeviceRuntimeFactory.register(platforms.current_platform._enum, __name__, "RuntimeDouble")
