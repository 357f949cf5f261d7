"""cairn-layout, which builds vLLM's real model and so needs a process of its own."""

import json
import os
import subprocess
import sys

import pytest
from cairnkv_commands import layout
from servers import PYTHON_PACKAGES, run_program

# Three layers with a gated delta net, and one with attention.
CONFIG = {
    "architectures": ["Qwen3NextForCausalLM"],
    "model_type": "qwen3_next",
    "dtype": "bfloat16",
    "hidden_size": 64,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "linear_num_key_heads": 4,
    "linear_num_value_heads": 8,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_conv_kernel_dim": 4,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "vocab_size": 1024,
}


def test_a_hybrids_layout_has_its_sizes_and_goes_into_a_sweep(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG), encoding="utf-8-sig")
    options = "--tp=2", "--shards=4", "--pack", "--block-size=16", "--mamba-ssm-cache-dtype=Float32"
    made = subprocess.run(
        [sys.executable, "-m", "cairnkv_commands.layout", tmp_path, *options],
        env=os.environ | {"PYTHONPATH": str(PYTHON_PACKAGES)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert made.returncode == 0, made.stderr
    groups = json.loads(made.stdout)["groups"]
    found = {(one["kind"], one["shards"], one.get("pack")) for one in groups}
    assert found == {("recurrent", 4, None), ("attention", 2, "bf16-v1")}
    # A rank's state takes as much as 70 tokens. On a GPU, vLLM rounds that to chunks of 64.
    assert "block     128 tokens" in made.stderr
    keys_and_values = 2 * 2 * 64 * 2
    convolution, state = (2 * 4 + 8) * 32 * 3 * 2, 8 * 32 * 32 * 4
    assert f"token     {keys_and_values} bytes" in made.stderr
    assert f"snapshot  {3 * (convolution + state):,} bytes" in made.stderr
    (tmp_path / "layout.json").write_text(made.stdout)
    request = json.dumps({"input_length": 4096, "hash_ids": list(range(8))})
    (tmp_path / "trace.jsonl").write_text(f"{request}\n{request}\n")
    words = "sweep", tmp_path / "trace.jsonl", "--layout", tmp_path / "layout.json", "--ram", "1GiB"
    assert run_program("cairn-bench", *map(str, words)).returncode == 0


@pytest.mark.parametrize(
    ("text", "cause"), [(None, "No such file"), ("{", "is not JSON"), ("{}", "architectures")]
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, capsys, text, cause):
    if text:
        (tmp_path / "config.json").write_text(text)
    assert layout.main([str(tmp_path)]) == 1
    assert cause in capsys.readouterr().err
