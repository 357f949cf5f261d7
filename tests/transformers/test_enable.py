"""enable() puts the cache behind the model's own generate, and disable() takes it away."""

import atexit
import copy
import functools
import inspect
import os
import pickle
import signal
import threading

import pytest
import torch
import transformers
from cairnkv.transformers import UnsupportedModelError, disable, enable
from models import ROUNDING, SIZES, build, distance, logits, prompt, restoring, watching_embeddings
from test_fork import run_in_child

TOKENS = prompt(50)


@pytest.fixture
def server(ram_server):
    return ram_server


def test_generate_uses_the_cache_until_it_is_disabled(open_prefixes):
    model, other = build("qwen3_5_text"), build("qwen3_5_text")
    expected, attributes = logits(model, TOKENS), set(vars(model))
    prefixes = open_prefixes(model, enabled=True)
    assert inspect.signature(model.generate) == inspect.signature(other.generate)
    for generator, options, tokens in [
        (model, {}, 0),
        (model, {}, 48),
        (prefixes, {}, 48),
        (other, {}, 0),
        (model, {"salt": "ann"}, 0),
        (model, {"salt": "ann"}, 48),
    ]:
        result, restored = restoring(
            prefixes, functools.partial(logits, generator, TOKENS, **options)
        )
        assert distance(result, expected) < ROUNDING
        assert restored == tokens
    assert open_prefixes(model).cache.fingerprint == prefixes.cache.fingerprint

    for _ in range(2):
        disable(model)
        assert set(vars(model)) == attributes
    assert restoring(prefixes, lambda: logits(model, TOKENS))[1] == 0
    assert prefixes.counts.bypassed_calls == 0


def test_arguments_may_be_given_in_any_way_that_generate_takes(open_prefixes):
    model, options = build("llama"), transformers.GenerationConfig(max_new_tokens=3)
    expected = model.generate(TOKENS, options)
    prefixes = open_prefixes(model, enabled=True)
    prefixes.prefill(TOKENS)
    for given, named, tokens in [
        ((TOKENS, options), {}, 48),
        ((TOKENS, options, None, None, None), {}, 0),
        ((), {"inputs": TOKENS, "generation_config": options, "synced_gpus": False}, 48),
        ((None, options), {"input_ids": TOKENS.int(), "attention_mask": None}, 48),
    ]:
        result, restored = restoring(prefixes, functools.partial(model.generate, *given, **named))
        assert (result.tolist(), restored) == (expected.tolist(), tokens)


def test_a_call_that_the_cache_cannot_serve_runs_without_it(open_prefixes):
    model, plain = build("llama", bos_token_id=1), build("llama", bos_token_id=1)
    larger = build("llama", seed=1)
    prefixes = open_prefixes(model, enabled=True)
    calls = [
        lambda one: one.generate(max_new_tokens=3),
        lambda one: one.generate(TOKENS, max_new_tokens=3, assistant_model=larger),
        lambda one: larger.generate(TOKENS, max_new_tokens=3, assistant_model=one),
        lambda one: one.train().generate(TOKENS, max_new_tokens=3),
    ]
    for call in calls:
        before = prefixes.counts.bypassed_calls
        assert torch.equal(call(model), call(plain))
        assert prefixes.counts.bypassed_calls > before
    assert prefixes.counts.prompt_tokens == 0
    model.eval()
    for named in [{"inputs": TOKENS.tolist()}, {"inputs": TOKENS, "input_ids": TOKENS}]:
        with pytest.raises((AttributeError, ValueError)) as expected:
            plain.generate(**named, max_new_tokens=1)
        with pytest.raises(expected.type) as raised:
            model.generate(**named, max_new_tokens=1)
        assert str(raised.value) == str(expected.value)


def test_enabling_again_caches_a_changed_model_and_closing_the_old_cache_keeps_it(open_prefixes):
    model = build("llama")
    first = open_prefixes(model, enabled=True)
    logits(model, TOKENS)
    model.load_state_dict(build("llama", seed=1).state_dict())
    second = open_prefixes(model, enabled=True)
    first.close()
    assert [restoring(second, lambda: logits(model, TOKENS))[1] for _ in range(2)] == [0, 48]
    second.close()
    assert "generate" not in vars(model)


def test_a_refused_model_is_left_as_it_was(open_prefixes):
    model = build("rwkv")
    with pytest.raises(UnsupportedModelError):
        open_prefixes(model, enabled=True)
    assert "generate" not in vars(model)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))])
def test_a_copy_of_the_model_generates_with_its_own_weights(open_prefixes, duplicate):
    model, other = build("llama"), build("llama", seed=1)
    prefixes = open_prefixes(model, enabled=True)
    copied = duplicate(model)
    copied.load_state_dict(other.state_dict())
    assert torch.equal(logits(copied, TOKENS), logits(other, TOKENS))
    assert prefixes.counts.prompt_tokens == prefixes.counts.bypassed_calls == 0


def test_a_programs_own_wrapper_around_generate_runs_once_and_stays(open_prefixes):
    model, calls = build("llama"), []
    expected = logits(model, TOKENS)
    prefixes = open_prefixes(model, enabled=True)
    inner = model.generate
    model.generate = functools.wraps(inner)(lambda *a, **k: calls.append(1) or inner(*a, **k))
    assert torch.equal(logits(model, TOKENS), expected)
    disable(model)
    assert torch.equal(logits(model, TOKENS), expected)
    assert (len(calls), prefixes.counts.bypassed_calls) == (2, 1)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_end_of_the_program_waits_for_the_saves(server, open_prefixes):
    model, pid = build("llama"), server.process.pid

    def program():
        atexit._clear()  # the parent's handlers
        prefixes = enable(model, server.address("unix"), **SIZES)
        with watching_embeddings(lambda _: os.kill(pid, signal.SIGSTOP)):
            logits(model, TOKENS)
        assert prefixes.counts.saved_bytes == 0
        threading.Timer(0.2, os.kill, [pid, signal.SIGCONT]).start()
        atexit._run_exitfuncs()
        assert prefixes.counts.saved_bytes > 0

    run_in_child(program)
    prefixes = open_prefixes(model)
    assert restoring(prefixes, lambda: logits(prefixes, TOKENS))[1] == 48
