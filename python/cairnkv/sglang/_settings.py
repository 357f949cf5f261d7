"""Checks the back end's options, and refuses the engine's settings that Cairn cannot serve."""

import json
import shlex
from typing import Any

from ..connector import AnnouncerOptions as Options
from ._sglang import Config, controllers, setting

_PASS_CHAIN = "hicache_storage_pass_prefix_keys"
_REQUIRED = {
    "backend_name": "cairn",
    "module_path": "cairnkv.sglang",
    "class_name": "CairnStorage",
    "interface_v1": 1,
    _PASS_CHAIN: True,
}
# SGLang reads these from the same JSON object, and leaves them in it.
_OF_SGLANG = {*_REQUIRED, "allocator", "file_storage_path"}


def _own_options(config: Config) -> dict[str, Any]:
    return {name: value for name, value in config.extra_config.items() if name not in _OF_SGLANG}


def _cure(config: Config) -> str:
    right = json.dumps(_REQUIRED | {"weights_id": "NAME"} | _own_options(config))
    return f"Use --hicache-storage-backend-extra-config {shlex.quote(right)}"


def missing_chain(config: Config) -> str:
    return (
        f'Without "{_PASS_CHAIN}", SGLang does not say which prompt a page belongs to, so Cairn '
        f"can store nothing. {_cure(config)}"
    )


def _launch_config() -> tuple[Any, ...]:
    parse = controllers.HybridCacheController.parse_storage_backend_extra_config
    return tuple(parse(setting("hicache_storage_backend_extra_config")))


def is_attached_at_launch() -> bool:
    """If not, it is being attached to a running engine, whose settings do not show it yet."""
    is_dynamic = setting("hicache_storage_backend") == "dynamic"
    return bool(is_dynamic and _launch_config()[0].get("module_path") == _REQUIRED["module_path"])


def _refusal(config: Config, options: Options) -> str | None:
    if not options.weights_id:
        return (
            'SGLang does not show a storage back end its weights, so Cairn needs "weights_id": a '
            f"name that changes whenever any file of the model does. {_cure(config)}"
        )
    if not config.extra_config.get("interface_v1"):
        return f'Cairn needs "interface_v1" to reach the host pools. {_cure(config)}'
    if is_attached_at_launch() and not _launch_config()[-1]:
        return missing_chain(config)
    if setting("hicache_host_memory_mode") != "cache":
        return (
            "With --hicache-host-memory-mode buffer_only, SGLang leaves pages out of the chains "
            "that it sends. Use --hicache-host-memory-mode cache."
        )
    if config.attn_cp_size > 1:
        return "Cairn does not support context parallelism. Use --attn-cp-size 1."
    if setting("load_format") == "dummy":
        return '"weights_id" cannot name the random weights of --load-format dummy. Load real ones.'
    if is_attached_at_launch() and setting("checkpoint_engine_wait_weights_before_ready"):
        return (
            "With --checkpoint-engine-wait-weights-before-ready, SGLang waits for new weights, "
            "which Cairn would refuse. Attach Cairn once the engine has them."
        )
    if setting("enable_memory_saver") and not setting("enable_weights_cpu_backup"):
        return (
            "With --enable-memory-saver, SGLang can discard the weights and go on serving, which "
            "Cairn would not see. Add --enable-weights-cpu-backup."
        )
    return None


def checked_options(config: Config) -> Options:
    """Raises ValueError, with the cure."""
    options = Options.parse(_own_options(config))
    if refusal := _refusal(config, options):
        raise ValueError(refusal)
    return options
