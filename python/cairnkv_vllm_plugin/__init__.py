"""Tells vLLM the connectors' names, and lets the connectors find the parts of their engine.

vLLM calls `register` in every process of every engine, whatever its release and whether or not it
uses Cairn. So it lives outside cairnkv, whose import loads libcairn, and only notes where those
objects are. A connector that the configuration names then watches their calls.
"""

import functools
import logging
import weakref
from collections.abc import Callable
from importlib import import_module
from typing import Any

# For each connector: its kind, and its module.
_CONNECTORS = {
    "CairnConnector": ("kv", "cairnkv.vllm"),
    "CairnEncoderConnector": ("ec", "cairnkv.vllm"),
    "CairnLMCacheConnector": ("kv", "cairnkv.vllm.lmcache"),
}
# For each part of an engine: its class, and a method that runs before any connector is made.
_PARTS = {
    "core": ("vllm.v1.engine.core", "EngineCore", "_initialize_kv_caches"),
    "executor": ("vllm.v1.executor.abstract", "Executor", "__init__"),
    "worker": ("vllm.v1.worker.worker_base", "WorkerWrapperBase", "init_device"),
}
_latest: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
_log = logging.getLogger("vllm.cairn")


def register() -> None:
    for name, (kind, home) in _CONNECTORS.items():
        try:
            module = import_module(f"vllm.distributed.{kind}_transfer.{kind}_connector.factory")
            factory = getattr(module, f"{kind.upper()}ConnectorFactory")
            factory.register_connector(name, home, name)
        except Exception as error:  # it is known already, or this release has no such registry
            _log.debug("Cairn did not register %s: %s", name, error)
    for part, (module_name, class_name, method) in _PARTS.items():
        try:
            owner = getattr(import_module(module_name), class_name)
            setattr(owner, method, _noting(part, getattr(owner, method)))
        except Exception as error:  # a connector then refuses to start
            _log.debug("Cairn cannot find vLLM's %s: %s", part, error)


def _noting(part: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def noted(self: Any, *arguments: Any, **keywords: Any) -> Any:
        _latest[part] = self
        return method(self, *arguments, **keywords)

    return noted


def find(part: str) -> Any:
    """The executor or the worker's wrapper of the engine that starts in this process."""
    found = _latest.get(part)
    if found is None:
        raise ValueError(
            f"Cairn cannot find vLLM's {part}, so it would not notice a change of weights. Install "
            'cairnkv with pip beside vLLM, and if you set VLLM_PLUGINS, add "cairn" to it.'
        )
    return found
