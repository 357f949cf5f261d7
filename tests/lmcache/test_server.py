"""The adapter in LMCache's real server, with LMCache's real client, as for an engine that has no
connector of Cairn's."""

import json
from contextlib import closing

import pytest
from deployment import CHUNK_TOKENS, CHUNKS, GROUPS, RANKS, TOKENS, EngineDouble, LMCacheServer
from drivers import cairn_spec
from servers import await_gauges, wait_until

OBJECTS = CHUNKS * RANKS * len(GROUPS)
# GPUs use the first way to reach LMCache's server, and other devices the second.
MODES = ["lmcache_driven", "engine_driven"]


@pytest.fixture
def lmcache(server, tmp_path):
    spec = cairn_spec(server.address("unix"), trust_engines=True, weights_id="rev-1", ranks="all")
    with closing(LMCacheServer(spec, tmp_path / "lmcache.log")) as started:
        yield started.start()


def l1_is_empty(lmcache):
    managers = json.loads(lmcache.http("/status"))["storage_manager"]["l1_managers"]
    return all(manager["total_object_count"] == 0 for manager in managers.values())


def test_every_byte_of_a_hybrid_survives_restarts_of_both_servers(server, client, lmcache):
    for mode in MODES:
        with closing(EngineDouble(lmcache, mode, model=mode)) as engine:
            assert engine.restore(salt="alice") == 0
            engine.compute_and_store(salt="alice")
    await_gauges(client, objects=OBJECTS * len(MODES))

    lmcache.close()
    server.stop()
    server.start()
    lmcache.start()

    for mode in MODES:
        with closing(EngineDouble(lmcache, mode, model=mode)) as engine:
            assert engine.restore(salt="bob") == engine.restore(salt="") == 0
            assert len(engine.wrong_layers(TOKENS)) == RANKS * 6, "the comparison sees a miss"
            for tokens in TOKENS, 11 * CHUNK_TOKENS:
                assert engine.restore(tokens, salt="alice") == tokens
                assert engine.wrong_layers(tokens) == []
    assert lmcache.metric("bytes", "load") > 0
    assert lmcache.metric("lookups", "miss") == 2 * len(MODES)
    await_gauges(client, holds=0)


def test_an_outage_costs_misses_and_a_reset_deletes_nothing(server, client, lmcache):
    with closing(EngineDouble(lmcache, MODES[0])) as engine:
        engine.compute_and_store()
        await_gauges(client, objects=OBJECTS)
        wait_until(lambda: engine.scheduler.reset_cache() and l1_is_empty(lmcache), "L1 is empty")

        for begin, end in (server.freeze, server.thaw), (server.stop, server.start):
            failures = lmcache.metric("failures", "lookup")
            begin()
            assert engine.restore() == 0
            assert lmcache.metric("failures", "lookup") == failures + 1
            assert "healthy" in lmcache.http("/healthcheck")
            end()
            wait_until(lambda: engine.restore() == TOKENS, "the prompt hits again")
            assert engine.wrong_layers(TOKENS) == []
