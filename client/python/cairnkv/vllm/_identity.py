"""What makes two engines compute different bytes for the same tokens."""

from __future__ import annotations

import dataclasses
import enum
import hashlib
import json
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any

from ._settings import Options
from ._vllm import VERSION, Config, envs, hashing, kv_cache_utils, log

_WEIGHT_SUFFIXES = {".safetensors", ".bin", ".pt", ".pth", ".gguf", ".tensors"}
_PIECE_BYTES = 256 << 20
# Formats whose weights are the files that the model's name leads to.
_FILE_FORMATS = {
    *("auto", "hf", "pt", "safetensors", "fastsafetensors", "instanttensor", "npcache", "gguf"),
    *("mistral", "bitsandbytes", "sharded_state", "runai_streamer", "runai_streamer_sharded"),
}
_NOT_OF_THE_MODEL = {"_name_or_path", "_commit_hash", "transformers_version"}


def plain(value: Any) -> Any:
    """A form of the value that JSON can hold, and that is the same in every process."""
    if isinstance(value, enum.Enum):
        return value.name
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, dict):
        return {str(k): plain(v) for k, v in value.items() if k not in _NOT_OF_THE_MODEL}
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    if isinstance(value, (set, frozenset)):
        return sorted(map(str, value))
    if hasattr(value, "to_dict"):
        return plain(value.to_dict())
    if dataclasses.is_dataclass(value):
        return {f.name: plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    # The default text of an object holds its address.
    return plain(vars(value)) if " at 0x" in repr(value) else str(value)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(plain(value), sort_keys=True).encode()).hexdigest()[:32]


def _digest_piece(path: Path, start: int) -> str:
    hashed = hashlib.sha256()
    with path.open("rb") as file:
        file.seek(start)
        while file.tell() < start + _PIECE_BYTES and (data := file.read(1 << 20)):
            hashed.update(data)
    return hashed.hexdigest()


def _digest_files(where: Path) -> str | None:
    """Reads every byte: new weights at the same path may have the old size and time."""
    files = [where] if where.is_file() else sorted(where.rglob("*"))
    sizes = {f: f.stat().st_size for f in files if f.suffix in _WEIGHT_SUFFIXES and f.is_file()}
    pieces = [(f, start) for f, size in sizes.items() for start in range(0, size, _PIECE_BYTES)]
    if not pieces:
        return None
    began = time.monotonic()
    with ThreadPoolExecutor() as threads:
        digests = list(threads.map(lambda piece: _digest_piece(*piece), pieces))
    log.info(
        'Cairn digested %.1f GiB of weights in %.1f s. The option "weights_id" saves that time.',
        sum(sizes.values()) / 2**30,
        time.monotonic() - began,
    )
    return f"sha256:{digest(digests)}"


def _hub_commit(model: Any) -> str | None:
    """The commit that a branch or tag stood for when the files were downloaded."""
    hub = import_module("huggingface_hub")
    try:
        found = hub.try_to_load_from_cache(model.model, "config.json", revision=model.revision)
    except ValueError:  # not a repository's name
        return None
    return f"{model.model}@{Path(found).parent.name}" if isinstance(found, str) else None


def _weights(config: Config, model: Any, options: Options) -> str:
    if options.weights_id:
        return f"id:{options.weights_id}"
    source = model.model_weights or model.model
    found = None
    if config.load_config.load_format in _FILE_FORMATS:
        if Path(source).exists():
            found = _digest_files(Path(source))
        elif source == model.model and not config.load_config.download_dir:
            found = _hub_commit(model)
    if found is None:
        raise ValueError(
            f"Cairn cannot tell which weights {source} holds (load format "
            f'{config.load_config.load_format!r}). Set the option "weights_id" to a text that '
            "changes whenever they do."
        )
    return found


def _computation(model: Any) -> dict[str, Any]:
    settings = json.dumps(plain(model.hf_config))  # with --hf-overrides applied
    rope_follows_length = '"longrope"' in settings or '"dynamic"' in settings
    return {
        "config": digest(model.hf_config),
        "dtype": str(model.dtype),
        "quantization": model.quantization,
        "quantization_config": plain(getattr(model, "quantization_config", None)),
        "rope": plain(getattr(model.hf_text_config, "rope_parameters", None)),
        "rope_length": model.max_model_len if rope_follows_length else None,
        "implementation": model.model_impl,
    }


def _some(settings: Any, *names: str) -> dict[str, Any]:
    """Not every release has every setting."""
    return {name: plain(getattr(settings, name, None)) for name in names}


def name_of(config: Config) -> str:
    model = config.model_config
    return Path(model.model_weights or model.model).resolve().name[:60] or "model"


def of_model(config: Config, options: Options) -> dict[str, Any]:
    model = config.model_config
    return {
        "vllm": VERSION.partition("+")[0],
        "weights": _weights(config, model, options),
        **_computation(model),
        "multimodal": digest(
            _some(
                model.multimodal_config,
                *("mm_processor_kwargs", "media_io_kwargs", "video_pruning_rate"),
                *("video_pruning_method", "mm_encoder_attn_dtype", "interleave_mm_strings"),
            )
        ),
    }


def _of_draft(config: Config, options: Options) -> dict[str, Any] | None:
    speculation = config.speculative_config
    if speculation is None:
        return None
    identity = _some(speculation, "method", "num_speculative_tokens")
    draft = speculation.draft_model_config
    if draft is not None and draft is not config.model_config:
        identity |= _computation(draft)
        if draft.model != config.model_config.model:
            identity["weights"] = _weights(config, draft, options)
    return identity


def of_kv_cache(config: Config, options: Options) -> dict[str, Any]:
    cache = config.cache_config
    hash_function = hashing.get_hash_fn_by_name(cache.prefix_caching_hash_algo)
    root = hash_function(kv_cache_utils.resolve_none_hash_seed(hash_function))
    return {
        **of_model(config, options),
        "draft": _of_draft(config, options),
        **_some(config.parallel_config, "tensor_parallel_size", "pipeline_parallel_size"),
        **_some(cache, "cache_dtype", "mamba_cache_dtype", "mamba_ssm_cache_dtype"),
        **_some(cache, "kv_cache_layout", "kv_sharing_fast_prefill", "use_replayssm"),
        **_some(config.model_config, "disable_sliding_window"),
        "conv_state_layout": envs.VLLM_SSM_CONV_STATE_LAYOUT,
        "device": config.device_config.device_type,
        "hash": cache.prefix_caching_hash_algo,
        "hash_lookahead": config.num_hash_lookahead_tokens,
        # Chains from two roots never meet. As two layouts, the operator can see why.
        "chain_root": digest(root.hex())[:16],
    }
