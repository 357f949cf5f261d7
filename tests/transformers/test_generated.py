"""With `save_generated`, a chat's next turn resumes after the previous answer."""

import cairnkv
import pytest
import torch
from models import ROUNDING, build, distance, logits, padded, prompt, restoring
from test_changes import write_between_the_samples

HYBRID = "qwen3_5_text"
QUESTION = prompt(43)


@pytest.fixture
def server(ram_server):
    return ram_server


def next_turn(prefixes, model, history):
    """How many tokens it restores. Its logits must be those of the model alone."""
    tokens = torch.cat([history.view(1, -1), prompt(5, seed=7)], dim=1)
    result, restored = restoring(prefixes, lambda: logits(prefixes, tokens, 1))
    assert distance(result, logits(model, tokens, 1)) < ROUNDING
    return restored


@pytest.mark.parametrize("kind", [HYBRID, "falcon_h1", "gemma3_text"])
def test_the_next_turn_resumes_at_the_answers_last_boundary(open_prefixes, kind):
    model = build(kind)
    prefixes = open_prefixes(model, save_generated=True)
    history = prefixes.generate(QUESTION, max_new_tokens=25)
    assert torch.equal(history, model.generate(QUESTION, max_new_tokens=25))
    prefixes.wait()
    kinds = [prefixes.cache.layout["groups"][one.group]["kind"] for one in prefixes.cache.keys()]
    assert kinds.count("recurrent") in (0, 2), "the prompt's snapshot, and the answer's last"
    assert next_turn(prefixes, model, history) == 64


def test_it_is_off_by_default_and_keeps_salts_apart(open_prefixes):
    model = build("llama")
    prefixes, saving = open_prefixes(model), open_prefixes(model, save_generated=True)
    history = prefixes.generate(QUESTION, max_new_tokens=8)
    assert torch.equal(saving.generate(QUESTION, max_new_tokens=8, salt="ann"), history)
    saving.wait()
    assert next_turn(prefixes, model, history) == 32
    assert restoring(prefixes, lambda: prefixes.prefill(history, salt="ann"))[1] == 48
    with pytest.raises(cairnkv.ArgumentError, match="save_generated is 'no'; expected True or"):
        open_prefixes(model, save_generated="no")


@pytest.mark.parametrize("kind", [HYBRID, "gemma3_text"])
def test_each_sampled_sequence_of_a_batch_is_saved_up_to_its_own_end(open_prefixes, kind):
    model, rows = build(kind), [QUESTION, prompt(21, seed=1), prompt(3, seed=2)]
    prefixes = open_prefixes(model, save_generated=True)
    tokens, mask = padded(*rows)

    def end_the_third_early(sequences, scores):
        scores[:, 0] = -torch.inf
        if sequences.shape[1] == 43 + 12:
            scores[2, 0] = 1e4
        return scores

    torch.manual_seed(0)
    output = prefixes.generate(
        tokens,
        attention_mask=mask,
        max_new_tokens=30,
        do_sample=True,
        num_return_sequences=2,
        eos_token_id=0,
        logits_processor=[end_the_third_early],
    )
    histories = [output[n, 43 - rows[n // 2].shape[1] :] for n in range(6)]
    # The third is asked with the padding that followed its end, which must not have been saved.
    assert [next_turn(prefixes, model, one) for one in histories] == [64, 64, 32, 48, 32, 32]


def test_a_callers_stopping_criterion_still_stops(open_prefixes):
    model = build("llama")
    prefixes = open_prefixes(model, save_generated=True)
    criteria = [lambda sequences, _: torch.tensor([sequences.shape[1] == 49])]
    history = prefixes.generate(QUESTION, max_new_tokens=30, stopping_criteria=criteria)
    assert (history.shape[1], len(criteria)) == (49, 1)
    assert next_turn(prefixes, model, history) == 48


@pytest.mark.parametrize(
    ("options", "stored"), [({"num_beams": 3}, 32), ({"prompt_lookup_num_tokens": 3}, 0)], ids=str
)
def test_beams_and_assisted_decoding_save_no_answer(open_prefixes, options, stored):
    model = build("llama")
    prefixes = open_prefixes(model, save_generated=True)
    history = prefixes.generate(QUESTION, max_new_tokens=10, **options)
    assert next_turn(prefixes, model, history) == stored


def test_an_answer_is_not_saved_if_the_weights_change_while_it_is_generated(open_prefixes):
    model, plain = build("llama"), build("llama")
    prefixes = open_prefixes(model, save_generated=True)

    def write(sequences, scores):
        if sequences.shape[1] == 45:
            prefixes.wait()
            write_between_the_samples(model.model.layers[0].mlp.down_proj.weight.data)
        return scores

    history = prefixes.generate(QUESTION, max_new_tokens=8, logits_processor=[write])
    prefixes.wait()
    assert next_turn(open_prefixes(plain), plain, history) == 32
