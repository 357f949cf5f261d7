"""Which member a drain retires and when, and what the cluster's clients see of that."""

import itertools
import json

import cairnkv
import pytest
from cairnkv.connector import Announcer, AnnouncerOptions, Layout, Store
from clusters import await_present, list_of
from drains import DRAIN, KEYS, TENANTS, Background, ClockDouble, alone
from gates import Gate
from prompts import BLOBS, BLOCK, KIB, RECURRENT, Turn, get_keys, hybrid, keys, put_keys
from protocol import Op
from servers import Tool, wait_until

RETIRE = 2048


def test_a_socket_names_the_member_that_listens_there_and_none_on_another_host(fleet):
    etcd = fleet.etcd()
    join = f"--join={etcd.url()}"
    local, remote = fleet.members(2, transports=("tcp", "unix"))
    for member in local, remote:
        member.stop()
        member.options += [join, f"--advertise={member.reachable_address()}"]
    remote.options.append(f"--advertise={local.addresses['unix']}")  # the same path on its host
    local.start()
    remote.start()
    await_present(fleet.connect(etcd.url(), lazy=True), 2)
    tool, command = Tool("cairnctl", etcd.url()), ("drain", local.addresses["unix"])
    tool.run(*command)
    states = [alone(fleet, one).status()["state"] for one in (local, remote)]
    assert states == ["retired", "serving"]
    local.stop()
    assert "start it, or give it up" in tool.error(*command)


class LostDrive:
    """Two members behind gates. The first lacks a drive, which has `hidden` of its objects."""

    def __init__(self, fleet, directory):
        self.drive, self.away = directory / "drive", directory / "away"
        self.drive.mkdir()
        self.leaver = fleet.member(f"--extent-dir={self.drive}", disk="64MiB")
        self.other = fleet.member()
        self.cache = alone(fleet, self.leaver).open(BLOBS)
        assert put_keys(self.cache, KEYS, 64 * KIB).ok
        self.leaver.stop()
        self.drive.rename(self.away)
        self.leaver.start()
        self.hidden = self.cache.exists(KEYS).count("miss")
        assert self.hidden > 0
        self.gates = [fleet.own(Gate(server)) for server in (self.leaver, self.other)]
        self.address, self.command = list_of(self.gates), ("drain", self.gates[0].address)


@pytest.mark.parametrize("returns", ["during the pass", "later"])
def test_the_objects_on_an_unavailable_drive_are_not_taken_for_gone(fleet, tmp_path, returns):
    case = LostDrive(fleet, tmp_path)
    if returns == "later":
        error = Tool("cairnctl", case.address).error("--timeout=2", *case.command)
        assert "on a drive that is unavailable" in error
        assert alone(fleet, case.other).status()["objects"] == len(KEYS) - case.hidden
    flush = case.gates[1].hold(Op.FLUSH)
    drain = fleet.own(Background(case.address, *case.command))
    wait_until(lambda: flush.is_holding, "the rest is copied")
    case.away.rename(case.drive)
    wait_until(lambda: case.cache.exists(KEYS).ok, "the drive is back")
    flush.release()
    drain.finish()
    assert get_keys(alone(fleet, case.other).open(BLOBS), KEYS, 64 * KIB).ok


def result_at_time_limit(fleet, directory, hold, address, *command):
    clock = ClockDouble(directory)
    running = fleet.own(Background(address, "--json", *command, "--within=1000", **clock.variables))
    wait_until(lambda: hold.is_holding, "it has reached the step")
    clock.advance(990 if command[0] == "drain" else 1000)  # a drain keeps 10 s for its last steps
    return json.loads(running.finish()[0])


@pytest.mark.parametrize(
    ("op", "number"),
    [(TENANTS, 1), (Op.LIST, 1), (Op.FLUSH, 1), (TENANTS, 2), (Op.LIST, 2), (Op.STAT, 2)],
)
def test_a_drain_reports_what_it_loses_at_whichever_step_its_time_is_up(
    fleet, tmp_path, op, number
):
    """It repeats its pass while the drive is away."""
    case, seen = LostDrive(fleet, tmp_path), itertools.count(1)
    hold = case.gates[op == Op.FLUSH].hold(op, lambda _: next(seen) == number)
    result = result_at_time_limit(fleet, tmp_path, hold, case.address, *case.command)
    lost = len(KEYS) - alone(fleet, case.other).status()["objects"]
    assert lost >= case.hidden
    assert (result["total_objects"], result["left_objects"]) == (len(KEYS), lost)
    assert result["left_bytes"] >= lost * 64 * KIB
    assert alone(fleet, case.leaver).status()["state"] == "retired"


def test_a_copy_reports_what_it_has_not_listed_or_could_not_read(fleet, tmp_path):
    case = LostDrive(fleet, tmp_path)
    source, destination = case.gates
    command = "copy", "--to", destination.address
    result = result_at_time_limit(fleet, tmp_path, source.hold(Op.LIST), source.address, *command)
    assert (result["total_objects"], result["left_objects"]) == (len(KEYS), len(KEYS))
    result = Tool("cairnctl", source.address).json(*command)
    assert (result["total_objects"], result["left_objects"]) == (len(KEYS), case.hidden)


def test_a_large_cluster_finds_the_bare_objects_that_are_put_while_a_member_leaves(fleet):
    servers = fleet.members(14, ram="8MiB")
    members = leaver, *others = [fleet.own(Gate(servers[0])), *servers[1:]]
    cache = fleet.connect(list_of(members)).open(BLOBS)
    during, after = keys(150, "during"), keys(150, "after")
    retire = leaver.hold(DRAIN, lambda body: int.from_bytes(body[:4], "little") & RETIRE)
    drain = fleet.own(Background(list_of(members), "drain", leaver.address))
    wait_until(lambda: retire.is_holding, "the last pass is over")
    for key in during:  # one by one, so that a put asks few members
        assert put_keys(cache, [key], 100).ok
    assert alone(fleet, servers[0]).status()["objects"] > 0
    assert all(get_keys(cache, [key], 100).ok for key in during)
    retire.release()
    drain.finish()
    for key in after:
        assert put_keys(cache, [key], 100).ok
    assert get_keys(cache, during + after, 100).ok
    cache = fleet.connect(list_of(others)).open(BLOBS)
    found = [sum(get_keys(cache, [key], 100).ok for key in some) for some in (during, after)]
    assert found == [len(during), len(after)]


def flushes(cache):
    try:
        cache.flush()
    except cairnkv.Error:
        return False
    return True


def test_flushes_do_without_a_retired_member_that_the_list_still_names(fleet):
    members = leaver, other = fleet.members(2, disk="32MiB")
    flushed, unflushed = (fleet.connect(list_of(members)).open(BLOBS) for _ in range(2))
    assert put_keys(flushed, KEYS, 100).ok
    assert put_keys(unflushed, keys(40, "unflushed"), 100).ok
    flushed.flush()
    Tool("cairnctl", list_of(members)).run("drain", leaver.reachable_address())
    flushed.flush()
    assert flushed.delete(KEYS[:1]).ok  # by which each client hears of the retirement at once
    assert unflushed.delete(KEYS[:1]) == ["miss"]
    leaver.stop()
    assert flushes(fleet.connect(list_of(members)).open(BLOBS))
    assert flushes(flushed)
    # Only the member could have told whether it had lost any of these before the drain.
    with pytest.raises(cairnkv.Error, match="has left the cluster"):
        unflushed.flush()
    assert flushes(unflushed)
    other.stop()
    assert not flushes(flushed)


@pytest.mark.parametrize("discovery", ["list", pytest.param("etcd", marks=pytest.mark.full)])
def test_routers_go_on_crediting_the_prefixes_that_have_moved(fleet, discovery):
    etcd = fleet.etcd() if discovery == "etcd" else None
    members = leaver, _ = fleet.members(2, *([f"--join={etcd.url()}"] if etcd else []))
    address = etcd.url() if etcd else list_of(members)
    await_present(fleet.connect(address), 2)
    options = AnnouncerOptions(server=address)
    store = fleet.own(Store(options))
    store.start_with(Layout(hybrid(KIB)))
    announcer = fleet.own(Announcer(store, options, BLOCK, lambda change: [change]))
    prompts = [Turn(alone(fleet, leaver).open(hybrid(KIB)), (number, 2)) for number in range(4)]
    for prompt in prompts:
        prompt.serve()
        announcer.note(prompt.chain, lambda block: b"block")
    blocks = {True: 0, False: 0}

    def await_blocks(announced, withdrawn):
        def is_so():
            for change in announcer.take():
                blocks[change.is_stored] += len(change.records)
            return blocks[True] >= announced and blocks[False] >= withdrawn

        wait_until(is_so, "the router has heard")
        assert (blocks[True], blocks[False]) == (announced, withdrawn)

    await_blocks(8, 0)
    Tool("cairnctl", address).run("drain", leaver.reachable_address())
    # Each delete is heard only after the announcer has read all that came before.
    for count, prompt in enumerate(prompts[:2], 1):
        assert store.cache.delete([prompt.key((RECURRENT, 0, prompt.tokens))]).ok
        await_blocks(8, 2 * count)
        if count == 1:
            leaver.stop()
