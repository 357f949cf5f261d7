"""Whole engines on the CPU."""

import json
import random

import pytest
from engines import VOCABULARY, answer, moved_pages, run_engine, watch_transfers, write_hybrid
from ranks import extra_config
from servers import wait_until
from sglang.srt.managers import io_struct

TOKENS = 8192
PROMPT = random.Random(0).choices(range(10, VOCABULARY), k=TOKENS + 1)


@pytest.fixture
def model(tmp_path):
    return write_hybrid(tmp_path / "model")


def store(engine, tokens, folder, pages):
    """The engine saves its state where a request ends, before the last token that it generates."""
    answer(engine, PROMPT[:tokens], new_tokens=1)
    wait_until(lambda: len(moved_pages(folder, "save")) >= pages, "the prompt is saved", 120)


@pytest.mark.parametrize(("tp_size", "tokens"), [(1, 512), (2, 512), (4, TOKENS)])
def test_a_hybrid_resumes_after_engine_and_server_restart(model, server, tmp_path, tp_size, tokens):
    def run(script, **watching):
        return run_engine(
            model, server, script, lambda: watch_transfers(tmp_path, **watching), tp_size
        )

    prompt, pages = PROMPT[: tokens + 1], tp_size * (tokens + 1)
    run(lambda engine: store(engine, tokens, tmp_path, pages))
    saved = moved_pages(tmp_path, "save")
    server.stop()
    server.start()

    # With another salt the same engine misses, and computes the whole prompt at once.
    warm, cold = run(lambda one: [answer(one, prompt), answer(one, prompt, cache_salt="other")])
    assert (warm[0], cold[0]) == (tokens, 0)
    assert len(saved) == pages
    assert moved_pages(tmp_path, "load") == saved
    assert warm[1] == cold[1]
    assert warm[2] == pytest.approx(cold[2], abs=0.05)  # SGLang keeps the state in 16 bits

    spoiled = run(lambda engine: answer(engine, prompt), spoil_state=True)
    assert spoiled[0] == tokens
    assert spoiled[1] != cold[1]


def test_weights_change_only_while_cairn_is_detached(model, server, tmp_path):
    other, prompt = str(write_hybrid(tmp_path / "other", seed=1)), PROMPT[:513]

    def script(engine):
        def control(name, **arguments):
            reply = getattr(engine.tokenizer_manager, name)(**arguments)
            return engine.loop.run_until_complete(reply)

        def attach(weights_id):
            config = json.dumps(extra_config(server, weights_id=weights_id))
            return control(
                "attach_hicache_storage",
                hicache_storage_backend="dynamic",
                hicache_storage_backend_extra_config_json=config,
            )

        def update(**options):
            request = io_struct.UpdateWeightFromDiskReqInput(model_path=other, **options)
            return control("update_weights_from_disk", obj=request)

        store(engine, 512, tmp_path, 513)
        wait_until(lambda: engine.flush_cache().success, "the engine is idle")
        assert "must not change" in update()[1]
        assert "must not change" in str(engine.begin_weight_update())
        scramble = io_struct.CheckWeightsReqInput(action="reset_tensors")
        assert "must not change" in str(control("check_weights", obj=scramble))
        before = answer(engine, prompt)

        wait_until(lambda: control("detach_hicache_storage").success, "Cairn is detached")
        assert update(flush_cache=False)[0]
        assert "/flush_cache" in attach("second").message
        assert engine.flush_cache().success
        assert 'a new "weights_id"' in attach("first").message
        assert attach("second").success
        return before, answer(engine, prompt)

    before, after = run_engine(model, server, script, lambda: watch_transfers(tmp_path))
    assert (before[0], after[0]) == (512, 0)
    assert before[1] != after[1]


def test_an_engine_answers_while_the_server_is_frozen_or_dead(model, server):
    def ask(engine):
        return answer(engine, PROMPT[:513])

    expected = run_engine(model, server, ask)
    server.freeze()
    assert run_engine(model, server, ask) == expected
    server.kill()
    assert run_engine(model, server, ask) == expected
