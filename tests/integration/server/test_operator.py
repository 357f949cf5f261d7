"""The role operator, which may act for any tenant."""

import signal
import socket
import struct
import threading

import cairnkv
import pytest
from clusters import list_of
from prompts import Prompt, hybrid
from protocol import HEADER, MAGIC, Code, Op, RawClient, frame, string
from servers import EXIT_USAGE, Tool, run_program, wait_until

PEOPLE = {
    "operator": "role = Operator",
    "red": "role = admin\ntenant = red",
    "blue": "role = write\ntenant = blue",
    "idle": "role = read\ntenant = idle",
    "local": "role = admin",
}


class Secrets:
    def __init__(self, directory):
        self.directory, self.option = directory, f"--auth-file={directory / 'auth.ini'}"
        self.write(PEOPLE)

    def write(self, people, more=""):
        for name in people:
            (self.directory / name).write_text(name * 8)
        sections = [f"[secret {name}]\nsecret = {name * 8}\n{people[name]}\n" for name in people]
        (self.directory / "auth.ini").write_text("".join(sections) + more)

    def reload(self, server, people):
        self.write(people)
        before = server.log().count("reloaded")
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: server.log().count("reloaded") > before, "the server has reloaded")

    def file(self, name):
        return {"secret_file": self.directory / name}

    def variable(self, name):
        return {"CAIRN_SECRET_FILE": str(self.directory / name)}


@pytest.fixture
def secrets(tmp_path):
    return Secrets(tmp_path)


def without(name):
    return {other: rest for other, rest in PEOPLE.items() if other != name}


def test_an_operator_acts_for_the_tenant_that_it_names(secrets, start_server, connect):
    secrets.write(PEOPLE, "[tenant blue]\nquota = 1MiB\n")
    server = start_server(secrets.option)
    for_blue = connect(server, tenant="blue", **secrets.file("operator"))
    status = for_blue.status()
    assert (status["role"], status["tenant"]["quota_bytes"]) == ("operator", 1 << 20)
    stored = Prompt(connect(server, **secrets.file("blue")).open(hybrid()), 3).store()
    assert Prompt(for_blue.open(hybrid()), 3).restore() == 48
    for tenant in None, "default", "red":
        client = connect(server, tenant=tenant, **secrets.file("operator"))
        assert client.status()["tenant"]["name"] == (tenant or "default")
        assert Prompt(client.open(hybrid()), 3).hit_tokens() == 0
    assert for_blue.open(hybrid()).purge() == 4
    assert stored.hit_tokens() == 0
    assert "(secret operator, tenant blue): 4 objects" in server.log()


def test_no_other_role_gains_a_tenant(secrets, start_server, connect):
    server = start_server(secrets.option)
    Prompt(connect(server, **secrets.file("blue")).open(hybrid()), 3).store()
    ctl = Tool("cairnctl", server.addresses["unix"])
    for name, own in ("red", "red"), ("local", "default"), ("idle", "idle"):
        refusals = set()
        for tenant in {"blue", "nobody", "default"} - {own}:
            with pytest.raises(cairnkv.Error, match="needs the role operator") as raised:
                connect(server, tenant=tenant, **secrets.file(name))
            refusals.add((raised.value.status, str(raised.value)))
        # The refusal does not tell which tenants exist.
        assert [status for status, _ in refusals] == ["denied"]
        assert connect(server, tenant=own, **secrets.file(name)).layouts() == []
        for arguments in ["keys", "--tenant=blue"], ["layouts", "--all-tenants"]:
            assert "role operator" in ctl.error(*arguments, **secrets.variable(name))


def test_a_tenant_that_has_left_the_auth_file_is_still_reached(secrets, start_server, connect):
    server = start_server(secrets.option, disk="32MiB")
    for name in "red", "blue":
        Prompt(connect(server, **secrets.file(name)).open(hybrid(name=f"of-{name}")), 3).store()
    secrets.write(without("blue"))
    server.stop()
    stopped = run_program("cairnctl", "layouts", "--dir", server.directory, "--all-tenants")
    server.start()
    ctl, operator = Tool("cairnctl", server.addresses["unix"]), secrets.variable("operator")
    listed = ctl.json("usage", "--all-tenants", **operator)["layouts"]
    assert [(one["tenant"], one["name"], one["objects"]) for one in listed] == [
        ("red", "of-red", 4),
        ("blue", "of-blue", 4),
    ]
    assert "blue: of-blue#" in ctl.text("usage", "--all-tenants", **operator)
    assert ctl.text("layouts", "--all-tenants", **operator) == stopped.stdout.decode()
    purge = ("--tenant", "blue", "purge", "--layout=of-blue", "--yes")
    assert ctl.json(*purge, **operator)["objects"] == 4


def test_a_misspelt_tenant_is_not_taken_for_an_empty_one(secrets, start_server, connect):
    server = start_server(secrets.option)
    ctl, operator = Tool("cairnctl", server.addresses["unix"]), secrets.variable("operator")
    assert ctl.json("--tenant=idle", "layouts", **operator) == []
    for _ in range(2):
        assert 'the nearest is "idle"' in ctl.error("--tenant=idel", "layouts", **operator)
    names = {one["name"] for one in connect(server, **secrets.file("red")).tenants()}
    assert names == {"default", "idle", "red"}
    for wrong in "", "a b", "x" * 41:
        assert "--tenant: " in ctl.error("status", "--tenant", wrong, status=EXIT_USAGE)
        with pytest.raises(cairnkv.Error, match="the tenant: a name is"):
            connect(server, tenant=wrong)
    with RawClient(server.addresses["unix"], greet=False) as raw:
        raw.send(frame(Op.HELLO, MAGIC + struct.pack("<IQ", 1, 32) + string(b"red\0")))
        assert raw.await_farewell()[0] == Code.INVALID


def test_a_reload_closes_an_operators_connections_only_if_it_loses_the_role(
    secrets, start_server, connect
):
    server = start_server(secrets.option)
    client = connect(server, tenant="blue", **secrets.file("operator"))
    prompt = Prompt(client.open(hybrid()), 3).store()
    secrets.reload(server, without("blue"))
    assert "closed 0 connections" in server.log()
    assert prompt.restore() == 48
    secrets.reload(server, {**PEOPLE, "operator": "role = admin"})
    with pytest.raises(cairnkv.Error, match="needs the role operator"):
        prompt.restore()


def test_a_server_without_secrets_serves_only_the_default_tenant(secrets, start_server, connect):
    server = start_server(secrets.option, disk="32MiB")
    Prompt(connect(server, **secrets.file("blue")).open(hybrid()), 3).store()
    server.stop()
    server.options.clear()
    server.start()
    assert connect(server, tenant="default").status()["role"] == "admin"
    with pytest.raises(cairnkv.Error, match="serves only the tenant default") as raised:
        connect(server, tenant="blue")
    assert raised.value.status == "denied"


def test_a_server_that_would_ignore_the_tenant_is_refused():
    def greet_as_a_double_of_release_0_1(listener):
        with listener.accept()[0] as peer:
            request_id = HEADER.unpack(peer.recv(4096)[: HEADER.size])[3]
            body = struct.pack("<IQQQQ", 1, 0, 1, 1 << 20, 1 << 20) + string(b"")
            peer.sendall(frame(Op.HELLO, body, request_id))
            peer.recv(4096)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        double = threading.Thread(target=greet_as_a_double_of_release_0_1, args=[listener])
        double.start()
        with pytest.raises(cairnkv.Error, match="too old to let a client choose its tenant"):
            cairnkv.connect(f"tcp://127.0.0.1:{listener.getsockname()[1]}", 5, tenant="blue")
        double.join()


def test_an_operator_manages_a_tenant_on_every_member(secrets, fleet):
    members = fleet.members(3, secrets.option)
    cache = fleet.connect(list_of(members[:2]), **secrets.file("blue")).open(hybrid())
    prompts = [Prompt(cache, 3, f"prompt {i}").store() for i in range(8)]
    for member in members:
        secrets.reload(member, without("blue"))
    # The last member has never heard of the tenant.
    ctl, operator = Tool("cairnctl", list_of(members)), secrets.variable("operator")
    (listed,) = ctl.json("layouts", "--all-tenants", **operator)
    assert (listed["tenant"], listed["objects"]) == ("blue", 4 * len(prompts))
    purge = ("purge", "--tenant=blue", "--layout=test", "--yes")
    assert ctl.json(*purge, **operator)["objects"] == 4 * len(prompts)
