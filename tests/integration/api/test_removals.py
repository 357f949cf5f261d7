"""Following a layout's removals, and lookups that count for nothing."""

import cairnkv
import pytest
from clusters import list_of
from prompts import ATTENTION, BLOBS, BLOCK, MIB, RECURRENT, Prompt, counter, hybrid, keys, put_keys
from servers import Tool, wait_until


def drain(subscription):
    found = []
    while True:
        removals = subscription.read()
        assert not removals.has_lost
        if not removals:
            return found
        found += removals


def stored_keys(cache):
    return {info.key for info in cache.keys()}


def test_each_subscriber_hears_of_deletes_and_purged_subtrees_of_its_layout(shared_server, connect):
    client = connect(shared_server)
    cache, other = (client.open(hybrid(shards=2, name=f"removals-{n}")) for n in range(2))
    prompt = Prompt(cache, 4).store()
    cache.delete([prompt.key((RECURRENT, 0, 4 * BLOCK))])
    first, second, unrelated = cache.subscribe(), cache.subscribe(), other.subscribe()

    cache.delete([prompt.key((RECURRENT, 1, 4 * BLOCK))])
    assert drain(first) == [(RECURRENT, 1, prompt.chain[3], 4 * BLOCK)]
    cairnctl = Tool("cairnctl", shared_server.address("unix"))
    cairnctl.run("purge", "--layout", cache.name, "--from", prompt.chain[2].hex(), "--yes")
    purged = set(map(prompt.key, prompt.positions(ATTENTION, 3, 4)))
    assert {removal.key for removal in drain(first)} == purged
    assert (len(drain(second)), drain(unrelated)) == (5, [])

    cache.purge()
    assert first.read().has_lost
    assert (drain(first), drain(unrelated)) == ([], [])


@pytest.mark.parametrize("disk", [None, "32MiB"])
def test_exactly_what_leaves_the_last_tier_is_reported(start_server, connect, disk):
    cache = connect(start_server(ram="8MiB", disk=disk)).open(BLOBS)
    subscription, wanted = cache.subscribe(), keys(48)
    for one in wanted:
        assert put_keys(cache, [one], MIB).ok
    if disk:
        cache.flush()
    removed = []

    def adds_up():
        removed.extend(removal.key for removal in drain(subscription))
        return sorted([*removed, *stored_keys(cache)]) == sorted(wanted)

    wait_until(adds_up, "each object is either stored or reported")
    assert 0 < len(removed) < (40 if disk else 48)


def test_a_restart_is_a_loss_and_a_damaged_object_is_a_removal(start_server, connect):
    server = start_server(disk="64MiB")
    cache = connect(server).open(hybrid(MIB))
    subscription, prompt = cache.subscribe(), Prompt(cache, 1).store()
    server.stop()
    with pytest.raises(cairnkv.Error):
        subscription.read()
    damaged = (ATTENTION, 0, BLOCK)
    for path in filter(lambda path: path.is_file(), server.directory.rglob("*")):
        if (offset := path.read_bytes().find(prompt.content(damaged)[:4096])) >= 0:
            with path.open("r+b") as file:
                file.seek(offset)
                file.write(b"damage")
    server.start()
    assert subscription.read().has_lost
    assert cache.get(prompt.chain, [(*damaged, bytearray(MIB))]) == ["corrupt"]
    assert [removal.key for removal in drain(subscription)] == [prompt.key(damaged)]


def test_an_object_that_expires_is_a_removal(start_server, connect):
    cache = connect(start_server("--max-age", "1s")).open(BLOBS)
    subscription = cache.subscribe()
    # Ages are whole seconds, so a put that spans the turn of a second is voided as too old.
    wait_until(lambda: put_keys(cache, keys(1), 100).ok, "the object is stored")
    (removal,) = wait_until(lambda: drain(subscription), "it has expired")
    assert [removal.key] == keys(1)


def test_a_reader_follows_only_its_own_tenant(start_server, connect, tmp_path):
    people = {"reader": ("read", "red"), "red": ("write", "red"), "blue": ("write", "blue")}
    (tmp_path / "auth").write_text(
        "".join(
            f"[secret {name}]\nsecret = {name * 12}\nrole = {role}\ntenant = {tenant}\n"
            for name, (role, tenant) in people.items()
        )
    )
    server, caches = start_server("--auth-file", str(tmp_path / "auth")), {}
    for name in people:
        (tmp_path / name).write_text(name * 12)
        caches[name] = connect(server, secret_file=tmp_path / name).open(BLOBS)
    subscription = caches["reader"].subscribe()
    for name in ("blue", "red"):
        assert put_keys(caches[name], keys(1, name), 100).ok
        assert caches[name].delete(keys(1, name)).ok
    assert [removal.key for removal in drain(subscription)] == keys(1, "red")


def test_a_cluster_reports_all_members_and_each_change_among_them(fleet):
    members = fleet.members(3)
    cache = fleet.connect(list_of(members)).open(BLOBS)
    subscription, wanted = cache.subscribe(), keys(60)
    assert put_keys(cache, wanted, 100).ok
    assert all(fleet.connect(list_of([one])).status()["objects"] for one in members)
    assert cache.delete(wanted).ok
    assert sorted(removal.key for removal in drain(subscription)) == sorted(wanted)

    members[0].kill()
    assert subscription.read().has_lost
    assert drain(subscription) == []
    members[0].start()
    wait_until(lambda: subscription.read().has_lost, "the member is back")
    assert drain(subscription) == []


@pytest.mark.parametrize("servers", [1, 2])
def test_a_lookup_that_is_not_counted_leaves_no_trace(fleet, servers):
    cache = fleet.connect(list_of(fleet.members(servers))).open(hybrid())
    prompt = Prompt(cache, 4).store()
    prompt.store(prompt.positions(RECURRENT, 2))
    hit = cache.lookup(prompt.chain, counted=False, every_boundary=True)
    assert (hit.resumable_tokens, hit.hold) == ((2 * BLOCK, 4 * BLOCK), 0)
    assert hit.objects == cache.lookup(prompt.chain, hold=0).objects
    wait_until(lambda: counter(cache, "lookups"), "the other lookup is counted")
    assert counter(cache, "lookups") == 1
