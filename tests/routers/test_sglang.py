"""Whole SGLang engines on the CPU publish to Dynamo's indexer."""

import contextlib
import json
import random

import cairnkv
import pytest
from clusters import free_port
from engines import VOCABULARY, answer, run_engine, write_hybrid
from routers import Dynamo
from servers import wait_until

PROMPT = random.Random(0).choices(range(10, VOCABULARY), k=500)


def objects_at(server, end_token):
    """The keys that end there, by the kind of their group and their shard."""
    with cairnkv.connect(server.address("unix")) as client:
        cache = client.open(client.layouts()[0]["layout"])
        return {
            (cache.layout["groups"][info.group]["kind"], info.shard): info.key
            for info in cache.keys()
            if info.end_token == end_token
        }


def delete(server, key):
    with cairnkv.connect(server.address("unix")) as client:
        assert client.open(client.layouts()[0]["layout"]).delete([key]).ok


@pytest.mark.parametrize("tp_size", [1, 2])
def test_dynamo_credits_what_the_server_can_resume(server, tmp_path, tp_size):
    port = free_port()

    def expect(tokens, **identity):
        def is_so():
            on_gpu, stored = (dynamo.credit(PROMPT, tier, **identity) for tier in ("gpu", "disk"))
            return (on_gpu, stored) == ([0], [tokens])

        wait_until(is_so, f"Dynamo credits {tokens} tokens, and only to Cairn", 60)

    def save(engine, tokens, **request):
        """The engine keeps a snapshot where a request ends. A flush leaves only Cairn's."""
        cached, _, _ = answer(engine, PROMPT[:tokens], new_tokens=1, **request)
        wait_until(lambda: len(objects_at(server, tokens)) == 2 * tp_size, "it is saved", 60)
        wait_until(lambda: engine.flush_cache().success, "the engine's cache is empty", 60)
        return cached

    def await_subscriber(engine):
        """ZeroMQ drops what is published before Dynamo has connected, which may take seconds."""
        probes = []

        def is_heard():
            probes.append([len(probes) + 10, 1, 2])
            answer(engine, probes[-1], new_tokens=1, cache_salt="probe")
            return any(dynamo.credit(one, "gpu", cache_salt="probe") != [0] for one in probes)

        wait_until(is_heard, "Dynamo has subscribed", 60)

    def first_run(engine):
        await_subscriber(engine)
        save(engine, 100, cache_salt="pepper")
        expect(100, cache_salt="pepper")
        expect(0)
        expect(0, cache_salt="other")
        save(engine, 300)
        expect(300)
        save(engine, 400)
        expect(400)
        # With two ranks, this is not the shard of the rank that publishes.
        delete(server, objects_at(server, 400)["recurrent", tp_size - 1])
        expect(300)

    def second_run(engine):
        """A new engine knows the first 300 tokens only because it has loaded them."""
        await_subscriber(engine)
        assert save(engine, 401) == 300
        expect(401)

    model = write_hybrid(tmp_path / "model")
    events = json.dumps({"publisher": "zmq", "endpoint": f"tcp://*:{port}"})
    for script in (first_run, second_run) if tp_size == 1 else (first_run,):
        with contextlib.closing(Dynamo(tmp_path, [f"tcp://127.0.0.1:{port}"], 1)) as dynamo:
            dynamo.await_ready()
            run_engine(model, server, script, tp_size=tp_size, kv_events_config=events)
