"""Cairn computes a prompt's tokens and chain as vLLM does."""

import copy
import itertools
import json
import re
import types

import cairnkv
import pytest
import vllm
from adapters import adapter_in, with_adapters, write_adapter
from cairnkv.vllm._adapters import chain_for
from cairnkv_commands import tokenizer as command
from chat_bodies import BODIES, QUESTION, TEMPLATES
from engines import prompt
from servers import Tool
from vllm import SamplingParams
from vllm.lora.request import LoRARequest
from vllm.utils.hashing import get_hash_fn_by_name
from vllm.v1.core import kv_cache_utils
from vllm.v1.request import Request

TOKENS, HIT = prompt(1100), 1024
DIGEST = "5a" * 16


@pytest.mark.parametrize("algorithm", ["sha256", "sha256_cbor", "xxhash", "xxhash_cbor"])
def test_chains_are_those_of_vllms_hasher(client, monkeypatch, algorithm):
    function = get_hash_fn_by_name(algorithm)
    root = function("a seed")
    monkeypatch.setattr(kv_cache_utils, "NONE_HASH", root, raising=False)
    tokens = [0, 23, 24, 255, 256, 65535, 65536, 2**31 - 1] * 75 + [7]
    for unit, lookahead in itertools.product((1, 3, 4, 16, 300), (0, 1, 2, 3)):
        identity = {"chain_scheme": "vllm", "hash": algorithm, "chain_root": root.hex()}
        groups = [{"kind": "attention", "block_tokens": unit, "bytes": 1}]
        cache = client.open(
            {"name": "hashes", "unit_tokens": unit, "groups": groups}
            | {"identity": identity | {"hash_lookahead": lookahead}}
        )
        hasher = kv_cache_utils.get_request_block_hasher(unit, function, lookahead)
        for salt, path in itertools.product((None, "sält", "s" * 300), (None, "/a=b#c")):
            fields = {"cache_salt": salt, "lora_request": path and LoRARequest("style", 1, path)}
            request = Request("id", tokens, SamplingParams(), None, block_hasher=hasher, **fields)
            chain, _ = cache.prompt_chain(tokens, salt, lora=path and f"style={path}#{DIGEST}")
            assert chain == chain_for(path and DIGEST, request.block_hashes) != []


def check_explanations(start, server, client, log, folder):
    """For the connector and the tier. Each is compared with the engine's own next lookup."""
    write_adapter(folder / "style", b"first")
    engine, ctl = start(**with_adapters()), Tool("cairnctl", server.address("unix"))
    cache = client.open(client.layouts()[0]["layout"])
    fields = {"cache_salt": "user", "lora_request": adapter_in(folder / "style")}
    assert engine.run(TOKENS, **fields) == 0
    (lora,) = set(re.findall(r"Cairn knows the adapter (\S+)", log.text))
    hits = []
    for tokens in (TOKENS, TOKENS[:HIT]):
        listed = ",".join(map(str, tokens))
        explained = ctl.json("explain", "--tokens", listed, "--salt=user", "--lora", lora)
        assert cache.predict_hit(tokens, "user", lora=lora).tokens == explained["hit_tokens"]
        engine.forget()
        request_id = engine.add(tokens, **fields)
        engine.drain()
        (looked_up,) = ctl.json("misses", "--request", request_id)["recent"]
        assert looked_up["client_name"].startswith("vllm@")
        for field in ("hit_tokens", "limit_tokens", "reason"):
            assert explained[field] == looked_up[field]
        hits.append(explained["hit_tokens"])
    assert hits[0] == HIT > hits[1]
    assert cache.predict_hit(TOKENS, "user").tokens == 0


def test_explain_agrees_with_the_connector(start_engine, server, client, log, tmp_path):
    check_explanations(start_engine, server, client, log, tmp_path)


def test_a_seed_and_a_drafts_lookahead_are_followed(start_engine, server, client, monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "7")
    arguments = {"prefix_caching_hash_algo": "xxhash_cbor"}
    engine = start_engine(draft="mtp", arguments=arguments, options={"client_name": "decode-0"})
    engine.run(TOKENS)
    predicted = client.open(client.layouts()[0]["layout"]).predict_hit(TOKENS).tokens
    engine.forget()
    assert engine.run(TOKENS) == predicted > 0
    assert client.find_request("request-2")[0]["client_name"] == "decode-0"


@pytest.fixture(scope="module")
def tokenizer():
    """Each byte is a token."""
    from transformers import ByT5Tokenizer

    return ByT5Tokenizer()


@pytest.mark.skipif(vllm.__version_tuple__ < (0, 36), reason="its renderer has other names")
def test_messages_and_tools_are_rendered_as_by_vllm(checkpoint, tokenizer):
    import models
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
    from vllm.renderers import hf

    model = models.Setup(checkpoint, "unix:unused").config().model_config
    renderer = types.SimpleNamespace(chat_template_config=None)  # of an engine without options
    for template, body in itertools.product(TEMPLATES.values(), BODIES):
        ours = cairnkv.tokenize(body, tokenizer, engine="vllm", chat_template=template)
        request = ChatCompletionRequest(model="any", **copy.deepcopy(body))
        tools = request.tools and [tool.model_dump() for tool in request.tools]
        form = hf.resolve_chat_template_content_format(
            template, tools, "auto", tokenizer, model_config=model
        )
        messages = hf.parse_chat_messages(request.messages, model, form)[0]
        resolved = hf.HfRenderer.resolve_chat_params(renderer, request.build_chat_params())
        settings = resolved.chat_template_kwargs | {"chat_template": template, "tokenize": False}
        text = hf.safe_apply_chat_template(model, tokenizer, messages, tools=tools, **settings)
        assert tokenizer.decode(ours.tokens) == text + "</s>" * request.add_special_tokens


def test_the_command_tells_what_the_tokens_do_not_show(tokenizer, tmp_path, capsys):
    def said(fields, *options, status=0):
        (tmp_path / "body").write_text(json.dumps({"messages": QUESTION} | fields))
        words = [f"--messages={tmp_path}/body", f"--tokenizer={tmp_path}/base", *options]
        assert command.main(words) == status
        return capsys.readouterr().err

    tokenizer.save_pretrained(tmp_path / "base")
    (tmp_path / "base/chat_template.jinja").write_text("{{ messages[0].content }}")
    assert said({"model": "maker/base"}) == ""
    assert "'style' names a LoRA adapter" in said({"model": "style"})
    assert "give --lora" in said({"lora_path": "style"}, status=1)
    assert said({"model": "style", "lora_path": "style"}, "--has-lora") == ""
    assert "reads the date" in said({"chat_template": "{{ strftime_now('%d %b') }}"})


def test_bodies_are_read_as_people_have_them_and_media_are_refused(tokenizer):
    def read(request):
        return cairnkv.tokenize(request, tokenizer, chat_template="{{ messages[0].content }}")

    messages = [{"role": "user", "content": "hi"}]
    tokens = tokenizer.encode("hi", add_special_tokens=False)
    assert read(messages) == (tokens, None, None)
    assert read({"body": {"messages": messages, "cache_salt": "s"}}) == (tokens, "s", None)
    assert read({"prompt": tokens, "extra_body": {"extra_key": "k"}}) == (tokens, None, "k")
    assert read("hi").tokens == read({"prompt": ["hi"]}).tokens == tokenizer.encode("hi")
    image = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]
    for request, cause in [
        (image, "'image_url'"),
        ({"prompt": "hi", "prompt_embeds": "AAAA"}, "with prompt_embeds"),
        ({"prompt": ["one", "two"]}, 'one "prompt"'),
        ({"system": "Be brief.", "messages": messages}, "not one of OpenAI's"),
        ([1, 2], "a list of objects"),
    ]:
        with pytest.raises(cairnkv.Error, match=cause):
            read(request)
