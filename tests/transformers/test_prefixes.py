"""What is restored and saved, and controls which show that a wrong state would be noticed."""

import logging
from concurrent.futures import ThreadPoolExecutor

import cairnkv
import models
import pytest
import torch
from cairnkv.transformers import PrefixCache
from clusters import Fleet
from models import BLOCK, ROUNDING, SNAPSHOT, build, distance, logits, prompt, watching_embeddings
from servers import PATIENCE_S, wait_until

HYBRID = "qwen3_5_text"
WRONG = 100 * ROUNDING


def restores(prefixes, model, tokens, **options):
    """How many tokens a call restores. Its logits must be those of the model alone."""
    before = prefixes.counts.restored_tokens
    assert distance(logits(prefixes, tokens, **options), logits(model, tokens)) < ROUNDING
    prefixes.wait()
    return prefixes.counts.restored_tokens - before


def branch(tokens, at, length, seed):
    return torch.cat([tokens[:, :at], prompt(length - at, seed)], dim=1)


def group_of(prefixes, kind):
    return [group["kind"] for group in prefixes.cache.layout["groups"]].index(kind)


def read(prefixes, tokens, group, end):
    content = bytearray(prefixes.cache.layout["groups"][group]["bytes"])
    assert prefixes.cache.get(prefixes.cache.chain(tokens[0]), [(group, 0, end, content)]).ok
    return content


def replace(prefixes, tokens, group, end, content):
    chain = prefixes.cache.chain(tokens[0])
    assert prefixes.cache.delete([(group, 0, end)], chain=chain).ok
    assert prefixes.cache.put(chain, [(group, 0, end, content)]).ok


@pytest.mark.parametrize("kind", models.RECURRENT)
def test_control_another_prompts_recurrent_state_moves_the_logits(open_prefixes, kind):
    prefixes = open_prefixes(build(kind))
    ours, other, end = prompt(150), prompt(150, seed=1), 144
    right = logits(prefixes, ours)
    layers = prefixes.prefill(other).layers
    prefixes.wait()
    group = group_of(prefixes, "recurrent")
    snapshot, foreign = read(prefixes, ours, group, end), read(prefixes, other, group, end)
    replace(prefixes, ours, group, end, snapshot)
    assert torch.equal(logits(prefixes, ours), right)

    # The convolution's state stays right, except in LFM2, which has no other.
    name = "conv_states" if kind == "lfm2" else "recurrent_states"
    for state in (getattr(layer, name, {}).get(0) for layer in layers):
        if state is not None:
            content = state.numpy().tobytes()
            start = foreign.index(content)
            snapshot[start : start + len(content)] = content
    replace(prefixes, ours, group, end, snapshot)
    # Two tokens on, since a convolution soon forgets.
    short = ours[:, : end + 2]
    moved = distance(logits(prefixes, short, 1), logits(build(kind), short, 1))
    assert moved > WRONG


@pytest.mark.parametrize("kind", ["gemma3_text", "gpt_oss", "mistral"])
def test_control_another_prompts_window_moves_the_logits(open_prefixes, kind):
    prefixes = open_prefixes(build(kind))
    ours, other = prompt(150), prompt(150, seed=1)
    right = logits(prefixes, ours, 1)
    prefixes.prefill(other)
    prefixes.wait()
    group = group_of(prefixes, "window")
    replace(prefixes, ours, group, 96, read(prefixes, other, group, 96))
    assert torch.equal(logits(prefixes, ours, 1), right), "that block is behind the window"
    replace(prefixes, ours, group, 128, read(prefixes, other, group, 128))
    assert distance(logits(prefixes, ours, 1), right) > WRONG


@pytest.mark.parametrize("kind", [HYBRID, "nemotron_h", "falcon_h1"])
def test_a_hybrid_resumes_at_snapshots_and_adds_one_where_prompts_part(open_prefixes, kind):
    model, first = build(kind), prompt(150)
    prefixes = open_prefixes(model)
    assert restores(prefixes, model, first) == 0
    assert restores(prefixes, model, branch(first, 150, 300, seed=1)) == 144
    assert restores(prefixes, model, branch(first, 100, 150, seed=2)) == SNAPSHOT
    assert restores(prefixes, model, branch(first, 100, 150, seed=3)) == 96


@pytest.mark.parametrize("kind", models.ATTENTION_ONLY)
def test_a_model_without_states_resumes_at_any_block(open_prefixes, kind):
    model, first = build(kind), prompt(150)
    prefixes = open_prefixes(model)
    assert restores(prefixes, model, first) == 0
    for shared in (BLOCK, 2 * BLOCK, 3 * BLOCK, 7 * BLOCK):
        assert restores(prefixes, model, branch(first, shared + 3, 150, seed=shared)) == shared


@pytest.mark.parametrize(
    ("length", "stored"), [(1, 0), (BLOCK, 0), (BLOCK + 1, BLOCK), (SNAPSHOT, SNAPSHOT - BLOCK)]
)
def test_the_last_token_is_always_computed(open_prefixes, length, stored):
    model = build(HYBRID)
    prefixes = open_prefixes(model, "tcp")
    assert [restores(prefixes, model, prompt(length)) for _ in range(2)] == [0, stored]


def test_with_a_snapshot_at_every_block_the_bits_do_not_depend_on_the_store(open_prefixes):
    prefixes = open_prefixes(build(HYBRID), snapshot_tokens=BLOCK)
    tokens = prompt(150)
    cold = logits(prefixes, tokens, salt="alone")
    prefixes.prefill(branch(tokens, 90, 120, seed=1))
    prefixes.wait()
    assert torch.equal(logits(prefixes, tokens), cold)
    assert prefixes.counts.restored_tokens == 80


def test_only_equal_salts_share_prefixes_and_a_purge_takes_only_its_salts(open_prefixes):
    model = build(HYBRID)
    prefixes = open_prefixes(model)
    salts = ["ann", "bob", None, "ann"]
    assert [restores(prefixes, model, prompt(40), salt=one) for one in salts] == [0, 0, 0, 32]
    (found,) = prefixes.cache.client.purge_salts(["ann"])
    assert found["untagged_objects"] == 0
    assert [restores(prefixes, model, prompt(40), salt=one) for one in salts[:3]] == [0, 32, 32]


def test_threads_may_share_a_prefix_cache(open_prefixes):
    model = build(HYBRID)
    prefixes = open_prefixes(model)
    prompts = [prompt(100, seed) for seed in (0, 1, 2) * 3]
    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(lambda tokens: logits(prefixes, tokens), prompts))
    for tokens, result in zip(prompts, results, strict=True):
        assert distance(result, logits(model, tokens)) < ROUNDING
    assert prefixes.counts.prompt_tokens == 900


def test_a_save_runs_behind_the_model_and_keeps_the_state_of_its_stop(server, open_prefixes):
    model, tokens = build(HYBRID), prompt(150)
    prefixes = open_prefixes(model)
    with watching_embeddings(lambda _: server.freeze()):
        logits(prefixes, tokens)
    counts = prefixes.counts
    assert (counts.saved_bytes, counts.failed_saves) == (0, 0)
    server.thaw()
    prefixes.flush()
    assert restores(prefixes, model, tokens[:, : SNAPSHOT + 5]) == SNAPSHOT


def test_closing_waits_for_the_saves(open_prefixes):
    model = build(HYBRID)
    with open_prefixes(model) as first:
        first.prefill(prompt(150))
    assert restores(open_prefixes(model), model, prompt(150)) == 144


@pytest.mark.parametrize("outage", ["kill", "freeze"])
def test_a_lost_server_costs_a_miss_and_one_warning(server, open_prefixes, caplog, outage):
    model = build(HYBRID)
    prefixes = open_prefixes(model, timeout=0.5)
    getattr(server, outage)()
    assert [restores(prefixes, model, prompt(150)) for _ in range(2)] == [0, 0]
    assert (prefixes.counts.failed_loads, prefixes.counts.failed_saves) == (2, 6)
    assert [one.levelno for one in caplog.records if one.name == "cairnkv"] == [logging.WARNING]
    with pytest.raises(cairnkv.Error):
        prefixes.flush()


def test_the_server_may_start_after_the_model(server, open_prefixes):
    server.stop()
    model = build(HYBRID)
    prefixes = open_prefixes(model)
    assert restores(prefixes, model, prompt(40)) == 0
    server.start()
    wait_until(lambda: restores(prefixes, model, prompt(40)) == 32, "the prompt is restored")
    with pytest.raises(cairnkv.Error, match="some saves since the last flush failed"):
        prefixes.flush()
    prefixes.flush()


def test_a_snapshot_lost_after_the_lookup_gives_way_to_the_one_before(open_prefixes):
    model, tokens = build(HYBRID), prompt(150)
    with open_prefixes(model) as first:
        first.prefill(tokens)
        first.wait()
        snapshot = read(first, tokens, group_of(first, "recurrent"), 144)
    prefixes = open_prefixes(model)
    get = prefixes.cache.get

    def get_after_losing_it(chain, wanted):
        prefixes.cache.get = get
        assert prefixes.cache.delete([(group_of(prefixes, "recurrent"), 0, 144)], chain=chain).ok
        return get(chain, wanted)

    prefixes.cache.get = get_after_losing_it
    assert restores(prefixes, model, tokens) == 2 * SNAPSHOT
    assert prefixes.counts.failed_loads == 1
    assert read(prefixes, tokens, group_of(prefixes, "recurrent"), 144) == snapshot


def test_prompts_with_one_head_spread_over_a_cluster_and_are_restored_whole():
    model = build(HYBRID)
    prompts = [branch(prompt(150), 2 * BLOCK, 150, seed) for seed in range(1, 9)]
    with Fleet() as fleet:
        url = fleet.etcd().url()
        fleet.members(3, f"--join={url}")
        prefixes = fleet.enter_context(PrefixCache(model, url, timeout=PATIENCE_S, **models.SIZES))
        assert all(restores(prefixes, model, tokens) <= 2 * BLOCK for tokens in prompts)
        assert [restores(prefixes, model, tokens) for tokens in prompts] == [144] * len(prompts)
        assert sum(one["status"]["objects"] > 0 for one in fleet.connect(url).members()) > 1


def test_a_predicted_hit_is_what_the_model_then_restores(open_prefixes):
    model, tokens = build(HYBRID), prompt(2 * SNAPSHOT + 1)
    prefixes = open_prefixes(model)
    restores(prefixes, model, tokens, salt="user")
    hits = []
    for asked in (tokens, tokens[:, :-1]):
        hits.append(prefixes.cache.predict_hit(asked[0], "user").tokens)
        assert hits[-1] == restores(prefixes, model, asked, salt="user")
    assert hits == [2 * SNAPSHOT, SNAPSHOT]
