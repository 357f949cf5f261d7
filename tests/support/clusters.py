"""Real etcd processes, servers that join them, and hosts in network namespaces to run them on."""

import contextlib
import http.client
import json
import os
import socket
import ssl
import subprocess
import sys
import tempfile
from pathlib import Path

from servers import (
    PATIENCE_S,
    Server,
    outside_program,
    reserve_port,
    server_environment,
    wait_until,
)

# Set for a process that has a network of its own, in which it may do as it likes.
IS_ISOLATED = bool(os.environ.get("CAIRN_TEST_ISOLATED"))
UNSHARE = ["unshare", "--map-root-user", "--net", "--mount"]
NOBODY = "02:00:00:00:00:ff"


def run(*command, **options):
    environment = {**server_environment(), "PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}
    return subprocess.run(
        list(map(str, command)), check=True, timeout=PATIENCE_S, env=environment, **options
    )


def can_isolate():
    try:
        run(*UNSHARE, "true", stderr=subprocess.DEVNULL)
    except subprocess.CalledProcessError:
        return False
    return True


def run_isolated(*arguments, **options):
    """Runs Python with these arguments where the only network is the one that it makes."""
    # A sanitizer's runtime is for Python alone.
    variables = [f"{name}={os.environ.get(name, '')}" for name in ("LD_PRELOAD", "ASAN_OPTIONS")]
    variables += ["CAIRN_TEST_ISOLATED=1", "RESOLV_MULTI=on"]  # all of a name's lines in /etc/hosts
    return subprocess.run(
        [*UNSHARE, "env", *variables, sys.executable, *arguments],
        env=server_environment(),
        **options,
    )


class Host:
    def __init__(self, ip, prefix=()):
        self.ip, self.prefix = ip, list(prefix)

    def configure(self, *lines):
        run(*self.prefix, "ip", "-batch", "-", input="\n".join(lines).encode())


LOOPBACK = Host("127.0.0.1")


class Switch:
    """A bridge with hosts on it. This process is on the host `here`."""

    def __init__(self):
        assert IS_ISOLATED
        self.here = Host("192.0.2.1")
        self._holders = []
        self.here.configure(
            "link set lo up",
            "link add eth0 address 02:00:00:00:00:01 type bridge",
            "address add 192.0.2.1/24 dev eth0",
            "link set eth0 up",
        )

    def add_host(self):
        holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo; read -r line"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=server_environment(),
        )
        self._holders.append(holder)
        holder.stdout.readline()
        number = len(self._holders) + 1
        host = Host(f"192.0.2.{number}", ["nsenter", f"--target={holder.pid}", "--net"])
        self.here.configure(
            f"link add port{number} type veth peer name eth0 netns {holder.pid}",
            f"link set port{number} master eth0 up",
        )
        host.configure("link set lo up", f"address add {host.ip}/24 dev eth0", "link set eth0 up")
        return host

    @staticmethod
    def cut(one, other):
        """From now on their packets to each other vanish without a word."""
        for host, peer in (one, other), (other, one):
            host.configure(f"neighbour replace {peer.ip} lladdr {NOBODY} nud permanent dev eth0")

    @staticmethod
    def mend(one, other):
        for host, peer in (one, other), (other, one):
            host.configure(f"neighbour delete {peer.ip} dev eth0")

    def close(self):
        for holder in self._holders:
            holder.communicate()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Etcd:
    """One etcd with its own data. With `tls_files` it also demands that certificate of clients.

    `options` are further flags. `config` makes it read all from a file, with these lines added.
    """

    def __init__(self, host=LOOPBACK, tls_files=None, options=None, config=None):
        self.options, self.config = options or {}, config
        self._scratch = tempfile.TemporaryDirectory(prefix="cairn-etcd-")
        self.scratch = Path(self._scratch.name)
        self.host, self.tls_files = host, tls_files
        self._ports = contextlib.ExitStack()
        self.port, self.peer_port = reserve_port(self._ports), reserve_port(self._ports)
        self.place = f"{host.ip}:{self.port}"
        self.process = None

    def url(self, name="test"):
        return f"etcd{'s' if self.tls_files else ''}://{self.place}/{name}"

    def start(self):
        clients = f"http{'s' if self.tls_files else ''}://{self.place}"
        peers = f"http://127.0.0.1:{self.peer_port}"
        options = {
            "data-dir": self.scratch / "data",
            "listen-client-urls": clients,
            "advertise-client-urls": clients,
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": f"default={peers}",
            "heartbeat-interval": 10,
            "election-timeout": 100,
            "bcrypt-cost": 4,
        }
        if self.tls_files:
            chain, key = self.tls_files
            options |= {"cert-file": chain, "key-file": key, "trusted-ca-file": chain}
            options["client-cert-auth"] = "true"
        options |= self.options
        if self.config is not None:
            path = self.scratch / "config.yml"
            path.write_text("".join(f"{k}: {v}\n" for k, v in (options | self.config).items()))
            options = {"config-file": path}
        log = self.scratch / "log"
        command = [outside_program("etcd"), *(f"--{k}={v}" for k, v in options.items())]
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [*self.host.prefix, *command],
                stdout=output,
                stderr=output,
                env=server_environment(),
            )
        wait_until(
            lambda: self.process.poll() is not None or "serving " in log.read_text(), "etcd serves"
        )
        assert self.process.poll() is None, log.read_text()
        return self

    def call(self, method, **request):
        if self.tls_files:
            context = ssl.create_default_context(cafile=self.tls_files[0])
            context.load_cert_chain(*self.tls_files)
            connection = http.client.HTTPSConnection(self.place, context=context)
        else:
            connection = http.client.HTTPConnection(self.place)
        with contextlib.closing(connection):
            connection.request("POST", f"/v3/{method}", json.dumps(request))
            reply = json.load(connection.getresponse())
        assert "error" not in reply, reply
        return reply

    def kill(self):
        process, self.process = self.process, None
        process.kill()
        process.wait()

    def close(self):
        if self.process:
            self.kill()
        self._ports.close()
        self._scratch.cleanup()


class Member(Server):
    """A server with one TCP address on its host, unless `transports` names more."""

    def __init__(self, *options, host=LOOPBACK, transports=("tcp",), **sizes):
        super().__init__("--io-threads=1", *options, **sizes)
        self.host = host
        if host is not LOOPBACK:
            self.addresses["tcp"] = "tcp://0.0.0.0:7411"
        self.addresses = {name: self.addresses[name] for name in transports}
        if "tls" not in transports:
            self.tls_options = []

    def command(self):
        return self.host.prefix + super().command()

    def reachable_address(self):
        return next(iter(self.addresses.values())).replace("0.0.0.0", self.host.ip)


class Fleet(contextlib.ExitStack):
    """Starts the parts of clusters, and ends them in the opposite order."""

    def own(self, thing):
        return self.enter_context(contextlib.closing(thing))

    def etcd(self, **options):
        return self.own(Etcd(**options)).start()

    def member(self, *options, **more):
        return self.own(Member(*options, **more)).start()

    def members(self, count, *options, **more):
        return [self.member(*options, **more) for _ in range(count)]

    def in_namespaces(self, switch, count, **sizes):
        """An etcd and its members, each on a host of its own."""
        etcd = self.etcd(host=switch.add_host())
        join = f"--join={etcd.url()}"
        return etcd, [self.member(join, host=switch.add_host(), **sizes) for _ in range(count)]

    def connect(self, address, timeout=PATIENCE_S, **options):
        import cairnkv

        return self.enter_context(cairnkv.connect(address, timeout, **options))


def list_of(members):
    return ",".join(member.reachable_address() for member in members)


def await_present(client, count):
    """Waits until the client knows so many members with a lease, and reaches them."""

    import cairnkv

    def is_so():
        try:
            states = [member["state"] for member in client.members()]
        except cairnkv.Error:
            return False
        return states.count("up") == count and "unreachable" not in states

    wait_until(is_so, f"{count} members are up")
