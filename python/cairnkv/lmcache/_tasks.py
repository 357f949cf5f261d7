"""Runs the adapter's work off LMCache's threads, and hands them the results."""

import asyncio
import itertools
import logging
import os
import threading
from collections.abc import Coroutine
from typing import Any, Generic, TypeVar

Result = TypeVar("Result")


class Results(Generic[Result]):
    """The results of one kind of task, by id. `fd` becomes readable after each."""

    def __init__(self) -> None:
        self.fd = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._lock = threading.Lock()
        self._by_id: dict[int, Result] = {}

    def add(self, id: int, result: Result) -> None:
        with self._lock:
            self._by_id[id] = result
        os.eventfd_write(self.fd, 1)

    def take(self, id: int) -> Result | None:
        with self._lock:
            return self._by_id.pop(id, None)

    def take_all(self) -> dict[int, Result]:
        with self._lock:
            taken, self._by_id = self._by_id, {}
        return taken

    def close(self) -> None:
        os.close(self.fd)


class TaskThread:
    """One thread starts every call and collects its outcome. libcairn's threads move the bytes."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._ids = itertools.count()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="cairn", daemon=True)
        self._thread.start()

    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def run(self, work: Coroutine[Any, Any, object]) -> None:
        asyncio.run_coroutine_threadsafe(self._logged(work), self._loop)

    def submit(
        self, work: Coroutine[Any, Any, Result], results: Results[Result], failure: Result
    ) -> int:
        """Adds `failure` to the results if the work raises, since LMCache has no deadline."""
        id = next(self._ids)

        async def finish() -> None:
            result = failure
            try:
                result = await work
            finally:
                results.add(id, result)

        self.run(finish())
        return id

    async def _logged(self, work: Coroutine[Any, Any, object]) -> None:
        try:
            await work
        except Exception:
            self._log.exception("A task of Cairn's adapter failed unexpectedly")

    def close(self) -> None:
        """Waits for the running tasks. Each of their calls has a deadline."""

        async def drain() -> None:
            await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

        asyncio.run_coroutine_threadsafe(drain(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
