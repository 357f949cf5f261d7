"""Small file systems in a mount namespace of their own, which ends with them."""

import contextlib
import errno
import fcntl
import os
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest
from servers import PATIENCE_S, server_environment

EXT4_IOC_SHUTDOWN, EXT4_GOING_FLAGS_NOLOGFLUSH = 0x8004587D, 2
LOOP_MAJOR = 7


class Volume:
    """A shell holds the namespace, and other processes reach `path` through its root."""

    def __init__(self, *unshare_options):
        self._scratch = tempfile.TemporaryDirectory(prefix="cairn-")
        self._shell = subprocess.Popen(
            ["unshare", "--mount", *unshare_options, "sh"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            cwd=self._scratch.name,
            env={**server_environment(), "PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"},
        )
        self.path = Path(f"/proc/{self._shell.pid}/root{self._scratch.name}/mounted")

    def _run(self, command):
        try:
            self._shell.stdin.write(f"({command}) >&2; echo $?\n".encode())
        except BrokenPipeError:
            return False
        return self._shell.stdout.readline() == b"0\n"

    def _set_up(self, command, need):
        if not self._run(f"mkdir mounted && {command}"):
            self.close()
            pytest.skip(f"cannot mount a file system: it needs {need}")

    def close(self):
        self._shell.communicate(timeout=PATIENCE_S)
        self._scratch.cleanup()


class Tmpfs(Volume):
    def __init__(self, size):
        super().__init__("--map-root-user")
        self._set_up(f"mount -t tmpfs -o size={size} none mounted", "user namespaces")


class Ext4(Volume):
    MOUNT = "mount -o loop image mounted"

    def __init__(self, size):
        super().__init__()
        make = f"truncate -s {size} image && mkfs.ext4 -q -b 4096 -m 0 image"
        self._set_up(f"{make} && {self.MOUNT}", "root, a loop device and mkfs.ext4")

    def shut_down(self):
        """Loses all that was not synced, as xfstests does. All further I/O fails."""
        fd = os.open(self.path, os.O_RDONLY)
        try:
            device = os.fstat(fd).st_dev
            assert os.major(device) == LOOP_MAJOR
            assert device != os.stat(self._scratch.name).st_dev
            fcntl.ioctl(fd, EXT4_IOC_SHUTDOWN, struct.pack("I", EXT4_GOING_FLAGS_NOLOGFLUSH))
        finally:
            os.close(fd)

    @contextlib.contextmanager
    def frozen(self):
        """Meanwhile all writes hang, without an error."""
        assert self._run("fsfreeze --freeze mounted")
        try:
            yield
        finally:
            assert self._run("fsfreeze --unfreeze mounted")

    def detach(self):
        """Unmounts it under the files that are open."""
        assert self._run("umount --lazy mounted")

    def remount(self):
        """False while somebody has a file open."""
        unused = "! mountpoint -q mounted || umount mounted 2>/dev/null"
        return self._run(f'({unused}) && [ -z "$(losetup -j image)" ] && {self.MOUNT}')

    def cut_power(self):
        """Nobody may have a file open."""
        self.shut_down()
        assert self._run(f"umount mounted && {self.MOUNT}")


class Btrfs(Volume):
    """It frees space only when it commits, and not while a snapshot has the pages."""

    def __init__(self, size):
        super().__init__()
        make = f"truncate -s {size} image && mkfs.btrfs -q image"
        self._set_up(f"{make} && mount -o loop image mounted", "root, a loop device and mkfs.btrfs")

    def btrfs(self, command):
        assert self._run(f"cd mounted && btrfs -q {command}")


def fill(path):
    with path.open("wb", buffering=0) as file:
        for piece in (1 << 20, 4096):
            try:
                while True:
                    file.write(bytes(piece))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise


def used_bytes(directory):
    def blocks(path):
        try:
            return path.stat().st_blocks
        except FileNotFoundError:  # a compaction has removed it
            return 0

    return 512 * sum(blocks(path) for path in directory.rglob("*"))
