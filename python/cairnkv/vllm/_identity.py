"""What makes two engines compute different bytes for the same tokens.

A setting counts if it changes what the bytes mean or how they are arranged. One that only changes
rounding, such as a kernel or a batch's size, does not: vLLM's own cache mixes those too.
"""

import dataclasses
import enum
import json
from importlib import import_module
from typing import Any

from ..connector import digest_json
from . import _checkpoint as checkpoint
from ._settings import Options
from ._vllm import RELEASE, Config, envs, hashing, kv_cache_utils

# Where a configuration came from, and what only transformers' own generate() reads.
_NOT_OF_THE_MODEL = {
    *("_name_or_path", "name_or_path", "_commit_hash", "transformers_version", "use_cache"),
}
# Drafts that fill their cache in the same way however many tokens they then propose.
_PLAIN_DRAFTS = {"eagle", "eagle3", "draft_model"}
_DRAFTS_WITHOUT_CACHE = {"medusa", "mlp_speculator"}


def jsonable(value: Any) -> Any:
    """A form of the value that JSON can hold, and that is the same in every process."""
    if isinstance(value, enum.Enum):
        return value.name
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, dict):
        return {str(k): jsonable(v) for k, v in value.items() if k not in _NOT_OF_THE_MODEL}
    if isinstance(value, (list, tuple)):
        return [jsonable(item) for item in value]
    if isinstance(value, (set, frozenset)):
        return sorted(map(str, value))
    if hasattr(value, "to_dict"):
        return jsonable(value.to_dict())
    if dataclasses.is_dataclass(value):
        return {f.name: jsonable(getattr(value, f.name)) for f in dataclasses.fields(value)}
    # The default text of an object holds its address.
    return jsonable(vars(value)) if " at 0x" in repr(value) else str(value)


def digest(value: Any) -> str:
    return digest_json(jsonable(value))[:32]


def _settings_of(settings: Any, *names: str) -> dict[str, Any]:
    """The named settings, with None for those that this release of vLLM lacks."""
    return {name: jsonable(getattr(settings, name, None)) for name in names}


def _weights(config: Config, model: Any, options: Options) -> str:
    if options.weights_id:
        return f"id:{options.weights_id}"
    load = config.load_config
    if model is not config.model_config:
        load = getattr(config.speculative_config, "draft_load_config", None) or load
    # A model may be put together from other checkpoints, as Ultravox is.
    parts = _settings_of(model.hf_config, "text_model_id", "audio_model_id").values()
    sources = [(model.model_weights or model.model, model.revision)]
    found = []
    for source, revision in sources + [(part, None) for part in parts if part]:
        files = checkpoint.find_files(source, revision, load.download_dir)
        found.append(checkpoint.digest_weights(files, load.load_format))
        if found[-1] is None:
            raise ValueError(
                f"Cairn cannot tell which weights {source} holds (load format "
                f'{load.load_format!r}). Set the option "weights_id" to a text that '
                "changes whenever they do."
            )
    chosen = jsonable(load.model_loader_extra_config).get("pattern")  # among sharded files
    return f"sha256:{digest([found, chosen])}"


def _side_files(config: Config, model: Any) -> dict[str, str]:
    """The checkpoint's files besides the weights and the configuration that shape a cache."""
    patterns: tuple[str, ...] = ("*quant*.json",)
    if model.multimodal_config:
        patterns += ("*processor*.json",)
    if model.trust_remote_code and (model.multimodal_config or model.using_transformers_backend()):
        patterns += ("modeling*.py", "*process*.py")
    files = checkpoint.find_files(model.model, model.revision, config.load_config.download_dir)
    return {name: found[:16] for name, found in checkpoint.digest_matching(files, patterns).items()}


def _implementation(model: Any) -> Any:
    if model.using_transformers_backend():
        return "transformers " + ".".join(import_module("transformers").__version__.split(".")[:2])
    return jsonable(getattr(model, "model_class_overrides", None)) or "vllm"


def _computation(config: Config, model: Any) -> dict[str, Any]:
    return {
        "config": digest(model.hf_config),  # with --hf-overrides applied
        "files": _side_files(config, model),
        "dtype": str(model.dtype),
        **_settings_of(model, "quantization", "quantization_config"),
        "implementation": _implementation(model),
    }


def _positions(model: Any) -> dict[str, Any]:
    settings = json.dumps(jsonable(model.hf_config))
    rope_follows_length = '"longrope"' in settings or '"dynamic"' in settings
    return {
        "rope": jsonable(getattr(model.hf_text_config, "rope_parameters", None)),
        "rope_length": model.max_model_len if rope_follows_length else None,
    }


def _multimodal(settings: Any) -> str | None:
    if settings is None:
        return None
    fields = _settings_of(
        settings,
        *("mm_processor_kwargs", "media_io_kwargs", "video_pruning_rate"),
        *("video_pruning_method", "mm_encoder_attn_dtype"),
    )
    if scales := getattr(settings, "mm_encoder_fp8_scale_path", None):
        fields["scales"] = checkpoint.digest_matching(
            checkpoint.find_files(scales, None, None), ("*",)
        )
    return digest(fields)


def name_of(config: Config) -> str:
    """The layout's name. It is part of the fingerprint, so it must not depend on a path."""
    model = config.model_config
    family = str(model.hf_config.model_type or "model")[:40]
    return f"{family}-{model.get_total_num_hidden_layers()}x{model.get_hidden_size()}"


def of_model(config: Config, options: Options) -> dict[str, Any]:
    """All that an encoder's outputs depend on."""
    model = config.model_config
    requantisation = _settings_of(
        envs,
        *("VLLM_HUMMING_ONLINE_QUANT_CONFIG", "VLLM_HUMMING_INPUT_QUANT_CONFIG"),
        "VLLM_FP8_MOE_REQUANT",
    )
    return {
        "vllm": RELEASE,
        "weights": _weights(config, model, options),
        **_computation(config, model),
        **{name: value for name, value in requantisation.items() if value not in (None, "none")},
        "multimodal": _multimodal(model.multimodal_config),
    }


def _of_draft(config: Config, options: Options, target_weights: str) -> dict[str, Any] | None:
    speculation = config.speculative_config
    draft = speculation and speculation.draft_model_config
    if not draft or draft is config.model_config or speculation.method in _DRAFTS_WITHOUT_CACHE:
        return None  # as with n-grams
    identity = _settings_of(speculation, "method", "kv_cache_dtype", "parallel_drafting")
    if speculation.method not in _PLAIN_DRAFTS:
        identity |= _settings_of(speculation, "num_speculative_tokens")
    target = config.model_config
    is_in_target = (draft.model, draft.revision) == (target.model, target.revision)  # as MTP is
    identity["weights"] = target_weights if is_in_target else _weights(config, draft, options)
    return identity | _computation(config, draft) | _positions(draft)


def of_kv_cache(config: Config, options: Options) -> dict[str, Any]:
    """What the scheduler knows. `Geometry` adds what only the workers do."""
    cache, model = config.cache_config, config.model_config
    hash_function = hashing.get_hash_fn_by_name(cache.prefix_caching_hash_algo)
    root = hash_function(kv_cache_utils.resolve_none_hash_seed(hash_function))
    model_dtype = str(model.dtype).removeprefix("torch.")
    recurrent = {
        "conv_state_layout": envs.VLLM_SSM_CONV_STATE_LAYOUT or "SD",
        **_settings_of(cache, "use_replayssm", "use_kda_recoverssm"),
    }
    fields = of_model(config, options)
    return {
        **fields,
        **_positions(model),
        "draft": _of_draft(config, options, fields["weights"]),
        "shards": options.shards or config.parallel_config.tensor_parallel_size,
        **_settings_of(config.parallel_config, "pipeline_parallel_size"),
        "cache_dtype": model_dtype if cache.cache_dtype == "auto" else cache.cache_dtype,
        **_settings_of(
            cache, "sliding_window_cache_dtype", "kv_cache_layout", "kv_sharing_fast_prefill"
        ),
        **_settings_of(config.attention_config, "indexer_kv_dtype", "use_non_causal"),
        **_settings_of(model, "disable_sliding_window"),
        **_settings_of(envs, "VLLM_ROCM_SHUFFLE_KV_CACHE_LAYOUT"),
        **(recurrent if model.is_hybrid or model.is_attention_free else {}),
        "device": config.device_config.device_type,
        # From these, Cairn computes a prompt's chain as this engine would.
        "chain_scheme": "vllm",
        "reserved_tokens": max(1, config.num_hash_lookahead_tokens),
        "hash": cache.prefix_caching_hash_algo,
        "hash_lookahead": config.num_hash_lookahead_tokens,
        "chain_root": root.hex(),
    }
