"""All that this package imports from vLLM and torch, which are absent where it is type-checked."""

import logging
import os
import re
from importlib import import_module
from typing import Any, TypeAlias

OLDEST, NEWEST = (0, 33), (0, 35)
UNTESTED = "CAIRN_VLLM_UNTESTED"

Config: TypeAlias = Any  # VllmConfig
Request: TypeAlias = Any
SchedulerOutput: TypeAlias = Any
Tensor: TypeAlias = Any

# vLLM prints only the loggers below its own.
log = logging.getLogger("vllm.cairn")


def check_version(version: str) -> None:
    release = tuple(map(int, re.findall(r"\d+", version)[:2]))
    if OLDEST <= release <= NEWEST:
        return
    problem = (
        f"cairnkv works with vLLM {OLDEST[0]}.{OLDEST[1]} to {NEWEST[0]}.{NEWEST[1]}, "
        f"and this is vLLM {version}"
    )
    if os.environ.get(UNTESTED) != "1":
        raise ImportError(
            f"{problem}. Install one of those, or set {UNTESTED}=1 to risk wrong results."
        )
    log.warning("%s: results may be wrong", problem)


VERSION: str = import_module("vllm").__version__
check_version(VERSION)

torch: Any = import_module("torch")
distributed: Any = import_module("vllm.distributed")
envs: Any = import_module("vllm.envs")
hashing: Any = import_module("vllm.utils.hashing")
kv_cache_utils: Any = import_module("vllm.v1.core.kv_cache_utils")
kv_config: Any = import_module("vllm.config.kv_transfer")
kv: Any = import_module("vllm.distributed.kv_transfer.kv_connector.v1.base")
ec: Any = import_module("vllm.distributed.ec_transfer.ec_connector.base")
