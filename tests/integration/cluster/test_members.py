"""A delete reaches every member that may have the objects, whatever the cluster's address says."""

import shutil
import struct

import cairnkv
import pytest
from clusters import Member, await_present, list_of
from prompts import KIB, hybrid, keys, put_keys
from protocol import Code, RawClient, string
from servers import EXIT_FAILURE, Tool, run_program, wait_until

KEYS = keys(60)
PEERS, RECORD_PEERS = 42, 43
PEERS_MAX = 2048


def opened(fleet, address, **options):
    """In a new client, which has seen no member yet."""
    return fleet.connect(address, **options).open(hybrid(KIB))


def fill(fleet, address, **options):
    cache = opened(fleet, address, **options)
    assert put_keys(cache, KEYS, KIB).ok
    if cache.client.status()["disk"] == "ok":
        cache.flush()
    return cache


def hits(cache):
    return cache.exists(KEYS).count("ok")


def hits_on(fleet, member, **options):
    return hits(opened(fleet, member.reachable_address(), **options))


def assert_waits_for(cache, member):
    for remove in cache.purge, lambda: cache.delete(KEYS):
        with pytest.raises(cairnkv.Error, match=f"incomplete: .*{member.reachable_address()}"):
            remove()


def id_of_absent(address):
    (absent,) = [one for one in Tool("cairnctl", address).json("members") if one["state"] != "up"]
    return absent["id"]


@pytest.fixture
def three(fleet):
    members = fleet.members(3, disk="32MiB")
    fill(fleet, list_of(members))
    assert all(hits_on(fleet, member) for member in members)
    return members


def test_a_member_that_the_list_leaves_out_is_needed_also_after_crashes(fleet, three):
    *rest, absent = three
    for member in three:
        member.kill()
    for member in rest:
        member.start()
    cache = opened(fleet, list_of(rest))
    assert_waits_for(cache, absent)
    assert id_of_absent(list_of(rest)) in Tool("cairnctl", list_of(rest)).error(
        "purge", "--layout=test", "--yes"
    )
    absent.start()
    assert hits_on(fleet, absent) > 0
    cache.purge()
    assert hits(opened(fleet, list_of(three))) == 0


@pytest.mark.parametrize("ends", ["idle", "stopping"])
def test_a_member_that_rebuilds_its_directory_still_knows_the_others(fleet, ends):
    rebuilt, absent = members = fleet.members(2, disk="32MiB")
    fill(fleet, list_of(members)).client.close()
    rebuilt.stop()
    rebuilt.start().freeze()
    files = [rebuilt.directory / name for name in ("PEERS", "MEMBER", "DELETES")]
    shutil.rmtree(rebuilt.directory)
    if ends == "idle":
        rebuilt.thaw()
        wait_until(lambda: all(file.exists() for file in files), "the files are back")
        rebuilt.kill()
    else:
        rebuilt.stop()
    absent.stop()
    rebuilt.start()
    assert_waits_for(opened(fleet, list_of([rebuilt, fleet.member()])), absent)


def test_restarts_at_other_addresses_lose_nothing_and_leave_nobody_absent(fleet, three):
    for member in three:
        member.stop()
        member.addresses["tcp"] = "tcp://127.0.0.1:0"
        member.start()
    cache = opened(fleet, list_of(three))
    assert hits(cache) == len(KEYS)
    assert cache.purge() == len(KEYS)


@pytest.mark.parametrize("how", ["by its id, and it returns elsewhere", "by its address"])
def test_a_forgotten_member_returns_empty_and_only_once(fleet, three, how):
    *rest, absent = three
    running = opened(fleet, list_of(three))
    ctl = Tool("cairnctl", list_of(three))
    assert "not a member that is away" in ctl.error("members", "--forget", list_of([absent]))
    absent.stop()
    name = id_of_absent(list_of(three)) if "id" in how else absent.reachable_address()
    ctl.run("members", "--forget", name)
    for member in rest:
        member.crash_and_restart()
    assert running.purge() > 0
    if "elsewhere" in how:
        absent.addresses["tcp"] = "tcp://127.0.0.1:0"
    absent.start()
    assert hits(running) == hits(opened(fleet, list_of(three))) == hits_on(fleet, absent) == 0
    cache = fill(fleet, list_of(three))
    assert hits_on(fleet, absent) > 0
    absent.crash_and_restart()
    assert hits(cache) == hits(opened(fleet, list_of(three))) == len(KEYS)


def test_deletes_need_a_forgotten_member_again_once_it_is_back(fleet, three):
    *rest, absent = three
    absent.stop()
    Tool("cairnctl", list_of(rest)).run("members", "--forget", absent.reachable_address())
    absent.start()
    fill(fleet, list_of(three))
    absent.kill()
    assert_waits_for(opened(fleet, list_of(rest)), absent)


def test_a_flush_fails_for_puts_that_a_forgotten_member_has_dropped(fleet, three):
    *rest, absent = three
    cache = opened(fleet, list_of(three))
    assert put_keys(cache, keys(2 * len(KEYS)), KIB).ok
    absent.stop()
    Tool("cairnctl", list_of(rest)).run("members", "--forget", absent.reachable_address())
    absent.start()
    assert hits(cache) < len(KEYS)
    with pytest.raises(cairnkv.Error, match="disk_error"):
        cache.flush()
    cache.flush()


def test_a_restarted_member_serves_nothing_until_another_says_where_it_stands(fleet, three):
    *rest, absent = three
    absent.stop()
    Tool("cairnctl", list_of(rest)).run("members", "--forget", absent.reachable_address())
    opened(fleet, list_of(rest)).purge()
    for member in rest:
        member.stop()
    absent.start()
    with pytest.raises(cairnkv.Error, match=r"unavailable: .*whether it has missed deletes"):
        hits(opened(fleet, list_of(three)))
    # Its witness is found although the address leaves it out.
    rest[0].start()
    assert hits(opened(fleet, list_of([absent, fleet.member()]))) == hits_on(fleet, absent) == 0


def test_the_last_member_serves_after_a_restart_once_the_other_is_forgotten(fleet):
    stays, goes = members = fleet.members(2, disk="32MiB")
    fill(fleet, list_of(members))
    goes.kill()
    assert hits(opened(fleet, list_of(members))) == hits_on(fleet, stays) > 0
    stays.crash_and_restart()
    Tool("cairnctl", list_of(members)).run("members", "--forget", goes.reachable_address())
    assert hits(opened(fleet, list_of(members))) == hits_on(fleet, stays) > 0


def test_a_member_that_no_client_has_seen_can_be_forgotten(fleet):
    members = fleet.members(2, disk="32MiB")
    fill(fleet, members[1].reachable_address())
    members[1].stop()
    cache = opened(fleet, list_of(members))
    assert_waits_for(cache, members[1])
    Tool("cairnctl", list_of(members)).run("members", "--forget", id_of_absent(list_of(members)))
    cache.purge()
    members[1].start()
    assert hits(cache) == 0


def test_another_server_at_a_members_address_does_not_stand_in_for_it(fleet, three):
    *rest, absent = three
    absent.stop()
    stranger = fleet.own(Member(disk="32MiB"))
    stranger.addresses = absent.addresses
    stranger.start()
    fill(fleet, stranger.reachable_address())
    assert_waits_for(opened(fleet, list_of(rest)), absent)
    assert hits_on(fleet, stranger) == len(KEYS)
    cache = opened(fleet, list_of(three))
    assert_waits_for(cache, absent)
    fill(fleet, list_of(three))
    Tool("cairnctl", list_of(three)).run("members", "--forget", id_of_absent(list_of(three)))
    assert cache.purge() == len(KEYS)


def test_a_member_without_a_disk_is_needed_while_frozen_but_not_once_it_has_crashed(fleet):
    *rest, frozen = members = fleet.members(3)
    fill(fleet, list_of(members))
    frozen.freeze()
    assert_waits_for(opened(fleet, list_of(rest), timeout=2), frozen)
    frozen.kill()
    rest[0].crash_and_restart()
    for address in list_of(rest), list_of(members):
        assert fill(fleet, address).purge() == len(KEYS)


def test_a_member_that_is_forgotten_while_frozen_is_empty_when_it_thaws(fleet):
    *rest, frozen = members = fleet.members(3)
    running = fill(fleet, list_of(members))
    frozen.freeze()
    Tool("cairnctl", list_of(rest)).run("members", "--forget", frozen.reachable_address())
    opened(fleet, list_of(rest)).purge()
    frozen.thaw()
    await_present(running.client, 3)
    assert hits(running) == hits_on(fleet, frozen) == 0


@pytest.mark.parametrize("fate", ["wiped", "restored"])
def test_etcd_may_lose_a_member_and_that_it_was_forgotten(fleet, fate):
    etcd = fleet.etcd()
    data, backup, join = etcd.scratch / "data", etcd.scratch / "backup", f"--join={etcd.url()}"
    fleet.member(join, disk="32MiB")
    if fate == "restored":
        shutil.copytree(data, backup)

    def set_back():
        etcd.kill()
        shutil.rmtree(data)
        if fate == "restored":
            shutil.copytree(backup, data)
        etcd.start()
        await_present(fleet.connect(etcd.url(), lazy=True), 1)

    absent = fleet.member(join, disk="32MiB")
    fill(fleet, etcd.url())
    absent.stop()
    set_back()
    assert_waits_for(opened(fleet, etcd.url()), absent)
    Tool("cairnctl", etcd.url()).run("members", "--forget", id_of_absent(etcd.url()))
    opened(fleet, etcd.url()).purge()
    set_back()
    absent.start()
    assert hits_on(fleet, absent) > 0
    assert hits(opened(fleet, etcd.url())) == hits_on(fleet, absent) == 0


def test_a_member_without_a_disk_that_crashed_before_any_client_came_blocks_nothing(fleet):
    etcd = fleet.etcd()
    _, crashes = fleet.members(2, f"--join={etcd.url()}")
    crashes.kill()
    assert fill(fleet, etcd.url()).purge() == len(KEYS)


def test_a_copied_directory_is_named_by_deletes(fleet):
    original = fleet.member(disk="32MiB")
    original.stop()
    copy = fleet.own(Member(disk="32MiB"))
    shutil.copytree(original.directory, copy.directory)
    with pytest.raises(cairnkv.Error, match="remove the file MEMBER"):
        opened(fleet, list_of([original.start(), copy.start()])).purge()


def test_a_damaged_record_stops_the_server_and_is_restored_from_the_others(fleet, three):
    damaged, other, absent = three
    damaged.stop()
    record = damaged.directory / "PEERS"
    text = record.read_text()
    record.write_text(text[:40] + "01"[text[40] == "0"] + text[41:])
    said = run_program("cairn-server", *damaged.command()[1:], status=EXIT_FAILURE).stderr
    assert b"PEERS file is damaged" in said
    record.unlink()
    damaged.start()
    assert hits(opened(fleet, list_of(three))) == len(KEYS)
    other.stop()
    absent.stop()
    with pytest.raises(cairnkv.Error, match="incomplete: 2 of 4"):
        opened(fleet, list_of([damaged, fleet.member()])).purge()


def test_a_record_that_is_removed_under_its_server_is_written_again(fleet, three):
    record = three[0].directory / "PEERS"
    record.unlink()
    client = fleet.connect(list_of(three))
    wait_until(lambda: client.members() and record.exists(), "it is back")


def test_a_reader_changes_nothing_and_a_writer_only_its_own_tenant(fleet, tmp_path):
    people = {
        "reader": ("read", "red"),
        "writer": ("write", "red"),
        "admin": ("admin", "red"),
        "other": ("write", "blue"),
    }
    secrets = {name: {"secret_file": tmp_path / name} for name in people}
    with (tmp_path / "auth.ini").open("w") as auth:
        for name, (role, tenant) in people.items():
            (tmp_path / name).write_text(name * 8)
            auth.write(f"[secret {name}]\nsecret = {name * 8}\nrole = {role}\ntenant = {tenant}\n")
    *rest, absent = members = fleet.members(3, f"--auth-file={auth.name}", disk="32MiB")
    everyone = list_of(members)
    assert hits(opened(fleet, everyone, **secrets["reader"])) == 0
    assert not any((member.directory / "PEERS").exists() for member in members)
    fill(fleet, everyone, **secrets["writer"])
    absent.stop()
    assert fill(fleet, list_of(rest), **secrets["other"]).delete(KEYS).ok
    absent.start()
    fill(fleet, everyone, **secrets["other"])
    absent.stop()

    ctl, forget = Tool("cairnctl", everyone), ("members", "--forget", absent.reachable_address())
    assert "role admin" in ctl.error(*forget, CAIRN_SECRET_FILE=tmp_path / "writer")
    ctl.run(*forget, CAIRN_SECRET_FILE=tmp_path / "admin")
    for name in "writer", "other":
        opened(fleet, everyone, **secrets[name]).delete(KEYS)
    absent.start()
    assert hits(opened(fleet, everyone, **secrets["reader"])) == 0
    assert hits_on(fleet, absent, **secrets["reader"]) > 0
    assert hits(opened(fleet, everyone, **secrets["writer"])) == 0
    assert hits_on(fleet, absent, **secrets["reader"]) == 0
    assert hits_on(fleet, absent, **secrets["other"]) > 0
    assert hits(opened(fleet, everyone, **secrets["other"])) == 0


def peer(number, forgotten_at=0):
    return struct.pack("<QQQIQQB", number, forgotten_at, 0, 1, 1, number, 1) + string(b"unix:/none")


def test_a_full_record_gives_up_forgotten_members_and_then_refuses(fleet):
    with RawClient(fleet.member().reachable_address()) as client:

        def record(peers, expect=Code.OK):
            client.ask(RECORD_PEERS, bytes(4) + string(b"".join(peers)), expect=expect)

        def recorded():
            reply = client.ask(PEERS, bytes(4))
            reply.take(12)
            return bytes(reply.string())

        full = [peer(number) for number in range(2, PEERS_MAX + 2)]
        for malformed in [peer(2), peer(1)], [peer(1)[:-1]], [peer(0)], [peer(1), *full]:
            record(malformed, Code.INVALID)
        assert recorded() == b""
        record([peer(1, forgotten_at=1)])
        record(full)
        record([peer(PEERS_MAX + 2)], Code.LIMIT)
        assert recorded() == b"".join(full)


def test_the_list_of_members_fails_only_when_none_answers(fleet):
    members = fleet.members(2)
    ctl = Tool("cairnctl", list_of(members))
    members[0].kill()
    assert "unreachable" in ctl.text("members")
    members[1].kill()
    result = ctl.run("members", status=EXIT_FAILURE)
    assert result.stdout.count(b"unreachable") == 2
    assert b"no member of the cluster answers" in result.stderr
