"""LoRA adapters for the worker doubles. Their files, loader and eviction are vLLM's own."""

import json
import zlib

import models  # noqa: F401
import torch
import workers
from safetensors.torch import save
from vllm.lora.punica_wrapper import punica_cpu  # noqa: F401  # once, and not in each worker
from vllm.lora.request import LoRARequest
from vllm.lora.worker_manager import LRUCacheWorkerLoRAManager
from vllm.model_executor.layers.linear import ReplicatedLinear
from vllm.model_executor.models.interfaces import SupportsLoRA

RANK, WIDTH = 8, 64


def write_adapter(directory, weights, alpha=2 * RANK):
    """Overwrites the files in place, which also changes every mapping of them."""
    directory.mkdir(exist_ok=True)
    config = {"r": RANK, "lora_alpha": alpha, "target_modules": ["proj"]}
    (directory / "adapter_config.json").write_text(json.dumps(config))
    generator = torch.Generator().manual_seed(zlib.crc32(weights))
    tensors = {
        f"base_model.model.proj.lora_{part}.weight": torch.randint(64, shape, generator=generator)
        for part, shape in (("A", (RANK, WIDTH)), ("B", (WIDTH, RANK)))
    }
    path = directory / "adapter_model.safetensors"
    with path.open("r+b" if path.exists() else "wb") as file:
        file.write(save({name: tensor.bfloat16() for name, tensor in tensors.items()}))


def adapter_in(directory, number=1, **fields):
    return LoRARequest(directory.name, number, str(directory), **fields)


class AdaptedModelDouble(torch.nn.Module, SupportsLoRA):
    def __init__(self, config):
        super().__init__()
        self.config = config.model_config.hf_config
        self.proj = ReplicatedLinear(WIDTH, WIDTH, bias=False, params_dtype=torch.bfloat16)


class AdaptedWorkerDouble(workers.WorkerDouble):
    """Its cache also depends on what is in the slot of the request's adapter."""

    def init_device(self):
        super().init_device()
        self.model_runner, self._adapters, self.adapter_loads = self, {}, 0
        self.lora_manager = LRUCacheWorkerLoRAManager(self.config, torch.device("cpu"), {})
        self.lora_manager.create_lora_manager(AdaptedModelDouble(self.config), self.config)
        load = self.lora_manager._load_adapter

        def counted(adapter):
            self.adapter_loads += 1
            return load(adapter)

        self.lora_manager._load_adapter = counted

    def add_lora(self, adapter):
        return self.lora_manager.add_adapter(adapter)

    def remove_lora(self, number):
        return self.lora_manager.remove_adapter(number)

    def _slot_of(self, number):
        manager = self.lora_manager._adapter_manager
        slot, layer = manager.lora_index_to_id.index(number), manager.modules["proj"]
        return layer.lora_a_stacked[0][slot], layer.lora_b_stacked[0][slot]

    def add_to_adapter(self, number):
        """A trainer's own method, as in a worker extension."""
        self._slot_of(number)[0].add_(1)

    def execute_model(self, step):
        self._adapters |= {new.req_id: new.lora_request for new in step.scheduled_new_reqs}
        if step.num_scheduled_tokens:
            used = {self._adapters[request_id] for request_id in step.num_scheduled_tokens}
            self.lora_manager.set_active_adapters(used - {None}, None)
        return super().execute_model(step)

    def adapter_total(self, request_id):
        adapter = self._adapters[request_id]
        tensors = self._slot_of(adapter.lora_int_id) if adapter else ()
        return sum(int(tensor.double().sum()) for tensor in tensors)


def with_adapters(**arguments):
    """Fields of a `models.Setup`."""
    return {"worker": AdaptedWorkerDouble, "arguments": {"enable_lora": True, **arguments}}
