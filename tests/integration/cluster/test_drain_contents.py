"""What cairnctl drain moves, in which order, and to where."""

import json
import time

import pytest
from clusters import list_of
from drains import (
    KEYS,
    SMALL,
    Background,
    alone,
    chats,
    described,
    objects_on,
    restorable,
)
from gates import Gate
from prompts import (
    ATTENTION,
    BLOBS,
    BLOCK,
    KIB,
    MIB,
    Turn,
    get_keys,
    group,
    hybrid,
    layout,
    put_keys,
)
from protocol import Op
from servers import (
    Tool,
    await_gauges,
    wait_until,
)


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
    move_pin = 55
    servers = fleet.members(2)
    gates = [fleet.own(Gate(server)) for server in servers]
    prompts = chats(alone(fleet, servers[0]).open(SMALL), 6)
    gateway = fleet.connect(list_of(gates)).open(SMALL)
    for name, prompt in zip(["kept", "renewed", "released"], prompts, strict=False):
        gateway.pin(name, prompt.chain, 600)
    first_pin, flush = gates[1].hold(move_pin), gates[1].hold(Op.FLUSH)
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
