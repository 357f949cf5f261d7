"""An unchanged pipeline gives the same answers once the cache is enabled."""

import pytest
import tokenizers
import torch
import transformers
from models import VOCABULARY, build, prompt, restoring

TEMPLATE = "{% for one in messages %}{{ one.content }} {% endfor %}"


@pytest.fixture
def server(ram_server):
    return ram_server


def tokenizer():
    """Each word is the number of its token."""
    words = tokenizers.models.WordLevel({str(token): token for token in range(VOCABULARY)}, "0")
    inner = tokenizers.Tokenizer(words)
    inner.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    made = transformers.PreTrainedTokenizerFast(tokenizer_object=inner, chat_template=TEMPLATE)
    made.pad_token, made.padding_side = "0", "left"
    return made


def chat_of(tokens):
    return [{"role": "user", "content": " ".join(map(str, tokens[0].tolist()))}]


def test_a_pipeline_that_samples_batches_of_chats_answers_as_before(open_prefixes):
    model = build("qwen3_5_text")
    pipeline = transformers.pipeline("text-generation", model, tokenizer=tokenizer())
    options = {"batch_size": 3, "do_sample": True, "num_return_sequences": 2, "max_new_tokens": 20}

    def next_turns(chats):
        torch.manual_seed(1)
        return [one["generated_text"] for each in pipeline(chats, **options) for one in each]

    first = [chat_of(prompt(length, seed=length)) for length in (50, 3, 33, 17)]
    expected = next_turns(first)
    second = [[*chat, *chat_of(prompt(2))] for chat in expected[::2]]
    expected_later = next_turns(second)

    prefixes = open_prefixes(model, enabled=True, save_generated=True)
    assert restoring(prefixes, lambda: next_turns(first)) == (expected, 0)
    answers, restored = restoring(prefixes, lambda: next_turns(second))
    assert answers == expected_later
    assert restored == 64 + 16 + 48 + 32  # the prompts and their answers
    assert prefixes.counts.bypassed_calls == 0
