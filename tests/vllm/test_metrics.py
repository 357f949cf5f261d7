"""What the connectors tell the operator, in vLLM's metrics and its log."""

import pytest
import test_encoder
from servers import wait_until
from test_faults import HIT, TOKENS, before_first_load


def test_hits_bytes_and_times_are_those_that_the_server_saw(start_engine, client):
    engine = start_engine(ranks=2)
    assert "connected" not in engine.metrics()
    engine.run(TOKENS)
    engine.forget()
    engine.run(TOKENS)
    metrics, counters = engine.metrics(), client.status()["counters"]
    expected = {
        "lookups_total hit": 1,
        "lookups_total miss": 1,
        "loaded_tokens_total": HIT,
        "bytes_total load": counters["get_bytes"],
        "bytes_total save": counters["put_bytes"],
        "duration_seconds_count lookup": 2,
        "duration_seconds_count load": 2,
        "failures_total load": 0,
        "connected": 1,
    }
    assert {name: metrics[name] for name in expected} == expected
    assert all(metrics[f"duration_seconds_sum {what}"] > 0 for what in ("lookup", "load", "save"))


def test_failures_and_the_connection_follow_an_outage(start_engine, server):
    engine = start_engine()
    engine.run(TOKENS)
    engine.forget()
    before_first_load(engine, server.kill)
    engine.run(TOKENS)
    engine.run(TOKENS)
    metrics = engine.metrics()
    assert (metrics["failures_total load"], metrics["failures_total lookup"]) == (1, 1)
    assert metrics["failures_total save"] > 0
    assert (metrics["loaded_tokens_total"], metrics["connected"]) == (0, 0)
    server.start()
    engine.run_until_hit(TOKENS, HIT)
    assert engine.metrics()["connected"] == 1


def test_the_encoder_connector_has_its_own(start_engine, client, expect, log):
    producer, consumer = (
        start_engine(role=None, encoder_role=role, options=test_encoder.PATIENT)
        for role in ("ec_producer", "ec_consumer")
    )
    test_encoder.run(producer)
    test_encoder.run(consumer)
    metrics = consumer.metrics()
    assert metrics["encoder_lookups_total hit"] == 2
    assert metrics["encoder_bytes_total load"] == client.status()["counters"]["get_bytes"]
    assert producer.metrics()["encoder_bytes_total save"] > 0
    assert "data path is mapped" in log.text
    assert paths(producer)


def paths(engine):
    return [line for lines in engine.read("logged") for line in lines if "data path is" in line]


def test_each_rank_logs_its_data_path_and_why_at_the_start(start_engine):
    assert ["is mapped: " in line for line in paths(start_engine(ranks=2))] == [True, True]
    (line,) = paths(start_engine(transport="tcp"))
    assert "is stream: " in line
    assert "payloads go over the socket: " in line


def test_without_a_server_the_path_is_logged_once_it_is_there(start_engine, server):
    server.kill()
    engine = start_engine()
    engine.run(TOKENS)
    assert paths(engine) == []
    server.start()
    engine.run_until_hit(TOKENS, HIT)
    assert len(paths(engine)) == 1


def test_a_load_that_ends_during_a_step_is_reported_with_that_step(start_engine, server):
    engine = start_engine(arguments={"async_scheduling": False})
    if not engine.read("can_poll")[0]:
        pytest.skip("this release of vLLM asks for finished transfers only at each step")
    engine.run(TOKENS)
    engine.forget()
    reported = []

    def freeze():
        server.freeze()
        engine.executor.collective_rpc("poll_after_thawing", args=(server.process.pid,))
        engine.executor.on_outputs = lambda outputs: reported.append(outputs[0])

    before_first_load(engine, freeze)
    request = engine.add(TOKENS)
    wait_until(lambda: reported or engine.step(), "the load's step has run")
    assert reported[0].kv_connector_output.finished_recving == {request}
    engine.drain()
    assert engine.resumed_at(request) == HIT
