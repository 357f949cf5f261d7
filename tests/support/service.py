"""Looks at a server from outside: its HTTP routes, and what it tells a service manager."""

import contextlib
import http.client
import os
import re
import socket
import subprocess

from servers import PATIENCE_S, outside_program, program, wait_until

HTTP = "--http=127.0.0.1:0"
TOKEN = "token-0123456789abcdef"


def with_token(directory):
    """The options of a server whose metrics need TOKEN."""
    (directory / "token").write_text(TOKEN + "\n")
    return [HTTP, f"--metrics-token-file={directory / 'token'}"]


def http_address(server):
    found = wait_until(
        lambda: re.search(r"listening on http://([\d.]+):(\d+)", server.log()), "HTTP is up"
    )
    return found[1], int(found[2])


def fetch(server, path, method="GET", **request):
    """The status and the text of the answer."""
    connection = http.client.HTTPConnection(*http_address(server), timeout=PATIENCE_S)
    with contextlib.closing(connection):
        connection.request(method, path, **request)
        answer = connection.getresponse()
        return answer.status, answer.read().decode()


def bearer(token):
    return {"headers": {"Authorization": f"Bearer {token}"}}


def metrics(server, **request):
    """Each series, named with its labels, and its value."""
    status, text = fetch(server, "/metrics", **request)
    assert status == 200
    lines = [line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#")]
    return {name: float(value) for name, value in lines}


def promtool(*arguments, stdin=""):
    result = subprocess.run(
        [outside_program("promtool"), *map(str, arguments)],
        input=stdin,
        env={name: value for name, value in os.environ.items() if name != "LD_PRELOAD"},
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
    )
    assert result.returncode == 0, result.stdout + result.stderr


def hanging_disk(gate):
    """The variables for a test double of a disk, which hangs while the file `gate` exists."""
    return {
        "LD_PRELOAD": program("libdisk_double.so"),
        "ASAN_OPTIONS": "verify_asan_link_order=0",
        "DISK_DOUBLE_GATE": str(gate),
    }


class Manager:
    """A test double of systemd's side of sd_notify."""

    def __init__(self, name):
        self.variables = {"NOTIFY_SOCKET": name}
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(re.sub("^@", "\0", name))
        self.socket.settimeout(PATIENCE_S)

    def next(self):
        return dict(line.split("=", 1) for line in self.socket.recv(4096).decode().splitlines())

    def next_change(self):
        """The next message that does not just ask for more time."""
        while "EXTEND_TIMEOUT_USEC" in (message := self.next()):
            pass
        return message

    def close(self):
        self.socket.close()
