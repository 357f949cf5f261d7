"""The argument `pack`."""

import cairnkv
import pytest
import torch
from models import build, logits, prompt

HYBRID = "qwen3_5_text"  # its recurrent state is fp32 in any dtype


def packed_kinds(prefixes):
    return {group["kind"] for group in prefixes.cache.layout["groups"] if "pack" in group}


@pytest.mark.parametrize(
    ("kind", "packed"), [(HYBRID, {"attention"}), ("gemma3_text", {"attention", "window"})], ids=str
)
def test_packed_bf16_groups_give_the_same_logits_in_fewer_bytes(open_prefixes, kind, packed):
    model, tokens = build(kind, dtype=torch.bfloat16, head_dim=64), prompt(70)
    expected = logits(open_prefixes(model), tokens, 1)
    prefixes = open_prefixes(model, pack=True)
    for restored_tokens in (0, 64):  # it shares nothing with the plain cache
        assert torch.equal(logits(prefixes, tokens, 1), expected)
        prefixes.wait()
        assert prefixes.counts.restored_tokens == restored_tokens

    cache = prefixes.cache
    assert packed_kinds(prefixes) == packed
    for info in cache.stat([info.key for info in cache.keys()]):
        is_packed = cache.layout["groups"][info.group]["kind"] in packed
        assert (0 < info.packed_bytes < 0.85 * info.bytes) == is_packed


def test_other_dtypes_stay_plain_with_a_warning(open_prefixes, caplog):
    model = build("llama", dtype=torch.float16)
    plain = open_prefixes(model)
    assert not caplog.text
    assert open_prefixes(model, pack=True).cache.fingerprint == plain.cache.fingerprint
    assert 'option "pack" has no effect on llama' in caplog.text


def test_pack_is_true_or_false(open_prefixes):
    with pytest.raises(cairnkv.ArgumentError, match="pack is 'false'; expected True or False"):
        open_prefixes(build("llama"), pack="false")
