"""Each row of a batch has its own hit, and shares its objects with a single prompt."""

import models
import pytest
import torch
from models import BLOCK, ROUNDING, build, distance, logits, padded, prompt, restoring
from test_prefixes import WRONG, group_of, read, replace

HYBRID = "qwen3_5_text"
# One model for each kind of cache layer or mask.
KINDS = [HYBRID, "nemotron_h", "falcon_h1", "lfm2", "mamba2", "gemma3_text", "llama4_text", "llama"]
BART = {"decoder_layers": 2, "decoder_attention_heads": 4, "decoder_ffn_dim": 32}
# Stored before, longer than the window, exactly two blocks, and all within the common last columns.
ROWS = [prompt(70), prompt(59, seed=1), prompt(2 * BLOCK, seed=2), prompt(4, seed=3)]


@pytest.fixture
def server(ram_server):
    return ram_server


def batch_logits(generator, rows, width=None, **options):
    tokens, mask = padded(*rows, width=width)
    return logits(generator, tokens, 2, attention_mask=mask, **options)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind in models.SUPPORTED])
def test_each_row_has_its_own_hit_and_the_logits_of_the_model_alone(open_prefixes, kind):
    model = build(kind, **({"attn_temperature_tuning": False} if kind == "llama4_text" else {}))
    prefixes, expected = open_prefixes(model), batch_logits(model, ROWS)
    prefixes.prefill(ROWS[0])
    for tokens in (64, 64 + 48 + 16):
        result, restored = restoring(prefixes, lambda: batch_logits(prefixes, ROWS))
        assert distance(result, expected) < ROUNDING
        assert restored == tokens
    alone, restored = restoring(prefixes, lambda: logits(prefixes, ROWS[1], 2))
    assert distance(alone[:, 0], expected[:, 1]) < ROUNDING
    assert restored == 48


@pytest.mark.parametrize(("kind", "group"), [(HYBRID, "recurrent"), ("gemma3_text", "window")])
def test_control_a_wrong_object_moves_the_logits_of_its_row_alone(open_prefixes, kind, group):
    prefixes = open_prefixes(build(kind))
    right, other = batch_logits(prefixes, ROWS), prompt(59, seed=9)
    prefixes.prefill(other)
    prefixes.wait()
    number = group_of(prefixes, group)
    replace(prefixes, ROWS[1], number, 48, read(prefixes, other, number, 48))
    moved = (batch_logits(prefixes, ROWS) - right).abs().amax((0, 2))
    assert moved[1] > WRONG
    assert moved[[0, 2, 3]].tolist() == [0, 0, 0]


@pytest.mark.parametrize("kind", [HYBRID, "gemma3_text"])
def test_batches_of_any_shape_decode_as_the_model_alone_does(open_prefixes, kind):
    model = build(kind)
    prefixes = open_prefixes(model)
    for rows, width, options in [
        (ROWS[:2], None, {"num_beams": 2, "num_return_sequences": 2}),
        (ROWS[:2], 96, {"do_sample": True, "num_return_sequences": 2}),
        (ROWS[:1], 75, {}),
        ([ROWS[0], prompt(70, seed=4)], None, {}),
        ([ROWS[0], prompt(1), prompt(2)], None, {}),
        ([1 + ROWS[0] % 255, 1 + ROWS[1] % 255], None, {"attention_mask": None, "pad_token_id": 0}),
    ]:
        tokens, mask = padded(*rows, width=width)
        outputs = []
        for generator in (prefixes, model):
            torch.manual_seed(1)
            outputs.append(
                generator.generate(tokens, max_new_tokens=3, **{"attention_mask": mask} | options)
            )
        assert torch.equal(*outputs)
        prefixes.wait()
    assert prefixes.counts.bypassed_calls == 0
    assert prefixes.counts.restored_tokens >= 48 + 4 * 64


def test_a_batch_of_short_prompts_is_computed_in_one_pass(open_prefixes):
    prefixes, rows = open_prefixes(build("llama")), [prompt(BLOCK), prompt(9), prompt(3)]
    batch_logits(prefixes, ROWS)  # the first padded batch tries the model
    passes = []
    with models.watching_embeddings(lambda tokens: passes.append(tuple(tokens.shape))):
        batch_logits(prefixes, rows)
    assert passes == [(3, BLOCK), (3, 1)]


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("llama4_text", {"floor_scale": 32, "no_rope_layers": [0, 1]}),
        ("bart", BART),
    ],
)
def test_a_model_that_counts_its_padding_bypasses_only_with_padding(
    open_prefixes, caplog, kind, settings
):
    model = build(kind, **settings)
    prefixes = open_prefixes(model)
    expected = batch_logits(model, ROWS[:2])
    assert distance(expected[:, 1], logits(model, ROWS[1], 2)[:, 0]) > ROUNDING
    assert torch.equal(batch_logits(prefixes, ROWS[:2]), expected)
    assert "padding, which may change what this model computes" in caplog.text
    equally_long = [ROWS[0], prompt(70, seed=4)]
    for tokens in (0, 128):
        result, restored = restoring(prefixes, lambda: batch_logits(prefixes, equally_long))
        assert distance(result, batch_logits(model, equally_long)) < ROUNDING
        assert restored == tokens


def test_rounding_does_not_hide_that_a_model_counts_its_padding(open_prefixes):
    model = build("bart", dtype=torch.bfloat16, **BART)
    model.model.decoder.embed_positions.weight.data.mul_(0.05)
    prefixes = open_prefixes(model)
    assert torch.equal(batch_logits(prefixes, ROWS[:2]), batch_logits(model, ROWS[:2]))
    assert prefixes.counts.bypassed_calls == 1
