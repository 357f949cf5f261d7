"""Chooses the blocks to store, and keeps them from reuse until every rank has read them."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from .. import Hit, salt_tag
from ._groups import Geometry
from ._messages import BlockObject, Job, Report
from ._vllm import Request, log


class SaveProgress:
    """What a request need not store, because a lookup found it or a job has taken it."""

    def __init__(self, geometry: Geometry, hit: Hit | None) -> None:
        found, attention = (hit.tokens, hit.attention_tokens) if hit else (0, 0)
        self.next_block = [
            (attention if group.kind == "attention" else found) // group.block_tokens
            for group in geometry.groups
        ]
        self.taken = {
            (number, found)
            for number, group in enumerate(geometry.groups)
            if group.kind == "recurrent"
        }


class Saves:
    """Saves the blocks that are in vLLM's own prefix cache, because their bytes are final."""

    def __init__(self, geometry: Geometry, manager: Any, *, has_draft: bool) -> None:
        self._geometry, self._manager = geometry, manager
        # vLLM ends a chunk at a snapshot only for a recurrent state. Otherwise a chunk may pass
        # several, and vLLM keeps only the first one's window. A draft may still rewrite the others.
        self._takes_windows = not geometry.has("recurrent") and not has_draft
        self._numbers = {group.engine_group: n for n, group in enumerate(geometry.groups)}
        self._ids = itertools.count()
        # For each job, its blocks and the ranks that may still read them.
        self._in_use: dict[int, tuple[list[Any], set[tuple[int, int]]]] = {}
        self._last_released = -1

    def plan(
        self,
        request: Request,
        progress: SaveProgress,
        computed: int,
        offers: Sequence[tuple[int, int, int]],
        wanted: Collection[int],
    ) -> Job | None:
        """`computed` counts this step's tokens, and `offers` are the step's recurrent states.
        `wanted` are the positions at which other prompts should be able to resume."""
        tables = self._manager.get_blocks(request.request_id).blocks
        if not any(tables):
            return None
        total = min(request.num_prompt_tokens, self._tokens_allowed(request))
        limit = min(computed, total)
        snapshots = [
            BlockObject(self._numbers[group], end, block)
            for group, block, end in offers
            if group in self._numbers and end <= limit
        ]
        found = [*self._whole_blocks(request, progress, tables, limit, wanted), *snapshots]
        for end in {snapshot.end_token for snapshot in snapshots}:
            found += self._tails(tables, end, limit)
        return self._make_job(request, progress, found, total)

    def plan_generated(self, request: Request, progress: SaveProgress) -> Job | None:
        """For a request that vLLM has freed. It saves what vLLM's own prefix cache would give the
        next turn. So vLLM decides which blocks are final, whatever it has drafted or run ahead."""
        block = self._geometry.block_tokens
        limit = self._tokens_allowed(request) // block * block
        if limit < request.num_prompt_tokens:
            return None
        coordinator = self._manager.coordinator
        tables, end, _ = coordinator.find_longest_cache_hit(request.block_hashes, limit)
        if end < request.num_prompt_tokens or end % block:
            return None
        found = []
        for number, group in enumerate(self._geometry.groups):
            table, size = tables[group.engine_group], group.block_tokens
            first = max(progress.next_block[number], group.first_block(end, end))
            found += [
                BlockObject(number, (index + 1) * size, table[index].block_id)
                for index in range(first, min(end // size, len(table)))
                if not table[index].is_null
            ]
        return self._make_job(request, progress, found, end)

    def _tokens_allowed(self, request: Request) -> int:
        hashed = len(request.block_hashes) * self._geometry.unit_tokens
        cap = (request.kv_transfer_params or {}).get("max_offload_tokens")
        return min(hashed, cap) if type(cap) is int else hashed

    def _whole_blocks(
        self,
        request: Request,
        progress: SaveProgress,
        tables: Any,
        limit: int,
        wanted: Collection[int],
    ) -> Iterator[BlockObject]:
        unit = self._geometry.unit_tokens
        for number, group in enumerate(self._geometry.groups):
            table, size = tables[group.engine_group], group.block_tokens
            first, stop = progress.next_block[number], min(len(table), limit // size)
            if group.kind == "recurrent":
                # New snapshots arrive as offers. This finds the one that a local hit resumed from.
                stop = min(stop, request.num_computed_tokens // size)
            chosen = {
                index
                for index in range(first, stop)
                if (table[index].block_hash or b"").startswith(
                    request.block_hashes[(index + 1) * size // unit - 1]
                )
            }
            if group.kind == "window" and self._takes_windows:
                for end in wanted:
                    window = range(max(first, group.first_block(end, end)), min(stop, end // size))
                    chosen.update(index for index in window if not table[index].is_null)
            if group.extra_tokens:
                chosen |= {i - 1 for i in chosen if i > first and not table[i - 1].is_null}
            yield from (
                BlockObject(number, (i + 1) * size, table[i].block_id) for i in sorted(chosen)
            )
            # vLLM may still cache a block that it has skipped, so progress stops at such a block.
            while first < stop and (first in chosen or table[first].is_null):
                first += 1
            progress.next_block[number] = first

    def _tails(self, tables: Any, snapshot: int, limit: int) -> Iterator[BlockObject]:
        """A snapshot inside an attention block needs the part of that block before it."""
        for number, group in enumerate(self._geometry.groups):
            size = group.block_tokens
            end = snapshot + group.lookahead * min(self._geometry.align_tokens, size)
            if group.kind == "attention" and end % size and end <= limit:
                yield BlockObject(number, end, tables[group.engine_group][end // size].block_id)

    def _make_job(
        self, request: Request, progress: SaveProgress, found: list[BlockObject], total_tokens: int
    ) -> Job | None:
        objects = []
        for one in found:
            if one[:2] not in progress.taken:
                progress.taken.add(one[:2])
                objects.append(one)
        if not objects:
            return None
        objects.sort(key=lambda one: one.end_token)
        pool = self._manager.block_pool
        blocks = [pool.blocks[block] for block in dict.fromkeys(one.block for one in objects)]
        pool.touch(blocks)
        # With the whole chain, the server can tell at the first chunk whether the prompt fits.
        chain = request.block_hashes[: total_tokens // self._geometry.unit_tokens]
        tag = salt_tag(request.cache_salt or None)
        job = Job(next(self._ids), request.request_id, chain, objects, tag)
        self._in_use[job.id] = blocks, set(self._geometry.ranks)
        return job

    def renumber(self, job: Job) -> Job:
        """For a job that is sent late, since workers expect the ids to rise."""
        in_use, job.id = self._in_use.pop(job.id), next(self._ids)
        self._in_use[job.id] = in_use
        return job

    def drop(self, job: Job) -> None:
        """For a job that no worker has got."""
        self._manager.block_pool.free_blocks(self._in_use.pop(job.id)[0][::-1])

    def release_all(self) -> None:
        """Call it only when every rank has ended every job. Their reports are then ignored."""
        for job, (blocks, _) in self._in_use.items():
            self._manager.block_pool.free_blocks(blocks[::-1])
            self._last_released = job
        self._in_use.clear()

    def note(self, report: Report) -> None:
        if report.job <= self._last_released:
            return
        blocks, ranks = self._in_use.get(report.job, ([], set()))
        if report.rank not in ranks:
            log.warning("Cairn ignores a late end of save %d of request %s", *report[:2])
            return
        ranks.remove(report.rank)
        if not ranks:
            del self._in_use[report.job]
            # vLLM reuses first what was freed first, and a prompt's first blocks hit most often.
            self._manager.block_pool.free_blocks(blocks[::-1])

    @property
    def is_busy(self) -> bool:
        return bool(self._in_use)
