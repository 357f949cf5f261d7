"""cairnctl purge --salt and --tenant, and the maximum age (docs/erasure.md)."""

import signal
import time

import cairnkv
import pytest
from cairnkv._library import ffi, lib
from clusters import list_of
from prompts import BLOBS, KIB, Prompt, hybrid, keys, put_keys
from protocol import Code, SlowWriter
from servers import EXIT_USAGE, Tool, run_program, wait_until

ALICE = cairnkv.salt_tag("alice")


def store_untagged(cache, blocks, salt):
    prompt = Prompt(cache, blocks, salt)
    prompt.chain = list(prompt.chain)
    return prompt.store()


def write_auth_file(directory, tenants):
    """Each tenant has an admin secret of its name, and the lines of its section."""
    text = ""
    for name, lines in {"operator": "", **tenants}.items():
        (directory / name).write_text(name * 8)
        role = "operator" if name == "operator" else f"admin\ntenant = {name}"
        text += f"[secret {name}]\nsecret = {name * 8}\nrole = {role}\n"
        text += f"[tenant {name}]\n{lines}\n" if lines else ""
    (directory / "auth.ini").write_text(text)
    return f"--auth-file={directory / 'auth.ini'}"


def reload(server):
    before = server.log().count("reloaded,")
    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: server.log().count("reloaded,") > before, "the server has reloaded")


def test_a_salt_is_purged_from_every_layout_and_untagged_prompts_are_reported(
    start_server, connect
):
    server = start_server(disk="64MiB")
    client, ctl = connect(server), Tool("cairnctl", server.address("unix"))
    caches = [client.open(hybrid(size)) for size in (KIB, 8 * KIB)]
    alice = [Prompt(cache, 4, "alice").store() for cache in caches]
    others = [Prompt(caches[0], 3, salt).store() for salt in ("bob", None)]
    old = store_untagged(caches[1], 2, "carol")
    blobs = client.open(BLOBS)
    assert put_keys(blobs, keys(2), KIB, tag=ALICE).ok
    ctl.run("pin", "--layout", caches[0].fingerprint)
    assert alice[0].hit_tokens() == alice[0].tokens
    assert ctl.json("misses")
    totals = {"objects": 12, "object_bytes": 47 * KIB, "untagged_objects": 3, "untagged_prompts": 1}

    assert totals.items() <= ctl.json("purge", "--salt", "alice", "--dry-run").items()
    question = ctl.error("purge", "--salt", "alice", stdin=b"n\n")
    assert "Delete 12 objects (47.0 KiB) of 1 salt? [y/N]" in question
    assert alice[1].restore() == alice[1].tokens

    with SlowWriter(server, blobs, keys(1, "slow")[0], KIB) as slow:
        result = ctl.run("purge", "--salt", "alice", stdin=b"y\n")
        assert slow.finish(bytes(KIB)) == Code.VOIDED
    assert "Deleted 12 objects (47.0 KiB)." in result.stdout.decode()
    assert "Untagged objects are left: 3, in 1 prompt." in result.stderr.decode()
    assert alice[0].chain[0][:4].hex() not in ctl.text("--json", "misses")
    assert "12 objects of all layouts, by 1 tag\n" in server.log()
    server.crash_and_restart()
    assert [one.restore() for one in (*others, old)] == [48, 48, 32]
    assert client.status()["objects"] == 11

    result = ctl.json("purge", "--untagged", "--yes")
    assert [(row["fingerprint"], row["objects"]) for row in result["layouts"]] == [
        (caches[1].fingerprint, 3)
    ]
    assert sum(row["objects"] for row in client.purge_salts([b"bob", "nobody"])) == 4
    assert {one.tag for one in caches[0].keys()} == {cairnkv.salt_tag(None)}


def test_salts_come_from_a_file_as_people_save_it(start_server, connect, tmp_path):
    server = start_server()
    cache, ctl = connect(server).open(hybrid()), Tool("cairnctl", server.address("unix"))
    for salt in ("alice", "Zoë Smith", "bob"):
        Prompt(cache, 1, salt).store()
    dry_run = "purge", "--dry-run", "--salt-file"
    for text in ("alice\nZoë Smith", "\ufeffalice\r\n\r\n \r\nZoë Smith\r\nalice\r\n"):
        (tmp_path / "salts").write_bytes(text.encode())
        assert ctl.json(*dry_run, tmp_path / "salts")["objects"] == 4
        assert ctl.json(*dry_run, "-", stdin=text.encode())["objects"] == 4
    (tmp_path / "more").write_text("bob")
    assert ctl.json(*dry_run, tmp_path / "salts", "--salt-file", tmp_path / "more")["objects"] == 6
    for content, cause in [
        (b"bob\r\nalice \n", "line 2 begins or ends with a space"),
        (b'"alice"', "line 1 is in quotes"),
        (b"alice,bob", "line 1 has a comma"),
        ("alice".encode("utf-16"), "UTF-16"),
        (b"\n", "it has no salt"),
    ]:
        message = ctl.error(*dry_run, "-", stdin=content)
        assert cause in message
        assert "alice" not in message
    many = "".join(f"{number}\n" for number in range(4097)).encode()
    assert "over the limit of 4096" in ctl.error(*dry_run, "-", stdin=many)
    for arguments, cause in [
        (["--salt-file", "-"], "give --yes or --dry-run"),
        (["--salt", ""], "the value is empty"),
        (["--salt", "alice", "--layout", "test"], "covers all layouts"),
        ([], "--layout is missing"),
    ]:
        assert cause in ctl.error("purge", *arguments, status=EXIT_USAGE)
    for salts in ("alice", [None]):
        with pytest.raises(TypeError, match="a list of salts"):
            cache.client.purge_salts(salts)
    assert cache.client.status()["objects"] == 6


def test_no_missing_value_purges_a_whole_tenant(start_server, connect):
    server = start_server()
    cache, ctl = connect(server).open(hybrid()), Tool("cairnctl", server.address("unix"))
    Prompt(cache, 1, None).store()
    for arguments, cause in [
        (["--tenant=default", "purge"], "give --tenant after purge"),
        (["--tenant=red", "purge", "--tenant=default"], "two different tenants"),
        (["purge", "--tenant="], "the value is empty"),
    ]:
        assert cause in ctl.error(*arguments, "--yes", status=EXIT_USAGE)
    with pytest.raises(cairnkv.Error, match="must name the tenant"):
        connect(server, tenant=None).purge_tenant()
    # What cairn_salt_tag() gives a C program for an empty salt.
    tags, report = [lib.CAIRN_TAG_NO_SALT], ffi.new("char **")
    status = lib.cairn_purge_tags(cache.client._handle.pointer, tags, 1, ffi.NULL, report)
    assert status == lib.CAIRN_INVALID
    assert ctl.json("--tenant=default", "purge", "--tenant=default", "-n")["objects"] == 2
    assert [row["objects"] for row in connect(server, tenant="default").purge_tenant()] == [2]


def test_a_cluster_purges_a_salt_and_a_tenant_that_has_left(fleet, tmp_path):
    option = write_auth_file(tmp_path, {"red": "", "blue": ""})
    members = fleet.members(3, option, disk="32MiB", ram="16MiB")
    ctl, operator = Tool("cairnctl", list_of(members)), str(tmp_path / "operator")
    red, blue = (
        fleet.connect(list_of(members), secret_file=tmp_path / name).open(BLOBS)
        for name in ("red", "blue")
    )
    for cache in (red, blue):
        assert put_keys(cache, keys(30), KIB, tag=ALICE).ok
        assert put_keys(cache, keys(50, "untagged"), KIB).ok
        cache.flush()
    purge_red = "purge", "--tenant", "red", "--yes"
    assert "operator" in ctl.error(*purge_red, CAIRN_SECRET_FILE=str(tmp_path / "blue"))
    for more in (["--dry-run"], []):
        result = ctl.json(*purge_red, "--salt", "alice", *more, CAIRN_SECRET_FILE=operator)
        assert (result["objects"], result["untagged_objects"]) == (30, 50)
    assert len(list(red.keys())) == 50
    first = fleet.connect(members[0].reachable_address(), secret_file=tmp_path / "red")
    on_first = len(list(first.open(BLOBS).keys()))

    write_auth_file(tmp_path, {"blue": ""})
    for member in members:
        reload(member)
    members[0].kill()
    assert "1 of 3 members could not be reached" in ctl.error(
        *purge_red, CAIRN_SECRET_FILE=operator
    )
    members[0].start()
    assert ctl.json(*purge_red, CAIRN_SECRET_FILE=operator)["objects"] == on_first > 0
    left = ctl.json("layouts", "--all-tenants", CAIRN_SECRET_FILE=operator)
    assert [(row["tenant"], row["objects"]) for row in left] == [("blue", 80)]


def test_a_tenants_age_is_reloaded_and_outlasts_its_section(start_server, connect, tmp_path):
    server = start_server(write_auth_file(tmp_path, {"blue": ""}), "--max-age=30d", disk="32MiB")
    write_auth_file(tmp_path, {"red": "Max_Age = 2 hours", "blue": ""})
    reload(server)
    red, blue = (
        connect(server, secret_file=tmp_path / "operator", tenant=name).open(BLOBS)
        for name in ("red", "blue")
    )
    young, older, oldest = keys(3)

    def put_aged(cache, key, age_s):
        return put_keys(cache, [key], KIB, stored_at_s=int(time.time()) - age_s)[0]

    for cache in (red, blue):
        assert [put_aged(cache, young, 0), put_aged(cache, older, 4000)] == ["ok", "ok"]
    assert [put_aged(cache, oldest, 7300) for cache in (red, blue)] == ["voided", "ok"]
    assert put_aged(blue, keys(4)[3], 30 * 86400 + 1) == "voided"
    write_auth_file(tmp_path, {"red": "max-age = 1h", "blue": ""})
    reload(server)
    assert red.exists([young, older]) == ["ok", "miss"]
    assert blue.exists([young, older, oldest]).ok
    write_auth_file(tmp_path, {"blue": ""})
    server.stop()
    server.start()
    status = red.client.status()
    assert (status["max_age_s"], status["tenant"]["max_age_s"]) == (30 * 86400, 3600)
    assert [put_aged(red, older, 4000), put_aged(red, oldest, 3000)] == ["voided", "ok"]


@pytest.mark.parametrize("text", ["0", "30", "6M", "7 months"])
def test_a_bad_age_is_refused(text):
    check = "--check-config", "--ram=1MiB", f"--max-age={text}"
    message = run_program("cairn-server", *check, status=EXIT_USAGE).stderr.decode()
    assert "--max-age" in message
