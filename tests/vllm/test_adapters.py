"""A request with a LoRA adapter gets only what the same adapter weights have computed.

A worker double compares each restored byte with what the adapter in its slot would compute.
"""

import shutil
import threading

import pytest
from adapters import adapter_in, with_adapters, write_adapter
from engines import prompt
from vllm.lora.lora_model import LoRAModel
from vllm.lora.model_manager import LoRAModelManager

TOKENS, HIT = prompt(1100), 1024
LONGER, LONGER_HIT = prompt(2100), 2048


@pytest.fixture
def style(tmp_path):
    write_adapter(tmp_path / "style", b"first")
    return tmp_path / "style"


@pytest.fixture
def other(tmp_path):
    write_adapter(tmp_path / "other", b"other")
    return adapter_in(tmp_path / "other", 2)


def from_cairn(engine, adapter, tokens=TOKENS):
    engine.forget()
    return engine.run(tokens, lora_request=adapter)


def test_the_weights_decide_and_not_the_name(start_engine, style, other):
    adapter = adapter_in(style)
    engine = start_engine(ranks=2, **with_adapters())
    for each in (adapter, other, None):
        assert [from_cairn(engine, each) for _ in range(2)] == [0, HIT]
    assert engine.read("adapter_loads") == [2, 2], "Cairn's load replaces that of the first step"

    # The first request after a start hits, under another id too.
    engine = start_engine(ranks=2, **with_adapters())
    assert from_cairn(engine, adapter_in(style, 7)) == HIT
    for number, (weights, alpha, hit) in enumerate(
        [(b"second", 16, 0), (b"first", 8, 0), (b"first", 16, HIT)], 8
    ):
        write_adapter(style, weights, alpha)
        assert from_cairn(engine, adapter_in(style, number)) == hit

    # The control: with the first weights' digest, the second get wrong bytes.
    adapters = engine.executor.cairn_adapters
    (digest,) = adapters._resident.values()
    adapters._of_all = lambda digests: digest
    write_adapter(style, b"second")
    engine.forget()
    request = engine.add(TOKENS, lora_request=adapter)
    engine.drain()
    assert all(rank.wrong_layers for rank in engine.resumptions(request))


def test_files_count_only_once_a_worker_has_loaded_them(start_engine, style, other):
    adapter = adapter_in(style)
    engine = start_engine(**with_adapters(max_cpu_loras=2))
    assert engine.core.add_lora(adapter)
    write_adapter(style, b"second")
    assert from_cairn(engine, adapter) == 0
    from_cairn(engine, other)  # takes the slot, so the adapter is copied there again
    shutil.rmtree(style)
    assert from_cairn(engine, adapter) == HIT

    write_adapter(style, b"second")
    assert engine.core.add_lora(adapter_in(style, load_inplace=True))
    assert [from_cairn(engine, adapter) for _ in range(2)] == [0, HIT]
    write_adapter(style, b"third")
    assert [from_cairn(engine, adapter_in(style, load_inplace=True)) for _ in range(2)] == [0, HIT]

    write_adapter(style, b"first")
    for number in (3, 4):  # these evict it
        from_cairn(engine, adapter_in(style.with_name("other"), number))
    assert from_cairn(engine, adapter) == HIT


def test_what_vllm_kept_of_an_older_adapter_is_not_saved(start_engine, style):
    adapter = adapter_in(style)
    engine = start_engine(**with_adapters())
    engine.run(TOKENS, lora_request=adapter)
    write_adapter(style, b"second")
    engine.core.add_lora(adapter_in(style, load_inplace=True))
    request = engine.add(LONGER, lora_request=adapter)
    engine.drain()
    assert engine.resumptions(request)[0].wrong_layers, "vLLM's own cache has mixed the two"
    assert engine.run(prompt(1100, seed=1), lora_request=adapter) == 0
    saved = engine.read("saved_bytes")
    assert from_cairn(engine, adapter, prompt(1100, seed=1)) == HIT  # it began without a hit
    assert engine.run(TOKENS, lora_request=adapter) == 0
    assert engine.read("saved_bytes") == [saved[0] * 3 // 2]

    # Since the reset, vLLM's hits can be trusted again.
    assert engine.run(LONGER, lora_request=adapter) == HIT
    assert from_cairn(engine, adapter, LONGER) == LONGER_HIT


def test_a_request_is_not_saved_from_the_step_that_reloads_its_adapter(start_engine, style):
    adapter, tokens = adapter_in(style), prompt(3100)
    engine = start_engine(layers=("attention",), **with_adapters(max_num_batched_tokens=1024))
    request = engine.add(tokens, lora_request=adapter_in(style, load_inplace=True))
    engine.step_until(lambda: engine.scheduler.requests[request].num_computed_tokens, "it runs")
    write_adapter(style, b"second")
    engine.drain()
    assert from_cairn(engine, adapter, tokens) == 0
    write_adapter(style, b"first")
    engine.core.remove_lora(1)
    assert from_cairn(engine, adapter, tokens) in (0, 1024)


def test_a_load_is_discarded_when_its_adapter_is_replaced(start_engine, style):
    adapter = adapter_in(style)
    engine = start_engine(**with_adapters())
    engine.run(TOKENS, lora_request=adapter)
    engine.forget()
    side = engine.scheduler.connector._scheduler
    # The workers hear of the load only after the change.
    held = []
    engine.executor.on_step = lambda step: (
        held.extend(step.kv_connector_metadata.loads) or step.kv_connector_metadata.loads.clear()
    )
    request = engine.add(TOKENS, lora_request=adapter)
    engine.step_until(lambda: side._loads, "it loads")
    write_adapter(style, b"second")
    engine.core.add_lora(adapter_in(style, load_inplace=True))
    engine.executor.on_step = lambda step: None
    side._metadata.loads += held
    engine.drain()
    assert engine.resumed_at(request) == 0


def test_your_own_code_makes_adapters_unknown_until_they_are_loaded(start_engine, style, log):
    adapter = adapter_in(style)
    engine = start_engine(**with_adapters())
    engine.run(TOKENS, lora_request=adapter)
    engine.core.collective_rpc("add_to_adapter", args=(1,))
    assert "The call add_to_adapter may change the LoRA adapters" in log.text
    assert [from_cairn(engine, adapter, LONGER) for _ in range(2)] == [0, 0]
    engine.core.add_lora(adapter_in(style, load_inplace=True))
    assert from_cairn(engine, adapter, LONGER) == HIT


def hold_digests(worker):
    worker.gate = threading.Event()
    worker.lora_manager.cairn_adapters._thread.submit(worker.gate.wait)


def release_digests(worker):
    worker.gate.set()


def test_only_a_new_adapters_requests_wait_for_its_digest(start_engine, style):
    engine = start_engine(**with_adapters())
    engine.executor.call_unseen(hold_digests)
    burst = [engine.add(TOKENS, lora_request=adapter_in(style, number)) for number in (1, 2, 3)]
    plain = engine.add(TOKENS)
    engine.step()
    assert engine.read("adapter_loads") == [1], "no more than --max-loras are loaded ahead"
    engine.step_until(lambda: engine.has_answered(plain), "the request without one is answered")
    assert not any(map(engine.has_answered, burst))
    engine.executor.call_unseen(release_digests)
    engine.drain()
    assert {engine.resumed_at(request) for request in burst} <= {0, HIT}

    # The workers are asked nothing about an adapter that they have.
    adapters = engine.executor.cairn_adapters
    (number,) = adapters._resident
    engine.run(TOKENS, lora_request=adapter_in(style, number))
    adapters._call = None
    assert engine.run(LONGER, lora_request=adapter_in(style, number)) == HIT


def test_loading_ahead_evicts_no_adapter_of_a_running_request(start_engine, style, other):
    engine = start_engine(**with_adapters(max_loras=2))
    running = engine.add(TOKENS, max_tokens=30, lora_request=adapter_in(style))
    engine.step_until(lambda: running in engine.outputs, "it generates")
    shutil.rmtree(style)
    burst = [engine.add(TOKENS, lora_request=adapter_in(style.parent / "other", n)) for n in (2, 3)]
    engine.drain()
    assert all(map(engine.has_answered, [running, *burst]))


@pytest.mark.parametrize("path", ["style", "new/style"])
def test_what_an_adapted_encoder_may_have_kept_is_not_saved(start_engine, style, path):
    engine = start_engine(**with_adapters(enable_tower_connector_lora=True))
    engine.run(TOKENS, lora_request=adapter_in(style))
    (newer := style.parent / path).parent.mkdir(exist_ok=True)
    write_adapter(newer, b"second")
    engine.core.add_lora(adapter := adapter_in(newer, load_inplace=True))
    engine.forget()  # which leaves the encoder's cache
    engine.run(TOKENS, lora_request=adapter)
    assert engine.executor.cairn_adapters.digest_in_cache(adapter) is None


@pytest.mark.parametrize("name", ["_add_adapter", "is_3d_lora_weight"])
def test_a_vllm_that_has_renamed_a_part_is_refused_at_its_start(start_engine, monkeypatch, name):
    if name == "_add_adapter":
        monkeypatch.delattr(LoRAModelManager, name)
    else:
        monkeypatch.setattr(LoRAModel, name, property(fset=lambda *_: None), raising=False)
    with pytest.raises(RuntimeError, match="changed its loader of LoRA adapters"):
        start_engine(**with_adapters())


def test_adapters_can_be_left_out(start_engine, style, client):
    engine = start_engine(options={"cache_lora": False}, **with_adapters())
    assert [from_cairn(engine, adapter_in(style)) for _ in range(2)] == [0, 0]
    assert client.status()["objects"] == 0
