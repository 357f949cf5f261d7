"""Identifies the PEFT adapters that compute a row: their weights and settings, and not their names.

The model's own identity leaves adapters out, so loading or switching one does not change it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..connector import digest_json
from ..connector.tensors import checksum, digest, unreadable
from . import _code as code
from . import _peft as peft
from ._identity import versions
from ._inspection import Inspection
from ._requests import Bypass

_DIGESTS_MAX = 4096  # that are remembered; training makes a new one with every step


class AdapterInspection(Inspection):
    """Its description is empty if no adapter takes part."""

    def __init__(self, wrappers: Mapping[str, Any], row_adapter: str | None) -> None:
        super().__init__()
        self.wrappers = wrappers
        found = {path: self._check_wrapper(path, wrapper) for path, wrapper in wrappers.items()}
        self._forget_description()  # of the wrappers' code, since some of them are not in use
        for path, wrapper in wrappers.items():
            self._add_wrapper(path, wrapper, found[path], peft.adapters_used(wrapper, row_adapter))
        self._finish()
        self.description_digest = digest_json(self.description)

    def _check_wrapper(self, path: str, wrapper: Any) -> dict[str, Any]:
        """Returns its attributes and children."""
        attributes = self._add_code(path, wrapper, peft.is_names_hook)
        for name, value in attributes.items():
            if callable(value) and not code.is_class_method(value, wrapper, name):
                self._bypass_for(f"a patched {path}.{name}")
        self._read_list(wrapper.merged_adapters)
        self._read_list(wrapper.active_adapter)
        if wrapper.merged_adapters and wrapper.disable_adapters:
            self._bypass_for("a disabled adapter that is merged, which the call will unmerge")
        for members in (wrapper._modules, wrapper._parameters, wrapper._buffers):
            attributes.update(self._read(members))
        del attributes[str(peft.wrapped_name(wrapper))]
        return attributes

    def _read_list(self, value: object) -> None:
        if isinstance(value, list):
            self._watch(value)

    def _add_wrapper(
        self, path: str, wrapper: Any, attributes: Mapping[str, Any], names: list[str]
    ) -> None:
        used, has_weights = {}, False
        for name, value in attributes.items():
            if (entries := peft.entries(value)) is not None:
                self._watch(entries.keys())
                by_adapter = dict(self._read(entries))
                used[name] = [by_adapter.get(adapter) for adapter in names]
                has_weights |= entries is not value and any(n in by_adapter for n in names)
            elif name not in peft.SWITCHES and not code.is_class_method(value, wrapper, name):
                used[name] = value
        if not has_weights:
            return
        if wrapper.training:
            self._bypass_for("an adapter in training mode; call model.eval()")
        # Other variants may look at other tokens, as activated LoRA does.
        for variant in filter(None, used.pop("lora_variant", ())):
            if not type(variant).__name__.startswith("Dora"):
                self._bypass_for(f"an adapter of the kind {type(variant).__name__}")
            self._add_classes(variant)
        self._add_classes(wrapper)
        for name, value in {"__class__": type(wrapper), **used}.items():
            self._add(f"{path}.{name}", value, None)


class Adapter(NamedTuple):
    """What computes one row, besides the model itself."""

    row_adapter: str | None  # the row's entry in `adapter_names`
    inspection: AdapterInspection
    checksum: str
    digest: str | None  # None for the model alone

    def is_unchanged(self) -> bool:
        inspection = self.inspection
        return inspection.is_current() and checksum(inspection.tensors()) == self.checksum

    def applied(self) -> contextlib.AbstractContextManager[None]:
        return peft.using(self.inspection.wrappers.values(), self.row_adapter)


class Adapters:
    """Any thread may use it."""

    def __init__(self) -> None:
        self._last: dict[str | None, Adapter] = {}
        self._digests: dict[tuple[str, str, int], str] = {}

    def of_rows(self, wrappers: Mapping[str, Any], rows: int, copies: int) -> list[Adapter]:
        """generate() works on `copies` adjacent sequences for each row."""
        requested = set(map(peft.requested_names, wrappers.values())) or {None}
        names = requested.pop() or (None,) * (rows * copies)
        by_row = names[::copies]
        repeated = tuple(name for name in by_row for _ in range(copies))
        if requested or len(by_row) != rows or names != repeated:
            raise Bypass("adapter_names that do not name one adapter for each prompt")
        found = {name: self._identify(wrappers, name) for name in set(by_row)}
        self._last = found
        return [found[name] for name in by_row]

    def _identify(self, wrappers: Mapping[str, Any], row_adapter: str | None) -> Adapter:
        last = self._last.get(row_adapter)
        if last and last.inspection.wrappers is wrappers and last.inspection.is_current():
            inspection = last.inspection
        else:
            inspection = AdapterInspection(wrappers, row_adapter)
        if inspection.bypass_reason:
            raise Bypass(inspection.bypass_reason)
        # Adapters are small, so every call reads all their bytes.
        tensors = inspection.tensors()
        summed = checksum(tensors)
        if not inspection.description:
            return Adapter(row_adapter, inspection, summed, None)
        key = inspection.description_digest, summed, hash(tuple(versions(tensors)))
        if (known := self._digests.get(key)) is None:
            if unreadable(tensors):
                raise Bypass("an adapter whose weights are offloaded")
            if len(self._digests) >= _DIGESTS_MAX:
                self._digests.clear()
            known = digest_json([inspection.description_digest, digest(tensors)])
            self._digests[key] = known
        return Adapter(row_adapter, inspection, summed, known)
