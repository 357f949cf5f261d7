"""Defers a call's saves until a checksum in the background has confirmed the weights."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from concurrent.futures import Future

import torch

from ._adapters import Adapter
from ._identity import Identity
from ._prefix_store import PrefixStore, Save

_DEFERRED_BYTES_MAX = 512 << 20  # a long prompt has a checksum for each such part of its saves


class WeightsCheck:
    """For one call, which leaves the `with` block before it returns.

    A caller may undo a write as soon as the call has returned. So a checksum that ends later says
    nothing about the weights that the call used, and starts no save.
    """

    def __init__(self, identity: Identity, store: PrefixStore, adapters: Iterable[Adapter]) -> None:
        self._identity = identity
        self._adapters = {adapter.row_adapter: adapter for adapter in adapters}.values()
        self._store = store
        self._deferred: list[Save] = []
        self._deferred_bytes = 0
        self._checksum: Future[bool] | None = None
        self._has_returned = False

    def __enter__(self) -> WeightsCheck:
        return self

    def __exit__(self, *exception: object) -> None:
        self._has_returned = True

    @property
    def has_begun(self) -> bool:
        return self._checksum is not None

    def defer_save(self, save: Save) -> None:
        self._deferred.append(save)
        self._deferred_bytes += sum(tensor.nbytes for group in save.tensors for tensor in group)
        if self._deferred_bytes >= _DEFERRED_BYTES_MAX:
            self.start_saves()

    def start_saves(self) -> None:
        """Begins the checksum that will start the deferred saves, if there are any."""
        if self._deferred and self.wait() and self._is_unchanged():
            self.begin()
        self._deferred, self._deferred_bytes = [], 0

    def _is_unchanged(self) -> bool:
        """Another thread may have changed the model, or switched its adapter, while it ran."""
        return not self._identity.bypass_reason() and all(
            adapter.inspection.wrappers == self._identity.wrappers and adapter.is_unchanged()
            for adapter in self._adapters
        )

    def begin(self) -> None:
        deferred, tensors = self._deferred, self._identity.tensors()
        devices = {tensor.device for tensor in tensors.values() if tensor.is_cuda}
        streams = [torch.cuda.current_stream(device) for device in devices]
        checksum: Future[bool] = Future()

        def run() -> None:
            try:
                for stream in streams:  # the checksum and the saves follow the caller's work
                    torch.cuda.set_stream(stream)
                are_same = self._identity.confirm(tensors)
                while are_same and deferred and not self._has_returned:
                    self._store.save(deferred.pop(0))
                checksum.set_result(are_same)
            except Exception as error:
                checksum.set_exception(error)

        threading.Thread(target=run, name="cairnkv-checksum").start()
        self._checksum = checksum
        self._store.add_checksum(checksum)

    def wait(self) -> bool:
        """False if a checksum has found other weights than the identity's."""
        return self._checksum is None or self._checksum.result()
