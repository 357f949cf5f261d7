"""What an engine's layout covers, and which settings the connector refuses or names."""

import os

import models
import pytest
from cairnkv.vllm import _identity, _settings, _vllm
from engines import prompt
from vllm.lora.request import LoRARequest

TOKENS, HIT = prompt(1100), 1024


def test_two_checkpoints_at_one_path_share_nothing(start_engine, checkpoint, log):
    assert start_engine().run(TOKENS) == 0
    weights = checkpoint / "model.safetensors"
    before = weights.stat()
    weights.write_bytes(b"other")
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert weights.stat().st_size == before.st_size
    assert start_engine().run(TOKENS) == 0
    assert "It differs in: weights (" in log.text
    weights.write_bytes(b"first")
    assert start_engine().run(TOKENS) == HIT


def identity_of(checkpoint, **fields):
    config = models.Setup(checkpoint, "unix:unused", **fields).config()
    return _identity.of_kv_cache(config, _settings.Options(**fields.get("options", {})))


@pytest.mark.parametrize(
    "fields",
    [
        {"draft": "mtp"},
        {"ranks": 2},
        {"stages": 2},
        {"options": {"weights_id": "v2"}},
        {"arguments": {"dtype": "float16"}},
        {"arguments": {"kv_cache_dtype": "fp8"}},
        {"arguments": {"mamba_ssm_cache_dtype": "float32"}},
        {"arguments": {"quantization": "fp8"}},
        {
            "arguments": {
                "hf_overrides": {"rope_parameters": {"rope_type": "linear", "factor": 2.0}}
            }
        },
        {"arguments": {"hf_overrides": {"rms_norm_eps": 0.5}}},
        {"arguments": {"prefix_caching_hash_algo": "sha256_cbor"}},
    ],
    ids=str,
)
def test_the_identity_covers(checkpoint, fields):
    assert identity_of(checkpoint, **fields) != identity_of(checkpoint)


def test_the_identity_covers_a_drafts_weights(checkpoint):
    before = identity_of(checkpoint, draft="eagle")
    assert identity_of(checkpoint, draft="eagle") == before
    (checkpoint.with_name("draft") / "model.safetensors").write_bytes(b"other")
    assert identity_of(checkpoint, draft="eagle") != before


def test_the_layout_covers_the_memory_but_not_the_capacity(start_engine):
    assert start_engine().run(TOKENS) == 0
    assert start_engine(memory_layout="LBHNC").run(TOKENS) == 0
    assert start_engine(kernel_block=64).run(TOKENS) == 0
    smaller = {"num_gpu_blocks_override": 99, "max_model_len": 9000, "max_num_seqs": 2}
    assert start_engine(arguments=smaller).run(TOKENS) == HIT


def test_weights_from_a_hub_are_known_by_their_commit(tmp_path, monkeypatch, checkpoint):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    config = models.Setup(checkpoint, "unix:unused").config()
    config.model_config.model = "maker/model"
    with pytest.raises(ValueError, match='Set the option "weights_id"'):
        _identity.of_model(config, _settings.Options())
    repository = tmp_path / "models--maker--model"
    (repository / "refs").mkdir(parents=True)
    for commit in ("a" * 40, "b" * 40):
        models.write_checkpoint(repository / "snapshots" / commit)
        (repository / "refs" / "main").write_text(commit)
        assert _identity.of_model(config, _settings.Options())["weights"] == f"maker/model@{commit}"


def test_u3_the_operator_is_told_of_another_chain_root(start_engine, monkeypatch, log):
    assert start_engine().run(TOKENS) == 0
    assert "shares nothing" not in log.text
    monkeypatch.setenv("PYTHONHASHSEED", "1")
    assert start_engine().run(TOKENS) == 0
    assert "It differs in: chain_root (" in log.text
    assert "Give every engine the same PYTHONHASHSEED" in log.text


@pytest.mark.parametrize(
    ("fields", "cure"),
    [
        ({"policy": "fail"}, '"kv_load_failure_policy": "recompute"'),
        ({"arguments": {"prefix_caching_hash_algo": "xxhash"}}, "PYTHONHASHSEED=0"),
        ({"arguments": {"enable_prefix_caching": False}}, "--enable-prefix-caching"),
        ({"arguments": {"load_format": "dummy"}}, '"weights_id"'),
        ({"options": {"sever": "unix:x"}}, "no option 'sever'; it has server, "),
        ({"options": {"lookup_timeout": "1s"}}, "must be a number of seconds"),
        ({"options": {"server": "localhost"}}, "tcp://"),
    ],
    ids=str,
)
def test_a_setting_is_refused_with_its_cure(start_engine, fields, cure):
    # A worker's refusal arrives as a RuntimeError.
    with pytest.raises((ValueError, RuntimeError), match=cure):
        start_engine(**fields)


def test_all_faults_are_named_at_once(checkpoint):
    config = models.Setup(checkpoint, "unix:unused").config()
    # Afterwards, since vLLM allows these only on a GPU.
    config.model_config.enable_sleep_mode = True
    config.parallel_config.decode_context_parallel_size = 2
    config.weight_transfer_config = object()
    cures = "--decode-context-parallel-size 1.*--enable-sleep-mode.*--weight-transfer-config"
    with pytest.raises(ValueError, match=f"(?s){cures}"):
        _settings.check_for_kv(config)


def test_a_mamba_cache_without_snapshots_is_refused(checkpoint):
    arguments = {"enable_prefix_caching": False}
    config = models.Setup(checkpoint, "unix:unused", arguments=arguments).config()
    has_modes = hasattr(config.cache_config, "mamba_cache_mode")
    cure = "--mamba-cache-mode align" if has_modes else "--enable-prefix-caching"
    with pytest.raises(ValueError, match=cure):
        _settings.check_for_kv(config)


def test_a_retention_interval_of_0_is_named(start_engine, log):
    start_engine()
    assert "retention interval of 0" not in log.text
    engine = start_engine(arguments={"prefix_cache_retention_interval": 0})
    assert "--prefix-cache-retention-interval 4096, or another multiple of 512" in log.text
    engine.run(prompt(4700))
    engine.forget()
    assert engine.run(prompt(4700)) == 4608


@pytest.mark.parametrize(("cache_lora", "hit"), [(False, 0), (True, HIT)])
def test_an_adapters_requests_are_stored_only_on_request(start_engine, cache_lora, hit):
    engine = start_engine(options={"cache_lora": cache_lora})
    adapter = LoRARequest("adapter", 1, "adapters/one")
    engine.run(TOKENS, lora_request=adapter)
    engine.forget()
    assert engine.run(TOKENS, lora_request=adapter) == hit


@pytest.mark.parametrize("version", ["0.32.1", "0.36.0rc1", "1.0.0", "dev"])
def test_a_release_that_does_not_fit_is_named(version, monkeypatch, log):
    with pytest.raises(ImportError, match=f"vLLM 0.33 to 0.35, and this is vLLM {version}"):
        _vllm.check_version(version)
    monkeypatch.setenv("CAIRN_VLLM_UNTESTED", "1")
    _vllm.check_version(version)
    assert "results may be wrong" in log.text
