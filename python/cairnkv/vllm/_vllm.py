"""All that this package imports from vLLM and torch, which are absent where it is type-checked."""

import logging
import os
import re
from importlib import import_module
from typing import Any, TypeAlias

OLDEST, NEWEST = (0, 33), (0, 36)
UNTESTED = "CAIRN_VLLM_UNTESTED"

Config: TypeAlias = Any  # VllmConfig
Request: TypeAlias = Any
SchedulerOutput: TypeAlias = Any
Tensor: TypeAlias = Any

# vLLM prints only the loggers below its own.
log = logging.getLogger("vllm.cairn")


def check_version(version: str) -> str:
    """Returns the version as far as it decides a cache's bytes."""
    # Not 0.36.1rc1.dev5: that is how vLLM numbers the nightly builds on the way to 0.37.
    found = re.fullmatch(r"(\d+)\.(\d+)\.\d+(\.post\d+)?(\+.*)?", version)
    if found and OLDEST <= (int(found[1]), int(found[2])) <= NEWEST:
        return f"{found[1]}.{found[2]}"
    problem = (
        f"cairnkv works with the releases of vLLM {OLDEST[0]}.{OLDEST[1]} to "
        f"{NEWEST[0]}.{NEWEST[1]}, and this is vLLM {version}"
    )
    if os.environ.get(UNTESTED) != "1":
        raise ImportError(
            f"{problem}. Install one of those, or set {UNTESTED}=1 to risk wrong results. To test "
            f"it first, run `{UNTESTED}=1 tests/vllm/run --vllm {version}` in Cairn's source."
        )
    log.warning("%s: results may be wrong", problem)
    return version


RELEASE = check_version(import_module("vllm").__version__)

torch: Any = import_module("torch")
distributed: Any = import_module("vllm.distributed")
configs: Any = import_module("vllm.config")
platforms: Any = import_module("vllm.platforms")
envs: Any = import_module("vllm.envs")
sync_debug: Any = import_module("vllm.utils.gpu_sync_debug")
hashing: Any = import_module("vllm.utils.hashing")
kv_cache_utils: Any = import_module("vllm.v1.core.kv_cache_utils")
mamba_utils: Any = import_module("vllm.model_executor.layers.mamba.mamba_utils")
kv_config: Any = import_module("vllm.config.kv_transfer")
kv: Any = import_module("vllm.distributed.kv_transfer.kv_connector.v1.base")
kv_metrics: Any = import_module("vllm.distributed.kv_transfer.kv_connector.v1.metrics")
ec_metrics: Any = import_module("vllm.distributed.ec_transfer.ec_connector.metrics")
ec: Any = import_module("vllm.distributed.ec_transfer.ec_connector.base")
