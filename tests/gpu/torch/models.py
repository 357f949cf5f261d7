"""Small models with random weights under which a lost or wrong state shows in the logits."""

import math

import torch
import transformers
from packaging.version import Version

VOCABULARY = 256
BLOCK, SNAPSHOT = 16, 64
SIZES = {"block_tokens": BLOCK, "snapshot_tokens": SNAPSHOT}
WINDOW = 40  # no multiple of the block
ROUNDING = 1e-3  # far more than cutting a prompt elsewhere moves a logit

_COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": None,
}
_DELTA_NET = {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 8,
}
_MAMBA2 = {"mamba_n_heads": 8, "mamba_d_head": 16, "mamba_d_state": 8, "mamba_chunk_size": 16}
_SLIDING = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"]}

RECURRENT = {
    "qwen3_5_text": _DELTA_NET,
    "qwen3_next": {
        **_DELTA_NET,
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 32,
        "shared_expert_intermediate_size": 32,
    },
    "nemotron_h": {
        "num_hidden_layers": 4,
        "layers_block_type": ["mamba", "mlp", "attention", "mamba"],
        "mamba_num_heads": 8,
        "mamba_head_dim": 16,
        "ssm_state_size": 8,
        "n_groups": 1,
        "chunk_size": 16,
    },
    "falcon_h1": {**_MAMBA2, "mamba_d_ssm": 128},
    "bamba": {**_MAMBA2, "attn_layer_indices": [1]},
    "granitemoehybrid": {
        **_MAMBA2,
        "layer_types": ["mamba", "attention"],
        "num_local_experts": 2,
        "shared_intermediate_size": 32,
    },
    "zamba2": {"layers_block_type": ["mamba", "hybrid"], "n_mamba_heads": 8, "chunk_size": 16},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
}
PURE_MAMBA2 = {"num_heads": 8, "n_groups": 1, "state_size": 8, "chunk_size": 16}
RESUMES_WITHOUT_ATTENTION = Version(transformers.__version__) >= Version("5.25")
if RESUMES_WITHOUT_ATTENTION:
    RECURRENT["mamba2"] = PURE_MAMBA2
ATTENTION_ONLY = {
    "gemma3_text": _SLIDING,
    "gpt_oss": {**_SLIDING, "num_local_experts": 4, "num_experts_per_tok": 2},
    "mistral": {"sliding_window": WINDOW},
    "llama": {},
    "llama4_text": {"attention_chunk_size": WINDOW, "intermediate_size_mlp": 64},
    "deepseek_v3": {"num_key_value_heads": 4, "head_dim": 64, "first_k_dense_replace": 2},
}
SUPPORTED = RECURRENT | ATTENTION_ONLY


def build(kind, seed=0, dtype=torch.float32, **settings):
    config = transformers.AutoConfig.for_model(
        kind, **{**_COMMON, **SUPPORTED.get(kind, {}), **settings}
    )
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    with torch.no_grad():
        for name, weight in model.named_parameters():
            _draw(name.rpartition(".")[2], weight)
    return model


def _draw(name, weight):
    """As initialised by default, a state decays at once and hardly reaches the logits."""
    if name == "A_log":
        weight.uniform_(0.02, 0.2).log_()
    elif name == "dt_bias":
        weight.fill_(math.log(math.expm1(0.05)))
    elif name == "D":
        weight.zero_()
    elif weight.ndim > 1:
        weight.normal_(0, weight.shape[-1] ** -0.5)


def prompt(length, seed=0, vocabulary=VOCABULARY):
    return torch.randint(vocabulary, (1, length), generator=torch.Generator().manual_seed(seed))


def padded(*prompts, width=None):
    """What a tokenizer returns for a batch that it pads on the left."""
    width = width or max(one.shape[1] for one in prompts)

    def stack(rows):
        return torch.cat([torch.nn.functional.pad(row, (width - row.shape[1], 0)) for row in rows])

    return stack(prompts), stack(map(torch.ones_like, prompts))


def logits(generator, tokens, new_tokens=4, **options):
    """Of each greedy step, from a model or a PrefixCache."""
    output = generator.generate(
        tokens,
        max_new_tokens=new_tokens,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
        **options,
    )
    return torch.stack(output.logits)


def restoring(prefixes, call):
    """What the call returns, and how many tokens it has restored."""
    prefixes.wait()
    before = prefixes.counts.restored_tokens
    return call(), prefixes.counts.restored_tokens - before


def distance(first, second):
    return float((first - second).abs().max())


def watching_embeddings(callback):
    """Gives it the tokens of each forward pass. A hook would make the calls bypass the store."""

    class Watcher(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, given=(), named=None):
            if function is torch.nn.functional.embedding:
                callback(given[0])
            return function(*given, **named or {})

    return Watcher()
