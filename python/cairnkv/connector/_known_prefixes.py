"""The prompts that an engine has seen, how far each can resume, and what routers have been told.

    root ─┬─ a1 a2 a3 a4 a5       Each prompt adds one *branch*: its hashes after the point where
          │        └─ b4 b5 b6    it leaves the prompts before it. A prompt that only continues a
          └─ c1 c2                branch makes that one longer.

A block is due to be announced while some prompt can resume at or after its end. Positions count
the hashes from a prompt's start. There is one Python object for each branch and none for a block,
since the garbage collector would stop the engine to visit them. This module does no I/O.
"""

from __future__ import annotations

import heapq
import itertools
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

# What CPython needs beside the bytes themselves.
_BRANCH_BYTES, _HASH_BYTES, _RECORD_BYTES = 900, 100, 40
_NO_BLOCK = b""  # the record of a hash that lies inside a block

# Takes a block's number, from 0. Returns all that the engine needs to announce it, or None if it
# does not know that. Such a block is not announced, and neither are those after it.
Describe: TypeAlias = Callable[[int], bytes | None]


class Change(NamedTuple):
    """Consecutive blocks of one prompt, to announce or to withdraw."""

    is_stored: bool
    records: list[bytes]  # from `Describe`, the first block's first


class Branch:
    def __init__(self, parent: Branch | None, start: int) -> None:
        self.parent, self.start = parent, start
        self.label: str | None = parent.label if parent else None
        self.hashes: list[bytes] = []
        self.records: list[bytes | None] = []  # one for each hash
        self.children: set[Branch] = set()
        self.bytes = 0
        self.hit = 0  # of the prompt that ends here
        # The hit, and for each child how much of its prefix it needs. Zeros are left out.
        self.needs: Counter[int] = Counter()
        self.announced = start

    @property
    def end(self) -> int:
        return self.start + len(self.hashes)

    @property
    def needed(self) -> int:
        return max(self.needs, default=0)

    def lineage(self) -> Iterator[tuple[Branch, int]]:
        """Itself and its ancestors, each with how many of its hashes this prompt has."""
        branch: Branch | None = self
        end = self.end
        while branch:
            yield branch, end - branch.start
            end, branch = branch.start, branch.parent

    def chain(self) -> list[bytes]:
        """Up to the first block without a record."""
        chain: list[bytes] = []
        for branch, count in reversed(list(self.lineage())):
            records = branch.records[:count]
            if None in records:
                return chain + branch.hashes[: records.index(None)]
            chain += branch.hashes[:count]
        return chain


class KnownPrefixes:
    """Beyond `bytes_max` it forgets, and so withdraws, the prompts that were seen longest ago."""

    def __init__(self, block_hashes: int, bytes_max: int) -> None:
        self._block_hashes, self._bytes_max = block_hashes, bytes_max
        self.bytes = 0
        # The next to forget comes first. A branch is always before its parent.
        self.branches: OrderedDict[Branch, None] = OrderedDict()
        self._owners: dict[bytes, Branch] = {}
        self._outdated: set[Branch] = set()  # whose `announced` may not be what is needed
        self._queue: list[tuple[int, int, Branch]] = []  # a heap of those, by `_rank`
        self._repeated: set[Branch] = set()  # to be withdrawn in full first

    def last_branch(self, chain: Sequence[bytes]) -> list[Branch]:
        """The one that has the chain's last known hash, if any has."""
        return list(itertools.islice(filter(None, map(self._owners.get, reversed(chain))), 1))

    def add(
        self, chain: Sequence[bytes], describe: Describe, label: str | None = None
    ) -> set[Branch]:
        """Returns the branches whose hits this may have made longer."""
        branch, known, described = None, 0, []
        for hash in chain:
            if (owner := self._owners.get(hash)) is None:
                break
            # A hash stands for its whole prefix. An engine that breaks that rule is not followed.
            if known - owner.start not in range(len(owner.hashes)) or (
                owner.hashes[known - owner.start] != hash
            ):
                return set()
            branch = owner
            if branch.records[known - branch.start] is None:
                self._describe(branch, known, describe)
                if branch.records[known - branch.start]:
                    described.append((hash, known + 1))
            known += 1
        if known < len(chain):
            if len({*chain[known:]}.difference(self._owners)) < len(chain) - known:
                return set()
            branch = self._extend(branch, chain, known, describe)
            if known == 0:
                branch.label = label
        if branch is None:
            return set()
        for one, _ in branch.lineage():
            self.branches.move_to_end(one)
        changed = self.behind(described) | {branch}
        while self.bytes > self._bytes_max:
            self._forget(next(iter(self.branches)))
        return changed

    def _extend(
        self, branch: Branch | None, chain: Sequence[bytes], known: int, describe: Describe
    ) -> Branch:
        if branch is None or known < branch.end:
            branch = Branch(branch, known)
            if branch.parent:
                branch.parent.children.add(branch)
            self.branches[branch] = None
            self._charge(branch, _BRANCH_BYTES)
        added = chain[known:]
        branch.hashes += added
        branch.records += [_NO_BLOCK] * len(added)
        self._owners |= dict.fromkeys(added, branch)
        self._charge(branch, len(added) * (_HASH_BYTES + len(added[0])))
        step = self._block_hashes
        for index in range(known // step * step + step - 1, len(chain), step):
            self._describe(branch, index, describe)
        return branch

    def _describe(self, branch: Branch, index: int, describe: Describe) -> None:
        record = describe(index // self._block_hashes) or None
        branch.records[index - branch.start] = record
        self._charge(branch, _RECORD_BYTES + len(record) if record else 0)

    def _charge(self, branch: Branch, count: int) -> None:
        branch.bytes += count
        self.bytes += count

    def forget(self, label: str) -> None:
        for branch in [one for one in self.branches if one.label == label]:
            self._forget(branch)

    def _forget(self, branch: Branch) -> None:
        assert not branch.children
        self.set_hit(branch, 0)
        del self.branches[branch]
        self.bytes -= branch.bytes
        for hash in branch.hashes:
            del self._owners[hash]
        if branch.parent:
            branch.parent.children.remove(branch)
        if branch.announced == branch.start:
            self._outdated.discard(branch)

    def behind(self, boundaries: Iterable[tuple[bytes, int]]) -> set[Branch]:
        """The branches whose prompts have any of these hashes. Each comes with its position, or
        with 0 if that is not known."""
        first: dict[Branch, int] = {}
        for hash, position in boundaries:
            if owner := self._owners.get(hash):
                first[owner] = min(position, first.get(owner, position))
        found = set(first)
        stack = [one for owner, at in first.items() for one in owner.children if one.start >= at]
        visited = set()
        while stack:
            if (branch := stack.pop()) not in visited:
                visited.add(branch)
                stack += branch.children
        return found | visited

    def set_hit(self, branch: Branch, hit: int) -> None:
        """`hit` is the position at which the branch's prompt can resume."""
        old, new, branch.hit = branch.hit, hit, hit
        if old > branch.start >= new and not branch.children:
            self.branches.move_to_end(branch, last=False)  # it is of no use, unless it comes back
        for one, _ in branch.lineage():
            if old == new:
                break
            before = one.needed
            one.needs.update({old: -1, new: 1})
            for position in (0, old):
                if position == 0 or one.needs[position] == 0:
                    del one.needs[position]
            if max(before, one.start) != max(one.needed, one.start):
                self._outdated.add(one)
            old, new = min(before, one.start), min(one.needed, one.start)

    def announce_again(self) -> None:
        """For routers that may or may not have dropped everything."""
        self._repeated |= {branch for branch in self.branches if branch.announced > branch.start}
        self._outdated |= self._repeated

    def _goal(self, branch: Branch) -> int:
        """Where its announced part should end."""
        return branch.start if branch in self._repeated else max(branch.needed, branch.start)

    def _rank(self, branch: Branch) -> int | None:
        """Withdrawals come first, children before parents. Announcements follow, parents first."""
        if (goal := self._goal(branch)) == branch.announced:
            return None
        return branch.start if goal > branch.announced else -1 - branch.start

    def _enqueue(self, branch: Branch) -> None:
        if (rank := self._rank(branch)) is not None:
            heapq.heappush(self._queue, (rank, id(branch), branch))

    def take_changes(self, hashes_max: int) -> list[Change]:
        """Either withdrawals or announcements, so that no batch has both for one block.
        Without `hashes_max` a restart would hand the engine all its prefixes in one step."""
        while self._outdated:
            self._enqueue(self._outdated.pop())
        changes: list[Change] = []
        while self._queue and hashes_max:
            if changes and changes[0].is_stored != (self._queue[0][0] >= 0):
                break
            rank, _, branch = heapq.heappop(self._queue)
            if rank != self._rank(branch):
                continue  # it has changed since, and was enqueued again if need be
            step = max(-hashes_max, min(self._goal(branch) - branch.announced, hashes_max))
            hashes_max -= abs(step)
            first, last = sorted((branch.announced, branch.announced + step))
            branch.announced += step
            if branch.announced == branch.start:
                self._repeated.discard(branch)
            self._enqueue(branch)
            records = branch.records[first - branch.start : last - branch.start]
            if blocks := list(filter(None, records)):
                changes.append(Change(step > 0, blocks))
        return changes

    @property
    def has_changes(self) -> bool:
        return bool(self._outdated or self._queue)
