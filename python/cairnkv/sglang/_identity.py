"""What makes two engines compute different bytes for the same tokens.

A request's salt, extra key, adapter and images are not here: SGLang hashes them into its keys.
"""

import functools
import json
from pathlib import Path
from typing import Any

from ..connector import Options, digest_files, digest_json
from ._settings import is_attached_at_launch
from ._sglang import RELEASE, Config, context, setting, speculation

# Where a configuration came from, and what only transformers' own generate() reads.
_NOT_OF_THE_MODEL = {
    *("_name_or_path", "name_or_path", "_commit_hash", "transformers_version", "use_cache"),
}
_SETTINGS = (
    *("device", "model_impl", "is_embedding", "dllm_algorithm", "dllm_algorithm_config"),
    *("modelopt_quant", "quantize_and_serve", "rl_quant_profile", "kt_method"),
    *("forward_hooks", "kt_max_deferred_experts_per_token", "experts_shared_outer_loras"),
    *("training_free_loop", "inkling2_loop_num_passes", "inkling2_loop_share_cache"),
    *("enable_encoder_swa_bounded_replay", "enable_decoder_swa_bounded_replay"),
    # A kernel may keep its cache in an arrangement of its own.
    *("attention_backend", "prefill_attention_backend", "decode_attention_backend"),
    *("mamba_backend", "linear_attn_backend", "linear_attn_prefill_backend"),
    *("linear_attn_decode_backend", "enable_int8_mamba_checkpoint", "enable_linear_replayssm"),
    *("enable_page_major_kv_layout", "kv_cache_dtype"),
    *("mm_process_config", "image_processor_backend", "enable_precise_embedding_interpolation"),
    *("speculative_algorithm", "speculative_draft_model_path", "speculative_draft_model_revision"),
    "speculative_draft_kv_cache_dtype",
)


def _as_json(value: Any) -> Any:
    def of_the_model(fields: dict[str, Any]) -> dict[str, Any]:
        return {name: one for name, one in fields.items() if name not in _NOT_OF_THE_MODEL}

    return json.loads(json.dumps(value, default=str), object_hook=of_the_model)


@functools.cache  # the engine reads the files only at its launch, and they may change afterwards
def _digest_of_adapter(name: str, folder: Path) -> str:
    if not is_attached_at_launch():
        raise ValueError(
            f"Cairn cannot tell which weights the LoRA adapter {name!r} had when the engine "
            "started. Start the engine with Cairn attached, or leave the adapter out of "
            "--lora-paths and load it once the engine runs."
        )
    files = {path.name: path for path in folder.glob("*") if path.is_file()}
    if not files:
        raise ValueError(
            f"Cairn cannot read the LoRA adapter {name!r}. Give --lora-paths a local folder, or "
            "load the adapter once the engine runs."
        )
    return digest_json(digest_files(files))[:32]


def _adapters() -> dict[str, str]:
    """SGLang keys these by name and path, which can hold other weights after a restart. An adapter
    that is loaded later gets a random key."""
    return {
        one.lora_name: _digest_of_adapter(one.lora_name, Path(one.lora_path))
        for one in setting("lora_paths") or ()
    }


def name_of(config: Config) -> str:
    """The layout's name. It is part of the fingerprint, so it must not depend on a path."""
    model = context.process_model_config()
    family = str(model.hf_config.model_type or "model")[:40]
    stage = f"-stage{config.pp_rank}" if config.pp_size > 1 else ""
    return f"sglang-{family}-{model.num_hidden_layers}x{model.hidden_size}{stage}"


def identity_of(config: Config, options: Options) -> dict[str, Any]:
    model = context.process_model_config()
    described = _as_json(model.hf_config.to_dict())  # with --json-model-override-args applied
    rope_follows_length = any(
        f'"{kind}"' in json.dumps(described) for kind in ("longrope", "dynamic")
    )
    scales = setting("quantization_param_path")
    algorithm = speculation.SpeculativeAlgorithm.from_string(setting("speculative_algorithm"))
    lookahead = int(algorithm.is_eagle())  # its keys are pairs of tokens
    fields = {
        "sglang": RELEASE,
        # From these, Cairn computes a prompt's chain as this engine would.
        "chain_scheme": "sglang",
        "hash_lookahead": lookahead,
        "reserved_tokens": 1 + lookahead,
        "weights": f"id:{options.weights_id}",
        "config": digest_json(described)[:32],
        "dtype": str(model.dtype),
        "quantization": model.quantization,
        # The pools hold every 8-bit format as bytes, so only the end of this name tells them apart.
        "cache_dtype": config.model_name.rpartition("dtype_")[2],
        "cache_scales": scales and digest_files({"scales": Path(scales)})["scales"][:32],
        "rope_length": model.context_len if rope_follows_length else None,
        "adapters": _adapters() or None,
        "tp_size": config.tp_size,
        "pp_size": config.pp_size,
        **{name: _as_json(setting(name)) for name in _SETTINGS},
    }
    return {name: value for name, value in fields.items() if value is not None}
