"""Digests, in a worker, each LoRA adapter that vLLM loads. `EngineAdapters` asks for the digests.

It reads the tensors that vLLM has got, and never the files, which may have changed since.
"""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import import_module
from typing import Any, NamedTuple, TypeAlias

from ..connector import digest_json
from ..connector import tensors as weights
from ..connector._outages import printable
from ._vllm import Tensor, log, relying_on, torch

Adapter: TypeAlias = Any  # LoRARequest

_COPIES_MAX = 4  # of adapters that wait for their digest; a further load waits for the oldest


class Digests(NamedTuple):
    """Each dict is by vLLM's id of an adapter. None stands for weights that are not known."""

    loaded: dict[int, str | None]  # since the last question; also None if those loads differed
    resident: dict[int, str | None]
    asked: dict[int, str | None]


_Digesting: TypeAlias = dict[int, list["Future[str | None]"]]  # an id may be loaded several times


def _copy(model: Any) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """A LoRAModel's tensors and settings. vLLM will scale its own tensors in place."""
    tensors, settings = {}, {"is_3d": model.is_3d_lora_weight}
    for name, layer in model.loras.items():
        settings[name] = layer.scaling
        for part in ("lora_a", "lora_b"):
            tensor = getattr(layer, part)
            if isinstance(tensor, torch.Tensor):
                if not tensor.is_pinned():  # so it may map its file, and change with that
                    setattr(layer, part, tensor := tensor.clone())
                tensor = tensor.clone()
            tensors[f"{name}.{part}"] = tensor
    return tensors, settings


def _tiny_model() -> Any:
    layer = import_module("vllm.lora.lora_weights").LoRALayerWeights("layer", 1, 1, None, None)
    return import_module("vllm.lora.lora_model").LoRAModel(1, 1, {"layer": layer})


def _digest(tensors: Mapping[str, Tensor], settings: Mapping[str, Any]) -> str | None:
    if weights.unreadable(tensors):
        return None
    return digest_json([weights.digest(tensors), settings])


def _common(futures: list[Future[str | None]]) -> str | None:
    found = {future.result() for future in futures}
    return found.pop() if len(found) == 1 else None


class _RankAdapters:
    def __init__(self, loader: Any) -> None:
        self._loader, self._manager = loader, loader._adapter_manager
        self._thread = ThreadPoolExecutor(1, "cairn-adapters")
        self._recent: collections.deque[Future[str | None]] = collections.deque()
        self._latest: _Digesting = {}
        self._loaded: _Digesting = {}
        self._answers: dict[int, tuple[_Digesting, _Digesting, _Digesting]] = {}  # by question
        self._add, self._manager._add_adapter = self._manager._add_adapter, self._watch

    def _watch(self, model: Any) -> None:
        if len(self._recent) == _COPIES_MAX:
            self._recent.popleft().result()
        tensors, settings = _copy(model)
        self._add(model)
        self._recent.append(self._thread.submit(_digest, tensors, settings))
        self._note(model.id, self._recent[-1])

    def _note(self, adapter_id: int, digest: Future[str | None]) -> None:
        self._latest[adapter_id] = [digest]
        self._loaded.setdefault(adapter_id, []).append(digest)

    def forget(self) -> int:
        unknown: Future[str | None] = Future()
        unknown.set_result(None)
        resident = self._loader.list_adapters()
        for adapter_id in resident:
            self._note(adapter_id, unknown)
        return len(resident)

    def _load(self, adapter: Adapter) -> list[Future[str | None]]:
        """Does what the request's first step would."""
        if adapter.load_inplace or adapter.lora_int_id not in self._loader.list_adapters():
            try:
                self._loader.add_adapter(adapter)
            except Exception as error:  # that step will get the same error, and report it
                log.debug("Cairn could not load an adapter: %s", printable(error))
                return []
        return self._latest.get(adapter.lora_int_id, [])

    def answer(self, question: int, oldest: int, adapters: Iterable[Adapter]) -> Digests | None:
        if question not in self._answers:
            asked = {adapter.lora_int_id: self._load(adapter) for adapter in adapters}
            self._latest = {id: self._latest.get(id, []) for id in self._loader.list_adapters()}
            self._answers = {n: one for n, one in self._answers.items() if n >= oldest}
            self._answers[question] = self._loaded, dict(self._latest), asked
            self._loaded = {}
        parts = self._answers[question]
        if not all(one.done() for part in parts for futures in part.values() for one in futures):
            return None
        return Digests(*({id: _common(futures) for id, futures in part.items()} for part in parts))


def _of(worker: Any) -> _RankAdapters:
    with relying_on("loader of LoRA adapters"):
        loader = worker.model_runner.lora_manager
        if not hasattr(loader, "cairn_adapters"):
            _copy(_tiny_model())  # at start-up, so that it cannot fail with a request
            loader.cairn_adapters = _RankAdapters(loader)
    found: _RankAdapters = loader.cairn_adapters
    return found


def answer(worker: Any, question: int, oldest: int, adapters: list[Adapter]) -> Digests | None:
    """Loads the adapters, and returns the digests as of this call, or None while some are still
    being computed. Repeat the question then. Questions before `oldest` will not be repeated."""
    return _of(worker).answer(question, oldest, adapters)


def forget(worker: Any) -> int:
    """The resident adapters are unknown until they are loaded again. Returns how many there are."""
    return _of(worker).forget()
