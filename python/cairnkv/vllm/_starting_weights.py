"""Keeps the offloading tier and the LMCache connector to the weights that an engine started with.

Other code moves their bytes, so they cannot check the weights at each move as CairnConnector does.
They refuse the settings under which those could change unseen, and watch the calls to the workers.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from . import _calls as calls
from ._vllm import Config, envs, log, platforms


def ways_to_change_weights(config: Config) -> Iterator[str]:
    """The settings to refuse, each with its cure."""
    parallel, instead = config.parallel_config, "or use CairnConnector"
    if config.weight_transfer_config is not None:
        yield f"new weights would not be identified: remove --weight-transfer-config, {instead}"
    has_local_worker = parallel.distributed_executor_backend in ("uni", "external_launcher")
    if has_local_worker and not envs.VLLM_ENABLE_V1_MULTIPROCESSING:
        yield (
            "the model is in the caller's process, which could change its weights unseen: "
            f"use --distributed-executor-backend mp, {instead}"
        )
    is_users = not parallel.worker_cls.startswith("vllm.")
    if is_users and not platforms.current_platform.is_out_of_tree():
        yield f"your own worker could change its weights unseen: remove --worker-cls, {instead}"


class StartingWeights:
    """`are_in_use` turns false for good before the workers get a call that may change them."""

    def __init__(self, executor: Any) -> None:
        self.are_in_use = True
        calls.watch(executor, self._note_call)

    def _note_call(self, method: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if self.are_in_use and not calls.keeps_weights(method, args, kwargs):
            self.are_in_use = False
            log.warning(
                "The call %s may change vLLM's weights, so Cairn loads and saves nothing until "
                "the engine is restarted. CairnConnector can follow new weights.",
                calls.name_of(method),
            )
