"""An encoder engine hands a multimodal item's output to its consumer, as a blob."""

import pytest
import torch
from engines import prompt
from servers import wait_until
from vllm.multimodal.inputs import MultiModalFeatureSpec, MultiModalKwargsItem, PlaceholderRange
from workers import encoder_output

PATIENT = {"handoff_timeout": 600, "lookup_timeout": 600}
ITEMS = {"cat": 200, "dog": 333}


def add(engine, items=ITEMS, seed=0, **fields):
    features = [
        MultiModalFeatureSpec(
            data=MultiModalKwargsItem.dummy(),
            modality="image",
            identifier=identifier,
            mm_position=PlaceholderRange(offset=10 + 400 * number, length=rows),
        )
        for number, (identifier, rows) in enumerate(items.items())
    ]
    return engine.add(prompt(900, seed), mm_features=features, **fields)


def run(engine, items=ITEMS, seed=0, **fields):
    """Every rank must end with each item's exact output, however it came by it."""
    request = add(engine, items, seed, **fields)
    engine.drain()
    engine.resumptions(request)
    for outputs in engine.read("encoder_outputs"):
        for identifier, rows in items.items():
            assert outputs[identifier].dtype == torch.bfloat16
            assert torch.equal(outputs[identifier], encoder_output(identifier, rows))


@pytest.fixture
def start(start_engine):
    def start_one(role, options=PATIENT, ranks=1):
        return start_engine(role=None, encoder_role=role, options=options, ranks=ranks)

    return start_one


def fetches(engine):
    return engine.scheduler.ec_connector._fetches


def test_a_consumer_waits_and_each_blob_moves_once(start, expect):
    producer, consumer = start("ec_producer", ranks=2), start("ec_consumer", ranks=2)
    add(consumer, seed=1)
    add(consumer, seed=2)
    for _ in range(20):  # vLLM asks the connector again on each
        consumer.step()
    expect(waiters=2)
    assert consumer.read("resumptions") == [{}, {}]
    run(producer)
    run(consumer)
    assert producer.read("encoded") == [list(ITEMS)] * 2
    assert consumer.read("encoded") == [[], []]
    expect(puts=2, gets=2, waiters=0)
    assert fetches(consumer) == {}


def test_packed_outputs_take_less_room_and_a_lost_piece_costs_an_encoding(
    start, client, expect, monkeypatch
):
    monkeypatch.setattr("cairnkv.vllm._encoder_objects.PIECE_BYTES", 16384)
    items, packs = {"cat": 256, "dog": 333}, {**PATIENT, "pack": True}  # 128 rows fill a piece
    run(start("ec_producer", packs), items)
    expect(objects=6)
    consumer = start("ec_consumer", packs, ranks=2)
    run(consumer, items)
    assert consumer.read("encoded") == [[], []]

    cache = client.open(client.layouts()[0]["layout"])
    pieces = [info for info in cache.keys() if info.key[0] == 1]
    assert [0 < info.packed_bytes < 0.8 * info.bytes for info in pieces] == [True] * 4
    assert cache.delete([pieces[0].key]).ok
    both = start("ec_both", packs)
    run(both, items)
    assert len(both.read("encoded")[0]) == 1


def test_a_blob_that_comes_after_a_cancel_revives_nothing(start, client, expect):
    producer, consumer = start("ec_producer"), start("ec_consumer")
    request = add(consumer)
    consumer.step_until(lambda: client.status()["waiters"] == 2, "it waits in the server")
    consumer.scheduler.finish_requests(request, consumer.ABORTED)
    expect(waiters=0)
    run(producer)
    expect(objects=2)
    consumer.drain()
    assert (consumer.read("encoder_outputs"), fetches(consumer)) == ([{}], {})
    expect(gets=0)
    run(consumer)
    assert consumer.read("encoded") == [[]]


def test_a_cancel_leaves_another_requests_wait_alone(start, client):
    producer, consumer = start("ec_producer"), start("ec_consumer")
    cancelled, _ = add(consumer, seed=1), add(consumer, seed=2)
    consumer.step_until(lambda: client.status()["waiters"] == 2, "it waits in the server")
    consumer.scheduler.finish_requests(cancelled, consumer.ABORTED)
    run(producer)
    run(consumer)
    assert consumer.read("encoded") == [[]]


def test_a_blob_that_comes_after_the_timeout_is_ignored(start, log, expect):
    producer = start("ec_producer")
    consumer = start("ec_consumer", {**PATIENT, "handoff_timeout": 0.2})
    run(consumer)
    assert consumer.read("encoded") == [list(ITEMS)]
    assert "gave up waiting for the encoder's output for cat" in log.text
    run(producer)
    expect(objects=2, waiters=0)
    run(consumer, seed=1)
    expect(gets=0)
    assert fetches(consumer) == {}


def test_blobs_survive_a_restart_and_a_dead_server_costs_an_encoding(start, server, client, expect):
    first = start("ec_both")
    run(first)
    expect(objects=2)
    client.open(client.layouts()[0]["layout"]).flush()
    server.kill()
    second = start("ec_both")
    run(second, {"bird": 50})
    assert second.read("encoded") == [["bird"]]
    server.start()
    third = start("ec_both")
    run(third)
    assert third.read("encoded") == [[]]


def test_a_producer_stores_again_what_the_server_has_lost(start, client, expect):
    producer = start("ec_producer")
    run(producer)
    expect(objects=2)
    assert client.open(client.layouts()[0]["layout"]).purge() == 2

    def is_stored_again():
        run(producer, seed=1)
        return client.status()["objects"] == 2

    wait_until(is_stored_again, "the blobs are back")
    assert producer.read("encoded") == [list(ITEMS)]


def test_an_output_is_purged_with_the_salt_of_the_request_that_stored_it(start, client, expect):
    producer = start("ec_producer")
    run(producer, {"cat": 200}, cache_salt="ann")
    run(producer, {"dog": 333}, seed=1)
    expect(objects=2)
    (found,) = client.purge_salts(["ann"])
    assert (found["objects"], found["untagged_objects"]) == (1, 1)

    def is_stored_again():  # from vLLM's own cache
        run(producer, {"cat": 200}, seed=2, cache_salt="bob")
        return client.status()["objects"] == 2

    wait_until(is_stored_again, "the blob is back")
    assert client.purge_salts(["bob"])[0]["objects"] == 1


def test_a_blob_of_another_length_is_not_used(start, client, log):
    run(start("ec_producer"), {"cat": 200})
    consumer = start("ec_consumer")
    run(consumer, {"cat": 100})
    assert consumer.read("encoded") == [["cat"]]
    assert "the blob has 200 rows" in log.text
