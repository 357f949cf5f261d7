"""All that this package imports from SGLang, which is absent where it is type-checked."""

import logging
from importlib import import_module
from typing import Any, TypeAlias

from ..connector import check_release

Config: TypeAlias = Any  # HiCacheStorageConfig
ExtraInfo: TypeAlias = Any  # HiCacheStorageExtraInfo
HostPool: TypeAlias = Any
PoolTransfer: TypeAlias = Any
Tensor: TypeAlias = Any

log = logging.getLogger("cairnkv.sglang")

RELEASE = check_release("SGLang", import_module("sglang").__version__, "1.0", "1.0", log)

torch: Any = import_module("torch")
prometheus: Any = import_module("prometheus_client")
context: Any = import_module("sglang.srt.runtime_context")
controllers: Any = import_module("sglang.srt.mem_cache.hybrid_cache.hybrid_cache_controller")
hicache: Any = import_module("sglang.srt.mem_cache.hicache_storage")
speculation: Any = import_module("sglang.srt.speculative.spec_info")
hooks: Any = import_module("sglang.srt.plugins.hook_registry")


def setting(name: str) -> Any:
    """The value of one of the engine's arguments, after SGLang has filled in its defaults."""
    return context.get_context().config_leaf(name)
