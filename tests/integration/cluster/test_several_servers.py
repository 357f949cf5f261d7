"""An address that leads to several servers is refused, and one that only seems to is not."""

import itertools
import random
import threading
import time

import cairnkv
import pytest
from certificates import certificate
from clusters import Member, run
from isolation import isolated
from prompts import BLOBS, KIB, get_keys, keys, put_keys
from protocol import HEADER, MAGIC, Op
from relays import Relay
from servers import Tool, wait_until

REFUSAL = "leads to several different servers"


class Names:
    """The namespace's /etc/hosts."""

    def __init__(self, directory):
        self.path = directory / "hosts"
        self.path.touch()
        run("ip", "link", "set", "lo", "up")
        run("mount", "--bind", self.path, "/etc/hosts")

    def publish(self, *addresses):
        """In one write, so that no reader finds the file empty."""
        with self.path.open("r+") as file:
            file.write("".join(f"{one} cairn.test\n" for one in addresses).ljust(255) + "\n")


def server_at(fleet, *hosts):
    chain, key = certificate("by-name", "DNS:cairn.test")
    options = [f"--tls-cert={chain}", f"--tls-key={key}"]
    for host in hosts:
        options += [f"--listen=tcp://{host}:7411", f"--listen=tls://{host}:7412"]
    return fleet.own(Member(*options, transports=["unix"], ram="4MiB")).start()


def is_refused(client):
    try:
        client.status()
    except cairnkv.Error as error:
        if REFUSAL not in str(error):
            raise
        return True
    return False


def await_server(client, capacity):
    """Fails if the client is refused on its way to the server with that --ram."""
    wait_until(lambda: client.status()["ram_limit_bytes"] == capacity, "the client has followed")


@isolated
def test_a_name_is_refused_only_while_it_leads_to_several_servers(fleet, tmp_path):
    names = Names(tmp_path)
    first = server_at(fleet, "127.0.0.2", "127.0.0.4", "[::1]")
    server_at(fleet, "127.0.0.3")
    trusted = {"tls_ca_file": certificate("by-name", "DNS:cairn.test")[0]}

    names.publish("127.0.0.2", "127.0.0.3")
    with pytest.raises(cairnkv.Error, match=f"cairn.test:7411 {REFUSAL}.* dns://NAME:PORT"):
        fleet.connect("tcp://cairn.test")
    with pytest.raises(cairnkv.Error, match=rf"{REFUSAL}.* dns\+tls://"):
        fleet.connect("tls://cairn.test:7412", **trusted)
    assert REFUSAL in Tool("cairnctl", "tcp://cairn.test").error("status")
    assert fleet.connect("dns://cairn.test").status()["members_up"] == 2
    lazy = fleet.connect("tcp://cairn.test", lazy=True)
    assert is_refused(lazy)

    # One server's three addresses, and one at which nothing listens.
    names.publish("::1", "127.0.0.2", "127.0.0.4", "127.0.0.5")
    cache = fleet.connect("tcp://cairn.test").open(BLOBS)
    wait_until(lambda: not is_refused(lazy), "the client uses the name again")
    for _ in range(5):
        first.stop()
        first.start()
        assert put_keys(cache, keys(1), KIB).ok

    # Each answer has one address, and it changes once the client has followed it.
    names.publish("127.0.0.2")
    client = fleet.connect("tcp://cairn.test")
    answers = itertools.cycle(["127.0.0.3", "127.0.0.2"])

    def rotate_until_refused():
        try:
            has_followed = client.status()["objects"] == expected[0]
        except cairnkv.Error as error:
            return str(error)
        if has_followed:
            names.publish(next(answers))
            expected.reverse()
        return None

    expected = [1, 0]
    assert REFUSAL in wait_until(rotate_until_refused, "the rotation is noticed")


@isolated
def test_a_balancer_is_refused_only_while_it_has_several_servers(fleet):
    run("ip", "link", "set", "lo", "up")
    servers = [fleet.member(ram=f"{size}MiB").reachable_address() for size in (4, 5, 6)]
    generator = random.Random(1)
    for choose in itertools.cycle(servers).__next__, lambda: generator.choice(servers[:2]):
        relay = fleet.own(Relay(choose))
        with pytest.raises(cairnkv.Error, match=REFUSAL):
            fleet.connect(relay.address)
    members = fleet.connect(f"{relay.address},{servers[2]}").members()
    assert sorted(one["state"] for one in members) == ["unreachable", "up"]

    # A replacement while the old server still runs, and its rollback.
    relay = fleet.own(Relay(lambda: servers[0]))
    client = fleet.connect(relay.address)
    cache = client.open(BLOBS)
    assert put_keys(cache, keys(9), KIB).ok
    relay.choose = lambda: servers[1]
    await_server(client, 5 * KIB * KIB)
    relay.choose = lambda: servers[0]
    await_server(client, 4 * KIB * KIB)
    assert get_keys(cache, keys(9), KIB).ok

    relay.choose = itertools.cycle(servers).__next__
    wait_until(lambda: is_refused(client), "a running client notices the new servers")


@isolated
def test_a_client_settles_on_a_new_server_that_is_too_far_away_to_sample(fleet):
    run("ip", "link", "set", "lo", "up")
    old, new = (fleet.member(ram=f"{size}MiB").reachable_address() for size in (4, 5))
    relay = fleet.own(Relay(lambda: old))
    client = fleet.connect(relay.address)
    relayed, pinged = threading.local(), set()

    def choose_new():
        relayed.is_new = True
        return new

    def on_request(data):
        is_new = hasattr(relayed, "is_new")
        if HEADER.unpack_from(data)[1] == Op.PING:
            pinged.add(new if is_new else old)
        elif not is_new and replaced:
            raise OSError("only the heartbeat keeps its connection to the old server")
        elif MAGIC in data and is_new:
            time.sleep(0.35)  # longer than a sample may take

    replaced = False
    relay.on_request = on_request
    wait_until(lambda: old in pinged, "the heartbeat has a connection")
    relay.choose, replaced = choose_new, True
    await_server(client, 5 * KIB * KIB)
    wait_until(lambda: new in pinged, "the heartbeat keeps a connection to the new server")
