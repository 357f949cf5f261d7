"""A subscription that is polled asks only the servers that have something to tell."""

import struct

import cairnkv
import pytest
from cairnkv.connector import Announcer, AnnouncerOptions, Layout, Store
from clusters import list_of
from gates import Gate
from prompts import BLOBS, BLOCK, RECURRENT, Turn, hybrid, keys, put_keys
from protocol import Op
from servers import wait_until

AWAIT_REMOVAL = 36


class CountingGate(Gate):
    """Lists the requests, except for the heartbeat that every client has."""

    def __init__(self, server):
        self.ops = []
        super().__init__(server)

    def _on_request(self, op, *rest):
        if op != Op.PING:
            self.ops.append(op)
        super()._on_request(op, *rest)


def counted(fleet, count):
    return [fleet.own(CountingGate(server)) for server in fleet.members(count, ram="8MiB")]


def await_idle(gates, poll):
    """A server that is slow to answer its heartbeat is asked, so this may take several tries."""

    def costs_nothing():
        before = [len(gate.ops) for gate in gates]
        for _ in range(20):
            poll()
        return before == [len(gate.ops) for gate in gates]

    wait_until(costs_nothing, "20 polls, which an engine makes in a second, send no request")


def await_loss(subscription):
    wait_until(lambda: subscription.poll().has_lost, "the loss is noticed")


@pytest.mark.parametrize("servers", [1, 3])
def test_a_server_ends_its_silence_at_a_removal_and_at_a_purge(fleet, servers):
    gates = counted(fleet, servers)
    subscription = fleet.connect(list_of(gates)).open(BLOBS).subscribe()
    writer = fleet.connect(list_of([gates[0].server])).open(BLOBS)
    assert put_keys(writer, keys(2), 100).ok
    for key in keys(2):
        await_idle(gates, subscription.poll)
        wait_until(lambda: AWAIT_REMOVAL in gates[0].ops, "the server has the await")
        assert writer.client.status()["waiters"] == 0
        # The await's own end would bring the removal too, but late.
        expiry = gates[0].hold(Op.CANCEL)
        assert writer.delete([key]).ok
        assert [one.key for one in wait_until(subscription.poll, "it is told")] == [key]
        assert not expiry.is_holding
    await_idle(gates, subscription.poll)
    writer.purge()
    await_loss(subscription)
    assert not expiry.is_holding


def test_a_poll_goes_on_at_once_after_a_full_page(fleet):
    gate = fleet.own(Gate(fleet.member()))
    cache = fleet.connect(gate.address).open(BLOBS)
    subscription = cache.subscribe()
    for name in "abcdef":
        assert put_keys(cache, keys(700, name), 1).ok
        assert cache.delete(keys(700, name)).ok
    gate.hold(AWAIT_REMOVAL, lambda body: struct.unpack_from("<Q", body, 24) == (4096,))
    assert [len(subscription.poll()) for _ in range(3)] == [4096, 104, 0]


def test_an_idle_member_that_freezes_or_restarts_is_noticed(fleet):
    gates = counted(fleet, 2)
    subscription = fleet.connect(list_of(gates)).open(BLOBS).subscribe()
    member, expiry = gates[0].server, gates[0].hold(Op.CANCEL)
    await_idle(gates, subscription.poll)
    member.freeze()
    try:
        await_loss(subscription)
    finally:
        member.thaw()
    await_loss(subscription)
    await_idle(gates, subscription.poll)
    member.crash_and_restart()
    await_loss(subscription)
    assert not expiry.is_holding


def test_an_idle_engine_sends_nothing_and_still_withdraws(fleet, monkeypatch):
    gates, turns = counted(fleet, 2), []
    read = cairnkv.Subscription._read
    monkeypatch.setattr(cairnkv.Subscription, "_read", lambda *it: turns.append(1) or read(*it))
    options = AnnouncerOptions(server=list_of(gates))
    store = fleet.own(Store(options))
    store.start_with(Layout(hybrid()))
    announcer = fleet.own(Announcer(store, options, BLOCK, lambda change: [change]))
    prompt = Turn(store.cache, ("prompt", 2))
    prompt.serve()
    announcer.note(prompt.chain, lambda block: b"block")
    assert [change.is_stored for change in wait_until(announcer.take, "it announces")] == [True]

    def await_turn():
        turns.clear()
        wait_until(lambda: turns, "the announcer looks for removals")

    await_idle(gates, await_turn)
    assert store.cache.delete([prompt.key((RECURRENT, 0, prompt.tokens))]).ok
    assert [change.is_stored for change in wait_until(announcer.take, "it withdraws")] == [False]
