"""cairnctl: every command as text and as JSON, its exit statuses, and its errors."""

import json
import os
import pty
import re
import stat
import subprocess

import cairnkv
import pytest
from prompts import ATTENTION, BLOBS, BLOCK, KIB, MIB, Prompt, hybrid, keys, noise, plain, put_keys
from servers import (
    EXIT_FAILURE,
    EXIT_USAGE,
    LAYOUTS,
    PATIENCE_S,
    Tool,
    program,
    run_program,
    server_environment,
)

COMMANDS = ["status", "top", "members", "drain", "copy", "layouts", "fingerprint"]
COMMANDS += ["keys", "inspect", "explain"]
COMMANDS += [
    "misses",
    "record",
    "tree",
    "usage",
    "get",
    "put",
    "delete",
    "purge",
    "pin",
    "unpin",
    "pins",
    "flush",
]
COMMANDS += ["doctor", "verify"]
SIZE = 4 * KIB
HASH = "0123456789abcdef"


@pytest.fixture
def server(start_server):
    return start_server(disk="64MiB")


@pytest.fixture
def ctl(server):
    return Tool("cairnctl", server.address("unix"))


@pytest.fixture
def serverless(tmp_path):
    return Tool("cairnctl", f"unix:{tmp_path}/absent")


@pytest.fixture
def prompt(server, connect):
    """Two attention blocks and a snapshot."""
    return Prompt(connect(server).open(hybrid(SIZE)), 2).store()


def key_text(cache, key):
    group, shard, digest = key
    return f"{cache.name}#{cache.fingerprint}@shard:{shard}@group:{group}@{digest.hex()}"


def block_key(prompt, block):
    return key_text(prompt.cache, prompt.key((ATTENTION, 0, block * BLOCK)))


def absent_key(prompt):
    return key_text(prompt.cache, (ATTENTION, 0, bytes(8)))


def rows(text):
    return [line.split() for line in text.splitlines()]


def write_json(path, value):
    path.write_text(json.dumps(value))
    return path


def test_status_shows_limits_use_and_counters(ctl, prompt):
    status = ctl.json("status")
    assert (status["version"], status["disk"]) == (cairnkv.__version__, "ok")
    assert (status["objects"], status["ram_bytes"]) == (3, 3 * SIZE)
    assert (status["ram_limit_bytes"], status["counters"]["puts"]) == (64 * MIB, 3)
    shown = rows(ctl.text("status"))
    for row in (["objects", "3"], ["ram_limit_bytes", "64.0", "MiB"], ["puts", "3"]):
        assert row in shown


def test_status_fails_unless_the_server_answers(ctl, server):
    server.freeze()
    assert server.address("unix") in ctl.error("--timeout=0.2", "status")
    server.kill()
    assert f"{server.address('unix')}: Connection refused" in ctl.error("--json", "status")


def test_the_address_comes_from_cairn_server_unless_it_is_given(server, serverless):
    for arguments, variable in [
        ([], server.address("tcp")),
        (["--server", server.address("tcp")], serverless.address),
    ]:
        result = run_program("cairnctl", "status", "--json", *arguments, CAIRN_SERVER=variable)
        assert server.address("tcp") in json.loads(result.stdout)["listen"]


def test_an_empty_server_has_empty_listings(ctl):
    for command in ("layouts", "keys", "flush"):
        assert ctl.json(command) == []
        assert len(rows(ctl.text(command))) == 1


def test_layouts_shows_what_each_holds(ctl, prompt):
    prompt.cache.flush()
    [entry] = ctl.json("layouts")
    assert (entry["name"], entry["fingerprint"]) == ("test", prompt.cache.fingerprint)
    assert (entry["objects"], entry["ram_bytes"], entry["sizes"]) == (3, 3 * SIZE, [[SIZE], [SIZE]])
    assert prompt.cache.client.open(entry["layout"]).fingerprint == entry["fingerprint"]
    titles, row = rows(ctl.text("layouts"))
    assert titles == ["FINGERPRINT", "OBJECTS", "RAM", "DISK", "NAME"]
    assert (row[:4], row[-1]) == ([entry["fingerprint"], "3", "12.0", "KiB"], "test")


def test_a_layout_is_selected_by_name_file_or_fingerprint(ctl, server, connect, tmp_path):
    client = connect(server)
    # More than a page of the server's listing, and two that start with the same digit.
    twins = [client.open(plain(size)).fingerprint for size in range(1, 18)]
    other = client.open({**BLOBS, "name": "other"}).fingerprint

    def selected(selector):
        return [entry["fingerprint"] for entry in ctl.json("layouts", "--layout", selector)]

    assert selected("test") == twins
    assert selected("other") == selected(other[:8].upper()) == [other]
    assert selected(write_json(tmp_path / "layout.json", plain(2))) == [twins[1]]
    digits = [one[0] for one in twins]
    assert "give more digits" in ctl.error("keys", "--layout", max(digits, key=digits.count))
    assert 'unknown layout "nobody"' in ctl.error("keys", "--layout", "nobody")
    unknown = write_json(tmp_path / "unknown.json", plain(99))
    assert "only that name with other fields" in ctl.error("keys", "--layout", unknown)
    assert len(ctl.json("layouts")) == 18


def test_fingerprint_needs_no_server_and_agrees_with_one(serverless, shared_server, connect):
    path = LAYOUTS / "qwen3-next-80b.json"
    expected = connect(shared_server).open(path).fingerprint
    assert serverless.text("fingerprint", path) == f"qwen3-next-80b#{expected}\n"
    windows_text = b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n")
    assert serverless.json("fingerprint", "-", stdin=windows_text) == {
        "name": "qwen3-next-80b",
        "fingerprint": expected,
    }


def test_fingerprint_names_the_fault_of_a_file(serverless, tmp_path):
    path = tmp_path / "layout.json"
    assert f"read {path}: No such file" in serverless.error("fingerprint", path)
    path.write_text('{"name": "test",\n oops}')
    assert "line 2" in serverless.error("fingerprint", path)
    write_json(path, {**plain(), "unit_tokens": 0})
    assert re.search(r"layout\.json: .*unit_tokens", serverless.error("fingerprint", path))


def test_keys_lists_positions_and_tiers(ctl, server, prompt):
    ctl.run("flush")
    listed = {(one["kind"], one["end_token"], one["tier"], one["key"]) for one in ctl.json("keys")}
    assert listed == {
        ("attention", BLOCK, "ram+disk", block_key(prompt, 1)),
        ("attention", 2 * BLOCK, "ram+disk", block_key(prompt, 2)),
        ("recurrent", 2 * BLOCK, "ram+disk", block_key(prompt, 2).replace("group:1", "group:0")),
    }
    server.crash_and_restart()
    titles, *shown = rows(ctl.text("keys"))
    assert titles == ["KIND", "END_TOKEN", "BYTES", "TIER", "USABLE", "KEY"]
    assert sorted(shown) == sorted(
        [kind, str(end_token), str(SIZE), "disk", "yes", key] for kind, end_token, _, key in listed
    )


def test_keys_lists_every_page(ctl, server, connect):
    cache = connect(server).open(plain(1))
    assert put_keys(cache, keys(2500), 1).ok
    listed = sorted(entry["key"] for entry in ctl.json("keys"))
    assert listed == sorted(key_text(cache, key) for key in keys(2500))


def test_inspect_shows_one_object_without_using_it(ctl, prompt):
    key = block_key(prompt, 2)
    ctl.run("get", key)
    with prompt.cache.lookup(prompt.chain):
        facts = ctl.json("inspect", key)
    expected = {
        "key": key,
        "kind": "attention",
        "end_token": 2 * BLOCK,
        "hash": prompt.chain[1].hex(),
        "parent": prompt.chain[0].hex(),
        "bytes": SIZE,
        "held": True,
        "gets": 1,
    }
    assert {name: facts[name] for name in expected} == expected
    assert re.fullmatch(r"2\d{3}-\d\d-\d\dT\d\d:\d\d:\d\dZ", facts["stored_at"])
    shown = dict(rows(ctl.text("inspect", key)))
    assert (shown["key"], shown["held"], shown["gets"]) == (key, "no", "1")


@pytest.mark.parametrize("command", ["inspect", "get"])
def test_an_absent_object_is_a_miss(ctl, prompt, command):
    assert "miss: " in ctl.error(command, absent_key(prompt))


@pytest.mark.parametrize("command", ["inspect", "get", "put", "delete"])
def test_a_key_of_an_unknown_layout_is_refused_and_registers_nothing(ctl, prompt, command):
    known = prompt.cache.fingerprint
    key = block_key(prompt, 1)
    assert "unknown layout" in ctl.error(command, key.replace(known, "0" * len(known)))
    assert 'is named "test"' in ctl.error(command, key.replace("test#", "other#"))
    assert len(ctl.json("layouts")) == 1


def test_put_and_get_carry_bytes_over_each_path(shared_server, scheme, tmp_path):
    ctl = Tool("cairnctl", shared_server.address(scheme))
    layout = write_json(tmp_path / "layout.json", {**BLOBS, "name": f"over {scheme}"})
    key = f"{ctl.text('fingerprint', layout).strip()}@shard:0@group:0@{HASH}"
    content = noise(1, MIB + 1)
    stored = ctl.json("put", key, "--layout", layout, stdin=content)
    assert stored == {"key": key, "bytes": MIB + 1, "result": "stored"}
    assert ctl.run("get", key).stdout == content


def test_put_stores_an_unplaced_object_once(ctl, prompt, tmp_path):
    key, path = absent_key(prompt), tmp_path / "object"
    path.write_bytes(noise(1, SIZE))
    assert dict(rows(ctl.text("put", key, path)))["result"] == "stored"
    assert ctl.json("put", key, stdin=noise(2, SIZE))["result"] == "already_stored"
    assert ctl.run("get", key).stdout == noise(1, SIZE)
    assert ctl.json("inspect", key)["end_token"] is None


def test_put_names_what_is_wrong(ctl, prompt, tmp_path):
    key = absent_key(prompt)
    assert re.search(f"wrong_size: .*5.*{SIZE}", ctl.error("put", key, stdin=b"short"))
    assert "wrong_key: " in ctl.error("put", key.replace("shard:0", "shard:1"), stdin=bytes(SIZE))
    assert "absent: No such file" in ctl.error("put", key, tmp_path / "absent")
    other = write_json(tmp_path / "other.json", BLOBS)
    assert "the key is of another layout" in ctl.error("put", key, "--layout", other)
    assert [entry["objects"] for entry in ctl.json("layouts")] == [3]


def test_get_replaces_a_file_whole_or_not_at_all(ctl, prompt, tmp_path):
    key, path = block_key(prompt, 1), tmp_path / "object"
    path.write_bytes(b"old")
    ctl.error("get", absent_key(prompt), path)
    assert path.read_bytes() == b"old"
    assert ctl.json("get", key, path) == {"key": key, "bytes": SIZE, "result": "saved"}
    assert path.read_bytes() == prompt.content((ATTENTION, 0, BLOCK))
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert dict(rows(ctl.text("get", block_key(prompt, 2), "-o", path)))["result"] == "saved"
    assert path.read_bytes() == prompt.content((ATTENTION, 0, 2 * BLOCK))
    assert "No such file or directory" in ctl.error("get", key, tmp_path / "absent" / "object")
    assert list(tmp_path.iterdir()) == [path]


def run_into(output, ctl, *arguments):
    result = subprocess.run(
        [program("cairnctl"), "--server", ctl.address, *arguments],
        env=server_environment(),
        stdout=output,
        stderr=subprocess.PIPE,
        text=True,
        timeout=PATIENCE_S,
    )
    return result.returncode, result.stderr


def test_get_keeps_bytes_from_a_terminal(ctl, prompt):
    ours, theirs = pty.openpty()
    try:
        status, message = run_into(theirs, ctl, "get", block_key(prompt, 1))
    finally:
        os.close(ours)
        os.close(theirs)
    assert status == EXIT_USAGE
    assert "would garble the terminal" in message


def test_output_that_cannot_be_written_is_a_failure(ctl, prompt):
    for arguments in (["status"], ["get", block_key(prompt, 1)]):
        with open("/dev/full", "wb") as full:
            status, message = run_into(full, ctl, *arguments)
        assert status == EXIT_FAILURE
        assert "write to standard output: No space left" in message


def test_delete_is_durable_and_reports_each_key(ctl, server, prompt):
    first, second = block_key(prompt, 1), block_key(prompt, 2)
    ctl.run("flush")
    assert rows(ctl.text("delete", second)) == [["RESULT", "KEY"], ["deleted", second]]
    result = ctl.run("--json", "delete", second, first, status=EXIT_FAILURE)
    assert json.loads(result.stdout) == [
        {"key": second, "result": "miss"},
        {"key": first, "result": "deleted"},
    ]
    assert b"1 of 2 not deleted" in result.stderr
    server.crash_and_restart()
    assert "attention" not in [entry["kind"] for entry in ctl.json("keys")]


def test_a_mistyped_key_deletes_nothing(ctl, prompt):
    assert "oops" in ctl.error("delete", block_key(prompt, 1), "oops", status=EXIT_USAGE)
    assert prompt.restore() == 2 * BLOCK


def test_flush_makes_a_prefix_survive_a_kill(ctl, server, prompt):
    known = prompt.cache.fingerprint
    assert ctl.json("flush") == [{"name": "test", "fingerprint": known, "result": "flushed"}]
    server.crash_and_restart()
    assert prompt.restore() == 2 * BLOCK
    assert rows(ctl.text("flush", "--layout", "test"))[1] == ["flushed", known, "test"]


def test_flush_fails_without_a_disk_tier(start_server):
    assert "no disk tier" in Tool("cairnctl", start_server().address("unix")).error("flush")


def test_a_name_with_a_keys_own_punctuation_stays_text(ctl, server, connect):
    name = 'org/mödel "v2" #1@shard:9 %s\\n'
    cache = connect(server).open({**plain(1), "name": name, "identity": {"note": "\x1b[2J\x9b"}})
    assert put_keys(cache, keys(1), 1).ok
    [entry] = ctl.json("keys")
    assert entry["layout"] == name
    assert ctl.json("inspect", entry["key"])["key"] == entry["key"]
    assert ctl.text("keys").endswith(f"{entry['key']}\n")
    assert ctl.json("layouts")[0]["layout"]["identity"] == {"note": "\x1b[2J\x9b"}
    assert ctl.text("--json", "layouts").replace("\n", "").isprintable()


def test_no_control_character_of_an_argument_reaches_the_terminal(ctl):
    hostile = "a\x1b[2J\x9b\rb"
    for message in (
        ctl.error("keys", "--layout", hostile),
        ctl.error("fingerprint", hostile),
        ctl.error("inspect", hostile, status=EXIT_USAGE),
        ctl.error(hostile, status=EXIT_USAGE),
    ):
        assert "[2J" in message
        assert message.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "a command is missing"),
        ("stats", 'unknown command "stats"; the nearest is "status"'),
        ("status --jsno", 'unknown option "--jsno"; the nearest is "--json"'),
        ("keys --layuot=x", 'unknown option "--layuot"; the nearest is "--layout"'),
        ("--repair verify", "--repair must come after a command that takes it, such as verify"),
        ("status --verbose", 'unknown option "--verbose"'),
        ("status now", 'unexpected argument "now"'),
        ("status --json=yes", "--json: it takes no value"),
        ("status --timeout", "--timeout needs a value: SECONDS"),
        ("status --timeout soon", '--timeout: "soon" is not a positive number'),
        ("status --server http://127.0.0.1:0", "--server: "),
        ("inspect", "an argument is missing: inspect KEY"),
        ("inspect nonsense", "NAME#FINGERPRINT@shard:S@group:G@HEX"),
        ("get KEY --json", "with --json, name a FILE"),
        ("get KEY one -o other", "the file is given twice"),
    ],
)
def test_a_wrong_command_line_is_named(serverless, arguments, cause):
    message = serverless.error(*arguments.split(), status=EXIT_USAGE)
    assert cause in message
    assert "--help" in message


def test_help_covers_every_command_and_needs_no_server(serverless):
    assert re.findall(r"^  ([a-z]+) ", serverless.text("--help"), re.MULTILINE) == COMMANDS
    for command in COMMANDS:
        text = serverless.text(command, "--help")
        assert text.startswith(f"Usage: cairnctl {command}")
        assert "Example:\n  cairnctl " in text
    assert serverless.text("--version") == f"cairnctl {cairnkv.__version__}\n"


def test_verify_takes_further_drives_as_the_other_commands_do(start_server, tmp_path):
    server = start_server(f"--extent-dir={tmp_path}", disk="64MiB")
    server.stop()
    command = ("cairnctl", "verify", "--dir", server.directory, "--extent-dir", tmp_path)
    assert b"whole" in run_program(*command).stdout
    assert b"or every one without" in run_program(*command, tmp_path, status=EXIT_USAGE).stderr
