"""Whole SGLang engines on the CPU, and a small hybrid model for them."""

import contextlib
import hashlib
import json
import multiprocessing
import os
import signal
import traceback

import cpu_stand_ins
import sglang
import torch
from cairnkv.sglang import CairnStorage
from ranks import extra_config
from safetensors.torch import save_file

VOCABULARY, WIDTH, HEADS = 256, 64, 4
PATIENCE_S = 600


def write_hybrid(folder, seed=0):
    """An LFM2 whose weights are large enough for a wrong state to change its answers."""
    kinds = ["conv", "full_attention"] * 2
    shapes = {"embed_tokens": (VOCABULARY, WIDTH), "embedding_norm": (WIDTH,)}
    for layer, kind in enumerate(kinds):
        parts = dict.fromkeys(("operator_norm", "ffn_norm"), (WIDTH,))
        parts |= {f"feed_forward.w{number}": (WIDTH, WIDTH) for number in (1, 2, 3)}
        if kind == "conv":
            parts |= {"conv.in_proj": (3 * WIDTH, WIDTH), "conv.out_proj": (WIDTH, WIDTH)}
            parts |= {"conv.conv": (WIDTH, 1, 3)}
        else:
            parts |= {f"self_attn.{name}_proj": (WIDTH, WIDTH) for name in ("q", "k", "v", "out")}
            parts |= {f"self_attn.{name}_layernorm": (WIDTH // HEADS,) for name in "qk"}
        shapes |= {f"layers.{layer}.{name}": shape for name, shape in parts.items()}
    random = torch.Generator().manual_seed(seed)
    weights = {
        f"model.{name}.weight": torch.ones(shape)
        if len(shape) == 1
        else torch.randn(shape, generator=random) / 4
        for name, shape in shapes.items()
    }
    config = {
        "architectures": ["Lfm2ForCausalLM"],
        "model_type": "lfm2",
        "vocab_size": VOCABULARY,
        "layer_types": kinds,
        "num_hidden_layers": len(kinds),
        **dict.fromkeys(("hidden_size", "intermediate_size", "block_ff_dim"), WIDTH),
        **dict.fromkeys(("num_attention_heads", "num_key_value_heads"), HEADS),
        "block_auto_adjust_ff_dim": False,
        "conv_L_cache": 3,
        "max_position_embeddings": 16384,
        "tie_word_embeddings": True,
        "dtype": "float32",
    }
    folder.mkdir()
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def watch_transfers(folder, spoil_state=False):
    """Makes the ranks of the engine that this process starts write a line for each page that they
    move, with a digest of its bytes as SGLang reads them. `spoil_state` zeroes a loaded state."""
    move = CairnStorage._move

    def watched(storage, operation, name, keys, host_indices, info):
        results = move(storage, operation, name, keys, host_indices, info)
        host, rank = storage._hosts[name], storage._config.tp_rank
        slots = host_indices[:: host.page_size].tolist()
        with (folder / f"{operation}-{rank}").open("a") as lines:
            for key, slot, has_moved in zip(keys, slots, results, strict=True):
                if spoil_state and (operation, name) == ("load", "mamba"):
                    host.set_from_flat_data_page(slot, torch.zeros_like(host.get_data_page(slot)))
                if has_moved:
                    page = host.get_data_page(slot).view(torch.uint8).numpy()
                    print(rank, name, key, hashlib.sha256(page).hexdigest(), file=lines)
        return results

    CairnStorage._move = watched


def moved_pages(folder, operation):
    return {
        line for path in folder.glob(f"{operation}-*") for line in path.read_text().splitlines()
    }


def answer(engine, prompt, new_tokens=6, **request):
    """Returns how many tokens were cached, the new tokens, and their log-probabilities."""
    sampling = {"temperature": 0, "max_new_tokens": new_tokens, "ignore_eos": True}
    reply = engine.generate(
        input_ids=prompt, sampling_params=sampling, return_logprob=True, **request
    )
    about = reply["meta_info"]
    logprobs = [entry[0] for entry in about["output_token_logprobs"]]
    return about["cached_tokens"], reply["output_ids"], logprobs


def run_engine(model, server, script, prepare=lambda: None, tp_size=1, **arguments):
    """Starts an engine in a new process, and returns what `script(engine)` returns there."""
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def main():
        os.setsid()
        cores = sorted(os.sched_getaffinity(0))
        bound = "|".join(str(cores[rank % len(cores)]) for rank in range(tp_size))
        os.environ["SGLANG_CPU_OMP_THREADS_BIND"] = bound
        try:
            prepare()
            engine = sglang.Engine(
                model_path=str(model),
                tp_size=tp_size,
                skip_tokenizer_init=True,
                context_length=8448,
                max_total_tokens=8704,
                max_mamba_cache_size=16,
                chunked_prefill_size=-1,
                enable_hierarchical_cache=True,
                hicache_ratio=3,
                hicache_io_backend="direct",
                hicache_mem_layout="page_first_direct",
                hicache_write_policy="write_through",
                hicache_storage_prefetch_policy="wait_complete",
                hicache_storage_backend="dynamic",
                hicache_storage_backend_extra_config=json.dumps(extra_config(server)),
                **cpu_stand_ins.ARGUMENTS,
                **arguments,
            )
            sender.send((script(engine), None))
        except BaseException:
            sender.send((None, traceback.format_exc()))

    process = multiprocessing.Process(target=main)
    process.start()
    try:
        assert receiver in multiprocessing.connection.wait([receiver, process.sentinel], PATIENCE_S)
        result, failure = receiver.recv()
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.join()
    assert not failure, failure
    return result
