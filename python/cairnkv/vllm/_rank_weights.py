"""Tells, in a worker, whether the weights are still those that the scheduler knows."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import cairnkv_vllm_plugin as plugin

from ..connector import tensors as weights
from . import _settings as settings
from ._calls import UPDATES
from ._received_weights import Received, ReceivedWeights
from ._vllm import Tensor, distributed, log, sync_debug, torch

AS_STARTED = "as started"
FUNCTION = "<function>"  # the name of a call that passes a function and not a method's name

# These restore the same weights, or leave the weights' memory undefined.
_RESTORES = ("wake_up", "checkpoint_restore")
_MESSAGE_TAG = 0xCA14  # keeps Cairn's messages between stages apart from vLLM's


def belongs_to_vllm(function: object) -> bool:
    return str(getattr(function, "__module__", "")).startswith("vllm.")


class WeightsStatus(NamedTuple):
    checksum: str | None  # or AS_STARTED, or None for weights that cannot be identified
    noticed_late: bool  # steps may have run with other weights since the last check


class RankWeights:
    """Each worker has one, which its connectors share. `EngineWeights` asks it for its status."""

    def __init__(self, worker: Any) -> None:
        self._worker = worker
        self.changes = 0  # rises whenever the weights may have changed
        self.may_have_changed = False
        self.finish_callbacks: list[Callable[[], None]] = []  # each waits for a connector's saves
        self._checksum: str | None = AS_STARTED
        self._first_checksum = self._sample = ""
        self._noticed_late = self._was_written = False
        self._sent: collections.deque[Any] = collections.deque()  # to the next stage
        self._received: ReceivedWeights | None = None
        for method in (*UPDATES, *_RESTORES):
            self._before(method, functools.partial(self._suspect_change, writes=method in UPDATES))
        self._before("sleep", self._finish_saves)
        worker.cairn_check_weights = self._check
        worker.cairn_digest_weights = self._digest
        worker.cairn_received_weights = self._what_was_received
        worker.cairn_finish_saves = self._finish_saves

    @classmethod
    def of_this_worker(cls) -> RankWeights:
        worker = plugin.find("worker").worker
        if not hasattr(worker, "cairn_weights"):
            worker.cairn_weights = cls(worker)
        found: RankWeights = worker.cairn_weights
        return found

    def watch_updates(self) -> None:
        """Lets engines of different TP sizes find the same name for the same new weights."""
        self._received = self._received or ReceivedWeights(
            self._worker, lambda: weights.checksum(self._tensors(with_buffers=True))
        )

    def _what_was_received(self) -> Received | None:
        return self._received.behind(self._checksum) if self._received else None

    def models(self) -> dict[str, Any]:
        """The draft may be None."""
        return {"model": self._worker.get_model(), "draft": self._worker.get_draft_model()}

    def _before(self, name: str, action: Callable[[], None]) -> None:
        if method := getattr(self._worker, name, None):

            @functools.wraps(method)
            def watched(*arguments: Any, **keywords: Any) -> Any:
                action()
                return method(*arguments, **keywords)

            setattr(self._worker, name, watched)

    def _finish_saves(self) -> None:
        for finish in self.finish_callbacks:
            finish()

    def _suspect_change(self, *, writes: bool) -> None:
        self.may_have_changed = True
        self._was_written |= writes
        self.changes += 1

    def _tensors(self, *, with_buffers: bool) -> dict[str, Tensor]:
        """Persistent buffers hold such things as a cache's scales. The others are derived."""
        moves_experts = self._worker.vllm_config.parallel_config.enable_eplb
        found: dict[str, Tensor] = {}
        for prefix, model in self.models().items():
            for path, module in model.named_modules(prefix=prefix) if model is not None else ():
                if moves_experts and "experts" in path.split("."):
                    continue
                for name, tensor in module._parameters.items():
                    if parts := getattr(tensor, "partitions", None):  # a SharedWeightParameter
                        found |= {f"{path}.{name}.{key}": part for key, part in parts.items()}
                    elif tensor is not None:
                        found[f"{path}.{name}"] = tensor
                for name, tensor in module._buffers.items() if with_buffers else ():
                    if tensor is not None and name not in module._non_persistent_buffers_set:
                        found[f"{path}.{name}"] = tensor
        return found

    def _take_sample(self) -> str:
        with sync_debug.gpu_sync_allowed():
            return weights.sample(self._tensors(with_buffers=False))

    def _runs_user_code(self, call: str) -> bool:
        """Whether the call runs a user's code, as a worker extension's methods do."""
        return call in (FUNCTION, "apply_model") or not belongs_to_vllm(
            getattr(self._worker, call, None)
        )

    def _check(self, calls: Collection[str], reads_all: bool) -> WeightsStatus:
        """`calls` are the methods that the workers were told to run since the last check."""
        if any(map(self._runs_user_code, calls)):
            self._was_written = reads_all = True
            if self._received:
                self._received.forget()
        if getattr(self._worker, "_weight_update_active", False):
            self._checksum = None
        elif reads_all or self.may_have_changed or self._take_sample() != self._sample:
            self._read_all()
        status = WeightsStatus(self._checksum, self._noticed_late)
        self.may_have_changed = self._noticed_late = False
        return status

    def _read_all(self) -> None:
        tensors = self._tensors(with_buffers=True)
        checksum, before = weights.checksum(tensors), self._checksum
        if not self._first_checksum:
            self._first_checksum, self._was_written = checksum, False
        is_as_started = checksum == self._first_checksum
        reason = settings.why_weights_are_unknown(self._worker.vllm_config)
        if names := weights.unreadable(tensors):
            reason = f"{names[0]} cannot be read"
        if reason and (self._was_written or not is_as_started):
            self._checksum = None
            if before is not None:
                log.warning("Cairn cannot tell which weights vLLM has now, since %s", reason)
        else:
            self._checksum = AS_STARTED if is_as_started else checksum
        self.changes += self._checksum != before
        self._sample = self._take_sample()

    def _digest(self) -> str | None:
        tensors = self._tensors(with_buffers=True)
        return None if weights.unreadable(tensors) else weights.digest(tensors)

    def are_unchanged(self) -> bool:
        """It waits for the GPU, so call it only in a step with a load or a save."""
        if not self.may_have_changed and self._take_sample() != self._sample:
            self._suspect_change(writes=True)
        self._noticed_late |= self.may_have_changed
        return not self.may_have_changed

    def all_ranks_unchanged(self, are_unchanged: bool) -> bool:
        """Whether this stage's ranks and all earlier stages have unchanged weights, since a rank's
        cache depends on them all. Every rank must call this in the same steps."""
        ranks, stages = distributed.get_tp_group(), distributed.get_pp_group()
        flag = torch.tensor([int(are_unchanged)], device="cpu")
        if not stages.is_first_rank:
            earlier = torch.empty_like(flag)
            torch.distributed.recv(earlier, stages.prev_rank, stages.cpu_group, _MESSAGE_TAG)
            flag &= earlier
        if ranks.world_size > 1:
            torch.distributed.all_reduce(flag, torch.distributed.ReduceOp.MIN, ranks.cpu_group)
        if not stages.is_last_rank:
            # The next stage gets to this step only after this one has ended it.
            self._sent.append(
                torch.distributed.isend(flag, stages.next_rank, stages.cpu_group, _MESSAGE_TAG)
            )
            if len(self._sent) > self._worker.vllm_config.max_concurrent_batches:
                self._sent.popleft().wait()
        return bool(flag)
