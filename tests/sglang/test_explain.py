"""Cairn computes a prompt's chain as SGLang does."""

import contextlib
import copy
import itertools
from array import array

import cairnkv
import pytest
from chat_bodies import BODIES, QUESTION, TEMPLATES
from engines import answer, moved_pages, run_engine, watch_transfers, write_hybrid
from ranks import Rank, Setup, extra_config
from servers import Tool, wait_until
from sglang.srt.entrypoints.openai.protocol import ChatCompletionRequest
from sglang.srt.entrypoints.openai.serving_chat import OpenAIServingChat
from sglang.srt.lora.lora_registry import LoRARef
from sglang.srt.managers.io_struct import GenerateReqInput
from sglang.srt.mem_cache.radix_cache import RadixKey
from sglang.srt.mem_cache.utils import get_storage_hash_str
from sglang.srt.parser.jinja_template_utils import detect_jinja_template_content_format
from transformers import ByT5Tokenizer

TOKENS = [number % 240 + 10 for number in range(321)]


@pytest.fixture
def client(server):
    with cairnkv.connect(server.address("unix")) as connected:
        yield connected


@pytest.mark.parametrize("is_eagle", [False, True])
@pytest.mark.parametrize("page", [1, 16])
def test_chains_are_those_of_sglangs_hasher(client, page, is_eagle):
    identity = {"chain_scheme": "sglang", "hash_lookahead": int(is_eagle), "adapters": {"a": ""}}
    groups = [{"kind": "attention", "block_tokens": page, "bytes": 1}]
    cache = client.open({"name": "n", "identity": identity, "unit_tokens": page, "groups": groups})
    for salt, key, path in itertools.product((None, "sält"), (None, "", "key"), (None, "/b=c")):
        request = GenerateReqInput(input_ids=TOKENS, extra_key=key)
        request.normalize_batch_and_arguments()
        extra = request.extra_key
        extra = (extra or "") + LoRARef.deterministic_id("a", path) if path else extra
        whole = RadixKey(array("q", TOKENS), extra, is_eagle, cache_salt=salt).page_aligned(page)
        chain, _ = cache.prompt_chain(TOKENS, salt, key, lora=path and f"a={path}")
        assert [one.hex() for one in chain] == get_storage_hash_str(whole, page_size=page)
    with pytest.raises(cairnkv.Error, match="did not start with this adapter"):
        cache.prompt_chain(TOKENS, lora="later=/b")


class UnsetDouble:
    """A part of an engine without options, for a model that needs no code of its own."""

    def __init__(self, **fields):
        vars(self).update(fields)

    def __getattr__(self, name):
        return None


class ChatWithoutEngine(UnsetDouble, OpenAIServingChat):
    pass


def test_messages_and_tools_are_rendered_as_by_sglang():
    tokenizer = ByT5Tokenizer()  # each byte is a token
    for template in TEMPLATES.values():
        tokenizer.chat_template = template
        form = detect_jinja_template_content_format(template)
        chat = ChatWithoutEngine(
            tokenizer_manager=UnsetDouble(tokenizer=tokenizer),
            template_manager=UnsetDouble(jinja_template_content_format=form),
            _tokenizer_auto_adds_specials=True,
        )
        for body in [*BODIES, {"messages": QUESTION, "input_ids": [70, 71]}]:
            ours = cairnkv.tokenize(body, tokenizer, engine="sglang").tokens
            request = ChatCompletionRequest(model="any", **copy.deepcopy(body))
            theirs = chat._process_messages(request, is_multimodal=False).prompt_ids
            assert tokenizer.decode(ours) == tokenizer.decode(theirs)
    body = {"messages": QUESTION, "thinking": {"type": "disabled"}}
    with pytest.raises(cairnkv.Error, match='makes of "thinking"'):
        cairnkv.tokenize(body, tokenizer, engine="sglang")


def test_explain_agrees_with_the_controllers_lookup(server, client):
    ctl = Tool("cairnctl", server.address("unix"))
    with contextlib.closing(Rank(Setup(side_pools=("mamba",)), extra_config(server), 0, 0)) as rank:
        assert rank.save(TOKENS[:-1], salt="user") == 320
        assert rank.look_up(TOKENS[:-1], salt="user").storage_hit_count == 320
    explained = ctl.json("explain", "--tokens", ",".join(map(str, TOKENS)), "--salt=user")
    (looked_up,) = client.find_request("request")
    assert explained["hit_tokens"] == looked_up["hit_tokens"] == 320
    assert looked_up["client_name"].startswith("sglang@")


def test_a_whole_engine_stores_and_looks_up_what_cairn_predicts(server, client, tmp_path):
    def script(engine):
        answer(engine, TOKENS[:-1], new_tokens=1, rid="first", cache_salt="user")
        wait_until(lambda: len(moved_pages(tmp_path, "save")) > 320, "the prompt is saved", 120)

    run_engine(write_hybrid(tmp_path / "model"), server, script, lambda: watch_transfers(tmp_path))
    cache = client.open(client.layouts()[0]["layout"])
    assert cache.predict_hit(TOKENS, "user").tokens == 320
    assert cache.predict_hit(TOKENS).tokens == 0
    _, limit = cache.prompt_chain(TOKENS[:-1], "user")
    assert client.find_request("first")[0]["limit_tokens"] == limit
