"""Lets a forked child go on with a PrefixCache."""

import ctypes
import os
from collections.abc import Callable
from typing import Generic, TypeVar

import torch

Value = TypeVar("Value")

_OMP_PAUSE_SOFT = 1


class PerProcess(Generic[Value]):
    """A child makes its own value, since connections, locks and threads do not survive a fork."""

    def __init__(self, make: Callable[[], Value]) -> None:
        self._make = make
        self._directory = os.getcwd()
        self._values = {os.getpid(): make()}

    def get(self) -> Value:
        process = os.getpid()
        if process not in self._values:
            self._values.setdefault(process, self._make_again())  # of two threads, the first wins
        return self._values[process]

    def get_if_made(self) -> Value | None:
        return self._values.get(os.getpid())

    def _make_again(self) -> Value:
        """Runs in the original working directory, since a socket's path may be relative."""
        directory = os.getcwd()
        if directory == self._directory or not os.path.isdir(self._directory):
            return self._make()
        os.chdir(self._directory)
        try:
            return self._make()
        finally:
            os.chdir(directory)


# Once a thread has used torch's OpenMP workers, as the constructor's trial does, its forked child
# would wait for them for ever. This ends them before a fork, and each process starts new ones.
_torch = ctypes.CDLL(torch._C.__file__)
if hasattr(_torch, "omp_pause_resource_all"):
    os.register_at_fork(before=lambda: _torch.omp_pause_resource_all(_OMP_PAUSE_SOFT))
