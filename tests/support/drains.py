"""Runs cairnctl in the background, for the tests of drain and copy."""

import subprocess

from servers import PATIENCE_S, program, server_environment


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
