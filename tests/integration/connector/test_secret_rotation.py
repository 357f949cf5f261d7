"""A running client follows its secret's file."""

import logging
import os
import signal

import cairnkv
import pytest
from cairnkv.connector import Layout, Options, Store
from clusters import Member, list_of
from prompts import BLOBS, Turn, get_keys, hybrid, keys, put_keys
from release import ReleasedMember
from servers import PATIENCE_S, wait_until

MARK = "5ec7e7"
RIGHTS = {
    "old": "tenant = red\nmapping = yes",
    "new": "tenant = red\nmapping = yes",
    "unmapped": "tenant = red",
    "foreign": "tenant = blue",
}


def secret_of(name):
    return f"{name}-{MARK * 4}"


class Site:
    """Servers that each have an auth file, and the file of their clients' secret."""

    def __init__(self, fleet, directory):
        self.fleet, self.directory, self.file = fleet, directory, directory / "secret"
        self.auth_files = {}
        self.give(secret_of("old"))

    def give(self, text, owner=-1):
        """Replaces the file behind a link, as Kubernetes does."""
        target, link = self.directory / f"data-{hash(text)}", self.directory / "link"
        target.write_text(text + "\n")
        os.chown(target, owner, -1)
        link.symlink_to(target)
        link.replace(self.file)

    @staticmethod
    def _write(path, names):
        section = "[secret {}]\nsecret = {}\nrole = write\n{}\n"
        path.write_text("".join(section.format(one, secret_of(one), RIGHTS[one]) for one in names))

    def start(self, *names, transport="tcp", kind=Member):
        path = self.directory / f"auth-{len(self.auth_files)}"
        self._write(path, names)
        server = self.fleet.own(kind(f"--auth-file={path}", transports=(transport,), ram="8MiB"))
        self.auth_files[server] = path
        return server.start()

    def accept(self, server, *names):
        self._write(self.auth_files[server], names)
        before = server.log().count("reloaded")
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: server.log().count("reloaded") > before, "the server has reloaded")

    def connect(self, *servers, **options):
        return self.fleet.connect(list_of(servers), **{"secret_file": self.file, **options})

    def engine(self, *servers):
        options = Options(list_of(servers), str(self.file), lookup_timeout=PATIENCE_S)
        store = self.fleet.own(Store(options))
        store.start_with(Layout(hybrid()))
        prompt = Turn(store.cache, ("prompt", 2))
        prompt.serve()
        return store, prompt


@pytest.fixture
def site(fleet, tmp_path):
    return Site(fleet, tmp_path)


@pytest.mark.parametrize("transport", ["unix", "tcp"])
def test_an_engine_hits_throughout_a_rotation(site, caplog, transport):
    caplog.set_level(logging.DEBUG)
    server = site.start("old", transport=transport)
    store, prompt = site.engine(server)
    for step in (
        lambda: site.accept(server, "old", "new"),
        lambda: site.give(secret_of("new")),
        lambda: site.accept(server, "new"),
    ):
        step()
        assert store.lookup(prompt.chain, prompt.tokens).tokens == prompt.restore() == prompt.tokens
    assert "failed" not in caplog.text
    assert "the secret is wrong" not in server.log()


def test_an_engine_that_was_shut_out_returns_with_its_file(site, caplog):
    caplog.set_level(logging.DEBUG)
    server = site.start("old")
    store, prompt = site.engine(server)
    site.accept(server, "new")
    assert store.lookup(prompt.chain, prompt.tokens) is None
    site.give(MARK)
    assert store.lookup(prompt.chain, prompt.tokens) is None
    assert "the secret's file has no secret now" in caplog.text
    site.give(secret_of("new"))
    assert store.lookup(prompt.chain, prompt.tokens).tokens == prompt.tokens
    assert MARK not in caplog.text + server.log()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_file_that_has_passed_to_a_stranger_is_not_read(site):
    server = site.start("old")
    client = site.connect(server)
    site.give(secret_of("new"), owner=65534)
    site.accept(server, "new")
    with pytest.raises(cairnkv.Error, match="passed to another user, with the id 65534"):
        client.status()
    os.chown(site.file, 0, -1)
    assert client.status()["tenant"]["name"] == "red"


def test_the_last_secret_that_worked_outlasts_files_that_do_not(site):
    server = site.start("old", "foreign")
    client = site.connect(server)
    for text in secret_of("new"), secret_of("new")[:20], "", secret_of("foreign"), None:
        site.file.unlink() if text is None else site.give(text)
        server.crash_and_restart()
        assert client.status()["tenant"]["name"] == "red"


def test_a_cluster_is_whole_while_its_members_know_different_secrets(site):
    ahead, behind = members = [site.start("old"), site.start("old")]
    cache, wanted = site.connect(*members).open(BLOBS), keys(40)
    site.give(secret_of("new"))
    site.accept(ahead, "new")
    behind.crash_and_restart()
    assert put_keys(cache, wanted, 100).ok
    assert get_keys(cache, wanted, 100).ok
    assert [one["state"] for one in cache.client.members()] == ["up", "up"]


def test_a_secret_of_another_tenant_is_refused_and_stores_nothing(site):
    server = site.start("old", "foreign")
    cache = site.connect(server).open(BLOBS)
    site.give(secret_of("foreign"))
    site.accept(server, "foreign")
    with pytest.raises(cairnkv.Error, match="tenant blue, but this client works for red") as raised:
        put_keys(cache, keys(1), 100)
    assert raised.value.status == "denied"
    assert site.connect(server).layouts() == []


@pytest.mark.full
def test_a_server_of_release_0_1_keeps_the_secret_that_it_has_accepted(site):
    server = site.start("old", "new", kind=ReleasedMember)
    client = site.connect(server)
    site.give(secret_of("new"))
    server.crash_and_restart()
    assert client.status()["role"] == "write"
    site.accept(server, "new")
    with pytest.raises(cairnkv.Error, match="does not say whether the tenant is the same"):
        client.status()


def test_a_new_secret_brings_its_own_rights_while_the_old_one_is_still_valid(site):
    server = site.start("old", "unmapped", transport="unix")
    client = site.connect(server)
    cache = client.open(BLOBS)
    assert put_keys(cache, keys(1), 100).ok
    assert client.data_path == "mapped"
    site.give(secret_of("unmapped"))
    assert get_keys(cache, keys(1), 100).ok  # a small get needs a new connection
    assert put_keys(cache, keys(1, "later"), 100).ok
    assert client.data_path == "stream"


def test_a_relative_path_stays_where_it_was_and_a_pipe_is_read_once(site, monkeypatch):
    server = site.start("old")
    monkeypatch.chdir(site.directory)
    client = site.connect(server, secret_file=site.file.name)
    monkeypatch.chdir("/")
    reading, writing = os.pipe()
    os.write(writing, secret_of("new").encode())
    os.close(writing)
    piped = site.connect(server, secret_file=f"/dev/fd/{reading}", lazy=True)
    with site.file.open() as reused:  # the number now names a file with another secret
        os.dup2(reused.fileno(), reading)
    try:
        with pytest.raises(cairnkv.Error, match="the secret is wrong"):
            piped.status()
    finally:
        os.close(reading)
    site.give(secret_of("new"))
    site.accept(server, "new")
    assert client.status()["role"] == piped.status()["role"] == "write"


def test_a_pipe_that_takes_over_the_number_of_the_secrets_file_is_left_alone(site):
    server = site.start("old")
    with site.file.open() as file:
        client = site.connect(server, secret_file=f"/dev/fd/{file.fileno()}", lazy=True)
        reading, writing = os.pipe()
        os.dup2(reading, file.fileno())
        os.close(reading)
        os.write(writing, b"the program's own")
        os.close(writing)
        server.crash_and_restart()
        assert client.status()["role"] == "write"
        assert file.read() == "the program's own"
