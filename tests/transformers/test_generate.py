"""PrefixCache.generate gives what the model's own does, whatever it is asked."""

import pytest
import torch
import transformers
from models import ROUNDING, build, distance, logits, prompt

TOKENS = prompt(50)
PADDED = torch.ones_like(TOKENS).index_fill(1, torch.arange(5, 10), 0)


def both(prefixes, model, **arguments):
    outputs = []
    for generator in (prefixes, model):
        torch.manual_seed(1)
        outputs.append(generator.generate(max_new_tokens=6, **arguments))
    return outputs


@pytest.mark.parametrize("kind", ["qwen3_5_text", "falcon_h1", "gemma3_text"])
@pytest.mark.parametrize(
    "options",
    [
        {"attention_mask": torch.ones_like(TOKENS)},
        {"do_sample": True, "num_return_sequences": 3, "repetition_penalty": 1.3},
        {"num_beams": 3},
        {"prefill_chunk_size": 20},
        {"generation_config": transformers.GenerationConfig(num_beams=2, num_return_sequences=2)},
        {"logits_processor": [transformers.NoRepeatNGramLogitsProcessor(1)]},
        {"pad_token_id": int(TOKENS[0, 3]), "eos_token_id": int(TOKENS[0, 3])},
    ],
    ids=lambda options: next(iter(options)),
)
def test_options_of_decoding_work_from_a_restored_prefix(open_prefixes, kind, options):
    model = build(kind)
    prefixes = open_prefixes(model)
    prefixes.prefill(TOKENS)
    prefixes.wait()
    assert torch.equal(*both(prefixes, model, input_ids=TOKENS, **options))
    assert prefixes.counts.restored_tokens == 48


def test_a_checkpoint_that_asks_for_a_chunked_prefill_computes_no_token_twice(open_prefixes):
    model = build("qwen3_5_text")
    expected = logits(model, TOKENS)
    model.generation_config.prefill_chunk_size = 20
    assert distance(logits(open_prefixes(model), TOKENS), expected) < ROUNDING


@pytest.mark.parametrize(
    ("obstacle", "arguments"),
    [
        ("padding", {"input_ids": TOKENS, "attention_mask": (torch.arange(50) < 45).long()[None]}),
        ("padding", {"input_ids": TOKENS, "attention_mask": PADDED}),
        ("padding", {"input_ids": TOKENS, "pad_token_id": int(TOKENS[0, 3])}),
        ("position_ids", {"input_ids": TOKENS, "position_ids": 2 * torch.arange(50)[None]}),
        ("inputs_embeds", {"inputs_embeds": torch.linspace(-1, 1, 50 * 64).view(1, 50, 64)}),
        ("use_cache", {"input_ids": TOKENS, "use_cache": False}),
        ("cache_implementation", {"input_ids": TOKENS, "cache_implementation": "static"}),
        ("output_hidden_states", {"input_ids": TOKENS, "output_hidden_states": True}),
        ("assisted", {"input_ids": TOKENS, "prompt_lookup_num_tokens": 2}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_call_that_tokens_do_not_describe_passes_the_store_by(
    open_prefixes, caplog, obstacle, arguments
):
    model = build("llama")
    prefixes = open_prefixes(model)
    for _ in range(2):
        assert torch.equal(*both(prefixes, model, **arguments))
    prefixes.wait()
    assert prefixes.counts.bypassed_calls == 2
    assert list(prefixes.cache.keys()) == []
    (warning,) = (one.getMessage() for one in caplog.records if one.name == "cairnkv")
    assert obstacle in warning


def test_an_image_is_not_stored_and_does_not_shift_the_next_prompt(open_prefixes):
    image, text = 255, build("qwen3_5_text").config.to_dict()
    text["rope_parameters"] |= {"partial_rotary_factor": 1.0, "mrope_section": [4, 2, 2]}
    vision = {"depth": 1, "hidden_size": 32, "num_heads": 2, "out_hidden_size": 64, "patch_size": 2}
    config = transformers.Qwen3_5Config(
        text_config=text, vision_config=vision, image_token_id=image
    )
    model = transformers.Qwen3_5ForConditionalGeneration(config).eval()
    model.model.language_model.load_state_dict(build("qwen3_5_text").model.state_dict())
    prefixes = open_prefixes(model)
    tokens = TOKENS % image
    cold = logits(prefixes, tokens)
    assert distance(cold, logits(model, tokens)) < ROUNDING

    pictured = tokens.index_fill(1, torch.arange(10, 26), image)
    logits(
        prefixes,
        pictured,
        pixel_values=torch.rand(64, 3 * 2 * 2 * 2),
        image_grid_thw=torch.tensor([[1, 8, 8]]),
        mm_token_type_ids=(pictured == image).long(),
    )
    prefixes.wait()
    assert torch.equal(logits(prefixes, tokens), cold)
    assert (prefixes.counts.bypassed_calls, prefixes.counts.restored_tokens) == (1, 48)

    # The program goes on from that call's cache by itself.
    output = prefixes.generate(tokens, max_new_tokens=1, return_dict_in_generate=True)
    name, cache = next(item for item in output.items() if hasattr(item[1], "layers"))
    mask = torch.ones_like(output.sequences)
    continued = logits(model, output.sequences, 1, attention_mask=mask, **{name: cache})
    assert distance(continued[0], cold[1]) < ROUNDING
