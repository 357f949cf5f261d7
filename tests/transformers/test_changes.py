"""A model that computes something else never shares the plain model's cache."""

import functools
import importlib
import logging
import threading
import types
from unittest import mock

import accelerate
import peft
import pytest
import torch
import transformers
from cairnkv.connector import tensors as tensor_digests
from cairnkv.transformers import _identity, _weights_check
from models import ROUNDING, build, distance, logits, prompt
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.models.llama import modeling_llama as llama

STORED, UNSTORED = prompt(40), prompt(40, seed=1)
STEERING = torch.linspace(-3, 3, 64)


class Changes:
    """Each method changes what a Llama computes, and returns the cause that the user is told."""

    def __init__(self, model, patch, on_exit):
        self.model, self.layer = model, model.model.layers[0]
        self.patch, self.on_exit = patch, on_exit

    def _steered(self, function):
        return functools.wraps(function)(lambda *a, **k: function(*a, **k) + STEERING)

    def merged_adapter(self):
        config = peft.LoraConfig(target_modules=["k_proj", "v_proj"], init_lora_weights=False)
        assert peft.get_peft_model(self.model, config).merge_and_unload().eval() is self.model
        return "its weights"

    def write_through_data(self):
        self.layer.mlp.up_proj.weight.data.mul_(2)
        return "its weights"

    def write_through_numpy(self):
        self.layer.input_layernorm.weight.detach().numpy()[7] = 9
        return "its weights"

    def write_to_a_buffer(self):
        self.model.model.rotary_emb.inv_freq.data.mul_(2)
        return "its weights"

    def one_weight_under_no_grad(self):
        with torch.no_grad():
            write_between_the_samples(self.layer.mlp.down_proj.weight)
        return "its weights"

    def one_weight_in_new_data(self):
        weight = self.layer.mlp.down_proj.weight
        weight.data = write_between_the_samples(weight.data.clone())
        return "its weights"

    def one_weight_through_data(self):
        write_between_the_samples(self.layer.mlp.down_proj.weight.data)
        return "its weights"

    def loaded_state_dict(self):
        self.model.load_state_dict(build("llama", seed=1).state_dict())
        return "its weights"

    def another_dtype(self):
        self.model.to(torch.bfloat16)
        return "its weights"

    def forward_hook(self):
        self.layer.register_forward_hook(lambda module, inputs, output: output + STEERING)
        return "a forward hook on model.layers.0"

    def pre_hook(self):
        self.layer.mlp.register_forward_pre_hook(lambda module, inputs: inputs[0] + STEERING)
        return "a forward hook on model.layers.0.mlp"

    def global_hook(self):
        def hook(module, inputs, output):
            return output + STEERING if module is self.layer else None

        self.on_exit(torch.nn.modules.module.register_module_forward_hook(hook).remove)
        return "a global forward hook"

    def global_pre_hook(self):
        def hook(module, inputs):
            return inputs[0] + STEERING if module is self.layer.mlp else None

        self.on_exit(torch.nn.modules.module.register_module_forward_pre_hook(hook).remove)
        return "a global forward hook"

    def own_hook_through_accelerate(self):
        class Steer(accelerate.hooks.ModelHook):
            def post_forward(self, module, output):
                return output + STEERING

        accelerate.hooks.add_hook_to_module(self.layer, accelerate.hooks.AlignDevicesHook())
        accelerate.hooks.add_hook_to_module(self.layer, Steer(), append=True)
        return "the hook Steer on model.layers.0"

    def forward_of_an_instance(self):
        self.layer.forward = self._steered(self.layer.forward)
        return "a patched model.layers.0.forward"

    def forward_under_accelerate(self):
        cause = self.forward_of_an_instance()
        accelerate.hooks.add_hook_to_module(self.layer, accelerate.hooks.AlignDevicesHook())
        return cause

    def forward_of_a_class(self):
        self.patch.setattr(llama.LlamaMLP, "forward", self._steered(llama.LlamaMLP.forward))
        return "a patched LlamaMLP.forward"

    def forward_under_a_decorator_of_torch(self):
        forward = torch.no_grad()(self._steered(llama.LlamaMLP.forward))
        self.patch.setattr(llama.LlamaMLP, "forward", forward)
        return "a patched LlamaMLP.forward"

    def forward_from_edited_source(self):
        defined = {}
        exec("def forward(self, x): return 2 * x", vars(llama), defined)
        self.patch.setattr(llama.LlamaMLP, "forward", defined["forward"])
        return "a patched LlamaMLP.forward"

    def forward_of_another_class_of_torch(self):
        self.layer.mlp.forward = types.MethodType(torch.nn.Identity.forward, self.layer.mlp)
        return "model.layers.0.mlp.forward"

    def forward_that_is_a_mock(self):
        self.layer.mlp.forward = mock.Mock(side_effect=lambda hidden: hidden)
        return "a patched model.layers.0.mlp.forward"

    def class_of_an_instance(self):
        class Steered(llama.LlamaMLP):
            forward = self._steered(llama.LlamaMLP.forward)

        self.layer.mlp.__class__ = Steered
        return "the class Steered"

    def function_of_the_models_file(self):
        self.patch.setattr(llama, "rotate_half", lambda half: half)
        return "modeling_llama.rotate_half"

    def function_of_torch(self):
        self.patch.setattr(torch.nn.functional, "silu", lambda x, inplace=False: x.relu())
        return "a patched torch.nn.functional.silu"

    def attention_function(self):
        sdpa = ALL_ATTENTION_FUNCTIONS["sdpa"]
        table = ALL_ATTENTION_FUNCTIONS._global_mapping
        self.patch.setitem(table, "sdpa", lambda *a, **k: sdpa(*a, **k | {"scaling": 1.0}))
        return "a patched attention function"

    def attention_scaling(self):
        self.model.model.rotary_emb.attention_scaling = 1.5
        return "model.rotary_emb.attention_scaling"

    def activation(self):
        self.layer.mlp.act_fn = torch.nn.Tanh()
        return "model.layers.0.mlp.act_fn"

    def config(self):
        self.model.config.num_hidden_layers = 1
        return "config.num_hidden_layers"


CHANGES = [name for name in vars(Changes) if not name.startswith("_")]


@pytest.fixture
def server(ram_server):
    return ram_server


@pytest.fixture
def change(monkeypatch, request):
    return lambda model, name: getattr(Changes(model, monkeypatch, request.addfinalizer), name)()


def write_between_the_samples(weight):
    before = tensor_digests.sample({"": weight})
    weight[0, 1] += 50
    assert tensor_digests.sample({"": weight}) == before
    return weight


def warnings(caplog):
    ours = (one for one in caplog.records if one.name == "cairnkv")
    return [one.getMessage() for one in ours if one.levelno == logging.WARNING]


def stored_keys(prefixes):
    prefixes.wait()
    return {info.key for info in prefixes.cache.keys()}


def with_one_prompt(open_prefixes, model, **options):
    prefixes = open_prefixes(model, **options)
    logits(prefixes, STORED)
    assert stored_keys(prefixes)
    return prefixes


def restores(prefixes, tokens=STORED):
    prefixes.wait()
    before = prefixes.counts.restored_tokens
    logits(prefixes, tokens)
    return prefixes.counts.restored_tokens - before


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("name", CHANGES)
def test_a_changed_model_gets_its_own_tokens_and_poisons_nothing(
    open_prefixes, change, caplog, name, when
):
    model = build("llama")
    plain = with_one_prompt(open_prefixes, model)
    keys, unchanged = stored_keys(plain), logits(model, STORED)
    cause = change(model, name)
    assert distance(logits(model, STORED), unchanged) > 10 * ROUNDING

    prefixes = open_prefixes(model) if when == "before" else plain
    rounding = ROUNDING if model.dtype == torch.float32 else 0.1
    for tokens in (STORED, UNSTORED):
        assert distance(logits(prefixes, tokens), logits(model, tokens)) < rounding
    prefixes.wait()
    assert stored_keys(plain) == keys
    if when == "after":
        assert prefixes.counts.bypassed_calls == 2
        (warning,) = warnings(caplog)
        assert cause in warning
    else:
        assert prefixes.counts.restored_tokens == 0


@pytest.mark.parametrize("name", ["merged_adapter", "attention_scaling", "activation"])
def test_models_that_were_changed_alike_share_a_namespace(open_prefixes, change, name):
    first, second = build("llama"), build("llama")
    for model in (first, second):
        torch.manual_seed(1)
        change(model, name)
    with_one_prompt(open_prefixes, first)
    assert restores(open_prefixes(second)) == 32


def test_the_store_is_used_again_once_a_change_is_undone(open_prefixes):
    model = build("llama")
    mlp, rotary = model.model.layers[0].mlp, model.model.rotary_emb
    with mlp.register_forward_hook(lambda *_: None):
        prefixes = open_prefixes(model)
        assert [restores(prefixes), restores(prefixes)] == [0, 0]
    assert [restores(prefixes), restores(prefixes)] == [0, 32]

    forward = mlp.forward
    for target, name, value in [
        (mlp, "forward", lambda hidden: forward(hidden)),
        (rotary, "attention_scaling", 2.0),
        (mlp.up_proj.weight, "data", torch.zeros_like(mlp.up_proj.weight)),
    ]:
        original = getattr(target, name)
        setattr(target, name, value)
        assert restores(prefixes) == 0
        setattr(target, name, original)
        assert restores(prefixes) == 32
    with torch.autocast("cpu"):
        assert restores(prefixes) == 0
    model.load_state_dict(build("llama").state_dict())
    assert restores(prefixes) == 32


def test_prefill_computes_a_changed_models_cache_without_the_store(open_prefixes, change):
    for name in ("forward_hook", "one_weight_through_data"):
        model = build("llama")
        prefixes = with_one_prompt(open_prefixes, model)
        change(model, name)
        expected = model(STORED[:, :32], use_cache=True)
        keys = next(one for one in expected.values() if hasattr(one, "layers")).layers[1].keys
        assert distance(prefixes.prefill(STORED).layers[1].keys, keys.detach()) < ROUNDING


@pytest.mark.parametrize("deferred_bytes_max", [1, 1 << 30])
def test_a_write_that_is_undone_as_soon_as_the_call_returns_poisons_nothing(
    open_prefixes, monkeypatch, deferred_bytes_max
):
    monkeypatch.setattr(_weights_check, "_DEFERRED_BYTES_MAX", deferred_bytes_max)
    model = build("llama")
    prefixes = open_prefixes(model)
    undone = threading.Event()

    def slow_checksum(tensors):
        undone.wait(0.2)
        return tensor_digests.checksum(tensors)

    monkeypatch.setattr(_identity, "checksum", slow_checksum)
    weight = model.model.layers[0].mlp.down_proj.weight.data
    original = weight.clone()
    write_between_the_samples(weight)
    logits(prefixes, prompt(150), new_tokens=1)
    weight.copy_(original)
    undone.set()
    assert not stored_keys(prefixes)

    monkeypatch.setattr(_identity, "_OPTIONAL_CHECKSUM_SHARE", 1e9)
    assert [restores(prefixes, prompt(150)) for _ in range(2)] == [0, 144]


def test_a_call_that_is_interrupted_publishes_nothing_afterwards(open_prefixes, monkeypatch):
    prefixes = open_prefixes(build("llama"))
    has_returned = threading.Event()

    def late_checksum(tensors):
        has_returned.wait()
        return tensor_digests.checksum(tensors)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(_identity, "checksum", late_checksum)
    with pytest.raises(KeyboardInterrupt):
        logits(prefixes, STORED, logits_processor=[interrupt])
    has_returned.set()
    assert not stored_keys(prefixes)


def test_a_hook_that_another_thread_adds_during_a_prefill_poisons_nothing(open_prefixes, change):
    model = build("llama")
    prefixes = open_prefixes(model)
    lookup = prefixes.cache.lookup

    def add_hook_and_look_up(*given, **named):
        change(model, "forward_hook")
        return lookup(*given, **named)

    prefixes.cache.lookup = add_hook_and_look_up
    logits(prefixes, STORED)
    assert not stored_keys(prefixes)


def test_a_callback_never_sees_tokens_from_the_cache_of_other_weights(open_prefixes, change):
    model = build("llama")
    prefixes = with_one_prompt(open_prefixes, model)
    change(model, "one_weight_through_data")
    seen = []
    logits(prefixes, STORED, logits_processor=[lambda _, scores: seen.append(scores) or scores])
    assert torch.equal(torch.stack(seen), logits(model, STORED))


def test_a_call_for_one_token_notices_a_write_that_the_sample_misses(open_prefixes, change):
    model = build("llama")
    prefixes = with_one_prompt(open_prefixes, model)
    change(model, "one_weight_through_data")
    assert torch.equal(logits(prefixes, STORED, 1), logits(model, STORED, 1))
    assert prefixes.counts.bypassed_calls == 1


def test_an_id_that_is_kept_while_the_weights_change_misses(open_prefixes, change):
    model = build("llama")
    with_one_prompt(open_prefixes, model, weights_id="v1")
    assert restores(open_prefixes(model, weights_id="v1")) == 32
    change(model, "one_weight_through_data")
    assert restores(open_prefixes(model, weights_id="v1")) == 0


def test_weights_made_in_inference_mode_are_watched(open_prefixes):
    with torch.inference_mode():
        model = build("llama")
        prefixes = with_one_prompt(open_prefixes, model)
        assert restores(prefixes) == 32
        model.model.layers[0].mlp.up_proj.weight.mul_(2)
        assert restores(prefixes) == 0


def test_a_write_to_offloaded_weights_is_noticed(open_prefixes, tmp_path):
    name = "model.layers.0.mlp.up_proj.weight"
    state = build("llama").state_dict()
    in_memory = accelerate.cpu_offload(build("llama"), "cpu", state_dict=state)
    on_disk = accelerate.disk_offload(build("llama"), tmp_path, execution_device="cpu")
    for model, write in [
        (in_memory, lambda: state[name].data.mul_(2)),
        (on_disk, lambda: accelerate.utils.offload_weight(state[name], name, tmp_path)),
    ]:
        prefixes = with_one_prompt(open_prefixes, model, weights_id="v1")
        assert restores(prefixes) == 32
        write()
        assert restores(prefixes) == 0


def test_what_the_libraries_install_for_themselves_keeps_the_cache(open_prefixes, caplog):
    model = build("llama")
    prefixes = with_one_prompt(open_prefixes, model)
    for install in [
        lambda: model(STORED, output_hidden_states=True),
        lambda: logits(model, STORED, cache_implementation="static"),
        model.enable_input_require_grads,
        lambda: accelerate.dispatch_model(model, {"": "cpu"}, force_hooks=True),
        lambda: accelerate.hooks.remove_hook_from_module(model, recurse=True),
    ]:
        install()
        assert restores(prefixes) == restores(open_prefixes(model)) == 32
    assert any(module._forward_hooks for module in model.modules())
    assert not warnings(caplog)


def test_a_kernel_that_transformers_loads_has_a_namespace_of_its_own(open_prefixes):
    kernels = pytest.importorskip("kernels")
    if not hasattr(transformers.PreTrainedModel, "kernels_mode"):
        pytest.skip("this release loads no kernels by default")

    class Norm(torch.nn.Module):
        def forward(self, hidden_states):
            return torch.rms_norm(hidden_states, [64], self.weight, self.variance_epsilon)

    class RepositoryDouble:
        layer_name = "Norm"

        def load(self):
            return Norm

    model = build("llama")
    with_one_prompt(open_prefixes, model)
    with kernels.use_kernel_mapping(
        {"RMSNorm": {"cpu": RepositoryDouble()}}, inherit_mapping=False
    ):
        kernels.kernelize(model, mode=kernels.Mode.INFERENCE, device="cpu")
    assert model.model.norm.forward.__func__ is Norm.forward
    prefixes = open_prefixes(model)
    assert [restores(prefixes), restores(prefixes)] == [0, 32]


def test_a_class_from_the_users_file_is_known_by_its_source_and_its_globals(
    open_prefixes, monkeypatch, tmp_path
):
    monkeypatch.syspath_prepend(tmp_path)

    def with_activation(file, expression):
        (tmp_path / f"{file}.py").write_text(
            "import torch\nGAINS = [1.0]\n"
            f"class Gain(torch.nn.Module):\n    def forward(self, x): return {expression}\n"
        )
        importlib.invalidate_caches()
        model, source = build("llama"), importlib.import_module(file)
        model.model.layers[0].mlp.act_fn = source.Gain().eval()
        return with_one_prompt(open_prefixes, model), source

    prefixes, source = with_activation("first_gain", "x * GAINS[0]")
    assert restores(prefixes) == 32
    source.GAINS[0] = 2.0
    assert restores(prefixes) == 0
    assert with_activation("second_gain", "x + GAINS[0]")[0].counts.restored_tokens == 0
