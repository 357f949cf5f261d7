"""Logs when calls begin to fail and when they work again, without flooding the log."""

import logging
import threading
import time

from .._status import Status

_WARNING_INTERVAL_S = 10
_SERVER = "server"


def printable(text: object) -> str:
    """Escapes control characters, so that a request's id or a peer's text cannot forge a line."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


class OutageLog:
    """An outage is a run of failures of one kind. All calls that the server does not answer are
    one kind, which any success ends. Each operation's other failures are a kind of their own, which
    only a success of that operation ends: a full server still answers lookups.

    An outage gets one warning, and the warnings of one kind are at least 10 s apart."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._lock = threading.RLock()
        self._failures: dict[str, int] = {}  # by kind, for the outages that have had their warning
        self._quiet_until: dict[str, float] = {}
        self._has_warned_of_size = False

    def _did_not_fit(self, reason: str) -> None:
        """This is no outage, since the server goes on storing the prompts that fit."""
        with self._lock:
            level = logging.DEBUG if self._has_warned_of_size else logging.WARNING
            self._has_warned_of_size = True
        message = "Cairn does not store what is too large for it, and says so only once: %s"
        self._log.log(level, message, printable(reason))

    def failed(self, operation: str, status: Status, reason: str) -> None:
        if (operation, status) == ("save", Status.TOO_LARGE):
            self._did_not_fit(reason)
            return
        kind = _SERVER if status in (Status.UNAVAILABLE, Status.TIMEOUT) else operation
        level, now = logging.DEBUG, time.monotonic()
        with self._lock:
            if kind in self._failures:
                self._failures[kind] += 1
            elif now >= self._quiet_until.get(kind, 0):
                self._failures[kind], self._quiet_until[kind] = 1, now + _WARNING_INTERVAL_S
                level = logging.WARNING
        message = "A %s failed in Cairn, which costs a miss: %s"
        self._log.log(level, message, operation, printable(reason))

    def succeeded(self, operation: str) -> None:
        with self._lock:
            failures = self._failures.pop(_SERVER, 0) + self._failures.pop(operation, 0)
        if failures:
            self._log.info("A %s succeeded in Cairn again, after %d failures", operation, failures)
