"""Calls that run in the background. No Python thread serves them; polling collects results."""

from __future__ import annotations

import asyncio
import atexit
import collections
import contextlib
import hashlib
import logging
import math
import threading
import weakref
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, Generic, TypeAlias

from . import _arguments as arguments
from ._calls import Call, Result
from ._handle import Handle
from ._hit import Hit
from ._library import CData, ffi, lib, text
from ._status import ArgumentError, Error, Status, check, error_of, last_error

if TYPE_CHECKING:
    from ._cache import Cache

Id: TypeAlias = int | str

# libcairn remembers far more ids, but not their results.
_RECENT_RESULTS_MAX = 1024
_WAIT_STEP_MS = 40
_COUNTS = ("running", "remembered", "repeats", "late_events")

_log = logging.getLogger("cairnkv")


def _number_of(id: Id) -> int:
    """Integers take the lower half of the ids that are the caller's to choose, text the upper."""
    if isinstance(id, str):
        digest = hashlib.blake2b(id.encode(errors="surrogatepass"), digest_size=8).digest()
        return 1 << 62 | int.from_bytes(digest, "little") >> 2
    number = arguments.unsigned(id, 62, "the id")
    return number or 1 << 62


class Transfer(Generic[Result]):
    """A call that has one outcome. Its buffers are libcairn's until it is done."""

    def __init__(self, transfers: Transfers, id: Id, number: int, cache: Cache) -> None:
        self.id = id
        self._transfers = transfers
        self._number = number
        self._cache = cache
        self._call: Call[Result] | None = None
        self._outcome: tuple[Result] | Error | None = None
        self._callbacks: list[Callable[[], object]] = []

    def _end(self, number: int, reason: str) -> None:
        call = self._call
        if call and call.outcome(number) == lib.CAIRN_OK:
            outcome: tuple[Result] | Error = (call.result(reason),)
        else:
            outcome = error_of(number, reason)
        self._outcome, self._call = outcome, None
        if call:
            call.release()
        while self._callbacks:
            self._callbacks.pop()()

    def done(self) -> bool:
        return self.wait(0)

    def wait(self, timeout: float | None = None) -> bool:
        """False if it is still running after `timeout` seconds. It then goes on running."""
        if self._outcome is None:
            self._transfers._wait(self._number, timeout)
        return self._outcome is not None

    def result(self, timeout: float | None = None) -> Result:
        """Returns or raises what the blocking call would have. TimeoutError if it still runs.

        Like a blocking call, it ends the transfer if it is interrupted, as by Ctrl-C.
        """
        try:
            self.wait(timeout)
        except (KeyboardInterrupt, SystemExit):
            self._transfers._abandon(self)
            raise
        if self._outcome is None:
            raise TimeoutError(f"transfer {self.id!r} is still running")
        if isinstance(self._outcome, Error):
            raise Error(str(self._outcome), self._outcome.status)
        return self._outcome[0]

    @property
    def status(self) -> Status:
        """The status of the call as a whole, which is `pending` while it runs."""
        if not self.done():
            return Status.PENDING
        return self._outcome.status if isinstance(self._outcome, Error) else Status.OK

    def cancel(self) -> bool:
        """Asks it to stop early; it may still succeed. False if it had ended."""
        return self._transfers._cancel(self.id, self._number)

    def abandon(self) -> None:
        """Cancels the transfer, returns once its buffers are free, and releases any hold."""
        self._transfers._abandon(self)
        if isinstance(self._outcome, tuple) and isinstance(self._outcome[0], Hit):
            with contextlib.suppress(Error):
                self._outcome[0].release()

    def __await__(self) -> Generator[Any, None, Result]:
        return self._transfers._wait_in_loop(self).__await__()

    def __repr__(self) -> str:
        return f"<Transfer {self.id!r}>"


class Transfers:
    """A client's transfers, as `Client.transfers`. `Cache.start()` adds to them."""

    def __init__(self) -> None:
        queue = ffi.new("struct cairn_queue **")
        check(lib.cairn_queue_create(queue))
        self._handle = Handle("client", queue[0], lib.cairn_queue_destroy)
        self._lock = threading.RLock()
        self._running: dict[int, Transfer[Any]] = {}
        self._known: weakref.WeakValueDictionary[int, Transfer[Any]] = weakref.WeakValueDictionary()
        self._recent: collections.deque[Transfer[Any]] = collections.deque(
            maxlen=_RECENT_RESULTS_MAX
        )
        self._readers: collections.Counter[asyncio.AbstractEventLoop] = collections.Counter()
        _all_transfers.add(self)

    def get(self, id: Id) -> Transfer[Any] | None:
        """The transfer with this id, if it runs, ended lately, or is still referred to."""
        return self._known.get(_number_of(id))

    def cancel(self, id: Id) -> bool:
        """True if it was running. An unknown id counts as cancelled from now on."""
        return self._cancel(id, _number_of(id))

    def counts(self) -> dict[str, int]:
        """`running` and `remembered` ids, and the `repeats` and `late_events` so far."""
        counts = ffi.new("struct cairn_queue_counts *")
        self.collect()
        with self._handle.use():
            lib.cairn_queue_count(self._handle.pointer, counts)
        return {name: getattr(counts, name) for name in _COUNTS}

    def fileno(self) -> int:
        """Readable while there is something to `collect()`."""
        with self._handle.use():
            return int(lib.cairn_queue_fd(self._handle.pointer))

    def collect(self) -> None:
        """Releases the buffers of the transfers that have ended. Most other calls do so too."""
        completion = ffi.new("struct cairn_completion *")
        with self._handle.use(), self._lock:
            queue = self._handle.pointer
            while lib.cairn_queue_next(queue, 0, completion) == lib.CAIRN_OK:
                self._complete(completion)

    def _complete(self, completion: CData) -> None:
        # The transfer leaves `_running` last, so that after an interrupt a later poll ends it.
        if transfer := self._running.get(completion.id):
            transfer._cache._running.discard(completion.id)
            if transfer._outcome is None:
                transfer._end(completion.status, text(completion.message))
            if self._running.pop(completion.id, None) and completion.id < 1 << 63:
                self._recent.append(transfer)

    def _start(self, cache: Cache, id: Id | None, call: Call[Result]) -> Transfer[Result]:
        self.collect()
        with self._handle.use(), self._lock:
            queue = self._handle.pointer
            number = lib.cairn_queue_new_id(queue) if id is None else _number_of(id)
            call.options.queue, call.options.id = queue, number
            transfer: Transfer[Result] = Transfer(self, number if id is None else id, number, cache)
            transfer._call = call
            # Listed first, so that an interrupt cannot free the buffers of a call that has begun.
            is_new = self._running.setdefault(number, transfer) is transfer
            try:
                started = cache._begin(call)
            except Error:
                if is_new:
                    del self._running[number]
                raise
            if started == lib.CAIRN_PENDING:
                cache._running.add(number)
                self._known[number] = transfer
                return transfer
            reason = last_error()
            if is_new:
                del self._running[number]
            return self._not_started(transfer, started, reason)

    def _not_started(self, repeat: Transfer[Result], status: int, reason: str) -> Transfer[Result]:
        repeat._end(status, reason)
        if status == lib.CAIRN_INVALID:
            raise ArgumentError(f"transfer {repeat.id!r}: {reason}")
        if status == lib.CAIRN_LATE:
            _log.warning("transfer %r: %s", repeat.id, reason)
            self.collect()
            self._recall_failure(repeat)
        elif status != lib.CAIRN_REPEATED:
            raise error_of(status, reason)
        return self._known.get(repeat._number, repeat)

    def _recall_failure(self, repeat: Transfer[Any]) -> None:
        completion = ffi.new("struct cairn_completion *")
        with self._handle.use():
            lib.cairn_queue_poll(self._handle.pointer, repeat._number, 0, completion)
        if completion.status != lib.CAIRN_OK:
            repeat._end(completion.status, text(completion.message))

    def _wait(self, number: int, timeout: float | None) -> None:
        left_ms = math.inf if timeout is None else timeout and arguments.timeout_ms(timeout)
        completion = ffi.new("struct cairn_completion *")
        with self._unless_closed(), self._handle.use():
            queue = self._handle.pointer
            # In steps, between which Python runs signal handlers.
            while True:
                step_ms = int(min(left_ms, _WAIT_STEP_MS))
                status = lib.cairn_queue_poll(queue, number, step_ms, completion)
                left_ms -= step_ms
                if status != lib.CAIRN_PENDING or left_ms == 0:
                    break
            # An abandoned transfer has an outcome, but no completion to collect.
            if status == lib.CAIRN_OK:
                with self._lock:
                    self._complete(completion)
            self.collect()

    @contextlib.contextmanager
    def _unless_closed(self) -> Generator[None, None, None]:
        """Closing gives every transfer its outcome first."""
        try:
            yield
        except Error as error:
            if error.status != Status.CANCELLED:
                raise

    def _collect_unless_closed(self) -> None:
        with self._unless_closed():
            self.collect()

    def _cancel(self, id: Id, number: int) -> bool:
        with self._unless_closed(), self._handle.use():
            status = lib.cairn_queue_cancel(self._handle.pointer, number)
            if status == lib.CAIRN_LATE:
                _log.warning("transfer %r: %s", id, last_error())
            return bool(status == lib.CAIRN_OK)
        return False

    def _abandon(self, transfer: Transfer[Any]) -> None:
        with self._unless_closed(), self._handle.use():
            queue = self._handle.pointer
            if lib.cairn_queue_abandon(queue, transfer._number) == lib.CAIRN_LATE:
                _log.warning("transfer %r: %s", transfer.id, last_error())
        transfer.wait()

    def _stop(self, cache: Cache | None = None) -> None:
        """Cancels the cache's transfers, or all, and waits for them."""
        with contextlib.suppress(Error), self._handle.use():
            queue = self._handle.pointer
            with self._lock:
                numbers = [n for n, t in self._running.items() if cache in (None, t._cache)]
            for number in numbers:
                if lib.cairn_queue_poll(queue, number, 0, ffi.NULL) == lib.CAIRN_PENDING:
                    lib.cairn_queue_cancel(queue, number)
            for number in numbers:
                self._wait(number, None)

    async def _wait_in_loop(self, transfer: Transfer[Result]) -> Result:
        loop = asyncio.get_running_loop()
        ended = asyncio.Event()
        if not transfer.done():
            with self._lock:
                if transfer._outcome is not None:
                    return transfer.result()
                transfer._callbacks.append(lambda: _wake(loop, ended))
            try:
                with self._watch_queue(loop):
                    await ended.wait()
            except asyncio.CancelledError:
                # The task will reuse its buffers as soon as this returns.
                transfer.abandon()
                raise
        return transfer.result()

    @contextlib.contextmanager
    def _watch_queue(self, loop: asyncio.AbstractEventLoop) -> Generator[None, None, None]:
        fd = self.fileno()
        if not self._readers[loop]:
            loop.add_reader(fd, self._collect_unless_closed)
        self._readers[loop] += 1
        try:
            yield
        finally:
            self._readers[loop] -= 1
            if not self._readers[loop]:
                del self._readers[loop]
                loop.remove_reader(fd)


def _wake(loop: asyncio.AbstractEventLoop, ended: asyncio.Event) -> None:
    with contextlib.suppress(RuntimeError):  # the loop is closed
        loop.call_soon_threadsafe(ended.set)


_all_transfers: weakref.WeakSet[Transfers] = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    """The interpreter is about to free their buffers."""
    for transfers in list(_all_transfers):
        transfers._stop()
