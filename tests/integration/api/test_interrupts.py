"""Ctrl-C ends a Python call that would go on for an hour, and leaves the client usable."""

import pytest
from servers import run_python

PRELUDE = """
import signal, sys, threading, cairnkv
HOUR = 3600
LAYOUT = {"name": "interrupted", "unit_tokens": 1, "groups": [{"kind": "blob"}]}
KEYS = [(0, 0, b"key %04d" % i) for i in range(8)]

def interrupted(call):
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        call()
    except KeyboardInterrupt as raised:
        # A call that had failed by itself, with the server found frozen, would be its context.
        return raised.__context__ is None
"""


@pytest.mark.parametrize("in_cluster", [False, True])
def test_a_wait_ends_and_its_buffer_stays_untouched(start_server, in_cluster):
    code = """
cache = cairnkv.connect(sys.argv[1], HOUR).open(LAYOUT)
buffer = bytearray(5)
assert interrupted(lambda: cache.get_keys([(KEYS[0], buffer)], wait=HOUR))
transfer = cache.start().get_keys([(KEYS[0], buffer)], wait=HOUR)
assert interrupted(transfer.wait) and not transfer.done()
assert interrupted(transfer.result) and transfer.status == "cancelled"
assert cache.put_keys([(KEYS[0], b"hello")]).ok
buffer.extend(b"no longer exported")
print(bytes(buffer[:5]), cache.client.own_status()["waiting_calls"])
"""
    address = ",".join(start_server().address("unix") for _ in range(1 + in_cluster))
    assert run_python(PRELUDE + code, address) == r"b'\x00\x00\x00\x00\x00' 0"


@pytest.mark.parametrize(
    "call",
    [
        "cache.put_keys([(key, bytes(4 << 20)) for key in KEYS])",
        "cache.exists(KEYS)",
        "cache.flush()",
        "cache.client.status()",
        "cairnkv.connect(sys.argv[1], HOUR)",
    ],
)
def test_a_call_to_a_frozen_server_ends(start_server, call):
    code = f"""
import os, pathlib
cache = cairnkv.connect(sys.argv[1], HOUR, threads=4).open(LAYOUT)
# The C call's own end, before Python turns it into an exception.
ends, check = [], cairnkv._status.check
for module in (cairnkv._cache, cairnkv._client):
    module.check = lambda number: (ends.append(cairnkv._status.status_of(number)), check(number))
os.kill(int(sys.argv[2]), signal.SIGSTOP)
# On a busy machine the server's threads may still answer for a moment after the signal.
tasks = pathlib.Path("/proc", sys.argv[2], "task")
while not all(") T " in stat.read_text() for stat in tasks.glob("*/stat")):
    os.sched_yield()
try:
    assert interrupted(lambda: {call})
finally:
    os.kill(int(sys.argv[2]), signal.SIGCONT)
print(*ends)
"""
    server = start_server()
    assert run_python(PRELUDE + code, server.address("tcp"), str(server.process.pid)) == "cancelled"


def test_a_handler_that_does_not_raise_leaves_the_call_alone_and_may_use_the_client(shared_server):
    code = """
cache = cairnkv.connect(sys.argv[1], HOUR).open(LAYOUT)
buffer = bytearray(5)
signal.signal(signal.SIGALRM, lambda *_: cache.put_keys([(KEYS[1], b"hello")]))
signal.setitimer(signal.ITIMER_REAL, 0.1)
print(cache.get_keys([(KEYS[1], buffer)], wait=HOUR).ok, buffer.decode())
"""
    assert run_python(PRELUDE + code, shared_server.address("unix")) == "True hello"


def test_close_returns_wherever_an_interrupt_has_landed(shared_server):
    """Raises at each point in turn at which Python could run a signal handler."""
    code = """
# A collection would run finalizers at points that differ between rounds. They swallow the
# interrupt, and CPython 3.11 may then call a profile function that it has freed.
import gc
gc.disable()

def interrupt_at(count):
    def profile(frame, event, argument):
        nonlocal count
        if event in ("call", "c_return") and (count := count - 1) == 0:
            raise KeyboardInterrupt
    return profile

# The first round has no interrupt, since cffi parses types then, with a lock that one would leak.
for point in range(10000):
    client = cairnkv.connect(sys.argv[1], HOUR)
    cache = client.open(LAYOUT)
    try:
        sys.setprofile(interrupt_at(point))
        cache.exists(KEYS[:1])
        cache.start().exists(KEYS[:1]).result()
        sys.setprofile(None)
        if point > 0:
            break
    except KeyboardInterrupt:
        pass
    assert cache.exists(KEYS[:1]) == ["miss"]
    closer = threading.Thread(target=client.close)
    closer.start()
    closer.join()
print(100 < point < 9999)
"""
    assert run_python(PRELUDE + code, shared_server.address("unix")) == "True"
