"""Knows, in the scheduler's process, which weights the workers have."""

from __future__ import annotations

import time
from typing import Any

import cairnkv_vllm_plugin as plugin

from ..connector import Layout
from . import _identity as identity
from . import _received_weights as received
from ._calls import OF_A_STEP
from ._rank_weights import AS_STARTED, FUNCTION, belongs_to_vllm
from ._vllm import log

_RECEIVED = "received:"


class EngineWeights:
    """Each engine has one, which its connectors share.

    It sees every call that the executor passes to the workers. After any that is not part of a
    step, it asks them about their weights before they compute, load or save again.
    """

    def __init__(self, executor: Any) -> None:
        self.version = 0  # rises whenever what was computed before may be from other weights
        self.encoder_resets = 0
        self._name: str | None = AS_STARTED
        self._world_size: int = executor.vllm_config.parallel_config.world_size
        self._checksums: list[str | None] = []  # by rank
        self._calls: set[str] = set()
        self._must_check = self._must_read_all = True
        self._call_workers = executor.collective_rpc
        executor.collective_rpc = self._watch
        self.refresh()

    @classmethod
    def of_this_engine(cls) -> EngineWeights:
        executor = plugin.find("executor")
        if not hasattr(executor, "cairn_weights"):
            executor.cairn_weights = cls(executor)
        found: EngineWeights = executor.cairn_weights
        return found

    def _watch(self, method: Any, *arguments: Any, **keywords: Any) -> Any:
        name = method if isinstance(method, str) else FUNCTION
        if name not in OF_A_STEP and not belongs_to_vllm(method):
            self._calls.add(name)
            self._must_check = True
            self.encoder_resets += name == "reset_encoder_cache"
        return self._call_workers(method, *arguments, **keywords)

    def request_check(self, *, reads_all: bool = False) -> None:
        """Makes the next `refresh` sample the weights, or with `reads_all` read every byte."""
        self._must_check = True
        self._must_read_all |= reads_all

    @property
    def is_known(self) -> bool:
        return not self._must_check and self._name is not None

    def refresh(self) -> None:
        """Do not call it while the engine sleeps: it reads the weights."""
        if not self._must_check:
            return
        arguments = sorted(self._calls), self._must_read_all
        statuses = self._call_workers("cairn_check_weights", args=arguments)
        self._calls.clear()
        self._must_check = self._must_read_all = False
        checksums = [checksum for checksum, _ in statuses]
        has_changed = checksums != (self._checksums or [AS_STARTED] * len(checksums))
        self.version += has_changed or any(noticed_late for _, noticed_late in statuses)
        self._checksums = checksums
        if has_changed:
            began = time.monotonic()
            self._name = self._find_name()
            log.info(
                "vLLM's weights have changed. After %.1f s, Cairn knows them as: %s",
                time.monotonic() - began,
                self._name or "unknown, so nothing is loaded or saved",
            )

    def _find_name(self) -> str | None:
        if set(self._checksums) == {AS_STARTED}:
            return AS_STARTED
        if None in self._checksums or len(self._checksums) != self._world_size:
            return None
        if name := received.name_of(self._call_workers("cairn_received_weights")):
            return f"{_RECEIVED}{name[:32]}"
        digests = self._call_workers("cairn_digest_weights")
        return None if None in digests else f"tensors:{identity.digest(digests)}"

    def layout(self, first: Layout) -> Layout | None:
        """The layout for the present weights. `first` is the one that the engine started with."""
        if self._name is None:
            return None
        if self._name == AS_STARTED:
            return first
        if self._name.startswith(_RECEIVED):  # the updates may have left some buffers as they were
            return first.with_identity(update=self._name)
        layout = first.with_identity(weights=self._name)
        draft = first.description["identity"].get("draft")
        return layout.with_identity(draft=draft | {"weights": self._name}) if draft else layout

    def finish_saves(self) -> None:
        """Returns when no worker reads its cache for a save any more."""
        self._call_workers("cairn_finish_saves")
