"""Clients' names, and cairnctl misses --request."""

import os
import socket

import cairnkv
import pytest
from clusters import list_of
from prompts import BLOCK, Prompt, hybrid
from protocol import MAGIC, Op, RawClient, string
from release import ReleasedMember
from servers import Tool, wait_until


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def ctl(server):
    return Tool("cairnctl", server.address("unix"))


def ids(client, request_id):
    return [lookup["request_id"] for lookup in client.find_request(request_id)]


def test_a_request_is_found_behind_thousands_by_the_id_that_its_user_has(server, connect, ctl):
    client = connect(server, name="vllm@pod-3")
    cache = client.open(hybrid())
    Prompt(cache, 2).store()
    chain = Prompt(cache, 3).chain
    cache.start().lookup(chain, request_id="1_chatcmpl-ab12-9f3c01aa").result()
    cache.lookup(chain[:2], request_id="0_chatcmpl-ab12-9f3c01aa")
    cache.lookup(chain, request_id="chatcmpl-ab12", counted=False)
    for number in range(2500):
        cache.lookup(chain, hold=0, request_id=f"chatcmpl-ab12{number}-0")
    for known in ("chatcmpl-ab12", "ab12", "chatcmpl-ab12-9f3c01aa"):
        assert [id[:2] for id in ids(client, known)] == ["0_", "1_"]
    whole, partial = ctl.json("misses", "--request", "chatcmpl-ab12")["recent"]
    assert (whole["cause"], partial["cause"]) == (None, "never_stored")
    assert (partial["hit_tokens"], partial["client_name"]) == (2 * BLOCK, "vllm@pod-3")
    text = ctl.text("misses", "--request", "ab12")
    assert f"from process {os.getpid()} (vllm@pod-3)" in text
    assert "attention block at token 48 was never stored" in text
    assert "chatcmpl-ab122499-0" in ctl.text("misses")
    assert "no lookup of this request is known" in ctl.error("misses", "--request", "b12")
    with pytest.raises(cairnkv.Error, match="is empty"):
        client.find_request("")


@pytest.mark.parametrize("id", ["\x1b[2J\n%s", "nul\0\ud800", "é" * 100, "x" * 96, "y" * 100000])
def test_any_id_is_taken_and_stays_text(server, connect, ctl, id):
    client = connect(server)
    prompt = Prompt(client.open(hybrid()), 2).store()
    assert prompt.cache.lookup(prompt.chain, request_id=f"cmpl-{id}-0").tokens == 2 * BLOCK
    (shown,) = ids(client, id)
    assert shown.isprintable()
    assert shown in ctl.text("misses", "--request", "cmpl")


def test_a_name_is_the_option_or_the_variable_or_the_program(server, connect, ctl, monkeypatch):
    def name_of(**options):
        cache = connect(server, **options).open(hybrid())
        Prompt(cache, 1).hit_tokens()
        return ctl.json("misses")["recent"][0]["client_name"]

    assert name_of().endswith(f"@{socket.gethostname()}")
    monkeypatch.setenv("CAIRN_CLIENT_NAME", "from-variable")
    assert (name_of(), name_of(name="from-option")) == ("from-variable", "from-option")
    top = "top", "--count=1", "--interval=0.01"
    assert {"from-variable", "from-option"} < {one["name"] for one in ctl.json(*top)["clients"]}
    assert " from-option\n" in ctl.text(*top)
    for wrong in ("", "two words", "x" * 80, "\x1b"):
        with pytest.raises(cairnkv.Error, match="1 to 79 ASCII characters"):
            connect(server, name=wrong)


def test_a_name_cannot_forge_a_line_of_the_log(server, ctl):
    with RawClient(server.address("unix"), greet=False) as raw:
        greeting = MAGIC + (1).to_bytes(4, "little") + (256).to_bytes(8, "little")
        raw.ask(Op.HELLO, greeting + string(b"a) of user 0\n" + b"z" * 500))
        raw.ask(Op.PING, b"")
        clients = ctl.json("top", "--count=1", "--interval=0.01")["clients"]
    assert "a)?of?user?0?" + "z" * 66 in [client["name"] for client in clients]


def test_tenants_see_only_their_own_and_a_purge_forgets_them(start_server, connect, tmp_path):
    names = ("red", "blue")
    sections = [f"[secret {n}]\nsecret = {n * 8}\nrole = admin\ntenant = {n}\n" for n in names]
    (tmp_path / "auth").write_text("".join(sections))
    server = start_server(f"--auth-file={tmp_path / 'auth'}")
    clients = []
    for name in names:
        (tmp_path / name).write_text(name * 8)
        clients.append(connect(server, secret_file=tmp_path / name))
        prompt = Prompt(clients[-1].open(hybrid()), 1)
        prompt.cache.lookup(prompt.chain, request_id=f"shared-{name}")
    assert [ids(client, "shared") for client in clients] == [["shared-red"], ["shared-blue"]]
    clients[0].purge_salts(["user"])
    assert [ids(client, "shared") for client in clients] == [[], ["shared-blue"]]


def test_a_cluster_finds_each_request_once(fleet):
    client = fleet.connect(list_of(fleet.members(3, ram="8MiB")))
    cache = client.open(hybrid())
    for number in range(12):
        cache.lookup(Prompt(cache, 2, f"{number}").store().chain, request_id=f"all-{number}")
    wait_until(lambda: len(ids(client, "all")) == 12, "the members have heard of the lookups")
    (found,) = client.find_request("all-7")
    assert found["hit_tokens"] == 2 * BLOCK


@pytest.mark.full
def test_servers_of_release_0_1_take_lookups_with_ids(fleet):
    members = [fleet.own(ReleasedMember(ram="8MiB")).start() for _ in range(2)]
    for address in (list_of(members), members[0].reachable_address()):
        client = fleet.connect(address)
        prompt = Prompt(client.open(hybrid()), 2).store()
        before = client.status()["counters"]["lookups"]
        assert prompt.cache.lookup(prompt.chain, request_id="one").tokens == 2 * BLOCK
        wait_until(lambda: client.status()["counters"]["lookups"] > before, "it counts")  # noqa: B023
        assert "too old" in Tool("cairnctl", address).error("misses", "--request", "one")
