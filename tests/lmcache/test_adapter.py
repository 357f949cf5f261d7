"""The adapter as LMCache's factory makes it, with LMCache's keys and memory and a real server."""

import contextlib
import functools
import logging
import os
import threading

import cairnkv
import pytest
import torch
from cairnkv import _lmcache_marks as marks
from clusters import Fleet, list_of
from drivers import L1, Driver, cairn_spec, contents, format_of, keys_of
from lmcache.v1.distributed.api import MemoryLayoutDesc
from servers import PATIENCE_S, Server, wait_until

SMALL = format_of(2, 4, 256, 8)
ONE_MIB = format_of(2, 4, 256, 256)
FOUR = [0, 1, 2, 3]
TRUSTING = {"trust_engines": True, "weights_id": "rev-1", "ranks": "all"}


@pytest.fixture
def l1():
    return L1(48 << 20)


@pytest.fixture
def start(server, l1):
    with contextlib.ExitStack() as running:

        def start_adapter(address=None, **options):
            options = {"lookup_timeout": PATIENCE_S, "transfer_timeout": PATIENCE_S} | options
            spec = cairn_spec(address or server.address("unix"), **options)
            return running.enter_context(contextlib.closing(Driver(spec, l1)))

        yield start_adapter


@pytest.fixture
def log(caplog):
    import cairnkv.lmcache  # noqa: F401, since making the logger removes its handlers

    logger = logging.getLogger("cairnkv.lmcache")
    logger.addHandler(caplog.handler)
    yield caplog
    logger.removeHandler(caplog.handler)


def stored_objects(client):
    (layout,) = client.layouts()
    return list(client.open(layout["layout"]).keys())


@pytest.mark.parametrize("transport", ["unix", "tcp"])
def test_another_lmcache_loads_what_is_present_and_only_that(start, server, l1, transport):
    saver, loader = start(server.address(transport)), start(server.address(transport))
    saved, loaded = l1.random(2, SMALL), l1.allocate(4, SMALL)
    assert saver.store(keys_of([1, 3]), saved).bytes_transferred() == 2 * saved[0].get_size()
    again = loader.store(keys_of([1, 3]), l1.random(2, SMALL))
    assert (again.is_successful(), again.bytes_transferred()) == (True, 0)

    assert loader.lookup(keys_of(FOUR), SMALL) == [1, 3]
    assert loader.load(keys_of(FOUR), loaded) == [1, 3]
    assert contents(loaded[1::2]) == contents(saved)


def test_empty_tasks_end(start):
    driver = start()
    assert driver.store([], []).is_successful()
    assert driver.lookup([], SMALL) == driver.load([], []) == []


def test_one_task_may_mix_groups_of_several_tensors(start, l1):
    driver = start()
    mixed = MemoryLayoutDesc(
        [torch.Size([2, 1, 256, 8]), torch.Size([1, 3, 64])], [torch.bfloat16, torch.float32]
    )
    keys = keys_of([1], group=0) + keys_of([1], group=1)
    saved = l1.random(1, SMALL) + l1.random(1, mixed)
    loaded = l1.allocate(1, SMALL) + l1.allocate(1, mixed)
    assert driver.store(keys, saved).is_successful()

    lookup = driver.adapter.submit_lookup_and_lock_task(keys, {0: SMALL, 1: mixed})
    assert driver.await_lookup(lookup) == driver.load(keys, loaded) == [0, 1]
    assert contents(loaded) == contents(saved)


def test_whatever_changes_a_chunks_bytes_keeps_chunks_apart(start, l1):
    base = {"rank": 1, "world": 4, "model": "m", "group": 0, "salt": "alice"}
    fields = [{"rank": 2}, {"world": 8}, {"model": "n"}, {"group": 1}, {"salt": "bob"}]
    fields += [{"salt": ""}, {"salt": "Alice"}, {"model": "ma", "salt": "lice"}, {"salt": "\ud800"}]
    formats = [format_of(2, 4, 256, 8, dtype=torch.float16), format_of(2, 8, 256, 4)]
    formats += [format_of(2, 4, 256, 16)]
    options = [TRUSTING, TRUSTING | {"weights_id": "rev-2"}, {"ranks": "0-3"}, {"ranks": "4-7"}]
    driver = start()
    cases = [(driver, keys_of([7], **base | other), SMALL) for other in [{}, *fields]]
    cases += [(driver, keys_of([7], **base), format) for format in formats]
    cases += [(start(**other), keys_of([7], **base), SMALL) for other in options]

    saved = []
    for driver, keys, format in cases:
        assert driver.lookup(keys, format) == driver.load(keys, l1.allocate(1, format)) == []
        saved.append(l1.random(1, format))
        assert driver.store(keys, saved[-1]).is_successful()
    for (driver, keys, format), expected in zip(cases, saved, strict=True):
        loaded = l1.allocate(1, format)
        assert driver.lookup(keys, format) == driver.load(keys, loaded) == [0]
        assert contents(loaded) == contents(expected)


@pytest.mark.parametrize(("one", "same"), [("all", " ALL "), ("8-15", "08 - 15"), ("3", "3-3")])
def test_spellings_of_the_same_ranks_share(start, l1, one, same):
    assert start(ranks=one).store(keys_of([1]), l1.random(1, SMALL)).is_successful()
    assert start(ranks=same).lookup(keys_of([1]), SMALL) == [0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights_id": "rev-1"}, "through CairnLMCacheConnector"),
        (TRUSTING | {"weights_id": None}, '"weights_id": "my-model-rev-1"'),
        (TRUSTING | {"weights_id": ""}, "'weights_id' must be text"),
        (TRUSTING | {"ranks": None}, '"ranks": "all"'),
        ({"ranks": "7-4"}, "not '7-4'"),
        ({"ranks": "some"}, "not 'some'"),
        ({"pack": True}, 'Remove Cairn\'s option "pack"'),
        ({"secret": "s" * 32}, "secret_file"),
        ({"sever": "unix:x"}, "no option 'sever'"),
    ],
)
def test_wrong_options_are_refused_with_their_cure(start, options, message):
    with pytest.raises(ValueError, match=message):
        start(**options)


@pytest.mark.parametrize(
    ("mark", "cure", "options"),
    [
        ("", '"kv_connector": "CairnLMCacheConnector"', TRUSTING),
        (marks.SEVERAL_SERVERS, '"ranks": "8-15"', {"ranks": "0-3"}),
    ],
)
def test_ambiguous_keys_are_refused_by_default(start, l1, client, log, mark, cure, options):
    # An end user may send any salt, also one that looks like the connector's.
    keys, driver = keys_of([1], salt=marks.marked_salt("weights", ""), mark=mark), start()
    assert not driver.store(keys, l1.random(1, SMALL)).is_successful()
    assert driver.lookup(keys, SMALL) == driver.load(keys, l1.allocate(1, SMALL)) == []
    assert cure in log.text
    assert stored_objects(client) == []

    driver = start(**options)
    assert driver.store(keys, l1.random(1, SMALL)).is_successful()
    assert driver.lookup(keys, SMALL) == [0]


@pytest.mark.parametrize("mark", [marks.ONE_SERVER, ""])
def test_each_chunk_of_a_store_gets_the_tag_of_its_own_salt(start, l1, client, mark):
    salts = ["alice", "", "bob", "alice"]
    keys = [keys_of([0], rank, 4, salt=salt, mark=mark)[0] for rank, salt in enumerate(salts)]
    assert start(**TRUSTING).store(keys, l1.random(4, SMALL)).is_successful()
    tags = {one.shard: one.tag for one in stored_objects(client)}
    assert tags == {rank: cairnkv.salt_tag(salt or None) for rank, salt in enumerate(salts)}


def test_serialized_chunks_are_refused(start, l1, client, log):
    flat = format_of(4096, dtype=torch.uint8)
    assert not start().store(keys_of([1]), l1.random(1, flat)).is_successful()
    assert 'remove this adapter\'s "serde"' in log.text
    assert stored_objects(client) == []


def test_a_chunk_is_held_until_every_lookup_has_unlocked_it(start, l1, client):
    driver, keys = start(), keys_of([1, 2])

    def held():
        return sum(one.held for one in stored_objects(client))

    assert driver.store(keys, l1.random(2, SMALL)).is_successful()
    assert held() == 0
    assert driver.lookup(keys, SMALL) == [0, 1]
    assert driver.lookup(keys[:1], SMALL) == [0]
    assert held() == 2
    driver.adapter.submit_unlock(keys)
    wait_until(lambda: held() == 1, "only the second lookup's chunk is held")
    assert driver.load(keys[:1], l1.allocate(1, SMALL)) == [0]
    assert held() == 1
    driver.adapter.submit_unlock(keys[:1])
    wait_until(lambda: held() == 0, "nothing is held")


def test_a_full_server_keeps_what_was_reported_and_evicts_whole_chunks(start, l1):
    def all_ranks(chunk):
        return [key for rank in FOUR for key in keys_of([chunk], rank, world=4)]

    with contextlib.closing(Server(ram="30MiB")) as small:
        driver = start(small.start().address("unix"))
        saved, others, loaded = (
            l1.random(4, ONE_MIB),
            l1.random(4, ONE_MIB),
            l1.allocate(4, ONE_MIB),
        )
        assert driver.store(all_ranks(0), saved).is_successful()
        assert driver.lookup(all_ranks(0), ONE_MIB) == FOUR
        for chunk in range(1, 20):
            assert driver.store(all_ranks(chunk), others).is_successful()

        assert driver.load(all_ranks(0), loaded) == FOUR
        assert contents(loaded) == contents(saved)
        assert {len(driver.lookup(all_ranks(chunk), ONE_MIB)) for chunk in range(1, 20)} == {0, 4}


def test_no_call_of_the_controllers_waits_for_a_frozen_server(start, server, l1):
    """The tasks succeed after the thaw, so none of the calls can have waited for its outcome."""
    driver = start()
    adapter, saved, loaded = driver.adapter, l1.random(2, SMALL), l1.allocate(1, SMALL)
    assert driver.store(keys_of([1]), saved[:1]).is_successful()

    server.freeze()
    store = adapter.submit_store_task(keys_of([2]), saved[1:])
    lookup = adapter.submit_lookup_and_lock_task(keys_of([1]), {0: SMALL})
    load = adapter.submit_load_task(keys_of([1]), loaded)
    adapter.submit_unlock(keys_of([1]))
    assert adapter.pop_completed_store_tasks() == {}
    assert adapter.query_lookup_and_lock_result(lookup) is adapter.query_load_result(load) is None
    assert adapter.report_status()["is_healthy"]
    server.thaw()

    assert driver.await_store(store).is_successful()
    assert driver.await_lookup(lookup) == driver.await_load(load) == [0]
    assert adapter.query_lookup_and_lock_result(lookup) is adapter.query_load_result(load) is None


@pytest.mark.parametrize(("begin", "end"), [("freeze", "thaw"), ("stop", "start")])
def test_an_outage_costs_misses_and_one_warning(start, server, l1, log, begin, end):
    driver, keys = start(lookup_timeout=1, transfer_timeout=2), keys_of([1])
    saved, loaded = l1.random(1, SMALL), l1.allocate(1, SMALL)
    assert driver.store(keys, saved).is_successful()

    getattr(server, begin)()
    assert driver.lookup(keys, SMALL) == driver.load(keys, loaded) == []
    assert not driver.store(keys_of([2]), saved).is_successful()
    driver.adapter.submit_unlock(keys)
    getattr(server, end)()

    wait_until(lambda: driver.lookup(keys, SMALL), "the chunk is found again")
    assert driver.load(keys, loaded) == [0]
    assert contents(loaded) == contents(saved)
    assert [record.levelname for record in log.records if record.levelno > logging.INFO] == [
        "WARNING"
    ]


def test_lmcache_may_start_before_the_server(start, server, l1):
    server.stop()
    driver, saved = start(lookup_timeout=1), l1.random(1, SMALL)
    assert driver.lookup(keys_of([1]), SMALL) == []
    server.start()
    wait_until(lambda: driver.store(keys_of([1]), saved).is_successful(), "a store succeeds")


def test_a_task_that_raises_still_ends(start, l1, log):
    driver = start()
    assert driver.await_lookup(driver.adapter.submit_lookup_and_lock_task(keys_of([1]), {})) == []
    assert not driver.store(keys_of([1, 2]), l1.random(1, SMALL)).is_successful()
    wait_until(lambda: log.text.count("failed unexpectedly") == 2, "both are logged")


@pytest.mark.parametrize("transport", ["unix", "tcp"])
def test_a_chunk_that_lmcache_frees_during_its_store_is_not_stored(start, server, l1, transport):
    driver, saved = start(server.address(transport)), l1.random(2, SMALL)
    server.freeze()
    store = driver.adapter.submit_store_task(keys_of([0, 1]), saved)
    l1.allocator.free(saved[1])
    (other,) = l1.random(1, SMALL)
    assert other.data_ptr == saved[1].data_ptr
    server.thaw()

    assert not driver.await_store(store).is_successful()
    assert driver.lookup(keys_of([0, 1]), SMALL) == []
    assert driver.store(keys_of([0]), saved[:1]).is_successful()


@pytest.mark.parametrize("has_begun", [False, True])
def test_a_load_never_writes_to_a_chunk_that_lmcache_has_freed(start, l1, has_begun):
    driver, keys, others = start(), keys_of([1]), []
    assert driver.store(keys, l1.random(1, SMALL)).is_successful()
    loaded, cache = l1.allocate(1, SMALL), driver.adapter._store.cache

    def clear_and_reuse():
        l1.allocator.batched_free(loaded.copy())
        others.extend(l1.allocate(1, SMALL))
        others[0].raw_data.zero_()

    def get_keys(*arguments, **keywords):
        clearing.start()
        clearing.join(0.2)
        return type(cache).get_keys(cache, *arguments, **keywords)

    clearing = threading.Thread(target=clear_and_reuse)
    if has_begun:
        cache.get_keys = get_keys
    else:
        clearing.start()
        clearing.join()
    found = driver.load(keys, loaded)
    clearing.join()
    assert others[0].data_ptr == loaded[0].data_ptr
    assert not others[0].raw_data.any()
    assert found == [0] * has_begun


def test_tasks_that_waited_behind_others_keep_their_deadline(start, server, log):
    driver = start(lookup_timeout=0.2)
    log.set_level(logging.DEBUG, "cairnkv.lmcache")
    server.freeze()
    tasks = [
        driver.adapter.submit_lookup_and_lock_task(keys_of([1]), {0: SMALL}) for _ in range(40)
    ]
    for task in tasks:
        query = functools.partial(driver.adapter.query_lookup_and_lock_result, task)
        wait_until(lambda query=query: query() is not None, "the lookup has ended")
    server.thaw()
    assert "earlier tasks have taken up this one's time" in log.text


def test_closing_finishes_the_stores_and_frees_everything(server, l1):
    def resources():
        with os.scandir("/proc/self/fd") as files:
            return sorted(os.readlink(file) for file in files), threading.active_count()

    before = resources()
    driver = Driver(cairn_spec(server.address("unix")), l1)
    for chunk in range(20):
        driver.adapter.submit_store_task(keys_of([chunk]), l1.random(1, ONE_MIB))
    driver.close()
    assert resources() == before
    with cairnkv.connect(server.address("unix"), PATIENCE_S) as client:
        assert client.status()["objects"] == 20


def test_a_delete_removes_its_keys_or_says_why_not(start, l1):
    driver = start()
    assert driver.store(keys_of([0, 1]), l1.random(2, SMALL)).is_successful()
    with pytest.raises(cairnkv.Error, match="cairnctl purge"):
        start().adapter.delete(keys_of([0]))
    driver.adapter.delete(keys_of([0, 2]))
    assert driver.lookup(keys_of([0, 1]), SMALL) == [1]


def test_a_cluster_that_loses_a_member_loses_only_its_chunks(start, l1):
    with Fleet() as fleet:
        members = fleet.members(2)
        driver, keys = start(list_of(members)), keys_of(range(32))
        saved, loaded = l1.random(32, SMALL), l1.allocate(32, SMALL)
        assert driver.store(keys, saved).is_successful()
        assert len(driver.lookup(keys, SMALL)) == 32
        kept = fleet.connect(members[0].reachable_address()).status()["objects"]
        members[1].kill()

        found = driver.lookup(keys, SMALL)
        assert 0 < len(found) == kept < 32
        assert driver.load(keys, loaded) == found
        assert contents(loaded[i] for i in found) == contents(saved[i] for i in found)


def test_a_secret_decides_the_tenant(start, l1, tmp_path):
    secrets = {"chat": "c" * 32, "code": "d" * 32}
    files = {f"{tenant}.secret": secret for tenant, secret in secrets.items()}
    files["auth.ini"] = "".join(
        f"[secret {tenant}]\nsecret = {secret}\nrole = write\ntenant = {tenant}\n"
        for tenant, secret in secrets.items()
    )
    for name, text in files.items():
        (tmp_path / name).touch(0o600)
        (tmp_path / name).write_text(text)

    with contextlib.closing(Server(f"--auth-file={tmp_path}/auth.ini")) as guarded:
        address = guarded.start().address("tcp")
        chat, code = (start(address, secret_file=f"{tmp_path}/{one}.secret") for one in secrets)
        assert chat.store(keys_of([1]), l1.random(1, SMALL)).is_successful()
        assert chat.lookup(keys_of([1]), SMALL) == [0]
        assert code.lookup(keys_of([1]), SMALL) == start(address).lookup(keys_of([1]), SMALL) == []
