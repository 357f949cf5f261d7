"""The connectors with a cluster's address: a real etcd and three servers."""

import contextlib

import engines
import models
import pytest
import test_encoder
from clusters import Fleet
from engines import prompt
from test_handoff import HIT, PATIENT, TO_DECODE, TOKENS, prefill


class Cluster(Fleet):
    def __init__(self, checkpoint):
        super().__init__()
        self.checkpoint = checkpoint

    def start(self):
        self.url = self.etcd().url()
        self.servers = self.members(3, f"--join={self.url}", ram="256MiB")
        self.client = self.connect(self.url)
        return self

    def engine(self, **fields):
        setup = models.Setup(self.checkpoint, self.url, **{"options": PATIENT, **fields})
        return self.enter_context(contextlib.closing(engines.Engine(setup)))


@pytest.fixture
def cluster(checkpoint):
    with Cluster(checkpoint) as fleet:
        yield fleet.start()


def test_prompts_of_two_ranks_spread_and_a_dead_server_costs_only_its_own(cluster):
    engine = cluster.engine(ranks=2)
    prompts = [prompt(512) + prompt(1100, seed) for seed in range(1, 13)]
    for tokens in prompts:
        engine.run(tokens)
    engine.forget()
    assert [engine.run(tokens) for tokens in prompts] == [1536] * len(prompts)
    cluster.servers[0].kill()
    engine.forget()
    assert 0 < [engine.run(tokens) for tokens in prompts].count(1536) < len(prompts)


def test_a_decode_engine_waits_on_every_server_for_its_prefill(cluster):
    producer = cluster.engine(role="kv_producer", ranks=2)
    consumer = cluster.engine(role="kv_consumer", ranks=2)
    request = consumer.add(TOKENS, TO_DECODE)
    consumer.step_until(lambda: cluster.client.status()["waiters"] == 3, "it waits in the servers")
    prefill(producer)
    consumer.drain()
    assert consumer.resumed_at(request) == HIT


def test_an_encoders_outputs_reach_their_consumer(cluster):
    test_encoder.run(cluster.engine(role=None, encoder_role="ec_producer"))
    test_encoder.run(cluster.engine(role=None, encoder_role="ec_consumer"))
    counters = cluster.client.status()["counters"]
    assert counters["get_bytes"] == counters["put_bytes"] > 0
