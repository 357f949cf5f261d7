"""Which models share a namespace, and which are refused."""

import functools
import types

import accelerate
import cairnkv
import pytest
import torch
import transformers
from cairnkv.transformers import UnsupportedModelError
from models import PURE_MAMBA2, RESUMES_WITHOUT_ATTENTION, ROUNDING, build, distance, logits, prompt

HYBRID = "qwen3_5_text"
JAMBA = {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 1, "num_experts_per_tok": 1}
MAMBA_REFUSAL = "moves its logits" if RESUMES_WITHOUT_ATTENTION else "needs transformers 5.25"
DEEPSEEK_V4 = {
    "n_routed_experts": 8,
    "moe_intermediate_size": 16,
    "q_lora_rank": 16,
    "o_lora_rank": 16,
    "o_groups": 2,
}
DYNAMIC_ROPE = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}


def nudged(model):
    model.model.norm.weight.data[-1] += 1e-3
    return model


def test_whatever_changes_the_bytes_changes_the_fingerprint(open_prefixes):
    rope = {**build(HYBRID).config.rope_parameters, "rope_theta": 5e5}
    eager = build(HYBRID)
    eager.set_attn_implementation("eager")
    variants = [
        open_prefixes(build(HYBRID)),
        open_prefixes(build(HYBRID, seed=1)),
        open_prefixes(nudged(build(HYBRID))),
        open_prefixes(build(HYBRID), block_tokens=32),
        open_prefixes(build(HYBRID), weights_id="other"),
    ]
    # An id stands only for the weights' values.
    for model in (
        build(HYBRID),
        build(HYBRID, dtype=torch.bfloat16),
        build(HYBRID).to(torch.bfloat16),  # which also rounds RoPE's frequencies
        build(HYBRID, dtype=torch.float16),
        build(HYBRID, rms_norm_eps=1e-3),
        build(HYBRID, rope_parameters=rope),
        eager,
    ):
        variants.append(open_prefixes(model, weights_id="one"))
    with torch.autocast("cpu"):
        variants.append(open_prefixes(build(HYBRID), weights_id="one"))
    assert len({prefixes.cache.fingerprint for prefixes in variants}) == len(variants)


def test_a_checkpoint_is_known_by_its_weights_and_not_by_its_path(open_prefixes, tmp_path):
    def restored_from(path, seed):
        build(HYBRID, seed).save_pretrained(path)
        with open_prefixes(transformers.AutoModelForCausalLM.from_pretrained(path)) as prefixes:
            logits(prefixes, prompt(40))
            return prefixes.counts.restored_tokens

    assert restored_from(tmp_path / "model", seed=0) == 0
    assert restored_from(tmp_path / "model", seed=1) == 0
    assert restored_from(tmp_path / "moved", seed=0) == 32


def test_weights_that_cannot_be_read_need_an_id(open_prefixes):
    model = build(HYBRID)
    model.register_buffer("offloaded", torch.empty(4, device="meta"))
    with pytest.raises(cairnkv.ArgumentError, match=r"offloaded .* pass weights_id"):
        open_prefixes(model)
    assert open_prefixes(model, weights_id="v1").cache.layout["identity"]["weights"] == "id:v1"


def test_a_model_with_offloaded_weights_resumes(open_prefixes, tmp_path):
    expected = logits(build(HYBRID), prompt(40))
    model = accelerate.disk_offload(build(HYBRID), tmp_path, execution_device="cpu")
    assert model.device.type == "meta"
    prefixes = open_prefixes(model, weights_id="v1")
    for _ in range(2):
        assert distance(logits(prefixes, prompt(40)), expected) < ROUNDING
        prefixes.wait()
    assert prefixes.counts.restored_tokens == 32


@pytest.mark.parametrize(
    ("kind", "settings", "refusal"),
    [
        ("jamba", JAMBA, "JambaForCausalLM .* moves its logits"),
        ("mamba", {}, f"MambaForCausalLM .* {MAMBA_REFUSAL}"),
        ("falcon_mamba", {}, f"FalconMambaForCausalLM .* {MAMBA_REFUSAL}"),
        ("bert", {}, "BertLMHeadModel .* moves its logits"),
        ("recurrent_gemma", {"num_hidden_layers": 3, "lru_width": 64}, "RecurrentGemmaForCausalLM"),
        ("rwkv", {}, "RwkvForCausalLM .* takes no cache"),
        ("minimax", {}, "MiniMaxForCausalLM .* cache of its own"),
        ("deepseek_v32", {"num_key_value_heads": 4}, "DeepseekV32ForCausalLM .* unknown kind"),
        ("deepseek_v4", DEEPSEEK_V4, "DeepseekV4ForCausalLM .* unknown kind"),
        ("llama", {"rope_parameters": DYNAMIC_ROPE}, "LlamaForCausalLM .* dynamic RoPE"),
    ],
)
def test_a_model_that_cannot_resume_is_refused_by_name(open_prefixes, kind, settings, refusal):
    with pytest.raises(UnsupportedModelError, match=refusal) as caught:
        open_prefixes(build(kind, **settings))
    assert caught.value.status == "unsupported"


@pytest.mark.skipif(RESUMES_WITHOUT_ATTENTION, reason="this release resumes Mamba-2")
def test_a_model_without_attention_is_told_which_release_it_needs(open_prefixes):
    with pytest.raises(UnsupportedModelError, match=r"Mamba2For.* needs transformers 5\.25"):
        open_prefixes(build("mamba2", **PURE_MAMBA2))


@pytest.mark.parametrize("release", ["4.57.6", "5.9.0", "5.16.1", "6.0.0.dev0"])
def test_a_release_outside_the_range_is_refused(open_prefixes, monkeypatch, release):
    model = build(HYBRID)
    monkeypatch.setattr("cairnkv.transformers._model.transformers.__version__", release)
    with pytest.raises(UnsupportedModelError, match=f"{release}: .*transformers>=5.17,<6"):
        open_prefixes(model)


@pytest.mark.parametrize(
    ("fault", "refusal"),
    [
        (lambda inputs: inputs["input_ids"].repeat(1, 2), "does not continue from the cache"),
        (lambda inputs: inputs["input_ids"].flip(1), "moves its logits"),
    ],
    ids=["too many tokens", "other tokens"],
)
def test_a_generate_that_resumes_wrongly_is_refused(open_prefixes, fault, refusal):
    """As that of a later release might, while the model's forward pass stays right."""
    model = build("llama")
    prepare = model.prepare_inputs_for_generation

    @functools.wraps(prepare)
    def prepare_wrongly(*given, **named):
        inputs = prepare(*given, **named)
        return inputs | {"input_ids": fault(inputs), "position_ids": None, "attention_mask": None}

    model.prepare_inputs_for_generation = prepare_wrongly
    with pytest.raises(UnsupportedModelError, match=refusal):
        open_prefixes(model)


def test_a_checkpoints_options_neither_disturb_the_trial_nor_change(open_prefixes):
    model = build(HYBRID)
    model.generation_config.update(do_sample=True, num_beams=2, stop_strings=["."])
    options, random_state = model.generation_config.to_dict(), torch.get_rng_state()
    open_prefixes(model)
    assert model.generation_config.to_dict() == options
    assert torch.equal(torch.get_rng_state(), random_state)


def test_a_dropped_state_is_found_even_where_the_weights_hide_it(open_prefixes):
    torch.manual_seed(0)
    model = transformers.JambaForCausalLM(build("jamba", **JAMBA).config).eval()
    with pytest.raises(UnsupportedModelError, match=r"Jamba.* drops its recurrent_states"):
        open_prefixes(model)


def test_an_encoder_decoder_is_refused(open_prefixes):
    config = transformers.T5Config(vocab_size=16, d_model=8, d_ff=8, num_layers=1, num_heads=1)
    with pytest.raises(UnsupportedModelError, match=r"T5For.* not a decoder-only"):
        open_prefixes(transformers.T5ForConditionalGeneration(config).eval())


def test_a_gpu_that_nvidias_driver_does_not_know_is_refused_before_the_model_runs(
    open_prefixes, monkeypatch
):
    """Host tensors that claim to be CUDA's stand in for those of a ROCm build."""
    model = build(HYBRID)
    model.register_forward_pre_hook(lambda *_: pytest.fail("the model ran"))
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    with pytest.raises(UnsupportedModelError, match=r"Qwen3_5For.* cannot reach .* ROCm"):
        open_prefixes(model)


def test_a_cache_on_another_kind_of_device_than_the_weights_is_refused(open_prefixes):
    model = build("llama", num_hidden_layers=1)

    def cache_on_meta(input_ids, past_key_values, **_):
        keys = torch.empty(1, 2, input_ids.shape[1], 16, device="meta")
        past_key_values.update(keys, keys, 0)
        return types.SimpleNamespace(logits=keys)

    model.forward = cache_on_meta
    with pytest.raises(UnsupportedModelError, match="on meta; only the CPU and CUDA"):
        open_prefixes(model)


def test_a_bad_argument_is_named(open_prefixes):
    model = build(HYBRID)
    for sizes in ({"block_tokens": 0}, {"snapshot_tokens": 0}, {"snapshot_tokens": 40}):
        with pytest.raises(cairnkv.ArgumentError, match="snapshot_tokens"):
            open_prefixes(model, **sizes)
    with pytest.raises(TypeError, match="str is not a PreTrainedModel"):
        open_prefixes("a/name")
    prefixes = open_prefixes(model)
    with pytest.raises(cairnkv.ArgumentError, match=r"expected \[1, tokens\]"):
        prefixes.prefill(prompt(40)[0])
    model.train()
    for call in (lambda: open_prefixes(model), lambda: logits(prefixes, prompt(40))):
        with pytest.raises(cairnkv.ArgumentError, match="training mode"):
            call()
