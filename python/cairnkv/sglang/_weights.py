"""Keeps `weights_id` true while the engine runs.

SGLang tells a storage back end nothing about its weights. So this module registers hooks with
SGLang's plug-in interface, which refuse a change of weights while Cairn is attached, and remember
one that is made while it is detached. SGLang calls them all on the scheduler's thread.
"""

import pkgutil
from typing import Any

from ._sglang import hooks

# SGLang asks this method for a reason to refuse before every kind of update.
_UPDATE = "model_executor.model_runner_components.weight_updater.WeightUpdater.load_rejection"
_CHECK = "model_executor.model_runner.ModelRunner.check_weights"
_FLUSH = "mem_cache.unified_radix_cache.UnifiedRadixCache.reset"

_REFUSAL = (
    'Cairn stores this engine\'s cache under its "weights_id", so the weights must not change '
    "while Cairn is attached. Detach it with DELETE /hicache/storage-backend, update the weights, "
    'and attach it with a new "weights_id".'
)


class WeightsGuard:
    """There is one in a process, and it outlives the back ends."""

    def __init__(self) -> None:
        self.flushes = 0  # of the engine's cache
        self._has_hooks = False
        self._attached: set[object] = set()
        self._current_ids: set[str] = set()
        self._former_ids: set[str] = set()
        self._may_cache_former_weights = False

    def attach(self, backend: object, weights_id: str, *, is_launch: bool) -> None:
        """Raises ValueError if the engine's cache may not be that of the named weights."""
        if not self._has_hooks:
            self._add_hooks()
            self._has_hooks = True
            self._may_cache_former_weights = not is_launch
        if weights_id in self._former_ids:
            raise ValueError(
                f"The weights have been updated since Cairn knew them as {weights_id!r}. Attach it "
                'with a new "weights_id".'
            )
        if self._may_cache_former_weights:
            raise ValueError(
                "This engine's cache may hold pages that earlier weights computed. Call "
                "/flush_cache, and attach Cairn again."
            )
        self._current_ids.add(weights_id)
        self._attached.add(backend)

    def detach(self, backend: object) -> None:
        self._attached.discard(backend)

    def _add_hooks(self) -> None:
        for name, hook, kind in (
            (_UPDATE, self._on_update, hooks.HookType.AFTER),
            (_CHECK, self._on_check, hooks.HookType.BEFORE),
            (_FLUSH, self._on_flush, hooks.HookType.AFTER),
        ):
            target = f"sglang.srt.{name}"
            before = pkgutil.resolve_name(target)
            hooks.HookRegistry.register(target, hook, kind)
            hooks.HookRegistry.apply_hooks()
            # SGLang skips a method that another plug-in has hooked, and only logs a failure.
            if pkgutil.resolve_name(target) is before:
                raise ValueError(
                    f"Cairn cannot watch the weights, because SGLang did not apply its hook to "
                    f"{target}. Leave out other plug-ins that hook it, with SGLANG_PLUGINS."
                )

    def _on_update(self, other_refusal: str | None, *_: Any, **__: Any) -> str | None:
        if other_refusal is not None or self._attached:
            return other_refusal or _REFUSAL
        self._former_ids |= self._current_ids
        self._may_cache_former_weights = True
        return None

    def _on_check(self, runner: object, action: str, *_: Any, **__: Any) -> None:
        """This action of /weights_checker overwrites the weights with random values."""
        if action == "reset_tensors" and (refusal := self._on_update(None)):
            raise ValueError(refusal)

    def _on_flush(self, *_: Any, **__: Any) -> None:
        self.flushes += 1
        self._may_cache_former_weights = False


GUARD = WeightsGuard()
