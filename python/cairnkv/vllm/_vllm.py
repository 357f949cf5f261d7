"""All that this package imports from vLLM and torch, which are absent where it is type-checked."""

import contextlib
import logging
from collections.abc import Iterator
from importlib import import_module
from typing import Any, TypeAlias

from ..connector import check_release

OLDEST, NEWEST = "0.33", "0.36"

Config: TypeAlias = Any  # VllmConfig
Request: TypeAlias = Any
SchedulerOutput: TypeAlias = Any
Tensor: TypeAlias = Any

# vLLM prints only the loggers below its own.
log = logging.getLogger("vllm.cairn")


def check_version(version: str) -> str:
    command = f"CAIRN_VLLM_UNTESTED=1 tests/vllm/run --vllm {version}"
    advice = f"To test it first, run `{command}` in Cairn's source."
    return check_release("vLLM", version, OLDEST, NEWEST, log, advice)


RELEASE = check_version(import_module("vllm").__version__)


@contextlib.contextmanager
def relying_on(what: str) -> Iterator[None]:
    """For start-up code that uses names outside vLLM's interface for connectors."""
    try:
        yield
    except (AttributeError, ImportError, TypeError) as error:
        raise ValueError(
            f"Cairn cannot work with this vLLM, which has changed its {what} ({error}). "
            f"Install an unmodified release from {OLDEST} to {NEWEST}."
        ) from error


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
