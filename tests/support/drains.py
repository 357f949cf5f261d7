"""What the tests of drain and copy share."""

import os
import subprocess

from prompts import KIB, Turn, hybrid, keys
from servers import PATIENCE_S, program, server_environment

TENANTS, SURVEY, FORGET_PEERS, SET_PIN, DRAIN, DRY_RUN = 26, 40, 44, 45, 49, 4
SMALL = hybrid(KIB)
KEYS = keys(40)


def alone(fleet, member, **options):
    return fleet.connect(member.reachable_address(), **options)


def objects_on(fleet, member):
    return alone(fleet, member).status()["objects"]


def chats(cache, count=6, blocks=3, name="chat"):
    prompts = [Turn(cache, ("system", 2), ((name, number), blocks)) for number in range(count)]
    for prompt in prompts:
        prompt.serve()
    return prompts


def restorable(cache, prompts):
    """Which of the prompts this cache restores whole."""
    return [Turn(cache, *one.parts).restore() == one.tokens for one in prompts]


def states(client):
    return sorted(member["state"] for member in client.members())


def described(cache):
    return {one.key: (one.end_token, one.parent, one.tag, one.stored_at_s) for one in cache.keys()}


class ClockDouble:
    """The clock of the cairnctl that gets `variables`. It runs, and the test can put it forward."""

    def __init__(self, directory):
        self._path = directory / "clock"
        self._path.touch()
        self.variables = {
            "LD_PRELOAD": program("libclock_double.so"),
            "ASAN_OPTIONS": "verify_asan_link_order=0",
            "CLOCK_DOUBLE_FILE": str(self._path),
        }

    def advance(self, seconds):
        os.truncate(self._path, self._path.stat().st_size + seconds)


class Background:
    def __init__(self, address, *arguments, **variables):
        self.process = subprocess.Popen(
            [program("cairnctl"), "--server", address, *map(str, arguments)],
            env={**server_environment(), **variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def has_ended(self):
        return self.process.poll() is not None

    def finish(self, status=0, patience_s=PATIENCE_S):
        """Returns its standard output and its standard error."""
        output, errors = self.process.communicate(timeout=patience_s)
        assert self.process.returncode == status, errors
        assert "Sanitizer" not in errors
        return output, errors

    def close(self):
        self.process.kill()
        self.process.communicate()
