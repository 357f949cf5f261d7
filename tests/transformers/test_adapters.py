"""A PEFT adapter has its own cache, and never gets that of another adapter or of the base model."""

import contextlib
import functools

import cairnkv
import peft
import pytest
import torch
from cairnkv.transformers import UnsupportedModelError, enable
from models import ROUNDING, SIZES, build, distance, logits, padded, prompt, restoring
from servers import Server

HYBRID = "qwen3_5_text"
TOKENS = prompt(40)
MODULES = ["k_proj", "v_proj", "up_proj"]


@pytest.fixture
def server(ram_server):
    return ram_server


def lora(**settings):
    defaults = {"task_type": "CAUSAL_LM", "target_modules": MODULES, "init_lora_weights": False}
    return peft.LoraConfig(**defaults | settings)


def with_adapters(base, **configs):
    """The weights of an adapter depend on the first letter of its name."""
    model = None
    for name, config in configs.items():
        torch.manual_seed(ord(name[0]))
        if model is None:
            model = peft.get_peft_model(base, config, adapter_name=name)
        else:
            model.add_adapter(name, config)
    return model.eval()


@contextlib.contextmanager
def uncached(model):
    (interceptor,) = filter(None, (vars(one).get("generate") for one in model.modules()))
    handler, interceptor.handler = interceptor.handler, None
    yield
    interceptor.handler = handler


def restores(prefixes, model, tokens=TOKENS, **options):
    """How many tokens an enabled model restores. Its logits must be those without the cache."""
    result, restored = restoring(prefixes, lambda: logits(model, tokens, 2, **options))
    with uncached(model):
        assert distance(result, logits(model, tokens, 2, **options)) < ROUNDING
    return restored


def twice(prefixes, model, **options):
    return [restores(prefixes, model, **options) for _ in range(2)]


def test_adapters_that_are_switched_each_have_their_own_cache(open_prefixes):
    plain = open_prefixes(build(HYBRID))
    plain.prefill(TOKENS)
    plain.wait()
    model = with_adapters(build(HYBRID), x=lora(), y=lora())
    prefixes = open_prefixes(model, enabled=True)
    assert twice(prefixes, model) == [0, 32]
    first = logits(model, TOKENS)
    model.set_adapter("y")
    assert twice(prefixes, model) == [0, 32]
    assert distance(logits(model, TOKENS), first) > 100 * ROUNDING
    with model.disable_adapter():
        assert restores(prefixes, model) == 32
        assert prefixes.cache.fingerprint == plain.cache.fingerprint
    for names in (["x", "y"], ["y", "x"]):
        model.base_model.set_adapter(names)
        assert twice(prefixes, model) == [0, 32]
    model.set_adapter("x")
    model.add_adapter("z", lora(target_modules=["q_proj", "down_proj"]))
    model.delete_adapter("y")
    assert restores(prefixes, model.eval()) == 32
    assert prefixes.counts.bypassed_calls == 0


@pytest.mark.filterwarnings("ignore:Already found a `peft_config`")
def test_an_adapter_is_known_by_its_weights_however_it_is_loaded_or_named(open_prefixes, tmp_path):
    for name in "xy":
        with_adapters(build("llama"), **{name: lora()}).save_pretrained(tmp_path)
    first = peft.PeftModel.from_pretrained(build("llama"), tmp_path / "x")
    with open_prefixes(first) as explicit:
        cold = logits(explicit, TOKENS)
        assert distance(cold, logits(first, TOKENS)) < ROUNDING

    model = build("llama")
    prefixes = open_prefixes(model, enabled=True)
    model.load_adapter(str(tmp_path / "y"), "default")
    assert twice(prefixes, model) == [0, 32]
    model.load_adapter(str(tmp_path / "x"), "other")
    model.set_adapter("other")
    assert restores(prefixes, model) == 32
    assert torch.equal(logits(model, TOKENS), cold)
    model.disable_adapters()
    assert twice(prefixes, model) == [0, 32]
    model.enable_adapters()
    with torch.no_grad():
        model.model.layers[0].mlp.up_proj.lora_B["other"].weight.mul_(2)
    assert twice(prefixes, model) == [0, 32]
    model.load_adapter(str(tmp_path / "y"), "other", hotswap=True)
    assert restores(prefixes, model) == 32
    assert prefixes.counts.bypassed_calls == 0


def test_an_adapters_scaling_and_every_byte_of_its_weights_count(open_prefixes):
    model = with_adapters(build("llama"), x=lora(), x_doubled=lora(lora_alpha=16))
    prefixes = open_prefixes(model, enabled=True)
    layer = model.get_base_model().model.layers[0].mlp.up_proj
    assert torch.equal(layer.lora_A["x"].weight, layer.lora_A["x_doubled"].weight)
    for change in [
        lambda: None,
        lambda: layer.set_scale("x", 3),
        lambda: layer.lora_B["x"].weight.data[0, 1].add_(5),
        lambda: model.set_adapter("x_doubled"),
    ]:
        change()
        assert twice(prefixes, model) == [0, 32]


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("llama", functools.partial(lora, use_dora=True)),
        ("llama", functools.partial(lora, target_modules=["embed_tokens"], lora_dropout=0.1)),
        ("llama", functools.partial(lora, target_modules=["lm_head"], modules_to_save=["up_proj"])),
        (
            "qwen3_next",
            functools.partial(
                lora,
                target_modules=[],
                target_parameters=["experts.gate_up_proj", "experts.down_proj"],
            ),
        ),
        (
            "llama",
            functools.partial(
                peft.IA3Config,
                target_modules=MODULES,
                feedforward_modules=[],
                init_ia3_weights=False,
            ),
        ),
        ("llama", functools.partial(peft.LoHaConfig, target_modules=MODULES, init_weights=False)),
        ("llama", functools.partial(peft.LoKrConfig, target_modules=MODULES, init_weights=False)),
    ],
    ids=["DoRA", "embedding", "modules_to_save", "experts", "IA3", "LoHa", "LoKr"],
)
def test_other_kinds_of_adapter_have_their_own_cache(open_prefixes, kind, config):
    base = build(kind)
    prefixes = open_prefixes(base, enabled=True)
    assert restores(prefixes, base) == 0
    model = with_adapters(base, x=config())
    assert twice(prefixes, model) == [0, 32]
    with model.disable_adapter():
        assert restores(prefixes, model) == 32
    weight = next(
        w
        for name, w in model.named_parameters()
        if "layers.1" not in name and "x" in name.split(".")
    )
    weight.data.mul_(2)
    assert twice(prefixes, model) == [0, 32]
    assert prefixes.counts.bypassed_calls == 0


@pytest.mark.parametrize(("kind", "options"), [(HYBRID, {}), ("llama", {"num_beams": 2})], ids=str)
def test_each_row_of_a_batch_uses_the_cache_of_the_adapter_that_it_names(
    open_prefixes, kind, options
):
    model = with_adapters(build(kind), x=lora(), y=lora())
    prefixes = open_prefixes(model, enabled=True)
    assert restores(prefixes, model) == 0
    tokens, mask = padded(TOKENS, TOKENS[:, :35], TOKENS)
    names = ["y", "x", "__base__"]
    batch = {"tokens": tokens, "attention_mask": mask, "adapter_names": names, **options}
    assert twice(prefixes, model, **batch) == [32, 96]
    model.set_adapter("y")
    assert restores(prefixes, model) == 32
    with model.disable_adapter():
        assert restores(prefixes, model) == 32
    assert prefixes.counts.bypassed_calls == 0


def test_copies_of_one_prompt_with_different_adapters_bypass(open_prefixes, caplog):
    model = with_adapters(build("llama"), x=lora(), y=lora())
    prefixes = open_prefixes(model)
    options = {"do_sample": True, "num_return_sequences": 2, "adapter_names": ["x", "y"]}
    outputs = []
    for generator in (prefixes, model):
        torch.manual_seed(0)
        outputs.append(generator.generate(TOKENS, max_new_tokens=3, **options))
    assert torch.equal(*outputs)
    assert "one adapter for each prompt" in caplog.text


def test_an_answer_is_saved_under_the_adapter_of_its_row(open_prefixes):
    model = with_adapters(build("llama"), x=lora(), y=lora())
    prefixes = open_prefixes(model, enabled=True, save_generated=True)
    history = model.generate(TOKENS, max_new_tokens=10, adapter_names=["y"])
    assert restores(prefixes, model, history) == 0
    model.set_adapter("y")
    assert restores(prefixes, model, history) == 48


def test_merging_changes_the_model_itself(open_prefixes):
    model = with_adapters(build("llama"), x=lora())
    prefixes = open_prefixes(model, enabled=True)
    with model.disable_adapter():
        assert restores(prefixes, model) == 0
    assert restores(prefixes, model) == 0
    model.merge_adapter()
    assert twice(prefixes, model) == [0, 0]

    merged = open_prefixes(model, enabled=True)
    assert twice(merged, model) == [0, 32]
    unloaded = with_adapters(build("llama"), x=lora()).merge_and_unload()
    assert open_prefixes(unloaded).cache.fingerprint == merged.cache.fingerprint
    with model.disable_adapter():  # which unmerges within the next forward pass
        assert twice(merged, model) == [0, 0]


def test_an_adapter_that_is_switched_during_a_prefill_poisons_nothing(open_prefixes):
    model = with_adapters(build("llama"), x=lora(), y=lora())
    prefixes = open_prefixes(model, enabled=True)
    cache = prefixes.cache
    lookup = cache.lookup
    cache.lookup = lambda *given: model.set_adapter("y") or lookup(*given)
    logits(model, TOKENS)
    del cache.lookup
    model.set_adapter("x")
    assert twice(prefixes, model) == [0, 32]


def put_a_wrapper_in_training_mode(model):
    model.get_base_model().model.layers[0].mlp.up_proj.training = True


def patch_an_idle_wrapper(model):
    model.base_model.disable_adapter_layers()
    layer = model.get_base_model().model.layers[0].mlp.up_proj
    layer.forward = lambda hidden: 2 * layer.base_layer(hidden)


@pytest.mark.parametrize(
    ("config", "change", "cause"),
    [
        (lora(alora_invocation_tokens=TOKENS[0, 20:22].tolist()), None, "hook on model.layers"),
        (peft.VeraConfig(target_modules=MODULES[:2], init_weights=False), None, "peft.tuners.vera"),
        (lora(), put_a_wrapper_in_training_mode, "training mode"),
        (lora(), patch_an_idle_wrapper, "a patched model.layers.0.mlp.up_proj.forward"),
    ],
    ids=["activated LoRA", "VeRA", "training", "patch"],
)
def test_an_adapter_that_cannot_be_identified_bypasses(
    open_prefixes, caplog, config, change, cause
):
    base = build("llama")
    prefixes = open_prefixes(base, enabled=True)
    assert restores(prefixes, base) == 0
    model = with_adapters(base, x=config)
    if change:
        change(model)
    assert twice(prefixes, model) == [0, 0]
    assert cause in caplog.text


def test_prefill_computes_the_cache_of_an_adapter_that_bypasses(open_prefixes):
    invocation = TOKENS[0, 10:12].tolist()
    model = with_adapters(build("llama"), x=lora(alora_invocation_tokens=invocation))
    prefixes = open_prefixes(model, snapshot_tokens=16)
    expected = next(one for one in model(TOKENS[:, :32]).values() if hasattr(one, "layers"))
    assert torch.equal(prefixes.prefill(TOKENS).layers[1].keys, expected.layers[1].keys)
    assert prefixes.counts.bypassed_calls == 1


@pytest.mark.filterwarnings("ignore:Position ids are not supported")
def test_virtual_tokens_are_refused_or_bypass(open_prefixes):
    base = build("llama")
    prefixes = open_prefixes(base, enabled=True)
    assert restores(prefixes, base) == 0
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=4)
    model = with_adapters(base, x=config)
    assert twice(prefixes, model) == [0, 0]
    with pytest.raises(UnsupportedModelError, match="virtual tokens"):
        open_prefixes(model)


def test_a_flush_makes_every_adapters_saves_durable(monkeypatch):
    # The server soon writes them anyway, so the restart alone would not show a missing flush.
    flush, flushed = cairnkv.Cache.flush, set()

    def note_and_flush(cache, **options):
        flushed.add(cache.fingerprint)
        flush(cache, **options)

    monkeypatch.setattr(cairnkv.Cache, "flush", note_and_flush)
    model = with_adapters(build("llama"), x=lora(), y=lora())
    with contextlib.closing(Server(disk="256MiB")) as server:
        address = server.start().address("unix")
        for tokens in (0, 64):
            with enable(model, address, **SIZES) as prefixes:
                logits(model, TOKENS.repeat(2, 1), adapter_names=["x", "y"])
                prefixes.flush()
                assert len(flushed) == 3
                assert prefixes.counts.restored_tokens == tokens
                server.crash_and_restart()
