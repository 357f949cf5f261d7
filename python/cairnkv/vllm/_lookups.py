"""The scheduler's lookups, which run beside its steps."""

import contextlib
import time
from typing import TypeAlias

from .. import Error, Hit
from ..connector import Steps, Store, Task
from ._groups import Geometry
from ._settings import Options
from ._vllm import Request, log

_HOLD_S = 30.0
# A step waits this long for all its lookups together. A healthy server answers sooner.
_STEP_WAIT_S = 0.002

Lookup: TypeAlias = Task[Hit | None]  # its result is None if it has failed


def has_expired(lookup: Lookup) -> bool:
    """Whether the server has stopped holding the hit's objects."""
    return lookup.ended_at is not None and time.monotonic() - lookup.ended_at > _HOLD_S


class Lookups:
    def __init__(self, store: Store, geometry: Geometry, options: Options) -> None:
        self._store, self._geometry, self._options = store, geometry, options
        self._dropped: list[Lookup] = []
        self._wait_left_s = _STEP_WAIT_S

    def start(
        self, request: Request, chain: list[bytes], limit: int, *, handed_off: bool
    ) -> Lookup:
        return Task(self._steps(request, chain, limit, self._options.handoff_timeout * handed_off))

    def _steps(
        self, request: Request, chain: list[bytes], limit: int, wait: float
    ) -> Steps[Hit | None]:
        """`wait` is how long the server may wait for a prefill engine's objects."""
        with self._store.attempt("lookup") as attempt:
            start = self._store.cache.start()
            timeout, deadline = self._options.lookup_timeout, time.monotonic() + wait
            if positions := self._draft_windows(request, limit):
                probe = start.exists(positions, chain=chain, wait=wait, timeout=timeout + wait)
                yield probe
                for (group, _, end), status in zip(positions, probe.result(), strict=True):
                    if not status:
                        limit = min(limit, end - self._geometry.groups[group].block_tokens)
            left = max(deadline - time.monotonic(), 0)
            lookup = start.lookup(
                chain,
                limit,
                hold=_HOLD_S,
                wait=left,
                request_id=request.request_id,
                timeout=timeout + left,
            )
            yield lookup
            if wait and time.monotonic() >= deadline:
                log.warning(
                    "Cairn gave up waiting for the prefill of request %s", request.request_id
                )
            attempt.count_lookup(is_hit=lookup.result().tokens > 0)
            return lookup.result()
        return None

    def _draft_windows(self, request: Request, limit: int) -> list[tuple[int, int, int]]:
        longest = limit - limit % self._geometry.align_tokens
        return [
            (number, shard, (block + 1) * group.block_tokens)
            for number, group in enumerate(self._geometry.groups)
            if group.kind == "draft_window"
            for block in range(
                group.first_block(longest, request.num_tokens), longest // group.block_tokens
            )
            for shard in range(self._geometry.shard_count(number))
        ]

    def has_ended(self, lookup: Lookup) -> bool:
        began = time.monotonic()
        has_ended = lookup.wait(max(self._wait_left_s, 0))
        self._wait_left_s -= time.monotonic() - began
        return has_ended

    def drop(self, lookup: Lookup) -> None:
        """Ends the lookup and its hold, without waiting for the server."""
        lookup.cancel()
        if not self._release_if_ended(lookup):
            self._dropped.append(lookup)

    def _release_if_ended(self, lookup: Lookup) -> bool:
        if not lookup.done():
            return False
        # A cancelled call may still have succeeded. A hold that cannot be released expires.
        with contextlib.suppress(Error):
            hit = lookup.transfer and lookup.transfer.result()
            if isinstance(hit, Hit) and hit.hold:
                self._store.cache.start().release_hold(hit.hold)
        return True

    def end_step(self) -> None:
        self._wait_left_s = _STEP_WAIT_S
        self._dropped = [one for one in self._dropped if not self._release_if_ended(one)]

    @property
    def is_busy(self) -> bool:
        return bool(self._dropped)
