"""How an engine finds the connectors, and which settings they refuse or change."""

import contextlib
import subprocess
import sys

import engines
import models
import pytest
import test_encoder
from cairnkv.vllm import _settings, _vllm
from certificates import certificate
from engines import prompt
from servers import Server
from test_faults import before_first_load

TOKENS, HIT = prompt(1100), 1024
SECRET = "6f1d0c0e4b0a4c7f9d2e8a35b7c19e40"

PLUGIN_CHECK = """
import sys, vllm, vllm.plugins
vllm.__version__ = "9.9.0"
vllm.plugins.load_general_plugins()
assert "cairnkv" not in sys.modules and "libcairn" not in open("/proc/self/maps").read()
from vllm.distributed.ec_transfer.ec_connector.factory import ECConnectorFactory
from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
assert "CairnEncoderConnector" in ECConnectorFactory._registry
KVConnectorFactory.get_connector_class_by_name("CairnConnector")
"""


def test_the_entry_point_names_the_connectors_and_loads_one_only_on_request():
    ended = subprocess.run([sys.executable, "-c", PLUGIN_CHECK], capture_output=True, text=True)
    assert ended.stderr.splitlines()[-1].startswith("ImportError: cairnkv works with"), ended.stderr
    assert "get_connector_class_by_name" in ended.stderr


def test_a_name_and_a_role_are_a_whole_configuration(start_engine, server, monkeypatch, log):
    monkeypatch.setenv("CAIRN_SERVER", server.address("unix"))
    least = {"kv_connector": "CairnConnector", "kv_role": "kv_both"}
    engine = start_engine(arguments={"kv_transfer_config": models.KVTransferConfig(**least)})
    assert 'kv_load_failure_policy from "fail" to "recompute"' in log.text
    assert engine.run(TOKENS) == 0
    engine.forget()
    assert engine.run(TOKENS) == HIT
    engine.forget()
    before_first_load(engine, server.kill)
    assert engine.run(TOKENS) == 0


def test_the_form_with_a_module_path_shares_its_cache(start_engine, log):
    long_form = {"kv_connector_module_path": "cairnkv.vllm", "kv_load_failure_policy": "recompute"}
    assert start_engine(transfer=long_form).run(TOKENS) == 0
    assert "kv_load_failure_policy" not in log.text
    assert start_engine().run(TOKENS) == HIT


def test_both_connectors_take_a_secret_and_an_authority(checkpoint, tmp_path, log):
    files = {"auth.ini": f"[secret engines]\nsecret = {SECRET}\nrole = write\n", "secret": SECRET}
    for name, text in files.items():
        (tmp_path / name).touch(0o600)
        (tmp_path / name).write_text(text)
    tls_files = certificate()
    access = {"secret_file": str(tmp_path / "secret"), "tls_ca_file": tls_files[0]}
    with contextlib.ExitStack() as running:
        server = Server(f"--auth-file={tmp_path / 'auth.ini'}", tls_files=tls_files)
        running.enter_context(contextlib.closing(server)).start()

        def start(**changes):
            options = access | {"lookup_timeout": 600} | changes
            setup = models.Setup(
                checkpoint, server.address("tls"), encoder_role="ec_both", options=options
            )
            return running.enter_context(contextlib.closing(engines.Engine(setup)))

        first = start()
        test_encoder.run(first)
        first.run(TOKENS)
        first.core.pause_scheduler()  # which needs no right to delete
        second = start()
        assert second.run(TOKENS) == HIT
        test_encoder.run(second, seed=1)
        assert second.read("encoded") == [[]]
        for missing in access:
            assert start(**{missing: None, "lookup_timeout": 1}).run(TOKENS) == 0
        assert SECRET not in f"{log.text} {first.read('logged')} {first.core.vllm_config!r}"


@pytest.mark.parametrize("name", ["secret", "secret_file"])
def test_a_secret_in_the_configuration_is_refused_and_not_repeated(name):
    with pytest.raises(ValueError, match="secret_file") as refusal:
        _settings.Options.parse({name: SECRET})
    assert SECRET not in str(refusal.value)


@pytest.mark.parametrize(
    ("fields", "cure"),
    [
        ({"arguments": {"prefix_caching_hash_algo": "xxhash"}}, "PYTHONHASHSEED=0"),
        ({"arguments": {"enable_prefix_caching": False}}, "--enable-prefix-caching"),
        ({"arguments": {"load_format": "dummy"}}, '"weights_id"'),
        ({"options": {"sever": "unix:x"}}, "no option 'sever'; it has server, "),
        ({"options": {"lookup_timeout": "1s"}}, "must be a number of seconds"),
        ({"options": {"snapshot_tokens": 0}}, "must be a whole number above 0"),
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
    config.parallel_config.enable_eplb = True
    config.parallel_config.decode_context_parallel_size = 2
    config.weight_transfer_config = object()
    cures = "--decode-context-parallel-size 1.*--enable-eplb.*--weight-transfer-config"
    with pytest.raises(ValueError, match=f"(?s){cures}"):
        _settings.check_for_kv(config, _settings.Options())


def test_a_mamba_cache_without_snapshots_is_refused(checkpoint):
    arguments = {"enable_prefix_caching": False}
    config = models.Setup(checkpoint, "unix:unused", arguments=arguments).config()
    has_modes = hasattr(config.cache_config, "mamba_cache_mode")
    cure = "--mamba-cache-mode align" if has_modes else "--enable-prefix-caching"
    with pytest.raises(ValueError, match=cure):
        _settings.check_for_kv(config, _settings.Options())


@pytest.mark.parametrize("version", ["0.32.1", "0.37.0", "0.36.1rc1.dev5+g1a2b", "1.0.0", "dev"])
def test_a_release_that_does_not_fit_is_named(version, monkeypatch, log):
    monkeypatch.delenv("CAIRN_VLLM_UNTESTED", raising=False)
    with pytest.raises(ImportError, match=r"vLLM 0\.33 to 0\.36, and this is vLLM") as refusal:
        _vllm.check_version(version)
    assert f"CAIRN_VLLM_UNTESTED=1 tests/vllm/run --vllm {version}" in str(refusal.value)
    monkeypatch.setenv("CAIRN_VLLM_UNTESTED", "1")
    assert _vllm.check_version(version) == version  # so it shares with no other
    assert "results may be wrong" in log.text


def test_a_cache_that_cairn_cannot_reach_is_refused(start_engine):
    with pytest.raises(RuntimeError, match="is on meta; only the CPU and CUDA are supported"):
        start_engine(device="meta")


@pytest.mark.parametrize("memory_layout", ["LBNHC", "LHBNC", "BLHNC"])
def test_a_cache_is_registered_in_one_piece_before_the_engine_serves(start_engine, memory_layout):
    engine = start_engine(layers=("attention",) * 3, memory_layout=memory_layout)
    assert engine.read("registrations") == [1]
