"""Runs the adapter's work off LMCache's threads, and hands them the results."""

import functools
import itertools
import logging
import os
import queue
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from .. import Error, Status

Result = TypeVar("Result")

# Of each kind of task. They only wait for libcairn, whose own threads move the bytes.
_THREADS = 4


class Deadline:
    """Counts from a task's submission, so that a frozen server's backlog ends in time too."""

    def __init__(self, timeout: float) -> None:
        self._end = time.monotonic() + timeout

    def left(self) -> float:
        if (left := self._end - time.monotonic()) <= 0:
            raise Error("timeout: earlier tasks have taken up this one's time", Status.TIMEOUT)
        return left


class Tasks(Generic[Result]):
    """One kind of task, which never waits behind another kind. `fd` becomes readable after each
    result. The calls block, since a lookup's time is mostly that of its changes of thread."""

    def __init__(self, name: str, log: logging.Logger) -> None:
        self.fd = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._log = log
        self._ids = itertools.count()
        self._lock = threading.Lock()
        self._results: dict[int, Result] = {}
        self._waiting: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._threads = [
            threading.Thread(target=self._serve, name=f"cairn-{name}", daemon=True)
            for _ in range(_THREADS)
        ]
        for thread in self._threads:
            thread.start()

    def _serve(self) -> None:
        while work := self._waiting.get():
            try:
                work()
            except Exception:
                self._log.exception("A task of Cairn's adapter failed unexpectedly")

    def run(self, work: Callable[[], None]) -> None:
        """For work that has no result."""
        self._waiting.put(work)

    def submit(self, work: Callable[[], Result], failure: Result) -> int:
        """The result is `failure` if the work raises, since LMCache would wait for ever."""
        id = next(self._ids)
        self.run(functools.partial(self._finish, id, work, failure))
        return id

    def _finish(self, id: int, work: Callable[[], Result], result: Result) -> None:
        try:
            result = work()
        finally:
            with self._lock:
                self._results[id] = result
            os.eventfd_write(self.fd, 1)

    def take(self, id: int) -> Result | None:
        with self._lock:
            return self._results.pop(id, None)

    def take_all(self) -> dict[int, Result]:
        with self._lock:
            taken, self._results = self._results, {}
        return taken

    def close(self) -> None:
        """Waits for the submitted tasks, each of which has a deadline."""
        for _ in self._threads:
            self._waiting.put(None)
        for thread in self._threads:
            thread.join()
        os.close(self.fd)
