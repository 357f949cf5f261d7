"""Keeps a pointer of libcairn's from being freed while any thread uses it."""

import os
import threading
from collections.abc import Callable

from ._library import CData
from ._status import Error, Status


class Handle:
    """`with handle as pointer` is the only way to the pointer."""

    def __init__(
        self,
        what: str,
        pointer: CData,
        free: Callable[[CData], None],
        interrupt: Callable[[CData], None] = lambda pointer: None,
    ) -> None:
        self._what = what
        self._pointer = pointer
        self._free = free
        self._interrupt = interrupt
        self._process = os.getpid()
        # Reentrant, because a finalizer or a signal handler can run while it is held.
        self._changed = threading.Condition(threading.RLock())
        self._users: list[int] = []  # a thread's id for each running call
        self._is_closed = False

    def __enter__(self) -> CData:
        # Before the lock, which a thread that the fork left behind may hold.
        if os.getpid() != self._process:
            raise Error(f"the {self._what} was made before a fork; connect again in this process")
        with self._changed:
            # In this order, so that a signal handler's close() cannot come in between.
            self._users.append(threading.get_ident())
            if not self._is_closed:
                return self._pointer
            self.__exit__()
        raise Error(f"the {self._what} is closed", Status.CANCELLED)

    def __exit__(self, *exception: object) -> None:
        with self._changed:
            self._users.remove(threading.get_ident())
            if self._is_closed:
                self._free_if_unused()
                self._changed.notify_all()

    def close(self) -> None:
        """Returns once no other thread uses the pointer. Does nothing after a fork."""
        if os.getpid() != self._process:
            return
        with self._changed:
            if not self._is_closed:
                self._is_closed = True
                self._interrupt(self._pointer)
            # A signal handler cannot wait for the call that it interrupted, which frees instead.
            self._changed.wait_for(lambda: set(self._users) <= {threading.get_ident()})
            self._free_if_unused()

    def _free_if_unused(self) -> None:
        if not self._users and self._pointer is not None:
            pointer, self._pointer = self._pointer, None
            self._free(pointer)
