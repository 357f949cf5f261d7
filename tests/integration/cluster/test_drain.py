"""The steps of cairnctl drain, its failures, and release 0.1 beside it."""

import contextlib
import itertools
import json
import pty
import signal
import subprocess
import time

import cairnkv
import pytest
from clusters import await_present, list_of
from drains import (
    DRAIN,
    DRY_RUN,
    FORGET_PEERS,
    KEYS,
    SMALL,
    SURVEY,
    TENANTS,
    Background,
    ClockDouble,
    alone,
    chats,
    described,
    objects_on,
    restorable,
    states,
)
from gates import Gate
from prompts import (
    BLOBS,
    BLOCK,
    KIB,
    Prompt,
    Turn,
    get_keys,
    group,
    keys,
    layout,
    put_keys,
)
from protocol import Code, Op, RawClient
from release import ReleasedMember, run_released_python
from servers import (
    EXIT_FAILURE,
    EXIT_USAGE,
    Tool,
    program,
    server_environment,
    wait_until,
)
from service import HTTP, metrics


def test_a_drained_member_leaves_its_cache_and_deletes_no_longer_wait_for_it(fleet):
    members = leaver, *others = fleet.members(3, disk="32MiB")
    address = list_of(members)
    own = alone(fleet, leaver)
    prompts = chats(own.open(SMALL))
    old = Prompt(own.open(SMALL), 2, "a user's salt").store(stored_at_s=1_700_000_000)
    assert put_keys(own.open(BLOBS), KEYS, 100, tag=cairnkv.salt_tag("user")).ok
    declared = layout(group("attention", shards=2), name="declared")
    sizes = {(0, 0): 10, (0, 1): 0}
    assert own.open(declared, sizes=sizes).put(old.chain, [(0, 0, BLOCK, b"0123456789")]).ok
    before = [described(own.open(one)) for one in (SMALL, BLOBS, declared)]

    result = Tool("cairnctl", address).json("drain", leaver.reachable_address())
    total = sum(map(len, before))
    assert (result["result"], result["total_objects"], result["left_objects"]) == (
        "retired",
        total,
        0,
    )
    assert own.status()["objects"] == 0
    assert "set this server to retired" in leaver.log()
    for member in others:  # the copies were flushed
        member.crash_and_restart()
    client = fleet.connect(address)
    assert states(client) == ["retired", "up", "up"]
    assert [described(client.open(one)) for one in (SMALL, BLOBS, declared)] == before
    assert client.open(declared).lookup(old.chain).tokens == BLOCK
    assert all(restorable(client.open(SMALL), prompts))
    assert get_keys(client.open(BLOBS), KEYS, 100).ok
    assert all(restorable(client.open(SMALL), chats(client.open(SMALL), name="later")))
    assert client.open(declared).purge() == 1

    leaver.stop()
    assert fleet.connect(address).open(BLOBS).purge() == len(KEYS)
    assert Tool("cairnctl", address).json("drain", leaver.reachable_address())["total_objects"] == 0
    leaver.start()
    cache = fleet.connect(address).open(BLOBS)
    assert not any(cache.exists(KEYS))
    assert put_keys(cache, KEYS, 100).ok
    assert objects_on(fleet, leaver) > 0


def test_a_member_of_an_etcd_cluster_is_drained_by_its_id_and_leaves_the_roster(fleet):
    etcd = fleet.etcd()
    leaver, _ = fleet.members(2, f"--join={etcd.url()}", disk="32MiB")
    client = fleet.connect(etcd.url())
    await_present(client, 2)
    prompts = chats(alone(fleet, leaver).open(SMALL))
    member_id = (leaver.directory / "MEMBER").read_text().strip()
    Tool("cairnctl", etcd.url()).run("drain", member_id.upper())
    wait_until(lambda: states(client) == ["up"], "the member has left etcd")
    leaver.kill()
    assert all(restorable(client.open(SMALL), prompts))
    assert client.open(SMALL).purge() > 0
    leaver.start()
    await_present(client, 2)


def test_a_draining_member_serves_hits_and_takes_no_prompts_until_it_is_called_off(fleet):
    servers = fleet.members(2, HTTP)
    gates = leaver, other = [fleet.own(Gate(server)) for server in servers]
    tool = Tool("cairnctl", list_of(gates))
    client = fleet.connect(list_of(gates))
    prompts = chats(alone(fleet, servers[0]).open(SMALL))
    stored = objects_on(fleet, servers[0])
    first_step = other.hold(Op.EXISTS)
    drain = fleet.own(Background(list_of(gates), "drain", leaver.address))
    wait_until(lambda: first_step.is_holding, "the drain has begun")
    drain.process.send_signal(signal.SIGINT)
    assert "call it off with --cancel" in drain.finish(EXIT_FAILURE)[1]

    assert states(client) == ["draining", "up"]
    assert [metrics(server)["cairn_draining"] for server in servers] == [1, 0]
    cache = client.open(SMALL)
    assert all(restorable(cache, prompts))
    next_turn = Turn(cache, *prompts[0].parts, ("next", 1))
    assert next_turn.serve() == prompts[0].tokens
    assert restorable(alone(fleet, servers[1]).open(SMALL), [next_turn]) == [True]
    assert put_keys(client.open(BLOBS), KEYS, 100).ok
    assert objects_on(fleet, servers[0]) == stored

    assert tool.json("drain", leaver.address, "--cancel") == {"result": "serving"}
    assert states(client) == ["up", "up"]
    assert put_keys(client.open(BLOBS), keys(40, "later"), 100).ok
    assert objects_on(fleet, servers[0]) > stored

    last_step = other.hold(Op.FLUSH)
    drain = fleet.own(Background(list_of(gates), "drain", leaver.address))
    wait_until(lambda: last_step.is_holding, "all is copied")
    tool.run("drain", leaver.address, "--cancel")
    last_step.release()
    assert "called off" in drain.finish(EXIT_FAILURE)[1]
    assert objects_on(fleet, servers[0]) > stored


@pytest.mark.parametrize(
    "victim",
    ["cairnctl", "source", pytest.param("target", marks=pytest.mark.full), "target without a disk"],
)
def test_a_drain_survives_a_kill(fleet, victim):
    source = fleet.member(disk="32MiB")
    target = fleet.member(disk=None if "without" in victim else "32MiB")
    gates = [fleet.own(Gate(server)) for server in (source, target)]
    cache = alone(fleet, source).open(SMALL)
    prompts = chats(cache)
    cache.flush()
    stored = objects_on(fleet, source)
    puts = [gates[1].hold(Op.FINISH) for _ in range(4)]
    command = "--json", "drain", gates[0].address
    drain = fleet.own(Background(list_of(gates), *command))
    for put in puts:
        wait_until(lambda put=put: put.is_holding, "the drain is under way")
        if put is not puts[-1]:
            put.release()
    if victim == "cairnctl":
        drain.close()
        drain = fleet.own(Background(list_of(gates), *command))
    else:
        (source if victim == "source" else target).crash_and_restart()
        puts[-1].release()
    result = json.loads(drain.finish()[0])
    assert all(restorable(alone(fleet, target).open(SMALL), prompts))
    assert objects_on(fleet, source) == 0
    if victim == "cairnctl":
        assert 0 < result["copied_objects"] < stored


@pytest.mark.parametrize("fault", ["kill", pytest.param("freeze", marks=pytest.mark.full)])
def test_the_share_of_a_target_that_fails_goes_to_the_rest(fleet, fault):
    servers = source, failing, last = fleet.member(), fleet.member(disk="32MiB"), fleet.member()
    gates = [fleet.own(Gate(server)) for server in servers]
    own = alone(fleet, source)
    prompts = chats(own.open(SMALL), 20)
    assert put_keys(own.open(BLOBS), KEYS, 100).ok
    flush = gates[1].hold(Op.FLUSH)
    drain = fleet.own(Background(list_of(gates), "drain", gates[0].address))
    wait_until(lambda: flush.is_holding, "it has its share")
    getattr(failing, fault)()
    flush.release()
    assert "trying again" in drain.finish()[1]
    assert all(restorable(alone(fleet, last).open(SMALL), prompts))
    assert get_keys(alone(fleet, last).open(BLOBS), KEYS, 100).ok


def test_a_client_of_release_0_1_sees_a_busy_server_and_then_a_stopped_one(fleet):
    """Such a client asks for no features, avoids a high load, and surveys after each delete."""
    servers = fleet.members(2)
    gates = [fleet.own(Gate(server)) for server in servers]
    chats(alone(fleet, servers[0]).open(SMALL), 1)
    flush = gates[1].hold(Op.FLUSH)
    with RawClient(servers[0].reachable_address()) as old:
        survey = old.open(SMALL) + bytes(4 + 2 + 8 + 8 + 5)
        drain = fleet.own(Background(list_of(gates), "drain", gates[0].address))
        wait_until(lambda: flush.is_holding, "all is copied")
        assert old.ask(SURVEY, survey).body[-32:-24] == b"\xff" * 8
        flush.release()
        drain.finish()
        assert b"retired" in old.ask(SURVEY, survey, expect=Code.UNAVAILABLE).body


RELEASED_ENGINE = """
    import json, sys
    import cairnkv
    from prompts import KIB, Turn, hybrid
    cache = cairnkv.connect(sys.argv[1], 30).open(hybrid(KIB))
    print([Turn(cache, *map(tuple, parts)).serve() // 16 for parts in json.loads(sys.argv[2])])
"""


@pytest.mark.full
def test_clients_of_release_0_1_work_beside_a_drain(fleet):
    servers = fleet.members(3)
    gates = [fleet.own(Gate(server)) for server in servers]

    def serve(address, prompts):
        return json.loads(run_released_python(RELEASED_ENGINE, address, json.dumps(prompts)))

    earlier, later = ([[(f"{name}{i}", 3)] for i in range(20)] for name in ("earlier", "later"))
    longer = [[*parts, ("next", 1)] for parts in earlier]
    assert serve(list_of(gates), earlier) == [0] * 20
    stored = objects_on(fleet, servers[0])
    first_step = gates[0].hold(TENANTS)
    drain = fleet.own(Background(list_of(gates), "drain", gates[0].address))
    wait_until(lambda: first_step.is_holding, "the drain has begun")
    assert serve(list_of(gates), earlier + later + longer[:10]) == [3] * 20 + [0] * 20 + [3] * 10
    assert objects_on(fleet, servers[0]) == stored > 0
    first_step.release()
    drain.finish()
    assert serve(list_of(gates), later + longer) == [3] * 20 + [4] * 10 + [3] * 10


@pytest.mark.full
def test_a_server_of_release_0_1_can_be_copied_from_but_not_drained_or_copied_to(fleet):
    old, new = fleet.own(ReleasedMember()).start(), fleet.member()
    prompts = chats(alone(fleet, old).open(SMALL))
    cluster = Tool("cairnctl", list_of([old, new]))
    assert "too old to be drained" in cluster.error("drain", old.reachable_address())
    assert "too old to keep" in cluster.error("drain", new.reachable_address())
    Tool("cairnctl", old.reachable_address()).run("copy", "--to", new.reachable_address())
    assert all(restorable(alone(fleet, new).open(SMALL), prompts))
    back = Tool("cairnctl", new.reachable_address())
    assert "too old to keep" in back.error("copy", "--to", old.reachable_address())


def test_two_members_drain_at_once(fleet):
    members = *leavers, other = fleet.members(3)
    prompts = chats(fleet.connect(list_of(members)).open(SMALL), 20)
    addresses = [one.reachable_address() for one in (*leavers, leavers[0])]
    for drain in [fleet.own(Background(list_of(members), "drain", one)) for one in addresses]:
        drain.finish()
    assert all(restorable(alone(fleet, other).open(SMALL), prompts))


def test_a_member_that_stops_while_it_is_told_of_a_retirement_fails_no_drain(fleet):
    leaver, stopping, other = fleet.members(3)
    gate = fleet.own(Gate(stopping))
    news = gate.hold(FORGET_PEERS)
    drain = fleet.own(Background(list_of([leaver, gate, other]), "drain", leaver.address("tcp")))
    wait_until(lambda: news.is_holding, "the retirement is announced")
    stopping.kill()
    news.release()
    drain.finish()


def test_a_drain_keeps_to_its_rate_and_its_time_limit(fleet, tmp_path):
    members = leaver, other = fleet.members(2)
    gate, clock = fleet.own(Gate(other)), ClockDouble(tmp_path)
    prompts = chats(alone(fleet, leaver).open(SMALL), 40)
    puts = itertools.count(1)
    later_put = gate.hold(Op.PUT, lambda _: next(puts) == 13)
    command = "--json", "drain", leaver.reachable_address(), "--rate=32KiB", "--within=1000"
    began = time.monotonic()
    drain = fleet.own(Background(list_of([leaver, gate]), *command, **clock.variables))
    wait_until(lambda: later_put.is_holding, "some prefixes are copied")
    copying_s = time.monotonic() - began
    clock.advance(990)  # the rest is for the flush and the retirement
    output, errors = drain.finish()
    summary, lines = json.loads(output), list(map(json.loads, errors.splitlines()))
    assert 0 < summary["copied_bytes"] <= 32 * KIB * copying_s
    assert summary["elapsed_ms"] >= 990_000
    assert summary["left_bytes"] == summary["total_bytes"] - summary["copied_bytes"] > 0
    phases = itertools.groupby(one["phase"] for one in lines if "phase" in one)
    assert [phase for phase, _ in phases] == ["listing", "copying", "flushing"]
    assert any("the time is up" in one.get("warning", "") for one in lines)
    assert any(restorable(alone(fleet, other).open(SMALL), prompts))
    assert states(fleet.connect(list_of(members))) == ["retired", "up"]


def test_a_member_that_is_slow_when_the_time_is_up_still_retires(fleet, tmp_path):
    leaver, other = fleet.members(2)
    gate, clock = fleet.own(Gate(leaver)), ClockDouble(tmp_path)
    chats(alone(fleet, leaver).open(SMALL))
    pass_begins = gate.hold(TENANTS)
    command = "drain", gate.address, "--within=1000"
    drain = fleet.own(Background(list_of([gate, other]), *command, **clock.variables))
    wait_until(lambda: pass_begins.is_holding, "the drain waits for the member")
    leaver.freeze()
    time.sleep(0.3)  # enough silence to give a server up after a timeout
    clock.advance(990)
    assert any("the time is up" in line for line in drain.process.stderr)
    time.sleep(0.05)
    leaver.thaw()
    drain.finish()
    assert states(fleet.connect(list_of([gate, other]))) == ["retired", "up"]


def test_a_terminal_gets_one_line_of_progress_and_a_log_several(fleet):
    members = fleet.members(3)
    for member in members:
        chats(alone(fleet, member).open(SMALL), name=member.reachable_address())
    log = Tool("cairnctl", list_of(members)).run("drain", members[0].reachable_address()).stderr
    assert b"pass 1, copying: 0 B of 27" in log
    assert b"\r" not in log
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
        command = ["--server", list_of(members), "drain", members[1].reachable_address()]
        subprocess.run(
            [program("cairnctl"), *command], stderr=terminal, env=server_environment(), check=True
        )
        terminal.close()
        shown = b""
        with contextlib.suppress(OSError):  # which is how a terminal ends
            while part := screen.read(4096):
                shown += part
    assert b"\r\033[Kpass 1, copying" in shown
    assert b"\n" not in shown


def test_a_member_that_has_left_the_address_is_drained_by_any_address_of_its_own(fleet):
    """As in a pod's preStop hook, when DNS has dropped the pod."""
    leaver = fleet.member(transports=("tcp", "unix"), disk="32MiB")
    others, stranger = fleet.members(2), fleet.member()
    cache = fleet.connect(list_of([leaver, *others])).open(BLOBS)
    assert put_keys(cache, KEYS, 100).ok
    assert put_keys(alone(fleet, stranger).open(BLOBS), KEYS[:1], 100).ok
    tool = Tool("cairnctl", list_of(others))
    assert "not a member of this cluster" in tool.error("drain", stranger.reachable_address())
    assert tool.json("drain", leaver.addresses["unix"], "--within=30")["copied_objects"] > 0
    leaver.stop()
    cache = fleet.connect(list_of(others)).open(BLOBS)
    assert get_keys(cache, KEYS, 100).ok
    assert cache.purge() == len(KEYS)
    assert objects_on(fleet, stranger) == 1


def test_a_drain_that_cannot_begin_says_why_and_changes_nothing(fleet):
    members = leaver, other = fleet.members(2, disk="32MiB")
    cache = fleet.connect(list_of(members)).open(BLOBS)
    assert put_keys(cache, KEYS, 100).ok
    tool, address = Tool("cairnctl", list_of(members)), leaver.reachable_address()
    assert "is not a member; see" in tool.error("drain", "0123456789abcdef")
    assert "or its 16 hex digits" in tool.error("drain", "web://pod")
    assert "give the cluster's" in Tool("cairnctl", address).error("drain", address)
    for options in ["--rate=0"], ["--rate=fast"], ["--cancel", "--within=3"], ["--tenant=red"]:
        tool.error("drain", address, *options, status=EXIT_USAGE)
    other.stop()
    assert "start it, or give it up" in tool.error("drain", other.reachable_address())
    assert "no other member can take" in tool.error("drain", address, "--within=30")
    other.start()
    assert states(fleet.connect(list_of(members))) == ["up", "up"]
    assert get_keys(fleet.connect(list_of(members)).open(BLOBS), KEYS, 100).ok


def test_members_that_all_leave_at_once_keep_their_objects(fleet):
    servers = fleet.members(2)
    gates = [fleet.own(Gate(server)) for server in servers]
    assert put_keys(fleet.connect(list_of(gates)).open(BLOBS), KEYS, 100).ok
    begins = [gate.hold(DRAIN, lambda body: not body[0] & DRY_RUN) for gate in gates]
    first_steps = [gate.hold(TENANTS) for gate in gates]
    drains = [
        fleet.own(Background(list_of(gates), "drain", gate.address, "--within=60"))
        for gate in gates
    ]
    for holds in begins, first_steps:
        wait_until(lambda holds=holds: all(one.is_holding for one in holds), "both are there")
        for hold in holds:
            hold.release()
    for drain in drains:
        assert "no other member can take its objects" in drain.finish(EXIT_FAILURE)[1]
    assert get_keys(fleet.connect(list_of(gates)).open(BLOBS), KEYS, 100).ok
