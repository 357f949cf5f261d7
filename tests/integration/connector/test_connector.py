"""The layer that connectors share: its log, counters, tasks and digests."""

import contextlib
import logging
import time

import pytest
from cairnkv import Error, Status
from cairnkv.connector import Counters, Layout, Options, Store, digest_files, digest_json
from clusters import list_of
from servers import PATIENCE_S, wait_until

GROUP = {"kind": "attention", "block_tokens": 16, "bytes": 64}
LAYOUT = Layout({"name": "shared", "identity": {"w": 1}, "unit_tokens": 16, "groups": [GROUP]})
CHAIN = [b"a" * 16]


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def store(server, caplog):
    opened = Store(Options(server.address("unix"), lookup_timeout=PATIENCE_S))
    with contextlib.closing(opened):
        opened.start_with(LAYOUT)
        caplog.set_level(logging.INFO, "cairnkv")
        yield opened


def start_save(store, data=bytes(64), subject=""):
    return store.start("save", lambda cache: cache.put(CHAIN, [(0, 0, 16, data)]), subject)


def saves(store, *arguments):
    task = start_save(store, *arguments)
    assert task.wait(PATIENCE_S)
    return task.result


def levels(caplog):
    return [record.levelname for record in caplog.records]


def test_an_outage_is_logged_once_and_so_is_its_end(store, server, caplog):
    server.kill()
    for _ in range(3):
        assert store.lookup(CHAIN, 16) is None
        assert saves(store) is False
    assert levels(caplog) == ["WARNING"]
    server.start()
    wait_until(lambda: store.lookup(CHAIN, 16), "the server is back")
    assert levels(caplog) == ["WARNING", "INFO"]
    failures = sum(store.counters.total("failures", one) for one in ("lookup", "save"))
    assert f"again, after {failures} failures" in caplog.text


def test_answered_lookups_do_not_end_an_outage_of_saves(store, caplog):
    for _ in range(3):
        assert saves(store, b"too short") is False
        assert store.lookup(CHAIN, 16).tokens == 0
    assert levels(caplog) == ["WARNING"]
    assert "1 of 1 objects: wrong_size" in caplog.text
    assert saves(store) is True
    assert levels(caplog) == ["WARNING", "INFO"]


def test_a_prompt_that_does_not_fit_is_logged_once_and_is_no_outage(store, caplog):
    chain = [number.to_bytes(8, "little") for number in range(100_000)]
    blocks = [(0, 0, 16 * n, bytes(64)) for n in range(1, 10_000)]
    for _ in range(3):
        with store.attempt("save") as attempt:
            attempt.check(store.cache.put(chain, blocks))
        assert saves(store) is True
    assert levels(caplog) == ["WARNING"]
    assert "does not fit in the server's --ram" in caplog.text


def test_a_flapping_server_gets_one_warning_in_ten_seconds(store, caplog, monkeypatch):
    for now, warnings in ((1000, 1), (1009, 1), (1010, 2), (1019, 2)):
        with monkeypatch.context() as patched:
            patched.setattr(time, "monotonic", lambda now=now: now)
            with store.attempt("load"):
                raise Error("gone", Status.UNAVAILABLE)
            with store.attempt("load"):
                pass
        assert levels(caplog) == ["WARNING", "INFO"] * warnings


def test_a_subject_cannot_forge_a_line_of_the_log(store, caplog):
    saves(store, b"too short", "request 1\nERROR \x1b[2J")
    assert "request 1\\nERROR \\x1b[2J: " in caplog.records[0].getMessage()


def test_an_attempt_does_not_hide_a_connectors_own_bug(store):
    with pytest.raises(KeyError), store.attempt("load"):
        raise KeyError
    assert store.counters.total("failures", "load") == 0


def test_the_counters_have_what_moved_and_what_hit(store):
    assert store.lookup(CHAIN, 16).tokens == 0
    assert [saves(store), saves(store)] == [True, True]  # the second moves nothing
    assert store.lookup(CHAIN, 16).tokens == 16
    total = store.counters.total
    assert (total("lookups", "miss"), total("lookups", "hit"), total("bytes", "save")) == (1, 1, 64)


def test_a_listener_gets_each_value():
    seen = []
    counters = Counters(lambda *sample: seen.append(sample))
    counters.add("bytes", "load", 5)
    counters.add("bytes", "load", 7)
    assert seen == [("bytes", "load", 5), ("bytes", "load", 7)]
    assert counters.total("bytes", "load") == 12


def test_a_cancelled_task_ends_without_the_server_and_is_no_failure(store, server, caplog):
    server.freeze()
    task = start_save(store)
    assert not task.wait(0.01)
    task.cancel()
    assert task.wait(PATIENCE_S)
    assert (task.result, store.counters.total("failures", "save"), levels(caplog)) == (None, 0, [])


def test_a_running_save_ends_in_the_layout_that_it_began_in(store, server):
    server.freeze()
    task = start_save(store)
    store.use(LAYOUT.with_identity(w=2))
    server.thaw()
    assert task.wait(PATIENCE_S)
    assert store.lookup(CHAIN, 16).tokens == 0
    store.use(None)
    assert (store.lookup(CHAIN, 16), saves(store)) == (None, False)
    store.use(LAYOUT)
    assert store.lookup(CHAIN, 16).tokens == 16


def open_new_layout(store):
    store.use(LAYOUT.with_identity(w=2))


def explain_path(store):
    with pytest.raises(Error):
        store.client.explain_path(bytes(64), timeout=0.05)


def list_layouts(store):
    with pytest.raises(Error):
        store.client.layouts(timeout=0.05)


@pytest.mark.parametrize("brief_call", [open_new_layout, explain_path, list_layouts])
@pytest.mark.parametrize("server_count", [1, 2])
def test_a_brief_call_that_times_out_costs_no_save(fleet, server_count, brief_call):
    servers = fleet.members(server_count, ram="8MiB")
    store = fleet.own(Store(Options(list_of(servers), lookup_timeout=PATIENCE_S)))
    store.start_with(LAYOUT)
    for server in servers:
        server.freeze()
    brief_call(store)
    tasks = [start_save(store)]
    assert not tasks[0].wait(0.3)  # enough silence to give a server up after a timeout
    tasks.append(start_save(store))
    assert not tasks[1].wait(0.05)
    for server in servers:
        server.thaw()
    assert all(task.wait(PATIENCE_S) and task.result for task in tasks)


def test_a_layout_of_the_same_name_is_explained(store, caplog):
    store.start_with(LAYOUT.with_identity(w=2), {"w": "Use one w.", "unit_tokens": "Use one unit."})
    assert caplog.messages[-1].endswith("It differs in: w (2 here, 1 there). Use one w.")


def test_the_digests_that_stored_fingerprints_depend_on_stay_the_same(tmp_path):
    (tmp_path / "file").write_bytes(b"abc")
    assert digest_files({"name": tmp_path / "file"}) == {
        "name": "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    }
    assert digest_json({"b": [1, None], "a": "é"}) == (
        "8920de3941419361f145cefba9aa462ed7008553c0e51521d11ae067eca18a8d"
    )


def test_an_invalid_layout_is_refused_at_the_start_even_without_a_server(tmp_path):
    layout = Layout({**LAYOUT.description, "unit_tokens": 0})
    with contextlib.closing(Store(Options(f"unix:{tmp_path}/absent"))) as store:
        with pytest.raises(Error, match="unit_tokens"):
            store.start_with(layout)
        store.start_with(LAYOUT)
