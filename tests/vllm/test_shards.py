"""Ranks with the same KV head store it once, and engines of different TP sizes share a prefix.

`run` fails unless every byte that a rank would read is right.
"""

import models
import pytest
from cairnkv.vllm import _settings
from cairnkv.vllm._advice import ADVICE
from engines import prompt
from models import BLOCK
from split_models import STATE_CLASSES, Model
from test_cluster import cluster  # noqa: F401
from test_handoff import PATIENT, TO_DECODE, prefill
from test_weights import UNSAMPLED, call, reload, transfer
from vllm import envs
from vllm.v1.kv_cache_interface import KVQuantMode

TOKENS, HIT = prompt(2100), 2048
STATES = tuple(state for state in STATE_CLASSES if state != "unknown")
HEAD_BYTES = 32  # of one token
SMALL = {"num_gpu_blocks_override": 64}
DENSE = {"layers": ("attention",) * 2}


@pytest.fixture
def checkpoint(tmp_path):
    return models.write_checkpoint(tmp_path / "hybrid", num_attention_heads=8)


@pytest.fixture
def start(start_engine):
    def start(ranks, shards=None, model=None, **fields):
        options = {"shards": shards, "transfer_timeout": 600, **PATIENT}
        fields = {"worker": model or Model(), "arguments": SMALL, **fields}
        return start_engine(ranks=ranks, options=options, **fields)

    return start


def shards_of(engine):
    return {(group["kind"], group["shards"]) for group in engine.layout()["groups"]}


def saved_by_rank(engine, tokens):
    """Runs the prompt, and returns how many bytes each rank has stored."""
    assert engine.run(tokens) == 0
    return engine.read("saved_bytes")


def test_eight_ranks_with_two_heads_store_a_quarter_and_take_turns(start, client):
    engine = start(8, **DENSE)
    whole_bytes = 2 * 2 * HEAD_BYTES * HIT
    assert saved_by_rank(engine, TOKENS) == [whole_bytes // 8] * 8
    assert sum(info.bytes for info in client.open(engine.layout()).keys()) == whole_bytes
    engine.forget()
    assert engine.run(TOKENS) == HIT


def test_a_block_that_its_writer_fails_to_save_is_saved_by_the_next_request(start):
    engine = start(2, model=Model(heads=1), **DENSE)
    engine.executor.call_unseen("spoil_save", 0, 2 * BLOCK)
    assert engine.run(TOKENS) == 0
    for hit in (BLOCK, HIT):
        engine.forget()
        assert engine.run(TOKENS) == hit


def test_layers_and_a_draft_with_other_heads_keep_their_own(start):
    model = Model(heads=1, heads_of={1: 4, 2: 2})
    engine = start(4, model=model, draft="mtp", **DENSE)
    tokens = prompt(2100 + models.dropped_tokens("mtp"))
    assert engine.run(tokens) == 0
    engine.forget()
    assert engine.run(tokens) == HIT


def test_ranks_with_one_head_but_their_own_scales_do_not_share(start):
    spec = {"kv_quant_mode": KVQuantMode.FP8_PER_TENSOR}
    engine = start(4, model=Model(spec=spec, scales=([1.0], [1.0], [1.0], [2.0])), **DENSE)
    assert shards_of(engine) == {("attention", 3)}


def test_an_unknown_split_has_a_shard_for_each_rank(start, log):
    engine = start(2, model=Model(heads=1, backend="OtherBackend"), **DENSE)
    assert shards_of(engine) == {("attention", 2)}
    assert "backend is OtherBackend. So each rank stores a shard of its own" in log.text


@pytest.mark.parametrize(
    ("ranks", "model", "reason"),
    [
        (1, Model(states=("delta", "unknown", "delta")), "belongs to a OtherMixer"),
        (1, Model(spec={"kv_quant_mode": KVQuantMode.NVFP4}), "quantised as NVFP4"),
        (1, Model(spec={"num_head_slots": 4}), "packs the KV heads"),
        (
            1,
            Model(spec={"kv_quant_mode": KVQuantMode.FP8_PER_TENSOR}, scales=([1.0, 2.0],)),
            "a scale for each KV head",
        ),
        (2, Model(splits_projection=False), "not dealt out to all ranks"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_shard_count_is_refused_if_the_split_is_unknown(start, ranks, model, reason):
    with pytest.raises(RuntimeError, match=f'{reason}.* Remove the option "shards"'):
        start(ranks, 2, model)


def test_a_shard_count_must_be_a_small_multiple_of_the_ranks(checkpoint):
    config = models.Setup(checkpoint, "unix:unused", ranks=4).config()
    _settings.check_for_kv(config, _settings.Options(shards=256))
    for shards, message in ((6, 'the option "shards": 12'), (260, "at most 256")):
        with pytest.raises(ValueError, match=message):
            _settings.check_for_kv(config, _settings.Options(shards=shards))


def test_cpus_that_arrange_their_keys_differently_share_nothing(start, log):
    for isa in ("amx", "vec"):
        engine = start(1, model=Model(backend="CPUAttentionBackend", isa=isa), **DENSE)
        assert engine.run(TOKENS) == 0
    assert "It differs in: cpu_attention_isa ('vec' here, 'amx' there)" in log.text


@pytest.mark.parametrize(
    ("stored_at", "loaded_at", "attention", "memory_layout", "conv_layout"),
    [
        (4, (1, 2, 8), ("attention", "window", "chunked"), "LBNHC", "SD"),
        (1, (2,), ("attention", "window", "chunked"), "LBHNC", "DS"),
        (2, (1,), ("mla",), "BLNHC", "DS"),
    ],
    ids=str,
)
def test_every_kind_of_cache_is_loaded_at_other_sizes(
    start, monkeypatch, stored_at, loaded_at, attention, memory_layout, conv_layout
):
    monkeypatch.setattr(envs, "VLLM_SSM_CONV_STATE_LAYOUT", conv_layout)
    layers = (*["recurrent"] * len(STATES), *attention)
    fields = {"layers": layers, "memory_layout": memory_layout}
    fields["kernel_block"] = BLOCK if "mla" in attention else 64
    fields["model"] = Model(states=STATES, heads=4, state_heads=32)
    fields["arguments"] = {"num_gpu_blocks_override": 128}
    tokens = prompt(1100)
    first = start(stored_at, 8, **fields)
    assert first.run(tokens) == 0
    for ranks in loaded_at:
        engine = start(ranks, 8, **fields)
        assert engine.layout() == first.layout()
        request = engine.add(tokens)
        engine.drain()
        assert engine.resumed_at(request) == 1024
        assert all(rank.right_bytes.keys() == set(layers) for rank in engine.resumptions(request))
    assert shards_of(engine) >= {("recurrent", 8), ("attention", 1 if "mla" in attention else 4)}


def test_pipeline_stages_keep_their_own_shards_at_other_sizes(start):
    fields = {"model": Model(heads=1), "layers": ("recurrent", "attention") * 2, "stages": 2}
    assert start(2, **fields).run(TOKENS) == 0
    engine = start(1, 2, **fields)
    assert engine.run(TOKENS) == HIT
    assert shards_of(engine) == {("recurrent", 4), ("attention", 2)}


@pytest.mark.parametrize("order", ["LHBNC", "BLHNC", "BLNHC", "BHLNC"])
def test_shards_of_several_heads_are_loaded_in_the_other_memory_orders(start, order):
    fields = {"model": Model(heads=4), "memory_layout": order, **DENSE}
    assert start(2, **fields).run(TOKENS) == 0  # its own size is its shard count
    assert start(1, 2, **fields).run(TOKENS) == HIT


def test_two_swapped_slices_are_noticed(start, client):
    """The control for the tests above."""
    assert start(2).run(TOKENS) == 0
    engine = start(1, 2)
    cache = client.open(engine.layout())
    for group in range(4):  # each has one layer
        pair = [info for info in cache.keys() if (info.group, info.end_token) == (group, HIT)]
        keys, contents = [info.key for info in pair], [bytearray(info.bytes) for info in pair]
        assert cache.get_keys(zip(keys, contents, strict=True)).ok
        assert cache.delete(keys).ok
        assert cache.put_keys(zip(keys, contents[::-1], strict=True)).ok
    request = engine.add(TOKENS)
    engine.drain()
    (found,) = engine.resumptions(request)
    assert (found.tokens, len(found.wrong_layers)) == (HIT, 4)


def test_a_prefill_engine_hands_over_to_one_of_another_size_in_a_cluster(cluster):  # noqa: F811
    fields = {"worker": Model(heads=1), "options": {"shards": 2, **PATIENT}, "arguments": SMALL}
    producer = cluster.engine(role="kv_producer", ranks=2, **fields)
    consumer = cluster.engine(role="kv_consumer", ranks=1, **fields)
    request = consumer.add(TOKENS, TO_DECODE)
    consumer.step_until(lambda: cluster.client.status()["waiters"] == 3, "it waits in the servers")
    prefill(producer, TOKENS)
    consumer.drain()
    assert consumer.resumed_at(request) == HIT
    for seed in range(1, 7):  # these part after the first block, and so spread over the servers
        tokens = TOKENS[:BLOCK] + prompt(1600, seed)
        assert consumer.run(tokens, handoff=prefill(producer, tokens)) == HIT


def test_sizes_share_new_weights_exactly_if_those_are_equal(start):
    one, two = start(1, 2), start(2, 2)

    def hit(seed):
        one.forget()
        two.forget()
        two.run(prompt(1100, seed))
        return one.run(prompt(1100, seed))

    reload(two)
    assert hit(1) == 0
    transfer(one)
    assert hit(2) == 1024
    reload(one, b"third")
    assert hit(3) == 0
    reload(one)
    call(one, "add_to_weights", UNSAMPLED)
    assert hit(4) == 0
    reload(one)
    one.executor.call_unseen("add_to_weights", UNSAMPLED)
    assert hit(5) == 0
    for engine in (one, two):
        engine.executor.call_unseen("leave_out_of_updates")
        reload(engine, b"fourth")
    assert hit(6) == 0
    for engine in (one, two):
        reload(engine, b"first")
    assert hit(7) == 1024


def test_the_start_up_message_names_the_settings_that_join_two_engines(start, log, monkeypatch):
    start(2).run(TOKENS)
    with monkeypatch.context() as patch:
        patch.setattr(models, "BLOCK", 256)
        other = {"memory_layout": "LBHNC", "kernel_block": 256, "arguments": {}}
        start(1, model=Model(backend="FlashInferBackend"), **other)
    assert log.messages[-1].partition("there). ")[2] == (
        "Give both engines --block-size 512. "
        "Start this engine with --attention-backend FlashAttention. "
        "Start this engine with VLLM_KV_CACHE_LAYOUT=LBNHC. "
        'Give both engines the option "shards": 2.'
    )


def test_any_layout_of_the_same_name_can_be_explained():
    groups = [{"kind": "attention", "block_tokens": 16}]
    ours = {"identity": {"shards": 2, "weights": "id:a"}, "unit_tokens": 16, "groups": groups}
    for identity in (None, [], {"shards": "many", "weights": 1}):
        theirs = {"identity": identity, "groups": [{"kind": "blob"}]}
        assert all(isinstance(one(ours, theirs), str) for one in ADVICE.values() if callable(one))
