"""An address that leads to several servers is refused, and one that only seems to is not."""

import itertools
import json
import random
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import cairnkv
import pytest
from certificates import certificate
from clusters import Member, await_present, list_of, run
from isolation import isolated
from prompts import BLOBS, KIB, Prompt, get_keys, hybrid, keys, put_keys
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
            time.sleep(0.35)  # longer than a sample of the old server may take

    replaced = False
    relay.on_request = on_request
    wait_until(lambda: old in pinged, "the heartbeat has a connection")
    relay.choose, replaced = choose_new, True
    await_server(client, 5 * KIB * KIB)
    wait_until(lambda: new in pinged, "the heartbeat keeps a connection to the new server")


def slow_relay(fleet, choose, slow_connections):
    """Opening each of its first connections takes longer than a sample of a near server may."""
    relay, opened = fleet.own(Relay(choose)), itertools.count()

    def delay_greeting(data):
        if MAGIC in data and next(opened) < slow_connections:
            time.sleep(0.35)

    relay.on_request = delay_greeting
    return relay.address


def test_a_slow_address_is_checked_before_a_removal_succeeds(fleet):
    servers = [member.reachable_address() for member in fleet.members(2, ram="4MiB")]
    engine, remover = (
        fleet.connect(slow_relay(fleet, itertools.cycle(servers).__next__, 1000), lazy=True)
        for _ in range(2)
    )
    is_refused(engine)
    with pytest.raises(cairnkv.Error, match="incomplete: it was applied on one server|" + REFUSAL):
        remover.open(BLOBS).delete(keys(1))
    wait_until(lambda: is_refused(engine), "a client that removes nothing notices too")

    cache = fleet.connect(slow_relay(fleet, lambda: servers[0], 4)).open(BLOBS)
    assert put_keys(cache, keys(1), KIB).ok
    assert cache.delete(keys(1)).ok


@isolated
def test_a_removal_needs_each_address_of_a_name_to_answer_or_refuse(fleet, tmp_path):
    Names(tmp_path).publish("127.0.0.2", "127.0.0.3", "192.0.2.1")  # there is no route to the last
    server_at(fleet, "127.0.0.2")
    other = fleet.member(ram="4MiB").reachable_address()
    with socket.create_server(("127.0.0.3", 7411)):  # as a frozen server's
        cache = fleet.connect("tcp://cairn.test").open(BLOBS)
        listed = fleet.connect(f"tcp://cairn.test:7411,{other}").open(BLOBS)
        assert put_keys(cache, keys(1), KIB).ok
        assert cache.client.purge_salts(["ann"], dry_run=True)[0]["untagged_objects"] == 1
        # Each has a client of its own, so that they wait side by side.
        removals = [
            cache.purge,
            listed.purge,
            lambda: fleet.connect("tcp://cairn.test").open(BLOBS).delete(keys(1)),
            lambda: fleet.connect("tcp://cairn.test").purge_salts(["ann"]),
        ]
        with ThreadPoolExecutor(len(removals)) as pool:
            for removal in [pool.submit(remove) for remove in removals]:
                with pytest.raises(cairnkv.Error, match=r"incomplete: .*127\.0\.0\.3 was neither"):
                    removal.result()
        assert not get_keys(cache, keys(1), KIB).ok
    assert cache.purge() == listed.purge() == 0
    # The server reports 127.0.0.1 for itself, although no proxy is there.
    assert fleet.connect(other.replace("127.0.0.1", "0.0.0.0")).purge_salts(["ann"]) == []


def test_an_erasure_through_a_proxy_is_incomplete_unless_it_is_said_to_hide_no_server(fleet):
    server, other = fleet.members(2, ram="8MiB")
    relay = fleet.own(Relay(server.reachable_address))
    direct = fleet.connect(server.reachable_address())
    cache, boot_id = direct.open(hybrid(KIB)), direct.status()["boot_id"]
    ctl = Tool("cairnctl", relay.address)
    for what in "--salt=ann", "--tenant=default":
        Prompt(cache, 2, "ann").store()
        refusal = ctl.error("purge", what, "--yes")
        assert f"boot id {boot_id} is purged: {relay.address} is a proxy" in refusal
        assert "--one-server" in refusal
        assert direct.status()["objects"] == 0
        cache = direct.open(hybrid(KIB))
        Prompt(cache, 2, "ann").store()
        assert ctl.json("purge", what, "--yes", "--one-server")["objects"] == 3

    # What release 0.1 could do succeeds, and says which server it has reached.
    reached = [{"address": relay.address, "boot_id": boot_id}]
    Prompt(direct.open(hybrid(KIB)), 2).store()
    deletion = ctl.run("--json", "delete", ctl.json("keys")[0]["key"])
    assert json.loads(deletion.stderr) == {"proxied_servers": reached}
    assert boot_id in ctl.run("pin", "--layout=test").stderr.decode()
    purged = ctl.json("purge", "--layout=test", "--yes")
    assert (purged["objects"], purged["proxied_servers"]) == (2, reached)
    own = Tool("cairnctl", server.reachable_address())
    assert own.run("purge", "--salt=ann", "--yes").stderr == b""

    for address in relay.address, f"{relay.address},{list_of([other])}":
        client = fleet.connect(address, tenant="default")
        with pytest.raises(cairnkv.Error, match=r"incomplete: .* is a proxy"):
            client.purge_salts(["ann"])
        assert client.purge_salts(["ann"], one_server=True) == []
        client.purge_tenant(one_server=True)


def test_etcd_vouches_for_a_member_behind_a_proxy(fleet):
    etcd, member = fleet.etcd(), Member(ram="8MiB")
    relay = fleet.own(Relay(member.reachable_address))
    member.options += [f"--join={etcd.url()}", f"--advertise={relay.address}"]
    fleet.own(member).start()
    client = fleet.connect(etcd.url())
    await_present(client, 1)
    Prompt(client.open(hybrid(KIB)), 2, "ann").store()
    assert [row["objects"] for row in client.purge_salts(["ann"])] == [3]
