"""Writes a small Qwen3.5 with random weights, and a tokenizer of bytes, into a directory.

A second argument seeds the weights, and a third is the number of KV heads.
"""

import math
import sys

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast, Qwen3_5ForCausalLM, Qwen3_5TextConfig

config = Qwen3_5TextConfig(
    vocab_size=256,
    hidden_size=256,
    intermediate_size=512,
    num_hidden_layers=4,
    layer_types=["linear_attention"] * 3 + ["full_attention"],
    num_attention_heads=4,
    num_key_value_heads=int(sys.argv[3]) if sys.argv[3:] else 2,
    head_dim=128,
    linear_num_key_heads=2,
    linear_num_value_heads=2,
    linear_key_head_dim=128,
    linear_value_head_dim=128,
    max_position_embeddings=16384,
)
torch.manual_seed(int(sys.argv[2]) if sys.argv[2:] else 0)
model = Qwen3_5ForCausalLM(config)
# With the default weights the recurrent state fades at once, and a wrong one would go unnoticed.
with torch.no_grad():
    for name, weights in model.named_parameters():
        if name.endswith("A_log"):
            weights.uniform_(0.02, 0.2).log_()
        elif name.endswith("dt_bias"):
            weights.fill_(math.log(math.expm1(0.05)))
        elif weights.ndim > 1:
            weights.normal_(0, weights.shape[-1] ** -0.5)
model.bfloat16().save_pretrained(sys.argv[1])

alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
tokenizer.decoder = decoders.ByteLevel()
PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(sys.argv[1])
