"""Holds single threads of a server still, through ptrace."""

import contextlib
import ctypes
import os
from pathlib import Path

import pytest
from servers import process_state, wait_until


@contextlib.contextmanager
def halted_threads(process, *names):
    """Holds the threads with these names still, while the others run on."""
    seize, interrupt, detach, wait_for_any_thread = 0x4206, 0x4207, 17, 0x40000000
    ptrace = ctypes.CDLL(None).ptrace
    tasks = Path(f"/proc/{process.pid}/task").iterdir()
    threads = []
    for task in tasks:
        # A short-lived thread may have ended since the listing.
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if (task / "comm").read_text().strip() in names:
                threads.append(int(task.name))
    assert len(threads) >= len(names)
    with contextlib.ExitStack() as stack:
        for thread in threads:
            # A thread that runs may hold a lock, which the others would then wait for.
            wait_until(lambda tid=thread: process_state(tid) == "S", "the thread is idle")
            if ptrace(seize, thread, None, None) != 0:
                pytest.skip("ptrace is forbidden here")
            stack.callback(ptrace, detach, thread, None, None)
            ptrace(interrupt, thread, None, None)
            os.waitpid(thread, wait_for_any_thread)
        yield
