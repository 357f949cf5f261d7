"""Hosts in network namespaces, with packets that vanish between any two of them."""

import cairnkv
import pytest
from certificates import certificate
from clusters import IS_ISOLATED, Switch, await_present, run
from isolation import isolated
from prompts import KIB, Turn, get_keys, hybrid, keys, put_keys
from servers import ROOT, Tool, wait_until


@pytest.fixture
def switch(fleet):
    return fleet.own(Switch()) if IS_ISOLATED else None


def chats(cache, name):
    prompts = [Turn(cache, ("system", 4), ((name, number), 6)) for number in range(12)]
    for prompt in prompts:
        prompt.serve()
    return prompts


def whole(prompts):
    return [prompt for prompt in prompts if prompt.restore() == prompt.tokens]


def kept_off(fleet, member, prompts):
    alone = fleet.connect(member.reachable_address()).open(hybrid(KIB))
    others = [one for one in prompts if alone.lookup(one.chain, hold=0).tokens < one.tokens]
    assert 0 < len(others) < len(prompts)
    return others


@isolated
def test_a_client_cut_off_from_a_server_keeps_the_other_hits(fleet, switch):
    etcd, members = fleet.in_namespaces(switch, 3)
    client = fleet.connect(etcd.url(), timeout=4)
    cache = client.open(hybrid(KIB))
    assert {one["addresses"][0] for one in client.members()} == {
        member.reachable_address() for member in members
    }
    prompts = chats(cache, "before")
    others = kept_off(fleet, members[0], prompts)
    switch.cut(switch.here, members[0].host)
    assert whole(prompts) == others
    assert len(whole(chats(cache, "during"))) == 12
    doomed = [prompt.key(prompt.whole()[0]) for prompt in prompts]
    with pytest.raises(cairnkv.Error, match="incomplete"):
        cache.delete(doomed)
    # A client on the far side of the cut still reaches them all.
    far = Tool("cairnctl", etcd.url()).json("status", prefix=etcd.host.prefix)
    assert (far["members_up"], client.status()["members_up"]) == (3, 2)
    switch.mend(switch.here, members[0].host)
    await_present(client, 3)
    assert whole(prompts) == [prompt for prompt in prompts if prompt not in others]
    assert "ok" in cache.delete(doomed)
    assert whole(prompts) == []


@isolated
def test_a_server_cut_off_from_etcd_is_away_but_misses_no_delete(fleet, switch):
    etcd, members = fleet.in_namespaces(switch, 3)
    client = fleet.connect(etcd.url())
    cache = client.open(hybrid(KIB))
    prompts = chats(cache, "before")
    others = kept_off(fleet, members[0], prompts)
    assert put_keys(cache, keys(30), KIB).ok
    switch.cut(etcd.host, members[0].host)
    assert whole(prompts) == prompts
    await_present(client, 2)
    assert whole(prompts) == others
    assert cache.delete(keys(30)).ok
    switch.mend(etcd.host, members[0].host)
    await_present(client, 3)
    assert whole(prompts) == prompts
    assert not any(cache.exists(keys(30)))


@isolated
def test_a_client_cut_off_from_etcd_goes_on_and_knows_when_its_members_are_stale(fleet, switch):
    etcd, _ = fleet.in_namespaces(switch, 2)
    client = fleet.connect(etcd.url())
    cache = client.open(hybrid(KIB))
    switch.cut(switch.here, etcd.host)
    assert len(whole(chats(cache, "during"))) == 12
    assert put_keys(cache, keys(10), KIB).ok
    assert cache.delete(keys(10)).ok
    with pytest.raises(cairnkv.Error, match="timeout: learn the cluster's members"):
        fleet.connect(etcd.url(), timeout=0.2)

    fleet.member(f"--join={etcd.url()}", host=switch.add_host())
    bench = "prefix", "--layout", ROOT / "layouts/trace-small.json", "--tokens=1024"
    Tool("cairn-bench", etcd.url()).run(*bench, prefix=etcd.host.prefix)
    with pytest.raises(cairnkv.Error, match="incomplete: a server has joined"):
        cache.delete(keys(10))
    switch.mend(switch.here, etcd.host)
    assert cache.delete(keys(10)) == ["miss"] * 10
    await_present(client, 3)


@isolated
def test_a_name_with_several_addresses_is_a_cluster_that_follows_it(fleet, switch, tmp_path):
    hosts = [switch.add_host() for _ in range(3)]
    files = certificate("by-name", "DNS:cairn.test")
    for host in hosts:
        fleet.member("--listen=tls://0.0.0.0:7412", *tls_options(files), host=host)
    names = tmp_path / "hosts"

    def publish(count):
        names.write_text("".join(f"{host.ip} cairn.test\n" for host in hosts[:count]))

    publish(2)
    run("mount", "--bind", names, "/etc/hosts")
    client = fleet.connect("dns://cairn.test")
    assert put_keys(client.open(hybrid(KIB)), keys(30), KIB).ok
    assert [one["status"]["objects"] > 0 for one in client.members()] == [True, True]
    secure = fleet.connect("dns+tls://cairn.test:7412", tls_ca_file=files[0])
    assert get_keys(secure.open(hybrid(KIB)), keys(30), KIB).ok
    publish(3)
    wait_until(lambda: client.status()["members_up"] == 3, "the client has resolved the name again")
    assert get_keys(client.open(hybrid(KIB)), keys(30), KIB).ok


@isolated
def test_a_server_that_has_left_the_name_misses_no_purge(fleet, switch, tmp_path):
    stays, restarts = (fleet.member(host=switch.add_host(), disk="32MiB") for _ in range(2))
    cut_off = fleet.member(host=switch.add_host())
    names = tmp_path / "hosts"

    def publish(*members):
        names.write_text("".join(f"{one.host.ip} cairn.test\n" for one in members))

    def new_cache():
        return fleet.connect("dns://cairn.test", timeout=2).open(hybrid(KIB))

    publish(stays, restarts, cut_off)
    run("mount", "--bind", names, "/etc/hosts")
    assert put_keys(new_cache(), keys(60), KIB).ok
    restarts.stop()
    switch.cut(switch.here, cut_off.host)
    publish(stays)
    with pytest.raises(cairnkv.Error, match="incomplete: 2 of 3"):
        new_cache().purge()
    Tool("cairnctl", "dns://cairn.test").run("members", "--forget", restarts.reachable_address())
    with pytest.raises(cairnkv.Error, match=f"incomplete: 1 of 2 .*{cut_off.reachable_address()}"):
        new_cache().purge()
    switch.mend(switch.here, cut_off.host)
    assert new_cache().purge() > 0
    restarts.start()
    publish(stays, restarts, cut_off)
    assert not any(new_cache().exists(keys(60)))


@isolated
def test_a_member_is_drained_after_it_has_left_the_name(fleet, switch, tmp_path):
    members = leaver, *others = [fleet.member(host=switch.add_host()) for _ in range(3)]
    names = tmp_path / "hosts"
    names.write_text("".join(f"{one.host.ip} cairn.test\n" for one in members))
    run("mount", "--bind", names, "/etc/hosts")
    prompts = chats(fleet.connect("dns://cairn.test").open(hybrid(KIB)), "chat")
    assert put_keys(prompts[0].cache, keys(60), KIB).ok
    names.write_text("".join(f"{one.host.ip} cairn.test\n" for one in others))
    tool = Tool("cairnctl", "dns://cairn.test")
    assert tool.json("drain", f"tcp://{leaver.host.ip}", "--within=50")["copied_objects"] > 0
    switch.cut(switch.here, leaver.host)
    cache = fleet.connect("dns://cairn.test").open(hybrid(KIB))
    assert all(Turn(cache, *one.parts).restore() == one.tokens for one in prompts)
    assert get_keys(cache, keys(60), KIB).ok
    assert cache.purge() > 60


def tls_options(files):
    return f"--tls-cert={files[0]}", f"--tls-key={files[1]}"
