"""Whatever fails, a request is answered from right bytes. Only its hit is lost."""

import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from engines import prompt
from servers import wait_until

TOKENS, HIT = prompt(4700), 4608
PATIENT = {"lookup_timeout": 600, "transfer_timeout": 600}


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_an_engine_starts_and_serves_without_its_server(start_engine, server, log, fault):
    getattr(server, fault)()
    engine = start_engine(ranks=2, options={"lookup_timeout": 1, "transfer_timeout": 0.5})
    assert "server cannot be used" in log.text
    assert engine.run(TOKENS) == 0
    assert "A lookup failed in Cairn" in log.text
    server.start() if fault == "kill" else server.thaw()
    engine.run_until_hit(TOKENS, HIT)


def test_no_step_waits_for_a_frozen_server(start_engine, server):
    """With these timeouts a step that waited would outlast the test's patience."""
    engine = start_engine(options=PATIENT)
    engine.run(TOKENS)
    engine.forget()
    loading, saving = engine.add(TOKENS), engine.add(prompt(2000, seed=1), max_tokens=20)
    seen = set()

    def freeze_at_first_job(step):
        metadata = step.kv_connector_metadata
        if (metadata.loads or metadata.saves) and not seen:
            server.freeze()
        seen.update(job.request_id for job in metadata.loads + metadata.saves)

    engine.executor.on_step = freeze_at_first_job
    for request in (loading, saving):  # so that both lookups have ended before the first job
        ask = engine.scheduler.connector.get_num_new_matched_tokens
        request = engine.scheduler.requests[request]
        wait_until(lambda: ask(request, 0)[0] is not None, "it is looked up")  # noqa: B023
    engine.step_until(lambda: engine.has_answered(saving), "the request is answered")
    assert seen == {loading, saving}
    looking_up = engine.add(prompt(2000, seed=2))
    engine.step()
    server.thaw()
    engine.drain()
    assert engine.resumed_at(loading) in (0, HIT)
    assert engine.resumed_at(saving) == engine.resumed_at(looking_up) == 0


def test_a_disk_that_hangs_costs_only_the_hits_on_it(start_engine, server, client, tmp_path):
    double, gate = tmp_path / "disk_double.so", tmp_path / "gate"
    source = Path(__file__).parents[1] / "support" / "disk_double.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", double, source], check=True)
    engine = start_engine(options={"transfer_timeout": 2})
    engine.run(TOKENS)
    client.open(engine.layout()).flush()
    server.environment |= {"LD_PRELOAD": str(double), "DISK_DOUBLE_GATE": str(gate)}
    server.options.append("--disk-io=threads")  # io_uring would go past the double
    server.crash_and_restart()
    engine.run_until_hit(prompt(1100, seed=1), 1024)
    gate.touch()
    try:
        engine.forget()
        assert engine.run(TOKENS) == 0
        engine.run_until_hit(prompt(4700, seed=2), HIT)
        assert client.status()["unwritten_objects"] > 0
    finally:
        gate.unlink()
    engine.run_until_hit(TOKENS, HIT)


def before_first_load(engine, action):
    def on_step(step):
        metadata = step.kv_connector_metadata
        if getattr(metadata, "metadata", [metadata])[-1].loads:  # also within a MultiConnector
            engine.executor.on_step = lambda step: None
            action()

    engine.executor.on_step = on_step


def test_a_server_that_dies_after_the_lookup_costs_a_miss(start_engine, server):
    engine = start_engine(ranks=2)
    engine.run(TOKENS)
    engine.forget()
    before_first_load(engine, server.kill)
    assert engine.run(TOKENS) == 0
    server.start()
    engine.run_until_hit(TOKENS, HIT)


def test_an_object_that_one_rank_misses_is_computed_and_stored_again(start_engine, client):
    engine = start_engine(ranks=2)
    engine.run(TOKENS)
    engine.forget()
    cache = client.open(engine.layout())
    lost = next(info for info in cache.keys() if (info.shard, info.end_token) == (1, 1024))
    before_first_load(engine, lambda: cache.delete([lost.key]))
    assert engine.run(TOKENS) == 0
    engine.forget()
    assert engine.run(TOKENS) == HIT


def test_a_save_for_a_request_without_blocks_is_skipped(start_engine, client):
    engine = start_engine(arguments={"max_num_batched_tokens": 1024, "async_scheduling": False})
    preempted, aborted = engine.add(prompt(8300)), engine.add(prompt(8300, seed=1))
    engine.step_until(lambda: engine.scheduler.requests[preempted].num_computed_tokens, "it runs")
    engine.scheduler.finish_requests(aborted, engine.ABORTED)
    engine.scheduler._preempt_request(engine.scheduler.running.pop(0), 0)
    assert not any(engine.scheduler.kv_cache_manager.get_block_ids(preempted))
    offers = {request: [(0, 5, 1024)] for request in (preempted, aborted, "unknown")}
    step = SimpleNamespace(
        has_sync_kv_loads=False,
        scheduled_new_reqs=[],
        scheduled_cached_reqs=None,
        scheduled_encoder_inputs={},
        num_scheduled_tokens=dict.fromkeys(offers, 1024),
        kv_connector_block_state=SimpleNamespace(boundary_state_offloads=offers),
    )
    assert engine.scheduler.connector.build_connector_meta(step).saves == []
    engine.drain()
    assert engine.resumed_at(preempted) in (0, 1024)
    engine.forget()
    assert engine.run(prompt(8300)) == 8192


@pytest.mark.parametrize("kind", ["recurrent", "attention"])
@pytest.mark.parametrize("has_local_hit", [False, True])
def test_a_later_put_completes_a_boundary(start_engine, client, kind, has_local_hit):
    engine = start_engine(ranks=2)
    group = [group["kind"] for group in engine.layout()["groups"]].index(kind)
    # The server refuses one rank's object, since it no longer ends at a boundary.
    engine.executor.children[1].send("spoil_save", group, HIT)
    engine.executor.children[1].receive()
    assert engine.run(TOKENS) == 0
    cache = client.open(engine.layout())
    stored = {(info.group, info.shard) for info in cache.keys() if info.end_token == HIT}
    assert {(g, shard) for g in range(4) for shard in range(2)} - stored == {(group, 1)}

    if not has_local_hit:
        engine.forget()
    assert engine.run(TOKENS) == (HIT if has_local_hit else 4096)
    engine.forget()
    assert engine.run(TOKENS) == HIT
