"""Starts as much of a vLLM engine as decides its cache: the real model without weights, and the
real engine core. Importing this replaces vLLM's platform, so it must precede the rest of vLLM."""

import contextlib
import mmap
import os
from importlib import import_module
from typing import Any
from unittest import mock

os.environ["VLLM_KIMI_K3_GEMM_AR"] = "0"  # a kernel that needs CUDA

torch: Any = import_module("torch")
platforms: Any = import_module("vllm.platforms")
interface: Any = import_module("vllm.platforms.interface")

_CACHE_BLOCKS = 64  # of which no page is ever touched


class _NoKernels(torch.nn.Module):  # type: ignore[misc]
    """Takes the place of the part of an attention backend that computes."""

    supports_quant_query_input = supports_dense_mha_prefill = is_sparse = False
    dcp_world_size = 1

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__()

    @staticmethod
    def get_name() -> str:
        return "none"


class _Platform(interface.Platform):  # type: ignore[misc]
    """Pages the cache as an H100 does with its default backends, on any machine."""

    _enum = interface.PlatformEnum.OOT
    device_name = device_type = "cpu"

    @classmethod
    def get_device_capability(cls, device_id: int = 0) -> Any:
        return interface.DeviceCapability(9, 0)

    @classmethod
    def get_device_name(cls, device_id: int = 0) -> str:
        return "none"

    @classmethod
    def support_hybrid_kv_cache(cls) -> bool:
        return True

    @classmethod
    def is_pin_memory_available(cls) -> bool:
        return False

    @classmethod
    def get_attn_backend_cls(cls, _: Any, attn_selector_config: Any, **options: Any) -> str:
        if attn_selector_config.use_sparse:
            raise ValueError("the cache of sparse attention depends on the GPU's kernels")
        return f"{__name__}.{'LatentBackend' if attn_selector_config.use_mla else 'Backend'}"

    @classmethod
    def get_mla_prefill_backend_cls(cls, *arguments: Any) -> type:
        return _NoKernels


platforms.current_platform = _Platform()

configs: Any = import_module("vllm.config")
parallel_state: Any = import_module("vllm.distributed.parallel_state")
backends: Any = import_module("vllm.v1.attention.backends.registry").AttentionBackendEnum
attn_utils: Any = import_module("vllm.v1.worker.gpu.attn_utils")


def _without_kernels(backend: Any) -> type:
    real = backend.get_class()
    return type(real.__name__, (real,), {"get_impl_cls": lambda: _NoKernels})


Backend = _without_kernels(backends.FLASH_ATTN)
# It has the pages of FLASH_ATTN_MLA, which cannot be imported without CUDA.
LatentBackend = _without_kernels(backends.TRITON_MLA)


def _on_any_platform(check: Any) -> Any:
    def checked(self: Any) -> None:
        with contextlib.suppress(NotImplementedError):
            check(self)

    return checked


# Experts without a gate are refused where there is no kernel for them, and some models make their
# CUDA streams as they are built.
_experts: Any = import_module("vllm.model_executor.layers.fused_moe.config").FusedMoEConfig
_experts.__post_init__ = _on_any_platform(_experts.__post_init__)
torch.cuda.Stream = torch.cuda.Event = _NoKernels
# vLLM would inspect the model's class in a new process, which lacks this platform.
_registry: Any = import_module("vllm.model_executor.models.registry")
_registry._run_in_subprocess = lambda function: function()


class _FirstRank:
    """One of vLLM's process groups, as its first rank sees it while it builds the model."""

    rank = local_rank = rank_in_group = 0
    is_first_rank = is_last_rank = True
    device_communicator = None

    def __init__(self, size: int) -> None:
        self.world_size, self.ranks = size, list(range(size))
        self.device_group = self.cpu_group = self

    def size(self) -> int:
        return self.world_size


class _Worker(import_module("vllm.v1.worker.worker_base").WorkerBase):  # type: ignore[misc]
    """Answers what the engine core asks at its start."""

    def __init__(self, config: Any) -> None:
        self.vllm_config = config
        for group in ("_WORLD", "_TP", "_EP", "_PP", "_DP", "_DCP", "_PCP"):
            is_split = group in ("_WORLD", "_TP", "_EP")
            size = config.parallel_config.tensor_parallel_size if is_split else 1
            setattr(parallel_state, group, _FirstRank(size))
        torch.set_default_dtype(config.model_config.dtype)
        with torch.device("meta"):
            self.model = import_module("vllm.model_executor.model_loader.utils").initialize_model(
                config
            )
        for layer in config.compilation_config.static_forward_context.values():
            for name in ("_k_scale", "_v_scale"):  # the connector reads them
                if (scale := getattr(layer, name, None)) is not None:
                    setattr(layer, name, torch.ones(scale.shape))
            # An H100's kernel for a gated delta net saves states inside a prefill, at the ends of
            # its chunks, and a block must end at one of those.
            if getattr(layer, "_checkpoint_alignment", 0) is None:
                chunks = import_module("vllm.third_party.flash_linear_attention.ops.utils")
                layer._checkpoint_alignment = chunks.FLA_CHUNK_SIZE
        platforms.current_platform.update_block_size_for_backend(config)

    def get_kv_cache_layer_configs(self) -> Any:
        return attn_utils.get_kv_cache_layer_configs(self.vllm_config)

    def get_kv_cache_spec(self) -> Any:  # before vLLM 0.35
        return attn_utils.get_kv_cache_spec(self.vllm_config)

    def determine_available_memory(self) -> int:
        return 1 << 40

    def update_max_model_len(self, tokens: int) -> None:
        pass

    def initialize_from_config(self, cache_configs: list[Any]) -> None:
        self.cache_config = cache_configs[0]


class _Executor(import_module("vllm.v1.executor.abstract").Executor):  # type: ignore[misc]
    """All ranks have caches of one shape, so one worker answers for them."""

    def _init_executor(self) -> None:
        self.worker = _Worker(self.vllm_config)

    def collective_rpc(
        self, method: str, timeout: Any = None, args: Any = (), kwargs: Any = None
    ) -> list[Any]:
        ranks = self.parallel_config.tensor_parallel_size
        return [getattr(self.worker, method)(*args)] * ranks

    def compile_or_warm_up_model(self) -> list[Any]:
        return []

    def check_health(self) -> None:
        pass

    def shutdown(self) -> None:
        pass


def _config(model: str, ranks: int, options: dict[str, Any]) -> Any:
    config = (
        import_module("vllm.engine.arg_utils")
        .EngineArgs(
            model=model,
            tensor_parallel_size=ranks,
            distributed_executor_backend=_Executor,
            skip_tokenizer_init=True,
            language_model_only=True,
            enforce_eager=True,
            enable_prefix_caching=True,
            async_scheduling=False,
            max_model_len=-1,
            num_gpu_blocks_override=_CACHE_BLOCKS,
            **options,
        )
        .create_engine_config()
    )
    config.parallel_config.worker_cls = f"{__name__}._Worker"
    # The weights' format needs kernels. Of the cache it can say only that it has 8 bits.
    quantisation, config.quant_config = config.quant_config, None
    if getattr(quantisation, "kv_cache_scheme", None) and config.cache_config.cache_dtype == "auto":
        config.cache_config.cache_dtype = "fp8"
    config.cache_config.enable_extensible_kv_cache = False
    return config


def _unbacked_zeros(size: int, **options: Any) -> Any:
    """The kernel reserves no memory for a mapping that can only be read."""
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE, prot=mmap.PROT_READ)
    return torch.frombuffer(pages, dtype=torch.int8)


def _cache_views(config: Any, cache_config: Any) -> Any:
    allocate = import_module("vllm.v1.worker.utils").allocate_kv_cache
    orders = import_module("vllm.v1.kv_cache_layout").KVCacheLayout
    with mock.patch.object(torch, "zeros", _unbacked_zeros):
        return allocate(
            cache_config, torch.device("cpu"), orders[config.cache_config.kv_cache_layout]
        )


def layout_of(
    model: str, ranks: int, options: dict[str, Any], *, shards: int, pack: bool
) -> dict[str, Any]:
    """It has no name or identity. `options` are vLLM's, and the last two are the connector's."""
    from cairnkv.vllm._groups import Geometry
    from cairnkv.vllm._memory import find_memory
    from cairnkv.vllm._messages import Handshake
    from cairnkv.vllm._splits import Layers

    config = _config(model, ranks, options)
    with configs.set_current_vllm_config(config):
        core = import_module("vllm.v1.engine.core").EngineCore(config, _Executor, False)
        worker = core.model_executor.worker
        views = _cache_views(config, worker.cache_config)
        layers = Layers(config, [worker.model])
        memory = find_memory(config, worker.cache_config, views, layers, shards)
    handshake = Handshake({group: one.shard_info for group, one in memory.items()}, False)
    geometry = Geometry(
        core.scheduler.kv_cache_config,
        core.scheduler.kv_cache_manager,
        {(0, rank): handshake for rank in range(ranks)},
    )
    layout = geometry.layout(model, {})
    if pack:
        layout = layout.packed(geometry.are_bf16)
    return {
        "unit_tokens": geometry.unit_tokens,
        "align_tokens": geometry.align_tokens,
        "groups": [
            group | {"bytes": layout.sizes[number, 0]}
            for number, group in enumerate(layout.description["groups"])
        ],
    }
