"""vLLM's real scheduler and LMCache's connector and server, over the worker doubles of tests/vllm.
Each worker compares every byte that a request resumes from with what its present weights give."""

import contextlib

import engines
import models
import pytest
import torch
from adapters import adapter_in, with_adapters, write_adapter
from cairnkv.vllm import lmcache as _  # noqa: F401  # once, and not in each worker
from deployment import LMCacheServer
from drivers import cairn_spec
from engines import prompt
from servers import Server, Tool

CHUNK = models.BLOCK
HIT = 4 * CHUNK
FIRST, SECOND, THIRD = (prompt(HIT + 9, seed) for seed in range(3))


class Engine(engines.Engine):
    def check_connector_is_idle(self):
        assert self.scheduler.connector.request_trackers == {}


@pytest.fixture(scope="module")
def server():
    with contextlib.closing(Server(ram="256MiB", disk="1GiB")) as started:
        yield started.start()


@pytest.fixture(scope="module")
def lmcache(server, tmp_path_factory):
    log = tmp_path_factory.mktemp("lmcache") / "log"
    with contextlib.closing(LMCacheServer(cairn_spec(server.address("unix")), log, CHUNK)) as made:
        yield made.start()


@pytest.fixture
def start(lmcache, client, tmp_path):
    """Starts an engine in place of the last one. Each test begins with empty caches."""
    lmcache.empty_l1()
    for known in client.layouts():
        client.open(known["layout"]).purge()
    with contextlib.ExitStack() as running:

        def start_engine(weights=b"first", connector="CairnLMCacheConnector", options={}, **fields):  # noqa: B006
            running.close()  # a worker that is forked beside a client of LMCache's would hang
            own = {"server": None, "snapshot_tokens": None, "lmcache.mp.server_urls": lmcache.url}
            fields["arguments"] = {"max_num_batched_tokens": CHUNK} | fields.get("arguments", {})
            checkpoint = models.write_checkpoint(tmp_path / "model", weights)
            transfer = {"kv_connector": connector}
            setup = models.Setup(
                checkpoint, None, transfer=transfer, options=own | options, **fields
            )
            return running.enter_context(contextlib.closing(Engine(setup)))

        yield start_engine


@pytest.fixture
def from_cairn(lmcache):
    """How many tokens of the prompt the engine loads once only Cairn has any."""

    def run(engine, tokens, **fields):
        engine.forget()
        lmcache.empty_l1()
        return engine.run(tokens, **fields)

    return run


def test_every_byte_of_four_ranks_survives_a_restart_of_everything(start, server, lmcache):
    tokens = prompt(8192 + 9)
    assert start(ranks=4).run(tokens) == 0
    lmcache.empty_l1()
    lmcache.close()
    server.stop()
    server.start()
    lmcache.start()
    assert start(ranks=4).run(tokens) == 8192


def test_other_weights_at_the_same_path_share_nothing(start, from_cairn):
    assert start().run(FIRST) == 0
    assert start(b"second").run(FIRST) == 0
    assert from_cairn(start(), FIRST) == HIT


def test_a_weights_id_takes_the_place_of_the_digest(start, from_cairn):
    assert start().run(FIRST) == 0
    for name, hit in ("one", 0), ("two", 0), ("one", HIT):
        assert from_cairn(start(options={"cairn.weights_id": name}), FIRST) == hit


def test_an_engine_with_new_weights_neither_loads_nor_stores(start, from_cairn):
    engine = start()
    assert engine.run(FIRST) == engine.run(SECOND) == 0
    engine.forget()

    running = engine.add(THIRD)
    engine.step_until(lambda: engine.scheduler.requests[running].num_computed_tokens, "it runs")
    looked_up = engine.add(SECOND)
    engine.scheduler.connector.get_num_new_matched_tokens(engine.scheduler.requests[looked_up], 0)
    engine.executor.collective_rpc("reload_weights", args=(b"second",))
    engine.drain()
    assert engine.resumed_at(looked_up) == 0
    assert from_cairn(engine, FIRST) == engine.run(later := prompt(HIT + 9, 3)) == 0
    assert from_cairn(engine, later) == 0

    restarted = start()
    assert [from_cairn(restarted, one) for one in (FIRST, later)] == [HIT, 0]
    assert from_cairn(restarted, THIRD) < HIT


@pytest.mark.parametrize("field", ["lora_request", "prompt_embeds"])
def test_what_its_tokens_do_not_describe_is_not_cached(start, from_cairn, tmp_path, field):
    write_adapter(tmp_path / "style", b"first")
    values = {
        "lora_request": adapter_in(tmp_path / "style"),
        "prompt_embeds": torch.ones(HIT + 9, 64),
    }
    engine, fields = start(**with_adapters()), {field: values[field]}
    engine.executor.collective_rpc("add_lora", args=(values["lora_request"],))
    assert engine.run(FIRST) == 0
    assert from_cairn(engine, FIRST, **fields) == engine.run(SECOND, **fields) == 0
    assert from_cairn(engine, SECOND, **fields) == 0
    assert [from_cairn(engine, one) for one in (SECOND, FIRST)] == [0, HIT]


def test_streamed_input_is_not_cached(start, from_cairn):
    """LMCache's keys would not tell the media of its later parts apart."""
    engine = start()
    session = engine.add(FIRST, resumable=True)
    engine.step_until(lambda: engine.scheduler.num_waiting_for_streaming_input, "it has answered")
    engine.scheduler.finish_requests(session, engine.ABORTED)
    engine.drain()
    assert from_cairn(engine, FIRST) == 0


def test_salts_are_kept_apart_and_a_purge_finds_one(start, from_cairn, server):
    engine, salts = start(), [None, "alice", "bob/" + "b" * 200]  # LMCache itself refuses the last
    assert [engine.run(FIRST, cache_salt=salt) for salt in salts] == [0, 0, 0]
    assert [from_cairn(engine, FIRST, cache_salt=salt) for salt in salts] == [HIT] * 3
    Tool("cairnctl", server.address("unix")).text("purge", "--salt", salts[2], "--yes")
    assert [from_cairn(engine, FIRST, cache_salt=salt) for salt in salts] == [HIT, HIT, 0]


def test_lmcaches_own_connector_gets_nothing_from_cairn(start, from_cairn, lmcache, client):
    engine = start(connector="LMCacheMPConnector")
    assert engine.run(FIRST) == from_cairn(engine, FIRST) == 0
    assert client.status()["objects"] == 0
    assert '"kv_connector": "CairnLMCacheConnector"' in lmcache.log.read_text()


@pytest.mark.parametrize(
    ("fields", "cure"),
    [
        ({"arguments": {"weight_transfer_config": {}}}, "remove --weight-transfer-config"),
        ({"options": {"cairn.server": "unix:x"}}, "belong to the adapter"),
        ({"options": {"cairn.weights_id": ""}}, "'weights_id' must be text"),
    ],
)
def test_wrong_settings_are_refused_with_their_cure(start, fields, cure):
    with pytest.raises((RuntimeError, ValueError), match=cure):
        start(**fields)
