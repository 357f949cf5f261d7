"""Test doubles of models: a checkpoint, vLLM's configuration for it, and its layers' caches."""

import json
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import installed  # noqa: F401
import torch
import vllm.platforms
from vllm.platforms.interface import DeviceCapability, Platform, PlatformEnum


class PlatformDouble(Platform):
    """Host memory and no kernels. vLLM's own CPU platform needs a build with its kernels."""

    _enum = PlatformEnum.OOT
    device_name = device_type = "cpu"
    dist_backend = "gloo"
    capability = None  # that of the GPU which a worker pretends to have

    @classmethod
    def get_device_capability(cls, device_id=0):
        return cls.capability and DeviceCapability(*cls.capability)

    @classmethod
    def support_hybrid_kv_cache(cls):
        return True

    @classmethod
    def is_pin_memory_available(cls):
        return False

    @classmethod
    def use_custom_op_collectives(cls):
        return False

    @classmethod
    def get_punica_wrapper(cls):
        return "vllm.lora.punica_wrapper.punica_cpu.PunicaWrapperCPU"

    @classmethod
    def check_and_update_config(cls, config):
        config.parallel_config.worker_cls = "workers.WorkerDouble"


vllm.platforms.current_platform = PlatformDouble()

from vllm import ModelRegistry  # noqa: E402
from vllm.config import KVTransferConfig  # noqa: E402
from vllm.engine.arg_utils import EngineArgs  # noqa: E402
from vllm.v1 import kv_cache_interface as specs  # noqa: E402
from vllm.v1.core import single_type_kv_cache_manager as managers  # noqa: E402

BLOCK = 512
# Before 0.35 a layer's spec holds its manager's rules, and DFlash has an ordinary window.
IS_LEGACY = not hasattr(specs, "KVCacheLayerConfig")


def dropped_tokens(draft):
    """Before 0.35 these drafts cost a hit its last block."""
    return BLOCK * (IS_LEGACY and draft in ("mtp", "eagle"))


class ModelDouble(torch.nn.Module):
    """Only tells vLLM's registry what kind of model this is."""

    is_hybrid = True
    supports_pp = True
    supports_lora = True
    packed_modules_mapping = embedding_modules = {}  # noqa: RUF012
    supports_mamba_prefix_caching = True

    def __init__(self, vllm_config, prefix=""):
        raise NotImplementedError

    def embed_input_ids(self, input_ids):
        raise NotImplementedError

    def forward(self, input_ids, positions, intermediate_tensors=None):
        raise NotImplementedError

    def compute_logits(self, hidden_states):
        raise NotImplementedError

    def make_empty_intermediate_tensors(self, batch_size, dtype, device):
        raise NotImplementedError


for architecture in (
    *("Qwen3NextForCausalLM", "Qwen3NextMTP", "LlamaForCausalLM"),
    *("EagleLlamaForCausalLM", "DFlashDraftModel"),
):
    ModelRegistry.register_model(architecture, ModelDouble)


def cairn_in(connector):
    return getattr(connector, "_connectors", [connector])[-1]


def write_checkpoint(directory, weights=b"first", **changes):
    directory.mkdir(parents=True, exist_ok=True)
    config = {
        "architectures": ["Qwen3NextForCausalLM"],
        "model_type": "qwen3_next",
        "dtype": "bfloat16",
        "hidden_size": 64,
        "num_hidden_layers": 4,
        "num_attention_heads": 4,
        "num_key_value_heads": 4,
        "num_nextn_predict_layers": 1,
        "max_position_embeddings": 65536,
        "vocab_size": 1000,
    }
    (directory / "config.json").write_text(json.dumps(config | changes))
    (directory / "model.safetensors").write_bytes(weights)
    return directory


def tensors_of(weights):
    """The tensors that a checkpoint's bytes stand for."""
    generator = torch.Generator().manual_seed(zlib.crc32(weights))
    return {"matrix": torch.randint(1 << 20, (64, 64), generator=generator).float()}


class WeightsDouble(torch.nn.Module):
    """The weights of a model, without its computation."""

    def __init__(self, checkpoint):
        super().__init__()
        for name, tensor in tensors_of((checkpoint / "model.safetensors").read_bytes()).items():
            self.register_parameter(name, torch.nn.Parameter(tensor, requires_grad=False))

    def load_weights(self, weights):
        for name, tensor in weights:
            self.get_parameter(name).data.copy_(tensor)

    def total(self):
        return int(self.matrix.double().sum())


@dataclass
class Setup:
    """All that an engine is made from."""

    checkpoint: Path
    server: str
    # The kind of each layer. Pipeline stages split them evenly, and a draft's is on the last.
    layers: tuple = ("recurrent", "recurrent", "recurrent", "attention")
    draft: str | None = None  # "mtp", "eagle" or "dflash"
    reread_tokens: int = 0  # before each window; vLLM keeps them for an MTP of several modules
    ranks: int = 1
    stages: int = 1
    device: str = "cpu"  # of the cache
    memory_layout: str = "LBNHC"
    kernel_block: int = BLOCK
    role: str | None = "kv_both"
    encoder_role: str | None = None
    options: dict = field(default_factory=dict)
    transfer: dict = field(default_factory=dict)  # more fields of the connector's configuration
    parent: dict | None = None  # the fields of a MultiConnector around it
    siblings: tuple = ()  # that one's other children, which come first
    capability: tuple | None = None
    arguments: dict = field(default_factory=dict)
    worker: object = None  # makes the workers, in place of `workers.WorkerDouble`

    def _speculation(self):
        speculation = {"method": self.draft, "num_speculative_tokens": 3}
        if self.draft != "mtp":
            directory = self.checkpoint.with_name("draft")
            if not directory.exists():
                name = "DFlashDraftModel" if self.draft == "dflash" else "LlamaForCausalLM"
                write_checkpoint(directory, architectures=[name], model_type="llama")
            speculation["model"] = str(directory)
        return speculation

    def _kv_transfer(self, options):
        own = {"kv_connector": "CairnConnector", "kv_role": self.role, **self.transfer}
        own["kv_connector_extra_config"] = options
        if self.parent is None:
            return own
        children = {"kv_connector_extra_config": {"connectors": [*self.siblings, own]}}
        return {"kv_connector": "MultiConnector", "kv_role": "kv_both", **children, **self.parent}

    def config(self):
        # Snapshots come closer than by default, so that short prompts have some.
        options = {"server": self.server, "snapshot_tokens": 4096, **self.options}
        options = {name: value for name, value in options.items() if value is not None}
        arguments = {
            "model": str(self.checkpoint),
            "skip_tokenizer_init": True,
            "enforce_eager": True,
            "max_model_len": 16384,
            "block_size": BLOCK,
            "num_gpu_blocks_override": 256,
            "enable_prefix_caching": True,
            "max_num_batched_tokens": 4096,
            "max_num_seqs": 8,
            "tensor_parallel_size": self.ranks,
            "pipeline_parallel_size": self.stages,
            "distributed_executor_backend": "mp",
            "async_scheduling": self.stages == 1 or not IS_LEGACY,
        }
        if self.draft:
            arguments["speculative_config"] = self._speculation()
        if self.role:
            arguments["kv_transfer_config"] = KVTransferConfig(**self._kv_transfer(options))
        if self.encoder_role:
            arguments["ec_transfer_config"] = vllm.config.ECTransferConfig(
                ec_connector="CairnEncoderConnector",
                ec_role="ec_both",
                ec_connector_extra_config=options,
            )
        config = EngineArgs(**arguments | self.arguments).create_engine_config()
        if self.encoder_role:  # only now, since vLLM would want a producer to have a real encoder
            config.ec_transfer_config.ec_role = self.encoder_role
        return config

    def layers_of(self, stage):
        """Each layer's name and kind."""
        kinds = {
            f"model.layers.{number}.mixer": kind
            for number, kind in enumerate(self.layers)
            if number * self.stages // len(self.layers) == stage
        }
        if self.draft and stage == self.stages - 1:
            own = self.layers[-1] if self.draft == "mtp" else "window"
            kinds[f"draft.layers.{len(self.layers)}.mixer"] = own
        return kinds


WINDOW = 2048
_PAGE_BYTES = BLOCK * 64


def _recurrent(config, changes):
    cache = config.cache_config
    is_half = cache.mamba_ssm_cache_dtype == "float16"
    page = {
        "block_size": cache.mamba_block_size if cache.enable_prefix_caching else 16384,
        "shapes": ((64, 4), (2, 32, 64)),
        "dtypes": (torch.bfloat16, torch.float16 if is_half else torch.float32),
        "page_size_padded": _PAGE_BYTES,
        **changes,
    }
    rules = {"num_speculative_blocks": config.num_speculative_tokens}
    if IS_LEGACY:
        return specs.MambaSpec(**page, **rules, mamba_cache_mode=cache.mamba_cache_mode)
    return managers.MambaManager.layer_config(
        specs.MambaSpec(**page), **rules, enable_prefix_caching=cache.enable_prefix_caching
    )


def layer_cache(setup, config, name, kind, **changes):
    """What the layer tells vLLM about its cache. `changes` are fields of its spec."""
    if kind == "recurrent":
        return _recurrent(config, changes)
    page = {"block_size": BLOCK, "num_kv_heads": 2, "head_size": 8, "dtype": torch.bfloat16}
    if config.cache_config.cache_dtype == "fp8":
        page |= {"head_size": 16, "dtype": torch.uint8}
    if kind == "mla":
        page |= {"num_kv_heads": 1, "head_size": 32, "max_tp_shards": 1}
    page |= changes
    rules = {
        "window": {"sliding_window": WINDOW},
        "chunked": {"attention_chunk_size": WINDOW},
    }.get(kind, {})
    if IS_LEGACY:
        spec = {
            "attention": specs.FullAttentionSpec,
            "mla": specs.MLAAttentionSpec,
            "window": specs.SlidingWindowSpec,
            "chunked": specs.ChunkedLocalAttentionSpec,
        }[kind]
        return spec(**page, **rules)
    spec = (specs.MLAAttentionSpec if kind == "mla" else specs.AttentionSpec)(**page)
    manager = {
        "window": managers.SlidingWindowManager,
        "chunked": managers.ChunkedLocalAttentionManager,
    }.get(kind, managers.FullAttentionManager)
    if name.startswith("draft") and setup.draft == "dflash":
        manager = managers.DFlashSlidingWindowManager
        rules |= {
            "num_speculative_tokens": config.num_speculative_tokens,
            "max_in_flight_steps": config.max_concurrent_batches,
            "num_lookahead_tokens": config.num_lookahead_tokens,
        }
    return specs.KVCacheLayerConfig(
        manager.config(**rules), spec, is_draft=name.startswith("draft")
    )
