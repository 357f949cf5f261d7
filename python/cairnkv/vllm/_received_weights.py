"""Names new weights by the checkpoint's tensors that they were loaded from.

A worker's own tensors are split, fused and repacked for its TP size. But `model.load_weights()`
receives whole tensors, which are the same at every size.
"""

import functools
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from ..connector import digest_json
from ..connector import tensors as weights
from ._vllm import Tensor, distributed

# The others send patches or a rank's own part, which do not tell what the weights become.
_BACKENDS_OF_WHOLE_TENSORS = {"nccl", "ipc"}


class Received(NamedTuple):
    checksum: str  # of all tensors, which shows whether every rank received the same
    digests: dict[str, str]  # by name, of the tensors that were this rank's turn


def name_of(ranks: list[Received | None]) -> str | None:
    """A digest of what an engine's ranks have received, if they all received the same."""
    known = [rank for rank in ranks if rank]
    if len(known) < len(ranks) or len({rank.checksum for rank in known}) > 1:
        return None
    return digest_json({name: one for rank in known for name, one in rank.digests.items()})


class ReceivedWeights:
    """Watches vLLM's own updates of a worker's model. `checksum` reads the worker's tensors."""

    def __init__(self, worker: Any, checksum: Callable[[], str]) -> None:
        self._worker, self._checksum = worker, checksum
        # Of each name's latest tensor, since an update may leave part of a fused parameter alone.
        self._checksums: dict[str, str] = {}
        self._digests: dict[str, str] = {}
        self._loaded: set[str] | None = None  # the parameters that the running update has written
        self._result: str | None = None  # the checksum after the last update, if it was whole
        self._watch_model(worker.get_model())
        self._watch("reload_weights", begins=True, ends=True)
        transfer = worker.vllm_config.weight_transfer_config
        if transfer is None or transfer.backend in _BACKENDS_OF_WHOLE_TENSORS:
            self._watch("start_weight_update", begins=True, ends=False)
            self._watch("finish_weight_update", begins=False, ends=True)

    def _watch(self, name: str, *, begins: bool, ends: bool) -> None:
        if method := getattr(self._worker, name, None):

            @functools.wraps(method)
            def watched(*arguments: Any, **keywords: Any) -> Any:
                if begins:
                    self._loaded, self._result = set(), None
                result = method(*arguments, **keywords)
                if ends:
                    self._end_update()
                return result

            setattr(self._worker, name, watched)

    def _watch_model(self, model: Any) -> None:
        load = model.load_weights

        @functools.wraps(load)
        def watched(weights: Iterable[tuple[str, Tensor]], *rest: Any, **keywords: Any) -> Any:
            if self._loaded is None:
                return load(weights, *rest, **keywords)
            loaded = load(self._read(weights), *rest, **keywords)
            if self._loaded is not None:
                self._loaded.update(loaded or ())
            return loaded

        model.load_weights = watched

    def _read(self, tensors: Iterable[tuple[str, Tensor]]) -> Iterator[tuple[str, Tensor]]:
        config = self._worker.vllm_config.parallel_config
        rank = distributed.get_pp_group().rank_in_group * config.tensor_parallel_size
        rank += distributed.get_tp_group().rank_in_group
        for name, tensor in tensors:
            if weights.unreadable({name: tensor}):
                self._loaded = None
            else:
                self._checksums[name] = weights.checksum({name: tensor})
                if zlib.crc32(name.encode()) % config.world_size == rank:
                    self._digests[name] = weights.digest({name: tensor})
            yield name, tensor

    def _end_update(self) -> None:
        """Only an update of every parameter leaves nothing of what happened to them before."""
        parameters = self._worker.get_model().named_parameters()
        names = {name.replace(".base_layer.", ".") for name, _ in parameters}  # of LoRA
        has_draft = self._worker.get_draft_model() is not None
        if self._loaded is not None and names <= self._loaded and not has_draft:
            self._result = self._checksum()
        self._loaded = None

    def forget(self) -> None:
        """Other code may have written to the weights during the last update."""
        self._loaded = self._result = None

    def behind(self, checksum: str | None) -> Received | None:
        """What the weights with this checksum were loaded from, if that is known."""
        if checksum is None or checksum != self._result:
            return None
        return Received(digest_json(self._checksums), self._digests)
