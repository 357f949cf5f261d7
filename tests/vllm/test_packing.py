"""The option `pack`. `run` fails unless every byte that a rank would read is right."""

import numpy as np
import pytest
import test_encoder
from engines import prompt
from split_models import Model, SplitWorkerDouble
from test_handoff import PATIENT, TO_DECODE, prefill

TOKENS, HIT = prompt(1100), 1024
PACK = {"pack": True, "transfer_timeout": 600, **PATIENT}
NO_EFFECT = 'option "pack" has no effect on'


class NarrowWorkerDouble(SplitWorkerDouble):
    """Its values have eight exponents, so that they shrink as real ones do."""

    def _content(self, name, prefixes):
        values = super()._content(name, prefixes).view(np.uint16)
        return (values & 0x83FF | 0x3C00).view(np.int64)


class NarrowModel(Model):
    def __call__(self, *arguments):
        return NarrowWorkerDouble(*arguments)


def packed_kinds(engine):
    return {group["kind"] for group in engine.layout()["groups"] if "pack" in group}


@pytest.mark.parametrize(
    ("state_words", "kinds"), [(2, {"attention"}), (1, {"attention", "recurrent"})], ids=str
)
def test_bf16_groups_are_handed_over_packed_to_an_engine_of_another_size(
    start_engine, client, state_words, kinds
):
    model = NarrowModel(state_words=state_words, head_size=64, state_width=16, state_heads=32)
    fields = {"worker": model, "options": {"shards": 2, **PACK}}
    fields["arguments"] = {"num_gpu_blocks_override": 64}
    producer = start_engine(role="kv_producer", ranks=2, **fields)
    consumer = start_engine(role="kv_consumer", transport="tcp", **fields)
    request = consumer.add(TOKENS, TO_DECODE)
    consumer.step_until(lambda: client.status()["waiters"] == 1, "it waits in the server")
    prefill(producer, TOKENS)
    consumer.drain()
    assert consumer.resumed_at(request) == HIT

    cache = client.open(consumer.layout())
    assert packed_kinds(consumer) == kinds
    for info in cache.stat([info.key for info in cache.keys()]):
        is_packed = cache.layout["groups"][info.group]["kind"] in kinds
        assert (0 < info.packed_bytes < 0.8 * info.bytes) == is_packed


def test_a_plain_engine_shares_nothing_and_is_told_why(start_engine, log):
    assert start_engine(options=PACK).run(TOKENS) == 0
    plain = start_engine()
    assert packed_kinds(plain) == set()
    assert log.messages[-1].endswith(
        'differs in: groups. Give both engines the same option "pack".'
    )
    assert plain.run(TOKENS) == 0
    assert NO_EFFECT not in log.text


def test_an_fp8_cache_stays_plain(start_engine, log):
    engine = start_engine(options=PACK, arguments={"kv_cache_dtype": "fp8"}, capability=(9, 0))
    assert packed_kinds(engine) == set()
    assert NO_EFFECT in log.text


def test_an_encoder_with_the_option_shares_nothing_with_one_without(start_engine, expect):
    test_encoder.run(start_engine(role=None, encoder_role="ec_producer", options=PACK))
    expect(objects=2)
    plain = start_engine(role=None, encoder_role="ec_both", options=PATIENT)
    test_encoder.run(plain)
    assert plain.read("encoded") == [list(test_encoder.ITEMS)]


def test_the_option_is_true_or_false(start_engine):
    with pytest.raises(RuntimeError, match="'pack' must be true or false, not 'bf16'"):
        start_engine(options={"pack": "bf16"})
