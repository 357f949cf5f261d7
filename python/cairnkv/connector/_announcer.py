"""Decides which prefixes an engine announces to routers, and when it withdraws them.

Only the server knows what it can resume, so every announcement rests on a lookup. The feed of
removals tells which lookups to repeat. All of that runs on a thread of its own.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import logging
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, TypeVar

from .. import Cache, Error, Subscription
from ._known_prefixes import Branch, Change, Describe, KnownPrefixes
from ._options import Options
from ._outages import printable
from ._store import Store

Event = TypeVar("Event")

_POLL_S = 0.05
_TIMEOUT_S = 2.0  # a server that is silent for so long counts as down
_FIRST_RETRY_S, _LAST_RETRY_S = 0.1, 12.8
_NOTES_MAX = 4096  # that wait for the thread; further prompts are not announced
_TOKENS_PER_BATCH = 32768


@dataclasses.dataclass(frozen=True)
class AnnouncerOptions(Options):
    """For the connector of an engine that can publish KV events."""

    kv_events: bool = True
    kv_events_mib: int = 256


def _first_retry() -> tuple[float, float]:
    return time.monotonic() + _FIRST_RETRY_S, _FIRST_RETRY_S


class Announcer(Generic[Event]):
    """Any thread may call it, and only `close()` waits. `block_tokens` is the routers' block size,
    a multiple of the layout's unit. The announcer's thread calls `encode`, which makes the engine's
    events, and `on_events`, which tells an idle engine that `take()` has some."""

    def __init__(
        self,
        store: Store,
        options: AnnouncerOptions,
        block_tokens: int,
        encode: Callable[[Change], Iterable[Event]],
        *,
        on_events: Callable[[], None] = lambda: None,
        log: logging.Logger | None = None,
    ) -> None:
        assert store.layout, "the store has no layout yet"
        self._store, self._encode, self._on_events = store, encode, on_events
        self._log = log or logging.getLogger("cairnkv")
        self._unit_tokens: int = store.layout.description["unit_tokens"]
        if block_tokens < 1 or block_tokens % self._unit_tokens:
            raise ValueError(f"{block_tokens} tokens are no multiple of the layout's unit")
        # Shared with the thread:
        self._notes: deque[Callable[[], None]] = deque()
        self._batches: deque[list[Event]] = deque()  # at most one
        self._wake = threading.Event()
        self._must_repeat = self._is_closed = False
        # The thread's own:
        self._known = KnownPrefixes(block_tokens // self._unit_tokens, options.kv_events_mib << 20)
        self._due: OrderedDict[Branch, None] = OrderedDict()  # for a lookup
        self._retries: dict[Branch, tuple[float, float]] = {}  # when, and after what pause
        self._feed: tuple[Cache, Subscription] | None = None
        self._is_down = self._has_logged_fault = False
        self._thread = threading.Thread(target=self._run, name="cairn-events", daemon=True)
        self._thread.start()

    def note(
        self,
        chain: Sequence[bytes],
        describe: Describe,
        *,
        may_grow: bool = False,
        label: str | None = None,
    ) -> None:
        """The engine has this prompt, so announce as much of it as the server can resume. With
        `may_grow`, other ranks may still be saving it, and the server is asked again for a while.
        The announcer's thread reads `chain` and calls `describe` later."""
        self._offer(functools.partial(self._add, chain, describe, label, may_grow=may_grow))

    def note_save(self, chain: Sequence[bytes]) -> None:
        """More has been saved of a prompt that was noted."""
        self._offer(lambda: self._look_up_soon(self._known.last_branch(chain)))

    def _offer(self, note: Callable[[], None]) -> None:
        if len(self._notes) < _NOTES_MAX:
            self._notes.append(note)

    def forget(self, label: str) -> None:
        """Withdraws the prompts that were noted with this label, such as an adapter's weights."""
        self._notes.append(lambda: self._known.forget(label))  # a withdrawal is never dropped

    def announce_again(self) -> None:
        """Call it when the engine has published `AllBlocksCleared`, which covers these too."""
        self._must_repeat = True

    @property
    def pending(self) -> int:
        """How many events `take()` would return. Ask on the thread that takes them."""
        return len(self._batches[0]) if self._batches else 0

    def take(self) -> list[Event]:
        """The next batch of events, which the engine must publish in this order."""
        if not self._batches:
            return []
        batch = self._batches.popleft()
        self._wake.set()
        return batch

    def close(self) -> None:
        self._is_closed = True
        self._wake.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._is_closed:
            self._wake.clear()
            for _ in range(len(self._notes)):
                with self._surviving_faults():
                    self._notes.popleft()()
            self._start_retries()
            is_working = False
            with self._surviving_faults():
                # First the feed, so that it has every removal that comes after a lookup.
                cache = self._read_feed() if self._known.branches else None
                is_working = cache is not None and self._look_up(cache)
            self._make_batch()
            if not (is_working and self._due):
                self._wake.wait(_POLL_S)

    @contextlib.contextmanager
    def _surviving_faults(self) -> Iterator[None]:
        """If the thread died, routers would credit for ever all that it has announced."""
        try:
            yield
        except Exception:
            if not self._has_logged_fault:
                self._log.exception("A fault keeps some of Cairn's events from routers")
            self._has_logged_fault = True

    def _add(
        self, chain: Sequence[bytes], describe: Describe, label: str | None, *, may_grow: bool
    ) -> None:
        def describe_if_able(block: int) -> bytes | None:
            with self._surviving_faults():
                return describe(block)
            return None

        branches = self._known.add(chain, describe_if_able, label)
        self._look_up_soon(branches)
        if may_grow:
            self._retries |= dict.fromkeys(branches, _first_retry())

    def _start_retries(self) -> None:
        now = time.monotonic()
        for branch, (at, pause) in list(self._retries.items()):
            if branch.hit == branch.end or pause > _LAST_RETRY_S:
                del self._retries[branch]
            elif at <= now:
                self._retries[branch] = now + 2 * pause, 2 * pause
                self._look_up_soon([branch])

    def _look_up_soon(self, branches: Iterable[Branch]) -> None:
        for branch in branches:
            self._due[branch] = None
            self._due.move_to_end(branch, last=False)

    def _read_feed(self) -> Cache | None:
        """Returns None if the server cannot be used. Nothing is announced then."""
        try:
            cache = self._store.cache
            has_lost = True
            if self._feed and self._feed[0] is cache:
                has_lost = self._read_removals(self._feed[1])
            else:  # also when new weights have brought a new layout
                self._feed = cache, cache.subscribe(timeout=_TIMEOUT_S)
        except Error as error:
            if not self._is_down:
                self._log.warning("Cairn announces nothing to routers now: %s", printable(error))
                # Each goes to the front of those to forget, so the oldest must go last.
                for branch in [one for one in reversed(self._known.branches) if one.hit]:
                    self._known.set_hit(branch, 0)
            self._feed, self._is_down = None, True
            self._due.clear()
            return None
        if self._is_down:
            self._log.info("Cairn announces its prefixes to routers again")
            self._is_down = False
        if has_lost:  # what was due keeps its turn, so that repeated losses leave nothing out
            self._due |= dict.fromkeys(reversed(self._known.branches))
        return cache

    def _read_removals(self, subscription: Subscription) -> bool:
        until = time.monotonic() + _POLL_S
        while True:
            removals = subscription.poll(timeout=_TIMEOUT_S)
            unit = self._unit_tokens
            self._look_up_soon(self._known.behind((r.hash, r.end_token // unit) for r in removals))
            if removals.has_lost or not removals or time.monotonic() > until:
                return removals.has_lost

    def _look_up(self, cache: Cache) -> bool:
        """Returns False after a failure, which may mean that the server is down."""
        until = time.monotonic() + _POLL_S
        while self._due and time.monotonic() < until:
            branch, _ = self._due.popitem(last=False)
            if branch not in self._known.branches:
                continue
            try:
                hit = cache.lookup(branch.chain(), hold=0, counted=False, timeout=_TIMEOUT_S)
            except Error:
                self._known.set_hit(branch, 0)
                self._retries.setdefault(branch, _first_retry())
                return False
            self._known.set_hit(branch, hit.tokens // self._unit_tokens)
        return True

    def _make_batch(self) -> None:
        """Only once the last one is taken. So an engine that takes none costs no memory."""
        if self._must_repeat:
            self._must_repeat = False
            self._known.announce_again()
        while not self._batches and self._known.has_changes:
            batch: list[Event] = []
            for change in self._known.take_changes(max(_TOKENS_PER_BATCH // self._unit_tokens, 1)):
                with self._surviving_faults():
                    batch += self._encode(change)
            if batch:
                self._batches.append(batch)
                self._on_events()
