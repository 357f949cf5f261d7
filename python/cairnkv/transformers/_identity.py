"""All that decides which bytes a model caches for a prompt, and whether that has changed since."""

import time
from collections.abc import Mapping
from typing import Any

import torch
import transformers

from ..connector import digest_json
from ..connector.tensors import checksum, digest, sample
from ._inspection import ModelInspection
from ._model import Model, Tensor

_FORMAT = 1  # of the objects, as _groups.py describes them
_OPTIONAL_CHECKSUM_SHARE = 0.02  # of the time
_CHANGED = "a model that has changed ({}); call enable() again, or make a new PrefixCache"
CHANGED_WEIGHTS = _CHANGED.format("its weights")


class Identity:
    """Describes the model as it is at construction, without its adapters.

    Any thread or forked child may use it.
    """

    def __init__(self, model: Model, weights_id: str | None, state: Mapping[str, Tensor]) -> None:
        """`state` is the state dict, which only the digest of the weights needs."""
        self._model = model
        self._inspection = ModelInspection(model.module)
        self._description = self._inspection.description
        self._offload_files = self._inspection.offload_files()
        tensors = self._inspection.tensors()
        self._devices = _devices(tensors)
        self._autocast = self._current_autocast()
        self._sample = sample(tensors)
        self._last_checksum_at = self._checksum_seconds = 0.0
        self._checksum = self._timed_checksum(tensors)
        # The versions and the sample at the last check, and whether the weights were unchanged.
        self._last_check = (versions(tensors), self._sample), True
        self.fields: dict[str, Any] = {
            "engine": f"transformers {transformers.__version__}",
            "torch": str(torch.__version__),
            "format": _FORMAT,
            "model": type(model.module).__name__,
            "modules": digest_json(self._description),
            "tensors": digest_json({n: f"{t.dtype} {list(t.shape)}" for n, t in tensors.items()}),
            "attention": model.module.config.get_text_config(decoder=True)._attn_implementation,
            "dtype": str(model.module.dtype),
            "autocast": self._autocast,
            "device": model.device.type,
        }
        if weights_id is None:
            # Some quantised layers show their scales only in the state dict.
            self.fields["weights"] = f"sha256:{digest({**state, **tensors})}"
        else:
            # The checksum causes a miss if the user changes the weights but not their id.
            self.fields |= {"weights": f"id:{weights_id}", "checksum": self._checksum}

    def bypass_reason(self) -> str | None:
        """Why the model cannot use this identity now, or None. Cheap enough for every prompt."""
        inspection = self._inspection
        if not inspection.is_current():
            inspection = self._inspection = ModelInspection(self._model.module)
        if inspection.bypass_reason:
            return inspection.bypass_reason
        if inspection.description != self._description:
            return _CHANGED.format(_first_difference(inspection.description, self._description))
        tensors = inspection.tensors()
        if _devices(tensors) != self._devices:
            return _CHANGED.format("its tensors or their devices")
        if self._current_autocast() != self._autocast:
            return _CHANGED.format("autocast")
        if inspection.offload_files() != self._offload_files or not self._has_same_weights(tensors):
            return CHANGED_WEIGHTS
        return None

    def _has_same_weights(self, tensors: Mapping[str, Tensor]) -> bool:
        observed = versions(tensors), sample(tensors)
        last_observed, are_same = self._last_check
        if observed != last_observed or (not are_same and self._claim_optional_checksum()):
            # A write may have left the values as they were, or have restored the first ones.
            are_same = (
                observed[1] == self._sample and self._timed_checksum(tensors) == self._checksum
            )
            self._last_check = observed, are_same
        return are_same

    @property
    def wrappers(self) -> Mapping[str, Any]:
        """The modules that hold PEFT's adapters, as of the last `bypass_reason`."""
        return self._inspection.wrappers

    def tensors(self) -> dict[str, Tensor]:
        return self._inspection.tensors()

    def confirm(self, tensors: Mapping[str, Tensor]) -> bool:
        """Reads every weight, to find a write that moved no version counter and no sample."""
        are_same = self._timed_checksum(tensors) == self._checksum
        if not are_same:
            self._last_check = self._last_check[0], False
        return are_same

    def _claim_optional_checksum(self) -> bool:
        """Whether a checksum that no call needs may begin. Those get a small share of the time."""
        now = time.monotonic()
        if now < self._last_checksum_at + self._checksum_seconds / _OPTIONAL_CHECKSUM_SHARE:
            return False
        self._last_checksum_at = now
        return True

    def _timed_checksum(self, tensors: Mapping[str, Tensor]) -> str:
        start = time.monotonic()
        result = checksum(tensors)
        self._last_checksum_at = time.monotonic()
        self._checksum_seconds = self._last_checksum_at - start
        return result

    def _current_autocast(self) -> str | None:
        device = self._model.device.type
        return str(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else None


def _devices(tensors: Mapping[str, Tensor]) -> list[Any]:
    return [tensor.device for tensor in tensors.values()]


def versions(tensors: Mapping[str, Tensor]) -> list[tuple[int, int]]:
    """These change with every write, except one through `.data`, NumPy or a raw pointer."""
    return [
        (
            tensor.data_ptr() if torch._C._has_storage(tensor) else id(tensor),
            0 if tensor.is_inference() else tensor._version,
        )
        for tensor in tensors.values()
        if not tensor.is_meta  # an offloaded weight is a new object after every forward pass
    ]


def _first_difference(now: Mapping[str, str], then: Mapping[str, str]) -> str:
    return next(name for name in {**then, **now} if now.get(name) != then.get(name))
