"""Starts real cairn-server processes for tests."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

from certificates import certificate

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("CAIRN_BUILD", ROOT / "build")).resolve()
LAYOUTS = ROOT / "layouts"
PYTHON_PACKAGES = ROOT / "python"
# Set inside the Soft-RoCE guest, to its first device's address.
RDMA_HOST = os.environ.get("CAIRN_TEST_RDMA_HOST")
PATIENCE_S = 120 if RDMA_HOST else 30
# In the guest, one look takes tens of milliseconds from the processes that it waits for.
POLL_S = 0.1 if RDMA_HOST else 0.005
# A --stall-timeout that tests can wait for, and that a healthy client does not run into.
STALL_S = 1.5 if RDMA_HOST else 0.5
EXIT_FAILURE, EXIT_USAGE = 1, 2
# The threads of a large machine. CAIRN_TEST_CONTROL_THREAD=1 gives them to every server.
WITH_CONTROL_THREAD = ["--io-threads", "8"]


def program(name):
    """One of Cairn's programs, or of those that only tests use."""
    return str(BUILD / ("bin" if name.startswith("cairn") else "tests/bin") / name)


def outside_program(name):
    """etcd or promtool."""
    found = shutil.which(name) or shutil.which(name, path=ROOT / "build" / "programs")
    assert found, f"there is no {name}: run tests/unpack-programs"
    return found


def verbs_double(**faults):
    """The variables that put verbs_double.c in front of a program's RDMA libraries."""
    return {
        "LD_PRELOAD": program("libverbs_double.so"),
        # What the double refuses to destroy is a leak.
        "ASAN_OPTIONS": f"verify_asan_link_order=0:detect_leaks={int(not faults.get('no_fence'))}",
        **{f"VERBS_DOUBLE_{name.upper()}": str(value) for name, value in faults.items() if value},
    }


def server_environment():
    """Only Python needs a sanitizer's runtime preloaded and its leak check off."""
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    environment["ASAN_OPTIONS"] = environment.get("ASAN_OPTIONS", "") + ":detect_leaks=1"
    environment["TSAN_OPTIONS"] = f"suppressions={Path(__file__).with_name('tsan.supp')}"
    return environment


def run_program(
    name, *arguments, status=0, stdin=b"", prefix=(), patience_s=PATIENCE_S, **variables
):
    """Runs one of Cairn's programs to its end. Its output stays bytes."""
    result = subprocess.run(
        [*prefix, program(name), *map(str, arguments)],
        env={**server_environment(), **variables},
        input=stdin,
        capture_output=True,
        timeout=patience_s,
    )
    assert result.returncode == status, result.stderr or result.stdout
    assert b"Sanitizer" not in result.stderr
    assert b"runtime error" not in result.stderr
    return result


class Tool:
    """cairnctl or cairn-bench, aimed at one server."""

    def __init__(self, name, address):
        self.name, self.address = name, address

    def run(self, *arguments, **options):
        return run_program(self.name, "--server", self.address, *arguments, **options)

    def text(self, *arguments, **options):
        return self.run(*arguments, **options).stdout.decode()

    def json(self, *arguments, **options):
        return json.loads(self.text("--json", *arguments, **options))

    def error(self, *arguments, status=EXIT_FAILURE, **options):
        """What a command that must fail says. It prints no result."""
        result = self.run(*arguments, status=status, **options)
        assert result.stdout == b""
        return result.stderr.decode()


def run_python(code, *arguments, prefix=(), **variables):
    """Runs the code in a new interpreter that finds cairnkv, and returns what it printed."""
    result = subprocess.run(
        [*prefix, sys.executable, "-c", textwrap.dedent(code), *arguments],
        env={**os.environ, "PYTHONPATH": str(PYTHON_PACKAGES), **variables},
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def wait_until(condition, what, patience_s=PATIENCE_S):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + patience_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(POLL_S)
    return value


def await_gauges(client, **expected):
    """Waits until the server reports these values."""
    wait_until(lambda: expected.items() <= client.status().items(), f"the server has {expected}")


def flushes(cache):
    """False while the disk tier fails."""
    import cairnkv

    try:
        cache.flush()
    except cairnkv.Error as error:
        if error.status != "disk_error":
            raise
        return False
    return True


def process_state(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


def freeze(process):
    """Stops a process, and returns once all its threads have stopped."""
    process.send_signal(signal.SIGSTOP)
    tasks = Path(f"/proc/{process.pid}/task")
    wait_until(
        lambda: all(process_state(task.name) == "T" for task in tasks.iterdir()), "it has stopped"
    )


def reserve_port(stack):
    """A port on loopback that the kernel gives to no other test until the stack closes, also while
    its server is down. A listener with SO_REUSEADDR can take it."""
    holder = stack.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


class Server:
    """One server with its own directory. A restart keeps its addresses and its store."""

    def __init__(self, *options, ram="64MiB", disk=None, variables=None, tls_files=None, prefix=()):
        self.prefix = list(prefix)
        # A socket's path is limited to 107 bytes, which pytest's directories can exceed.
        self._scratch = tempfile.TemporaryDirectory(prefix="cairn-")
        self.scratch = Path(self._scratch.name)
        self.directory = self.scratch / "store"
        self.socket = self.scratch / "socket"
        self.options, self.ram, self.disk = list(options), ram, disk
        self.addresses = {"unix": f"unix:{self.socket}", "tcp": "tcp://127.0.0.1:0"}
        self.tls_options = []
        if RDMA_HOST:
            self.addresses["rdma"] = f"rdma://{RDMA_HOST}:0"
        else:
            self.addresses["tls"] = "tls://127.0.0.1:0"
            chain, key = tls_files or certificate()
            self.tls_options = [f"--tls-cert={chain}", f"--tls-key={key}"]
        self.environment = {**server_environment(), **(variables or {})}
        self.process = None
        self._ports = contextlib.ExitStack()

    def command(self):
        command = [program("cairn-server"), "--ram", self.ram, "--insecure", *self.options]
        command += self.tls_options
        if os.environ.get("CAIRN_TEST_CONTROL_THREAD") and "--io-threads" not in " ".join(command):
            command += WITH_CONTROL_THREAD
        if self.disk:
            command += ["--dir", str(self.directory), "--disk", self.disk]
        return command + [f"--listen={address}" for address in self.addresses.values()]

    def log(self):
        """What the current or last process has written."""
        return (self.scratch / "log").read_text()

    def address(self, transport):
        return self.addresses["unix" if transport == "unmapped" else transport]

    def start(self):
        for scheme, address in self.addresses.items():
            if address.endswith("://127.0.0.1:0"):
                self.addresses[scheme] = f"{scheme}://127.0.0.1:{reserve_port(self._ports)}"
        with (self.scratch / "log").open("w") as log:
            self.process = subprocess.Popen(
                self.prefix + self.command(), stdout=log, stderr=log, env=self.environment
            )
        wait_until(
            lambda: self.process.poll() is not None or "info: ready" in self.log(),
            "the server is ready",
        )
        assert self.process.poll() is None, self.log()
        for address, scheme in re.findall(r"listening on ((tcp|tls|rdma)://\S+)", self.log()):
            self.addresses[scheme] = address
        return self

    def freeze(self):
        freeze(self.process)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        process, self.process = self.process, None
        assert process.poll() is None, f"the server had died by itself:\n{self.log()}"
        process.kill()
        process.wait()

    def crash_and_restart(self):
        self.kill()
        self.start()

    def stop(self, expected_status=0):
        """A clean stop, which is also where sanitizers report leaks."""
        process, self.process = self.process, None
        # In this order: a late SIGCONT cancels the stop that the leak check waits for.
        process.send_signal(signal.SIGCONT)
        process.terminate()
        try:
            status = process.wait(PATIENCE_S)
        finally:
            process.kill()
        assert status == expected_status, self.log()

    def close(self):
        try:
            if self.process:
                self.stop()
        finally:
            self._ports.close()
            self._scratch.cleanup()
