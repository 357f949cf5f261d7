"""All that this package imports from SGLang, which is absent where it is type-checked."""

import logging
import os
import re
from importlib import import_module
from typing import Any, TypeAlias

TESTED = "1.0"
UNTESTED = "CAIRN_SGLANG_UNTESTED"

Config: TypeAlias = Any  # HiCacheStorageConfig
ExtraInfo: TypeAlias = Any  # HiCacheStorageExtraInfo
HostPool: TypeAlias = Any
PoolTransfer: TypeAlias = Any
Tensor: TypeAlias = Any

log = logging.getLogger("cairnkv.sglang")


def check_version(version: str) -> str:
    """Returns the version as far as it decides a cache's bytes."""
    if re.fullmatch(rf"{re.escape(TESTED)}\.\d+(\.post\d+)?(\+.*)?", version):
        return TESTED
    problem = f"cairnkv works with the releases of SGLang {TESTED}, and this is SGLang {version}"
    if os.environ.get(UNTESTED) != "1":
        raise ImportError(
            f"{problem}. Install one of those, or set {UNTESTED}=1 to risk wrong results."
        )
    log.warning("%s: results may be wrong", problem)
    return version


RELEASE = check_version(import_module("sglang").__version__)

torch: Any = import_module("torch")
prometheus: Any = import_module("prometheus_client")
context: Any = import_module("sglang.srt.runtime_context")
controllers: Any = import_module("sglang.srt.mem_cache.hybrid_cache.hybrid_cache_controller")
hicache: Any = import_module("sglang.srt.mem_cache.hicache_storage")
hooks: Any = import_module("sglang.srt.plugins.hook_registry")


def setting(name: str) -> Any:
    """The value of one of the engine's arguments, after SGLang has filled in its defaults."""
    return context.get_context().config_leaf(name)
