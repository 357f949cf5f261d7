"""Pins with a name and an expiry, as a gateway uses them."""

import asyncio
import json
import math
import os
import shutil
import threading
import time

import cairnkv
import pytest
from clusters import list_of
from prompts import ATTENTION, BLOCK, KIB, MIB, RECURRENT, Prompt, group, hybrid, layout
from servers import EXIT_USAGE, ROOT, Tool, await_gauges, flushes, wait_until

SIZE = 64 * KIB


def flood(cache, mebibytes):
    """Stores other prompts and holds them, so that every policy must first evict all else."""
    for i in range(mebibytes):
        other = Prompt(cache, MIB // SIZE - 1, f"other {time.monotonic_ns()} {i}")
        objects = [(*position, bytes(SIZE)) for position in other.whole()]
        assert cache.put(other.chain, objects).ok
        cache.lookup(other.chain, hold=60)


def names(cache):
    return sorted(pin.name for pin in cache.pins())


def refused(reason):
    return pytest.raises(cairnkv.Error, match=f"limit: .*{reason}")


@pytest.mark.parametrize(
    ("policy", "disk"), [("tree", None), ("lru", None), ("tree", "16MiB"), ("lru", "16MiB")]
)
def test_a_pinned_prefix_outlasts_eviction_until_it_is_released(
    start_server, connect, policy, disk
):
    server = start_server(f"--eviction={policy}", ram="8MiB", disk=disk)
    cache = connect(server).open(hybrid(SIZE))
    agent, control = (Prompt(cache, 6, name) for name in ("agent", "control"))
    for prompt in agent, control:
        # As engines store, so the objects may be dropped before they are written.
        prompt.store(prompt.whole() + prompt.positions(RECURRENT, 2), wait=False)
    pin = cache.pin("session", agent.chain, 600)
    assert (pin.tokens, pin.objects, pin.bytes) == (6 * BLOCK, 7, 7 * SIZE)
    assert cache.client.status()["counters"]["lookups"] == 0

    def evicts(prompt):
        flood(cache, 8)
        return not any(cache.exists(prompt.whole(), chain=prompt.chain))

    wait_until(lambda: evicts(control), "the prompt without a pin is gone")
    flood(cache, 16)
    assert agent.restore() == 6 * BLOCK
    assert cache.release_pin("session").tokens == 6 * BLOCK
    assert cache.client.status()["pinned_bytes"] == 0
    wait_until(lambda: evicts(agent), "the released prompt is gone")


def test_a_pin_covers_what_its_hit_needs_in_every_kind_of_layout(start_server, connect):
    client = connect(start_server())
    lines = (ROOT / "tests/data/hit-cases.jsonl").read_text().splitlines()
    cases = [case for case in map(json.loads, lines) if case["hit_tokens"]]
    assert len(cases) > 100
    for number, case in enumerate(cases):
        present = [one.pop("present") for one in case["groups"]]
        groups = [{**one, "bytes": 8} for one in case["groups"]]
        sizes = {name: case[name] for name in ("unit_tokens", "align_tokens")}
        cache = client.open({"name": f"case-{number}", "groups": groups, **sizes})
        chain, limit = (
            cache.chain(range(max(map(max, filter(None, present))))),
            case["limit_tokens"],
        )
        stored = [(i, 0, end) for i, ends in enumerate(present) for end in ends]
        assert cache.put(chain, [(*position, bytes(8)) for position in stored]).ok
        needed = cache.lookup(chain, limit, hold=0).objects
        pin = cache.pin("pin", chain, 600, limit_tokens=limit)
        if not needed and pin is None:
            continue
        assert pin.tokens == case["hit_tokens"], case
        assert pin.objects <= len(needed) + 2 * sum(one.get("lookahead", 0) for one in groups)
        cache.delete([info.key for info in cache.keys() if not info.pinned])
        assert cache.lookup(chain, limit, hold=0).tokens == pin.tokens, case
        assert [one.name for one in cache.pins()] == ["pin"]


def test_pins_are_independent_and_a_name_moves(start_server, connect):
    server = start_server()
    cache = connect(server).open(hybrid())
    ctl = Tool("cairnctl", server.address("unix"))
    system, first, second = (Prompt(cache, blocks).store() for blocks in (2, 4, 6))

    def pinned():
        return sorted((info.group, info.end_token // BLOCK) for info in cache.keys() if info.pinned)

    def blocks(count):
        return [(ATTENTION, block + 1) for block in range(count)]

    unnamed = ["--layout=test", "--to", system.chain[-1].hex()]
    ctl.run("pin", *unnamed)
    for name in "a", "b":
        cache.pin(name, first.chain, 600)
    cache.pin("a", second.chain, 600)
    assert pinned() == [(RECURRENT, 2), (RECURRENT, 4), (RECURRENT, 6), *blocks(6)]
    cache.release_pin("b")
    assert pinned() == [(RECURRENT, 2), (RECURRENT, 6), *blocks(6)]
    ctl.run("unpin", "--layout=test")
    assert pinned() == [(RECURRENT, 6), *blocks(6)]
    ctl.run("pin", *unnamed)
    assert cache.pin("a", Prompt(cache, 2, "unknown").chain, 600) is None
    assert cache.release_pin("a").tokens == 6 * BLOCK
    assert pinned() == [(RECURRENT, 2), *blocks(2)]
    assert cache.release_pin("a") is cache.renew_pin("a", 60) is None


def test_pins_outlast_a_crash_and_expire_also_while_the_server_is_down(start_server, connect):
    server = start_server(disk="32MiB")
    cache = connect(server).open(hybrid())
    prompts = {name: Prompt(cache, 3, name).store() for name in ("down", "up", "renewed", "gone")}
    cache.flush()
    seconds = {"down": 1, "up": 2, "renewed": 600, "gone": 600}
    pins = {name: cache.pin(name, one.chain, seconds[name]) for name, one in prompts.items()}
    renewed = cache.renew_pin("renewed", 1200)
    assert renewed.expires_at_s > pins["renewed"].expires_at_s
    assert cache.release_pin("gone")
    server.kill()
    wait_until(lambda: time.time() > pins["down"].expires_at_s + 1.05, "the first has expired")
    server.start()
    assert "down" not in names(cache)
    await_gauges(cache.client, named_pins=1, pinned_objects=4)
    assert time.time() >= pins["up"].expires_at_s + 1
    assert list(cache.pins()) == [renewed]
    assert [prompt.hit_tokens() for prompt in prompts.values()] == [3 * BLOCK] * 4
    assert "damaged" not in server.log()


def test_a_pin_that_ends_in_tails_is_recovered_also_after_its_records_were_lost(
    start_server, connect
):
    server = start_server(disk="32MiB")
    groups = [group(kind, 100, block_tokens=4 * BLOCK) for kind in ("recurrent", "attention")]
    cache = connect(server).open(layout(*groups, align_tokens=BLOCK))
    prompt = Prompt(cache, 7)
    prompt.store(prompt.positions(ATTENTION, 4, 7) + prompt.positions(RECURRENT, 6))
    pin = cache.pin("tails", prompt.chain, 600)
    assert (pin.tokens, pin.objects, len(pin.boundaries)) == (6 * BLOCK, 3, 3)
    cache.flush()
    server.crash_and_restart()
    assert (list(cache.pins()), prompt.restore()) == ([pin], 6 * BLOCK)
    server.freeze()
    for table in server.directory.glob("index/*.sst"):
        os.truncate(table, 0)
    shutil.rmtree(server.directory / "index")
    server.thaw()
    wait_until(lambda: flushes(cache), "the index is rebuilt")
    assert "3 objects are written anew" in server.log()
    server.crash_and_restart()
    assert list(cache.pins()) == [pin]


def test_deletes_purges_and_the_maximum_age_end_the_pins_that_they_hit(start_server, connect):
    server = start_server(disk="32MiB")
    cache = connect(server).open(hybrid())
    ctl = Tool("cairnctl", server.address("unix"))
    prompts = {
        name: Prompt(cache, 3, name).store() for name in ("delete", "from", "salt", "layout")
    }
    for name, prompt in prompts.items():
        cache.pin(name, prompt.chain, 600)
    cache.delete([(ATTENTION, 0, BLOCK)], chain=prompts["delete"].chain)
    ctl.run("purge", "--layout=test", "--yes", "--from", prompts["from"].chain[1].hex())
    ctl.run("purge", "--salt=salt", "--yes")
    await_gauges(cache.client, named_pins=1, pinned_objects=4)
    assert names(cache) == ["layout"]
    cache.purge()
    assert names(cache) == []
    prompts["layout"].store()
    cache.pin("age", prompts["layout"].chain, 600)
    cache.flush()
    for max_age, count in ("1h", 1), ("1s", 0):
        server.options = [f"--max-age={max_age}"]
        server.crash_and_restart()
        await_gauges(cache.client, named_pins=count, objects=4 * count, pinned_objects=4 * count)


def test_a_gateway_pins_within_its_tenants_quota(start_server, connect, tmp_path):
    people = {"gateway": "write\ntenant = chat", "admin": "admin\ntenant = chat"}
    people |= {"reader": "read\ntenant = chat", "other": "write"}
    sections = [f"[secret {name}]\nsecret = {name * 8}\nrole = {people[name]}\n" for name in people]
    limits = f"[tenant chat]\npin-bytes = {10 * SIZE}\nPIN_COUNT = 3\npin-duration = 5m\n"
    (tmp_path / "auth.ini").write_text("".join(sections) + limits)
    server = start_server(f"--auth-file={tmp_path / 'auth.ini'}", ram="8MiB")

    def open_as(name):
        (tmp_path / name).write_text(name * 8)
        return connect(server, secret_file=tmp_path / name).open(hybrid(SIZE))

    cache, reader, other = map(open_as, ("gateway", "reader", "other"))
    one, two, longer = Prompt(cache, 8), Prompt(cache, 8, "two"), Prompt(cache, 10)
    for prompt in one, two, longer:
        prompt.store()
    for name in "a", "b":
        assert cache.pin(name, one.chain, 300)
    with refused("quota of 640.0 KiB"):
        cache.pin("c", two.chain, 300)
    with refused("quota"):
        cache.pin("a", two.chain, 300)
    cache.release_pin("b")
    # Only what is left after the move counts.
    for prompt in two, one:
        assert cache.pin("a", prompt.chain, 300)
    with refused("quota"):
        cache.pin("a", longer.chain, 300)
    for seconds in 301, math.inf:
        with refused("at most 300 s"):
            cache.pin("a", one.chain, seconds)
        with refused("at most 300 s"):
            cache.renew_pin("a", seconds)
    assert all(cache.pin(name, one.chain, 300) for name in "bca")
    with refused("limit of 3 named pins"):
        cache.pin("d", one.chain, 300)
    tenant = cache.client.status()["tenant"]
    assert (tenant["named_pins"], tenant["named_pin_bytes"]) == (3, 9 * SIZE)

    assert (names(reader), names(other), other.release_pin("a")) == (["a", "b", "c"], [], None)
    with pytest.raises(cairnkv.Error, match="needs the role write"):
        reader.release_pin("a")
    with refused("quota of 2.0 MiB"):
        other.pin("large", Prompt(other, 32).store().chain, 3600)
    with refused("at most 3600 s"):
        other.renew_pin("large", 3601)

    ctl = Tool("cairnctl", server.address("unix"))
    beyond = ["pin", "--layout=test", "--name=d", "--to", two.chain[-1].hex(), "--for=unlimited"]
    assert "at most 300 s" in ctl.error(*beyond, CAIRN_SECRET="admin" * 8)
    assert "role admin" in ctl.error(*beyond, "--no-quota", CAIRN_SECRET="gateway" * 8)
    assert ctl.json(*beyond, "--no-quota", CAIRN_SECRET="admin" * 8)["expires"] is None


def test_wrong_arguments_are_named(open_cache):
    cache = open_cache(hybrid())
    chain = Prompt(cache, 2).store().chain
    for name in "", "x" * 129, "line\nbreak", "\x1b[2J":
        with pytest.raises(cairnkv.ArgumentError, match="1 to 128 bytes"):
            cache.pin(name, chain, 60)
    for seconds in 0, -1, math.nan, True:
        with pytest.raises(cairnkv.ArgumentError, match="seconds is"):
            cache.pin("name", chain, seconds)
    assert cache.pin("name", [], 60) is None
    for name in "x" * 128, 'caf\u00e9 "1"':
        assert cache.pin(name, chain, 0.5).name == name


def test_a_pin_waits_for_a_prompt_that_is_still_being_saved(open_cache):
    cache = open_cache(hybrid())
    prompt = Prompt(cache, 3)

    async def pin_and_release():
        assert await cache.start().pin("early", prompt.chain, 60) is None
        waiting = cache.start().pin("early", prompt.chain, 60, wait=30)
        saver = threading.Thread(target=prompt.store)
        saver.start()
        pin = await waiting
        saver.join()
        return pin, await cache.start().release_pin("early")

    pin, released = asyncio.run(pin_and_release())
    assert pin.tokens == 3 * BLOCK
    assert released == pin


def test_cairnctl_sets_renews_lists_and_releases_a_pin(start_server, connect):
    server = start_server()
    cache = connect(server).open(layout(group("attention", 100, lookahead=True)))
    prompt = Prompt(cache, 4)
    prompt.store(prompt.positions(0))
    ctl = Tool("cairnctl", server.address("unix"))
    named = ["--layout=test", "--name", "system v3"]
    made = ctl.json("pin", *named, "--to", prompt.chain[-1].hex()[:12], "--for=10m")
    assert (made["result"], made["tokens"], made["objects"]) == ("pinned", 3 * BLOCK, 4)
    renewed = ctl.json("pin", *named, "--for=1h")
    assert (renewed.pop("result"), renewed["expires"] > made["expires"]) == ("renewed", True)
    cache.pin("session/1", prompt.chain, 60)
    assert ctl.json("pins", "--name=sys") == [renewed]
    assert ctl.text("pins").splitlines()[1].split()[1:3] == [str(3 * BLOCK), "4"]
    assert ctl.json("unpin", *named)["result"] == "unpinned"
    assert "no pin of that name" in ctl.error("unpin", *named)
    for command, *wrong in (
        ["pin", *named],
        ["pin", *named, "--for=soon"],
        ["pin", *named, "--for=1m", "--dry-run"],
        ["pin", *named, "--for=1m", "--from", prompt.chain[0].hex()],
        ["pin", "--layout=test", "--for=1m"],
        ["unpin", *named, "--to", prompt.chain[0].hex()],
    ):
        ctl.error(command, *wrong, status=EXIT_USAGE)
    hybrid_cache = cache.client.open(hybrid(name="hybrid"))
    middle = Prompt(hybrid_cache, 4).store().chain[1].hex()
    complaint = ctl.error("pin", "--layout=hybrid", "--name=n", "--for=1m", "--to", middle)
    assert "the recurrent group 0 is not stored at token 32" in complaint


@pytest.mark.parametrize("count", [1000, pytest.param(10_000, marks=pytest.mark.full)])
def test_many_pins_are_listed_once_and_recovered(start_server, connect, count):
    server = start_server(disk="64MiB")
    cache = connect(server).open(hybrid(100))
    chains = [Prompt(cache, 4, f"prompt {i}").store().chain for i in range(100)]
    wanted = sorted(f"session/{i}" for i in range(count))
    for first in range(0, len(wanted), 500):
        batch = enumerate(wanted[first : first + 500])
        started = [cache.start().pin(name, chains[i % 100], 600) for i, name in batch]
        assert all(transfer.result() for transfer in started)
    cache.flush()
    server.crash_and_restart()
    assert names(cache) == wanted
    await_gauges(cache.client, named_pins=count, pinned_objects=500)


def test_a_name_has_one_pin_in_a_cluster(fleet):
    members = fleet.members(3, disk="32MiB")
    cache = fleet.connect(list_of(members)).open(hybrid())
    own = [fleet.connect(member.reachable_address()).open(hybrid()) for member in members]
    prompts = [Prompt(cache, 3, f"prompt {i}").store() for i in range(12)]
    homes = set()
    for prompt in prompts:
        assert cache.pin("session", prompt.chain, 600).tokens == 3 * BLOCK
        (home,) = [i for i, one in enumerate(own) if names(one)]
        assert own[home].lookup(prompt.chain, hold=0).tokens == 3 * BLOCK
        homes.add(home)
    assert len(homes) > 1
    assert cache.pin("session", Prompt(cache, 3, "unknown").chain, 600) is None
    assert [cache.renew_pin("session", 900)] == list(cache.pins())

    ctl = Tool("cairnctl", list_of(members))
    ctl.run("pin", "--layout=test", "--name=ctl", "--for=1m", "--to", prompts[0].chain[-1].hex())
    assert [pin["name"] for pin in ctl.json("pins", "--name=c")] == ["ctl"]
    assert cache.release_pin("ctl")
    assert cache.release_pin("ctl") is None

    members[home - 1].stop()
    assert cache.pin("session", prompts[-1].chain, 600)
    assert cache.renew_pin("session", 60)
    members[home].stop()
    with pytest.raises(cairnkv.Error, match="unavailable"):
        cache.release_pin("session")
