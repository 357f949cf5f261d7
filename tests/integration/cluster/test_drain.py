"""cairnctl drain and cairnctl copy."""

import json
import pty
import signal
import subprocess
import time

import cairnkv
import pytest
from clusters import await_present, list_of
from drains import Background
from gates import Gate
from prompts import (
    ATTENTION,
    BLOBS,
    BLOCK,
    KIB,
    MIB,
    Prompt,
    Turn,
    get_keys,
    group,
    hybrid,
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
    await_gauges,
    program,
    server_environment,
    wait_until,
)
from service import HTTP, metrics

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


@pytest.fixture
def secrets(tmp_path):
    people = {"operator": "operator", "red": "admin\ntenant = red", "blue": "write\ntenant = blue"}
    for name in people:
        (tmp_path / name).write_text(name * 8)
    sections = [f"[secret {one}]\nsecret = {one * 8}\nrole = {people[one]}\n" for one in people]
    (tmp_path / "auth.ini").write_text("".join(sections))
    return tmp_path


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


def test_a_drain_evicts_nothing_from_a_tenants_quota_and_loses_no_pin(fleet, secrets):
    with (secrets / "auth.ini").open("a") as auth:
        auth.write("[tenant red]\nquota = 1MiB\n")
    members = leaver, _ = fleet.members(2, f"--auth-file={secrets / 'auth.ini'}")
    operator = {"CAIRN_SECRET_FILE": secrets / "operator"}
    for member in members:
        cache = alone(fleet, member, secret_file=secrets / "red").open(SMALL)
        prompts = chats(cache, 2, 90, member.reachable_address())
    tool, command = Tool("cairnctl", list_of(members)), ("drain", leaver.reachable_address())
    assert "too little room in the tenant's quota" in tool.error(*command, **operator)
    assert all(restorable(cache, prompts))
    for member in members:
        own = Turn(cache, ("system", 2), ((member.reachable_address(), 0), 90))
        tool.run("--tenant=red", "pin", "--layout=test", "--to", own.chain[-1].hex(), **operator)
    assert "lack room for a pin" in tool.error(*command, "--evict", **operator)
    assert b"pins, which are lost" in tool.run(*command, "--within=60", **operator).stderr


def test_what_arrives_during_a_drain_moves_too(fleet):
    servers = fleet.members(2)
    gates = [fleet.own(Gate(server)) for server in servers]
    cache = alone(fleet, servers[0]).open(SMALL)
    prompts = chats(cache, 1)
    flush = gates[1].hold(Op.FLUSH)
    drain = fleet.own(Background(list_of(gates), "drain", gates[0].address))
    wait_until(lambda: flush.is_holding, "all is copied")
    prompts += chats(cache, 1, name="late")
    flush.release()
    drain.finish()
    assert all(restorable(alone(fleet, servers[1]).open(SMALL), prompts))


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


def test_pins_move_and_can_be_undone_one_by_one(fleet):
    members = leaver, *_ = fleet.members(3)
    cache = alone(fleet, leaver).open(SMALL)
    prompts = chats(cache)
    assert put_keys(cache.client.open({**BLOBS, "name": "blobs"}), KEYS[:3], 100).ok
    tool = Tool("cairnctl", list_of(members))
    pins = [
        ("--layout", "test", "--to", prompts[0].chain[-1].hex()),
        ("--layout", "test", "--to", prompts[0].chain[1].hex()),
        ("--layout", "test", "--from", prompts[1].chain[2].hex()),
        ("--layout", "blobs"),
    ]

    def pinned():
        listings = (Tool("cairnctl", one.reachable_address()).json("keys") for one in members)
        return {one["key"] for listing in listings for one in listing if one["pinned"]}

    expected = []
    for pin in reversed(pins):
        tool.run("pin", *pin)
        expected.insert(0, pinned())
    assert tool.json("drain", leaver.reachable_address())["pins"] == 7
    for pin, keys_before in zip(pins, expected, strict=True):
        assert pinned() == keys_before
        tool.run("unpin", *pin)
    assert pinned() == set()


def test_named_pins_move_and_follow_what_their_gateway_does_meanwhile(fleet):
    servers = fleet.members(2)
    gates = [fleet.own(Gate(server)) for server in servers]
    prompts = chats(alone(fleet, servers[0]).open(SMALL), 6)
    gateway = fleet.connect(list_of(gates)).open(SMALL)
    for name, prompt in zip(["kept", "renewed", "released"], prompts, strict=False):
        gateway.pin(name, prompt.chain, 600)
    first_pin, flush = gates[1].hold(SET_PIN), gates[1].hold(Op.FLUSH)
    first_copy = gates[1].hold(Op.FINISH)
    drain = fleet.own(Background(list_of(gates), "drain", gates[0].address))
    wait_until(lambda: first_copy.is_holding, "the first prefix is on its way")
    gateway.release_pin("released")
    first_copy.release()
    wait_until(lambda: first_pin.is_holding, "the pins are listed")
    gateway.renew_pin("renewed", 3000)
    gateway.pin("new", prompts[3].chain, 1200)
    first_pin.release()
    wait_until(lambda: flush.is_holding, "all is copied")
    gateway.release_pin("kept")
    for prompt in prompts:  # both members have its hit
        gateway.pin("last", prompt.chain, 1800)
        assert "last" in [pin.name for pin in alone(fleet, servers[1]).open(SMALL).pins()]
    flush.release()
    drain.finish()
    minutes = {
        pin.name: round((pin.expires_at_s - time.time()) / 600) * 10 for pin in gateway.pins()
    }
    assert minutes == {"renewed": 50, "new": 20, "last": 30}
    assert {pin.tokens for pin in gateway.pins()} == {prompts[0].tokens}
    for name in minutes:
        gateway.release_pin(name)
    await_gauges(alone(fleet, servers[1]), pinned_bytes=0)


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


def test_the_prefixes_of_most_worth_move_first(fleet):
    servers = fleet.members(2)
    gates = [fleet.own(Gate(server)) for server in servers]
    cache = alone(fleet, servers[0]).open(SMALL)
    pinned = Turn(cache, ("pinned", 3))
    pinned.serve()
    Tool("cairnctl", list_of(gates)).run("pin", "--layout=test", "--to", pinned.chain[-1].hex())
    # The oldest is asked for again and again, and the others never.
    popular, *unwanted = (Turn(cache, (number, 3)) for number in range(200))
    popular.serve()
    for number, prompt in enumerate(unwanted):
        prompt.serve()
        if number % 4 == 0:
            popular.serve()
    puts = [gates[1].hold(Op.FINISH) for _ in range(3)]
    fleet.own(Background(list_of(gates), "drain", gates[0].address))
    arrived = []
    for put in puts:
        wait_until(lambda put=put: put.is_holding, "the next prefix is on its way")
        arrived.append(restorable(alone(fleet, servers[1]).open(SMALL), [pinned, popular]))
        put.release()
    assert arrived == [[False, False], [True, False], [True, True]]


def test_a_drain_keeps_to_its_rate_and_its_time_limit(fleet):
    members = leaver, other = fleet.members(2)
    prompts = chats(alone(fleet, leaver).open(SMALL), 40)
    tool = Tool("cairnctl", list_of(members))
    result = tool.run("--json", "drain", leaver.reachable_address(), "--rate=32KiB", "--within=2")
    summary, lines = json.loads(result.stdout), list(map(json.loads, result.stderr.splitlines()))
    assert 0 < summary["copied_bytes"] <= 32 * KIB * summary["elapsed_ms"] / 1000
    assert summary["left_bytes"] == summary["total_bytes"] - summary["copied_bytes"] > 0
    assert [one["phase"] for one in lines if "phase" in one] == ["listing", "copying", "flushing"]
    assert any("the time is up" in one.get("warning", "") for one in lines)
    assert any(restorable(alone(fleet, other).open(SMALL), prompts))
    assert states(fleet.connect(list_of(members))) == ["retired", "up"]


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
        shown = screen.read(4096)
    assert b"\r\033[Kpass 1, copying" in shown
    assert b"\n" not in shown


def test_a_drain_stops_before_the_others_would_evict_unless_it_may(fleet):
    big = hybrid(64 * KIB)
    members = leaver, other = fleet.member(ram="8MiB"), fleet.member(ram="8MiB")
    theirs = chats(alone(fleet, other).open(big), 20, name="theirs")
    ours = chats(alone(fleet, leaver).open(big), 20, name="ours")
    tool = Tool("cairnctl", list_of(members))
    error = tool.error("drain", leaver.reachable_address())
    assert "the other members lack room for" in error
    assert other.reachable_address() in error
    status = alone(fleet, other).status()
    assert (status["ram_bytes"] > 7 * MIB, status["counters"]["ram_evictions"]) == (True, 0)
    assert all(restorable(fleet.connect(list_of(members)).open(big), ours + theirs))
    result = tool.run("--json", "drain", leaver.reachable_address(), "--evict")
    assert b"lack room" in result.stderr
    assert 0 < json.loads(result.stdout)["left_bytes"] < 3 * MIB
    assert objects_on(fleet, leaver) == 0


def test_a_drain_moves_every_tenant_and_needs_a_secret_that_sees_them(fleet, secrets):
    option = f"--auth-file={secrets / 'auth.ini'}"
    members = leaver, _ = fleet.members(2, option, disk="32MiB")
    tool = Tool("cairnctl", list_of(members))
    prompts = {
        name: chats(alone(fleet, leaver, secret_file=secrets / name).open(SMALL), name=name)
        for name in ("red", "blue", "operator")
    }
    command = "drain", leaver.reachable_address(), "--within=30"
    error = tool.error(*command, CAIRN_SECRET_FILE=secrets / "red")
    assert "sees only the tenant red; give one with the role operator" in error
    assert "sees every tenant" in tool.error(*command, CAIRN_SECRET_FILE=secrets / "blue")

    leaver.stop()
    leaver.options.remove(option)
    leaver.start()
    unguarded = Tool("cairnctl", list_of([leaver, fleet.member()]))
    assert "serves those only with its --auth-file" in unguarded.error(*command)
    leaver.stop()
    leaver.options.append(option)
    leaver.start()

    tool.run(*command, CAIRN_SECRET_FILE=secrets / "operator")
    leaver.stop()
    for name, own in prompts.items():
        cache = fleet.connect(list_of(members), secret_file=secrets / name).open(SMALL)
        assert [all(restorable(cache, some)) for some in prompts.values()] == [
            some is own for some in prompts.values()
        ]
        assert cache.delete([own[0].key((ATTENTION, 0, own[0].tokens))]).ok


# In the second layout, a server's tree has the hash of no anchor.
@pytest.mark.parametrize("count", [14, pytest.param(30, marks=pytest.mark.full)])
def test_a_large_cluster_finds_what_has_moved(fleet, count):
    members = leaver, *others = [fleet.member(ram="16MiB"), *fleet.members(count - 1, ram="8MiB")]
    layouts = [
        layout(*(group(kind, 64, block_tokens=block) for kind in ("recurrent", "attention")))
        for block in (BLOCK, 3 * BLOCK)
    ]
    own = alone(fleet, leaver)
    chains = [
        own.open(SMALL).chain([seed % 5] * 96 + [seed] * 48 * (seed % 23)) for seed in range(48)
    ]
    for one in layouts:
        block = one["groups"][0]["block_tokens"]
        for chain in chains:
            end = len(chain) * BLOCK
            blocks = [(1, 0, token, bytes(64)) for token in range(block, end + 1, block)]
            assert own.open(one).put(chain, [*blocks, (0, 0, end, bytes(64))]).ok
    assert put_keys(own.open(BLOBS), KEYS, 100).ok
    Tool("cairnctl", list_of(members)).run("drain", leaver.reachable_address())
    for address in list_of(members), list_of(others):
        client = fleet.connect(address)
        for one in layouts:
            hits = [client.open(one).lookup(chain, hold=0).tokens for chain in chains]
            assert hits == [len(chain) * BLOCK for chain in chains]
        assert get_keys(client.open(BLOBS), KEYS, 100).ok
    assert sum(objects_on(fleet, member) > 0 for member in others) > count / 2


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


def test_tails_and_packed_objects_move(fleet):
    members = leaver, other = fleet.members(2)
    block, size = 4 * BLOCK, 16 * KIB
    groups = [group(kind, size, block_tokens=block) for kind in ("recurrent", "attention")]
    groups[1]["pack"] = "bf16-v1"
    tails = layout(*groups, align_tokens=BLOCK)
    cache = alone(fleet, leaver).open(tails)
    chain, data = cache.chain(range(block + BLOCK)), b"\x01\x3f" * (size // 2)
    places = [(1, 0, block), (1, 0, block + BLOCK), (0, 0, block + BLOCK)]
    assert cache.put(chain, [(*place, data) for place in places]).ok
    before = described(cache)
    boundaries = cache.pin("tail", chain, 600).boundaries
    result = Tool("cairnctl", list_of(members)).json("drain", leaver.reachable_address())
    assert result["copied_bytes"] < 3 * size
    cache, buffers = alone(fleet, other).open(tails), [bytearray(size) for _ in places]
    assert (described(cache), cache.lookup(chain).tokens) == (before, block + BLOCK)
    assert cache.get(chain, [(*place, into) for place, into in zip(places, buffers, strict=True)])
    assert buffers == [data] * 3
    assert [pin.boundaries for pin in cache.pins()] == [boundaries]


def test_a_layout_is_copied_from_one_cluster_to_another_with_its_own_secret(fleet, secrets):
    old, new = fleet.members(2), fleet.members(2, f"--auth-file={secrets / 'auth.ini'}")
    source = fleet.connect(list_of(old))
    prompts = chats(source.open(SMALL), 12)
    Prompt(source.open(SMALL), 2, "a user's salt").store(stored_at_s=int(time.time()) - 1000)
    assert put_keys(source.open(SMALL), KEYS, KIB).ok
    assert put_keys(source.open({**BLOBS, "name": "other"}), KEYS, 100).ok
    before = described(source.open(SMALL))
    tool, command = Tool("cairnctl", list_of(old)), ("copy", "--layout=test", "--to", list_of(new))
    assert "the destination: " in tool.error(*command)
    command += "--to-secret-file", secrets / "operator", "--to-tenant", "red"
    assert tool.json(*command)["left_objects"] == 0
    assert tool.json(*command)["copied_objects"] == 0
    destination = fleet.connect(list_of(new), secret_file=secrets / "red")
    assert [one["name"] for one in destination.layouts()] == ["test"]
    assert described(destination.open(SMALL)) == described(source.open(SMALL)) == before
    assert all(restorable(destination.open(SMALL), prompts))
    assert get_keys(destination.open(SMALL), KEYS, KIB).ok
    assert states(source) == ["up", "up"]


def test_an_untagged_object_is_still_found_by_the_salt_of_the_prompts_beside_it(fleet):
    source, target = fleet.members(2)
    cache = alone(fleet, source).open(SMALL)
    prompt = Prompt(cache, 3, "user")
    prompt.store(prompt.positions(ATTENTION, 1))
    rest = [(*position, prompt.content(position)) for position in prompt.whole()]
    assert cache.put(list(prompt.chain), rest).ok
    assert {tag for _, _, tag, _ in described(cache).values()} == {None, cairnkv.salt_tag("user")}
    Tool("cairnctl", source.reachable_address()).run("copy", "--to", target.reachable_address())
    copies = described(alone(fleet, target).open(SMALL))
    assert {tag for _, _, tag, _ in copies.values()} == {prompt.chain.tag}


def test_what_is_too_old_for_its_target_is_left_out(fleet):
    source, target = fleet.member(), fleet.member("--max-age=1h")
    cache = alone(fleet, source).open(SMALL)
    Prompt(cache, 3, "old").store(stored_at_s=int(time.time()) - 7200)
    Prompt(cache, 2, "new").store()
    tool = Tool("cairnctl", source.reachable_address())
    result = tool.json("copy", "--to", target.reachable_address())
    assert (result["copied_objects"], result["left_objects"], objects_on(fleet, target)) == (
        3,
        0,
        3,
    )


def test_a_copy_to_one_small_server_takes_what_fits(fleet):
    source, target = fleet.member(), fleet.member(ram="2MiB")
    prompts = chats(alone(fleet, source).open(hybrid(64 * KIB)), 20)
    tool = Tool("cairnctl", source.reachable_address())
    assert "--to is missing" in tool.error("copy", status=EXIT_USAGE)
    assert "the destination lacks room" in tool.error("copy", "--to", target.reachable_address())
    assert sum(restorable(alone(fleet, target).open(hybrid(64 * KIB)), prompts)) >= 6
    assert alone(fleet, target).status()["counters"]["ram_evictions"] == 0
