"""Chains from a layout's identity. The connectors' suites compare them with the real engines'."""

import hashlib
import pickle

import cairnkv
import pytest
from cairnkv_commands import tokenizer
from prompts import ATTENTION, BLOCK, RECURRENT, hybrid
from servers import EXIT_USAGE, Tool

ROOT = hashlib.sha256(b"root").digest()
VLLM = {"chain_scheme": "vllm", "hash": "sha256", "chain_root": ROOT.hex(), "reserved_tokens": 1}
TOKENS = [0, 255, 256, 65535, 65536, 2**31 - 1, 2**31, 2**32 - 1] * (3 * BLOCK // 8)
LISTED = ",".join(map(str, TOKENS))


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def client(server, connect):
    return connect(server)


@pytest.fixture
def ctl(server):
    return Tool("cairnctl", server.address("unix"))


def store(cache, chain):
    ends = range(BLOCK, len(chain) * BLOCK + 1, BLOCK)
    objects = [(kind, 0, end, bytes(4096)) for end in ends for kind in (ATTENTION, RECURRENT)]
    assert cache.put(chain, objects).ok


def test_a_prediction_is_the_engines_hit_and_counts_for_nothing(client, ctl):
    cache, chain, salt = client.open(hybrid(identity=VLLM)), [ROOT], "ü" * 200
    for start in range(0, len(TOKENS), BLOCK):
        extra = None if start else (("cache_salt", salt),)
        block = chain[-1], tuple(TOKENS[start : start + BLOCK]), extra
        chain.append(hashlib.sha256(pickle.dumps(block, protocol=5)).digest())
    store(cache, chain[1:])
    counters = client.status()["counters"]
    assert cache.predict_hit(TOKENS, salt).tokens == 2 * BLOCK, "the last token is reserved"
    assert cache.predict_hit([*TOKENS, 1], salt).tokens == 3 * BLOCK
    assert cache.predict_hit(TOKENS).tokens == cache.predict_hit([], salt).tokens == 0
    explain = "explain", "--tokens", LISTED, "--salt", salt
    report = ctl.json(*explain)
    assert (report["hit_tokens"], report["cause"]) == (2 * BLOCK, None)
    assert ctl.json(*explain, "--limit", 3 * BLOCK)["hit_tokens"] == 3 * BLOCK
    after = client.status()
    assert after["holds"] == 0
    for name in ("lookups", "lookup_tokens", "hit_tokens"):
        assert after["counters"][name] == counters[name]
    assert "leave out --hash" in ctl.error(*explain, "--hash=xxh3", status=EXIT_USAGE)
    assert "NAME=PATH#DIGEST" in ctl.error(*explain, "--lora=style=/adapters/style")
    assert "vLLM has no extra key" in ctl.error(*explain, "--extra-key=a")


@pytest.mark.parametrize(
    ("described", "cause"),
    [
        (hybrid(identity=VLLM | {"hash": "blake3"}), 'its hash "blake3" is unknown'),
        (hybrid(identity=VLLM | {"chain_root": "abcd"}), '"chain_root" is not a hash'),
        (hybrid(identity=VLLM | {"chain_scheme": "later"}), '"later", which Cairn'),
        (hybrid(identity=VLLM | {"hash_lookahead": -1}), "no whole number"),
        (hybrid(identity={"chain_scheme": "sglang", "hash_lookahead": 2}), "is 0 or 1"),
        (hybrid(identity="v1"), "how its engine hashes tokens"),
        ({"name": "chunks", "groups": [{"kind": "blob"}]}, "it has only blobs"),
    ],
)
def test_a_chain_that_cannot_be_computed_is_no_miss(client, ctl, described, cause):
    with pytest.raises(cairnkv.Error, match=cause) as caught:
        client.open(described).predict_hit(TOKENS)
    assert caught.value.status == cairnkv.Status.UNSUPPORTED
    assert cause in ctl.error("explain", "--tokens", LISTED)


def test_a_layout_that_does_not_say_is_explained_once_its_hashing_is_certain(client, ctl):
    cache = client.open(hybrid())
    assert "add --hash sha256" in ctl.error("explain", "--tokens", LISTED)
    assert ctl.json("explain", "--tokens", LISTED, "--hash=sha256")["cause"] == "never_stored"
    store(cache, cache.chain(TOKENS)[:1])
    report = ctl.json("explain", "--tokens", LISTED)
    assert (report["hit_tokens"], report["cause"]) == (BLOCK, "never_stored")
    assert cache.purge() == 2
    assert ctl.json("explain", "--tokens", LISTED)["cause"] == "deleted"


def test_a_hash_may_be_named_if_it_is_the_layouts(client, ctl):
    cache = client.open(hybrid(identity={"chain_scheme": "cairnkv", "hash": "xxh3"}))
    store(cache, cache.chain(TOKENS, hash="xxh3"))
    explain = "explain", "--tokens", LISTED
    assert ctl.json(*explain)["hit_tokens"] == 3 * BLOCK
    assert ctl.json(*explain, "--hash=xxh3") == ctl.json(*explain)
    assert "leave out --hash" in ctl.error(*explain, "--hash=sha256", status=EXIT_USAGE)


def test_text_needs_the_tokenizer_program(client, ctl):
    client.open(hybrid(identity=VLLM))
    assert "need --tokenizer" in ctl.error("explain", "--text=-", status=EXIT_USAGE)
    said = ctl.error("explain", "--text=-", "--tokenizer=any", PATH="/nonexistent")
    assert "wheel with its extra [tokenizer]" in said


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (b" \r\n", "the file is empty"),
        ("[]".encode("utf-16"), "UTF-16"),
        (b'["\xe9"]', "byte 2 is not UTF-8"),
        (b"\xef\xbb\xbf```json\n[]\x1b", r"line 1 column 1 (char 0), at '```json\n[]\x1b'"),
    ],
)
def test_a_file_that_is_no_request_is_refused_with_the_cause(tmp_path, capsys, saved, cause):
    (tmp_path / "saved").write_bytes(saved)
    assert tokenizer.main(["--messages", str(tmp_path / "saved"), "--tokenizer=unused"]) == 1
    assert cause in capsys.readouterr().err
