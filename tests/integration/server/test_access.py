"""Secrets, roles, tenants and quotas."""

import contextlib
import hmac
import os
import re
import signal
import socket
import struct

import cairnkv
import pytest
from prompts import BLOBS, KIB, MIB, Prompt, get_keys, group, hybrid, key, keys, layout, put_keys
from protocol import Code, DataPath, Op, RawClient, SlowWriter, frame, get_body, greeting
from servers import EXIT_USAGE, STALL_S, Tool, run_program, wait_until

PEOPLE = {
    "reader": "role = read\ntenant = red\nmapping = yes",
    "writer": "role = write\ntenant = red",
    "admin": "role = admin\ntenant = red\nmapping = yes",
    "other": "role = admin\ntenant = blue",
    "local": "role = admin\nmapping = yes",
}
SIZE = 5000


def secret_of(name):
    return f"{name}-{'5ec7e7' * 4}"


def auth_text(people=PEOPLE, more=""):
    sections = [
        f"[secret {name}]\nsecret = {secret_of(name)}\n{rest}\n" for name, rest in people.items()
    ]
    return "\n".join([*sections, more])


class Guarded:
    """A server with secrets, and clients that prove them."""

    def __init__(self, directory, start_server, connect):
        self.directory, self._start_server, self._connect = directory, start_server, connect
        self.auth_file = directory / "auth.ini"

    def start(self, *options, more="", **sizes):
        self.auth_file.write_text(auth_text(more=more))
        self.server = self._start_server("--auth-file", str(self.auth_file), *options, **sizes)
        return self

    def connect(self, name, **options):
        path = self.directory / name
        path.write_text(secret_of(name) + "\n")
        return self._connect(self.server, secret_file=path, **options)

    def reload(self, text, expected):
        self.auth_file.write_text(text)
        before = self.server.log().count(expected)
        self.server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: self.server.log().count(expected) > before, "the server has reloaded")


@pytest.fixture
def guarded(tmp_path, start_server, connect):
    return Guarded(tmp_path, start_server, connect)


@contextlib.contextmanager
def denied(reason):
    with pytest.raises(cairnkv.Error, match=reason) as raised:
        yield
    assert raised.value.status == "denied"


def sign(secret, message):
    return hmac.digest(secret, message, "sha256")


def challenge_of(raw):
    reply = raw.ask(Op.HELLO, greeting())
    reply.unpack("IQQQQ")
    return reply.string()


def proof_body(name, challenge, nonce=bytes(32)):
    secret = secret_of(name).encode()
    (number,) = struct.unpack_from("<Q", sign(secret, b"cairn id"))
    proof = sign(sign(secret, b"cairn key"), b"C" + challenge + nonce)
    return struct.pack("<Q", number | 1) + nonce + proof


def test_only_the_right_secret_gets_in_and_none_is_logged(guarded, connect, transport):
    server = guarded.start().server
    with denied("asks for a secret"):
        connect(server)
    with denied("the secret is wrong"):
        guarded.connect("stranger")
    cache = guarded.connect("writer").open(hybrid(size=MIB))
    assert Prompt(cache, 3).store().restore() == 48
    assert guarded.connect("admin").status()["counters"]["refused_proofs"] >= 1
    assert "5ec7e7" not in server.log()


def test_the_programs_take_a_secret_from_the_environment(guarded, tmp_path):
    tool = Tool("cairnctl", guarded.start().server.addresses["tcp"])
    assert "CAIRN_SECRET" in tool.error("status")
    assert tool.json("status", CAIRN_SECRET=secret_of("reader"))["role"] == "read"
    saved = tmp_path / "saved"
    saved.write_bytes(b"\xef\xbb\xbf" + secret_of("writer").encode() + b"\r\n")
    assert tool.json("status", CAIRN_SECRET_FILE=str(saved))["role"] == "write"
    for variable in ("CAIRN_SECRET", "CAIRN_SECRET_FILE"):
        complaint = tool.error("status", **{variable: "5ec7e7"})
        assert variable in complaint
        assert "5ec7e7" not in complaint


@pytest.mark.parametrize("op", [op for op in Op if op not in (Op.GOODBYE, Op.PROVE)])
def test_nothing_is_answered_before_the_proof(guarded, op):
    with RawClient(guarded.start().server.addresses["unix"]) as raw:
        raw.send(frame(op))
        assert raw.await_farewell()[0] == Code.DENIED


def test_a_proof_is_good_for_its_own_connection_alone(guarded):
    address = guarded.start().server.addresses["tcp"]
    with RawClient(address, greet=False) as first, RawClient(address) as second:
        challenge = challenge_of(first)
        body = proof_body("writer", challenge)
        key_of_writer = sign(secret_of("writer").encode(), b"cairn key")
        servers_proof = sign(key_of_writer, b"S" + challenge + bytes(32))
        assert first.ask(Op.PROVE, body).body == servers_proof + b"\3\0\0\0red"
        first.ask(Op.PING)
        second.send(frame(Op.PROVE, body))
        assert second.await_farewell() == (Code.DENIED, "the secret is wrong")


def test_a_stranger_cannot_stay(guarded):
    server = guarded.start(f"--stall-timeout={STALL_S}").server
    with RawClient(server.addresses["tcp"]) as raw:
        assert raw.await_farewell()[0] == Code.TIMEOUT


def test_each_role_may_do_what_those_below_it_may(guarded):
    guarded.start(disk="64MiB")
    reader, writer, admin = (
        guarded.connect(name).open(BLOBS) for name in ("reader", "writer", "admin")
    )
    assert put_keys(writer, keys(2), SIZE).ok
    writer.flush()
    assert get_keys(reader, keys(2), SIZE).ok
    assert len(list(reader.keys())) == 2
    for forbidden in (
        lambda: put_keys(reader, [key(9)], SIZE),
        reader.flush,
        lambda: reader.delete(keys(1)),
    ):
        with denied("needs the role write"):
            forbidden()
    with denied("needs the role admin"):
        writer.purge()
    assert writer.delete(keys(1)).ok
    assert admin.purge() == 1
    assert "counters" not in writer.client.status()


def test_a_readers_wrong_chain_places_nothing(guarded):
    guarded.start(disk="64MiB")
    prompt = Prompt(guarded.connect("writer").open(hybrid()), 8)
    positions = prompt.whole()
    assert prompt.cache.put_keys([(prompt.key(at), prompt.content(at)) for at in positions]).ok
    reader, wrong = guarded.connect("reader").open(hybrid()), prompt.chain[4:]
    assert reader.lookup(wrong).tokens == reader.lookup(wrong, wait=1).tokens == 64
    assert reader.get(wrong, [(1, 0, 32, bytearray(4 * KIB))]).ok
    assert reader.lookup(prompt.chain).tokens == prompt.tokens
    assert {row.end_token for row in reader.keys()} == {0}
    assert prompt.restore() == prompt.tokens
    assert 0 not in {row.end_token for row in reader.keys()}


def test_a_reader_leaves_no_layout_on_the_disk(guarded):
    server = guarded.start(disk="64MiB").server
    guarded.connect("reader").open(hybrid(name="only read"))
    guarded.connect("writer").open(BLOBS).flush()
    server.crash_and_restart()
    assert len(guarded.connect("reader").layouts()) == 1


def test_a_new_layout_evicts_only_the_writers_own(guarded):
    """A quarter of this disk has room for about twenty of these layouts."""
    guarded.start(disk="16MiB")
    writer, reader, other = (guarded.connect(name) for name in ("writer", "reader", "other"))

    def step(number):
        return {**BLOBS, "identity": {"step": number, "padding": "x" * 60000}}

    def fill(client, number):
        cache = client.open(step(number))
        assert put_keys(cache, keys(1), SIZE).ok
        cache.flush()
        return cache

    oldest, evicted = fill(other, 0), fill(writer, 0)
    for number in range(1, 40):
        fill(writer, number)
    before = writer.layouts()
    assert len(before) < 40
    with pytest.raises(cairnkv.Error, match="the tenant has none"):
        guarded.connect("local").open(step(40))
    assert writer.layouts() == before
    for number in range(40, 80):
        assert reader.open(step(number)).exists(keys(1)) == ["miss"]

    def filled():
        return [one["fingerprint"] for one in writer.layouts() if one["objects"]]

    assert filled() == [one["fingerprint"] for one in before]
    # A reader's layout needs room once a writer opens it, or puts into it after its eviction.
    fill(writer, 40)
    reader.open(step(0))
    assert put_keys(evicted, keys(1), SIZE).ok
    assert len(filled()) == len(before)
    assert get_keys(oldest, keys(1), SIZE).ok


def test_readers_and_writers_have_a_limit_of_layouts_each(guarded):
    guarded.start()
    writer, reader = guarded.connect("writer"), guarded.connect("reader")
    for number in range(1024):
        assert put_keys(writer.open({**BLOBS, "name": f"w{number}"}), keys(1), 8).ok
    for number in range(1030):
        assert reader.open({**BLOBS, "name": f"r{number}"}).exists(keys(1)) == ["miss"]
    assert sorted(one["objects"] for one in writer.layouts()) == [0] * 1024 + [1] * 1024


def test_one_tenants_deletes_void_no_other_tenants_put(guarded):
    server = guarded.start().server
    own, other = (guarded.connect(name).open(BLOBS) for name in ("writer", "other"))
    with RawClient(server.addresses["unix"], greet=False) as raw:
        raw.ask(Op.PROVE, proof_body("writer", challenge_of(raw)))
        raw.attach_stream()
        ticket = raw.begin_put(bytes.fromhex(own.fingerprint), [key("kept"), key("voided")], 1)
        own.delete([key("voided")])
        other.delete([(0, 0, number.to_bytes(8, "big")) for number in range(140_000)])
        other.purge()
        assert raw.finish_put(ticket, b"xy") == [Code.OK, Code.VOIDED]


def test_every_purge_is_logged_with_who_asked(guarded):
    server = guarded.start().server
    prompt = Prompt(guarded.connect("admin").open(hybrid()), 3).store()
    ctl = Tool("cairnctl", server.addresses["tcp"])
    boundary = prompt.chain[2].hex()
    for option in ("--dry-run", "--yes"):
        ctl.run(
            "purge", "--layout=test", "--from", boundary, option, CAIRN_SECRET=secret_of("admin")
        )
    for _ in range(300):  # more than the log's lines a second
        prompt.cache.purge()
    first, second, *rest = re.findall(r"info: purge by (.*)", server.log())
    who, what = "(secret admin, tenant red): 2 objects", f"layout test#{prompt.cache.fingerprint}"
    assert first.startswith("127.0.0.1 port ")
    assert first.endswith(f"{who} from the boundary {boundary} of the {what}")
    rest_of_line = re.escape(f"of user {os.getuid()} {who} of the {what}")
    assert re.fullmatch(rf"process {os.getpid()} \(python[\d.]*@\S+\) {rest_of_line}", second)
    assert len(rest) == 299


def test_a_reader_cannot_declare_sizes(guarded):
    guarded.start()
    sizeless = layout(group("attention"))
    guarded.connect("reader").open(sizeless, {(0, 0): 1})
    assert put_keys(guarded.connect("writer").open(sizeless, {(0, 0): SIZE}), keys(1), SIZE).ok


def test_tenants_share_nothing_even_after_a_restart(guarded, transport):
    server = guarded.start(disk="64MiB").server
    ours = Prompt(guarded.connect("writer").open(hybrid()), 3).store()
    ours.cache.client.open(BLOBS)
    ours.cache.flush()
    server.crash_and_restart()
    other = guarded.connect("other")
    assert other.layouts() == []
    theirs = Prompt(other.open(hybrid()), 3)
    wanted = [theirs.key(position) for position in theirs.whole()]
    with ours.cache.lookup(ours.chain) as hit:
        theirs.cache.release_hold(hit.hold)
        assert all(stat.held for stat in ours.cache.stat(wanted))
    assert theirs.hit_tokens() == 0
    assert list(theirs.cache.keys()) == []
    for ask in (
        theirs.cache.exists,
        theirs.cache.delete,
        lambda some: get_keys(theirs.cache, some, 4 * KIB),
    ):
        assert set(ask(wanted)) == {"miss"}
    assert theirs.cache.purge() == 0
    assert theirs.cache.put_keys([(wanted[0], bytes(4 * KIB))]).moved_bytes == 4 * KIB
    assert ours.restore() == 48
    assert ours.cache.client.status()["tenant"]["objects"] == 4


def test_the_operators_commands_keep_to_roles_and_tenants(guarded):
    server = guarded.start(disk="64MiB", more="[tenant red]\nquota = 64KiB").server
    ours = Prompt(guarded.connect("writer").open(hybrid()), 3).store()
    ours.restore()
    theirs = Prompt(guarded.connect("other").open(hybrid(identity={"dtype": "fp8"})), 3)
    theirs.hit_tokens()
    ctl = Tool("cairnctl", server.address("unix"))

    def ask(name, *command):
        return ctl.json(*command, CAIRN_SECRET=secret_of(name))

    assert [one["cause"] for one in ask("other", "misses")["recent"]] == ["never_stored"]
    assert [one["name"] for one in ask("reader", "usage")["tenants"]] == ["red"]
    seen = ask("other", "usage")
    assert {one["name"]: one["objects"] for one in seen["tenants"]}["red"] == 4
    assert [one["objects"] for one in seen["layouts"]] == [0]
    for command in (["pin"], ["unpin"], ["purge", "--yes"]):
        refusal = ctl.error(*command, "--layout=test", CAIRN_SECRET=secret_of("writer"))
        assert "needs the role admin" in refusal
    assert ask("admin", "pin", "--layout=test")["objects"] == 4
    Prompt(ours.cache, 4, "more").store()
    refusal = ctl.error("pin", "--layout=test", CAIRN_SECRET=secret_of("admin"))
    assert "half of the tenant's quota" in refusal
    blobs = guarded.connect("writer").open({**BLOBS, "name": "blobs"})
    assert "quota has beside its pins" in put_keys(blobs, keys(1), 52 * 1024, timeout=2).reason
    server.stop()
    listed = run_program("cairnctl", "keys", "--dir", server.directory, "--tenant", "red")
    assert listed.stdout.count(b"test#") == 9


def test_what_was_stored_without_secrets_is_the_default_tenants(guarded, start_server, connect):
    server = guarded.server = start_server(disk="64MiB")
    assert put_keys(connect(server).open(BLOBS), keys(1), SIZE).ok
    server.stop()
    guarded.auth_file.write_text(auth_text())
    server.options += ["--auth-file", str(guarded.auth_file)]
    server.start()
    assert get_keys(guarded.connect("local").open(BLOBS), keys(1), SIZE) == ["ok"]
    assert get_keys(guarded.connect("admin").open(BLOBS), keys(1), SIZE) == ["miss"]


@pytest.mark.parametrize("name", ["writer", "reader"])
def test_only_a_secret_that_may_gets_the_mapping(guarded, name):
    server = guarded.start().server
    assert "[secret reader] has the role read, so it gets no mapping" in server.log()
    assert guarded.connect("admin").data_path == "mapped"
    path = guarded.connect(name).explain_path(b"x")
    assert path.name == "stream"
    assert "may not map" in path.reason
    with RawClient(server.addresses["unix"], greet=False) as raw:
        raw.ask(Op.PROVE, proof_body(name, challenge_of(raw)))
        raw.send(frame(Op.ATTACH, struct.pack("<IQ", DataPath.MAPPED, 0)))
        reply, descriptors, _, _ = socket.recv_fds(raw.socket, 4096, 1)
    assert (struct.unpack_from("<H", reply, 6)[0], descriptors) == (Code.DENIED, [])


def test_a_client_without_the_mapping_is_never_lent_the_pools_pages(guarded):
    """A socket that still referred to them would show the next tenant's bytes to a slow reader."""
    server = guarded.start().server
    cache = guarded.connect("writer").open(BLOBS)
    assert put_keys(cache, keys(1), 2 * MIB).ok
    tickets = {}
    for name in ("writer", "admin"):
        with RawClient(server.addresses["tcp"], greet=False) as raw:
            raw.ask(Op.PROVE, proof_body(name, challenge_of(raw)))
            raw.attach_stream()
            reply = raw.ask(Op.GET, get_body(bytes.fromhex(cache.fingerprint), keys(1), 2 * MIB))
            assert reply.results() == [Code.PENDING]
            tickets[name] = reply.unpack("Q")[0]
    assert tickets["writer"] == 0 != tickets["admin"]


@pytest.mark.parametrize("disk", [None, "64MiB"])
@pytest.mark.parametrize("eviction", ["tree", "lru"])
def test_a_tenant_at_its_quota_evicts_only_its_own(guarded, disk, eviction):
    guarded.start("--eviction", eviction, more="[tenant red]\nquota = 1 MiB", disk=disk)
    neighbour = Prompt(guarded.connect("other").open(hybrid()), 600).store()
    client = guarded.connect("writer")
    cache, blobs = client.open(hybrid()), client.open(BLOBS)
    for i in range(60):
        assert Prompt(cache, 10, str(i)).store().restore() == 160
        assert put_keys(blobs, keys(4, i), SIZE).ok
        assert client.status()["tenant"]["bytes"] <= MIB
    assert client.status()["tenant"]["bytes"] > MIB * 3 // 4
    assert neighbour.restore() == neighbour.tokens
    refused = put_keys(blobs, [key("huge")], MIB + 1)
    assert refused == ["too_large"]
    assert "quota" in refused.reason


def test_a_put_that_waits_for_its_quota_delays_no_other_tenant(guarded):
    server = guarded.start("--stall-timeout=600", more="[tenant red]\nquota = 1MiB").server
    cache = guarded.connect("writer").open(BLOBS)
    other = guarded.connect("other")
    with RawClient(server.addresses["unix"], greet=False) as hog:
        hog.ask(Op.PROVE, proof_body("writer", challenge_of(hog)))
        hog.attach_stream()
        hog.ticket = hog.begin_put(bytes.fromhex(cache.fingerprint), [key("all")], MIB)
        assert put_keys(cache, keys(1), SIZE, wait=False) == ["full"]
        waiting = cache.start().put_keys([(key(1), b"x")])
        wait_until(lambda: other.status()["claims"] == 2, "the put waits")
        assert put_keys(other.open(BLOBS), keys(3), SIZE).ok
        assert not waiting.done()
        SlowWriter.abort(hog)
    assert waiting.result() == ["ok"]


def test_a_reload_revokes_secrets_and_changes_quotas(guarded, transport):
    guarded.start()
    revoked, kept = (guarded.connect(name).open(BLOBS) for name in ("admin", "writer"))
    assert put_keys(revoked, keys(100), SIZE).ok
    guarded.reload("[secret broken]\nrole = king\n", "nothing has changed")
    assert get_keys(revoked, keys(1), SIZE).ok
    left = {name: rest for name, rest in PEOPLE.items() if name != "admin"}
    guarded.reload(auth_text(left, "[tenant red]\nquota = 64KiB"), "reloaded")

    def is_locked_out():
        try:
            revoked.exists(keys(1))
        except cairnkv.Error as error:
            return error.status == "denied"

    wait_until(is_locked_out, "the revoked client is refused")
    with denied("the secret is wrong"):
        get_keys(revoked, keys(1), SIZE)
    assert put_keys(kept, [key("new")], SIZE).ok
    assert kept.client.status()["tenant"]["bytes"] <= 64 * KIB


def test_an_auth_file_may_be_saved_in_any_usual_way(guarded):
    text = (
        f"\ufeff# ours\r\n\r\n  [ Secret a ]\r\n\tSECRET={secret_of('a')}  # new\r\n  role : Write"
    )
    guarded.start().reload(text, "reloaded")
    assert guarded.connect("a").status()["role"] == "write"


ONE = f"[secret a]\nsecret = {secret_of('a')}\nrole = read\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "nobody could connect"),
        (f"{secret_of('a')}\n", "line 1: expected name = value"),
        (f"[secret a]\n{secret_of('a')}==\n", "line 2: unknown field"),
        ("role = read\n", r"line 1: expected \[secret NAME\]"),
        ("[secret a]\nsecret = 5ec7e7\n", "line 2: a secret is 16 to 128"),
        (f"[secret a]\nsecret = {secret_of('a')}\n", r"\[secret a\] has no role"),
        (ONE + "rolle = read\n", 'line 4: unknown field "rolle"; the nearest is "role"'),
        (ONE + "role = admin\n", "line 4: a second role"),
        (ONE + ONE, r"line 5: a second \[secret a\]"),
        (ONE + ONE.replace("[secret a]", "[secret b]"), "has the same secret"),
        (ONE + "[tenant rde]\nquota = 1G\n", r"no secret belongs to \[tenant rde\]"),
        (ONE + "[tenant default]\nquota = lots\n", "line 5: the quota is a size"),
        (ONE + "# " + "x" * 9000, "line 4: the line is over"),
        (ONE.encode("utf-16").decode("latin-1"), "line 1: a NUL byte"),
    ],
    ids=lambda value: value[-24:].encode("unicode_escape").decode(),
)
def test_a_bad_auth_file_is_refused_with_its_line_and_never_quoted(tmp_path, text, cause):
    path = tmp_path / "auth.ini"
    path.write_bytes(text.encode("latin-1"))
    options = ["--ram=1MiB", f"--listen=unix:{tmp_path}/socket", f"--auth-file={path}"]
    complaint = run_program("cairn-server", *options, status=1).stderr.decode()
    assert re.search(cause, complaint), complaint
    assert "5ec7e7" not in complaint


def test_the_server_does_not_listen_beyond_loopback_unguarded():
    """The refusal comes before the address is bound, in a network namespace all the same."""
    result = run_program(
        "cairn-server",
        "--ram=1MiB",
        "--listen=tcp://0.0.0.0:0",
        status=1,
        prefix=["unshare", "-rn"],
    )
    assert b"--auth-file" in result.stderr
    assert b"--insecure" in result.stderr


def test_files_are_closed_to_others_unless_the_socket_is_shared(start_server):
    server = start_server(disk="64MiB")
    paths = [server.socket, server.directory, *server.directory.rglob("*")]
    assert [path for path in paths if path.stat().st_mode & 0o077] == []
    gid = os.getgid() or 12345  # root may give any
    shared = start_server(f"--socket-group={gid}").socket.stat()
    assert (shared.st_gid, shared.st_mode & 0o777) == (gid, 0o660)
    assert start_server("--socket-mode=666").socket.stat().st_mode & 0o777 == 0o666
    assert b"not a mode" in run_program("cairn-server", "--socket-mode=9", status=EXIT_USAGE).stderr
