"""Delays the saves of requests with a LoRA adapter, until the weights that computed them are known.
A worker may load an adapter again within any step, and then finds whatever its files hold."""

import collections
from typing import NamedTuple

from ._adapters import EngineAdapters, RequestAdapter, chain_for
from ._messages import Job
from ._saves import Saves


class _Delayed(NamedTuple):
    step: int
    job: Job
    adapter: RequestAdapter
    reuses_cache: bool


class AdapterSaves:
    def __init__(
        self, adapters: EngineAdapters | None, saves: Saves, *, has_siblings: bool
    ) -> None:
        self._adapters, self._saves, self._has_siblings = adapters, saves, has_siblings
        self._delayed: collections.deque[_Delayed] = collections.deque()

    def delay(self, job: Job, adapter: RequestAdapter, *, reuses_cache: bool) -> None:
        """The job belongs to the step that is being scheduled. With `reuses_cache`, some of its
        bytes depend on what other requests have computed."""
        assert self._adapters
        self._delayed.append(_Delayed(self._adapters.steps + 1, job, adapter, reuses_cache))

    def take_checked(self) -> list[Job]:
        jobs = []
        while (
            self._adapters and self._delayed and self._adapters.has_checked(self._delayed[0].step)
        ):
            _, job, adapter, reuses_cache = self._delayed.popleft()
            # A sibling connector finds its blocks by the adapter's name, whatever their weights.
            cached = None if self._has_siblings else self._adapters.digest_in_cache(adapter.adapter)
            if adapter.has_changed or (reuses_cache and cached != adapter.digest):
                self._saves.drop(job)
            else:
                job.chain = chain_for(adapter.digest, job.chain)
                jobs.append(self._saves.renumber(job))
        return jobs

    def drop_all(self) -> None:
        while self._delayed:
            self._saves.drop(self._delayed.popleft().job)
