"""Importing this lets SGLang run on a CPU without its compiled kernels.

Plain torch stands in for the copies between device and host pools, and for LFM2's convolution. The
scheduler, the radix tree, the HiCache controller and the pools stay SGLang's own.
"""

import importlib.util
import multiprocessing
import os
from pathlib import Path

_models = Path(importlib.util.find_spec("sglang").origin).parent / "srt" / "models"
_unused = {path.stem for path in _models.iterdir()} - {"lfm2", "llama"}
os.environ |= {
    "SGLANG_USE_CPU_ENGINE": "1",
    "SGLANG_DISABLED_MODEL_ARCHS": ",".join(_unused),  # importing them all takes long
    "SGLANG_NCCL_SO_PATH": "none",
    "SGLANG_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "DO_NOT_TRACK": "1",
    "TORCHDYNAMO_DISABLE": "1",
    "OMP_NUM_THREADS": "1",  # OpenMP's threads do not survive a fork
}

import torch  # noqa: E402

for _name in ("fused_gdn_gating_cpu", "fused_sigmoid_gating_delta_rule_update_cpu"):
    setattr(torch.ops.sgl_kernel, _name, None)

import sglang.srt.entrypoints.engine  # noqa: E402, F401
from sglang.srt.layers.attention.mamba import causal_conv1d  # noqa: E402
from sglang.srt.mem_cache.pool_host import common, mamba, mha  # noqa: E402

# The engine's arguments that a CPU needs.
ARGUMENTS = {
    "device": "cpu",
    "attention_backend": "torch_native",
    "dtype": "float32",
    "disable_overlap_schedule": True,
    "disable_custom_all_reduce": True,
    "max_running_requests": 2,
    "sleep_on_idle": True,
    "mem_fraction_static": 0.5,
}


def _copy_to_host(src_ptrs, dst_ptrs, src_indices, dst_indices, page_size):
    pages, layers = dst_indices[::page_size] // page_size, iter(src_ptrs)
    for host in dst_ptrs:
        for layer in range(len(src_ptrs) // len(dst_ptrs)):
            host[pages, layer] = next(layers)[src_indices].reshape(len(pages), *host.shape[2:])


def _copy_to_device(src_ptrs, dst_ptrs, src_indices, dst_indices, layer_id, page_size):
    pages = src_indices[::page_size] // page_size
    for host, device in zip(src_ptrs, dst_ptrs, strict=True):
        device[dst_indices] = host[pages, layer_id].reshape(len(dst_indices), *device.shape[1:])


def _convolve(inputs, past, weight, bias):
    """Returns the outputs, and leaves the last inputs in `past`. Both are channels by tokens."""
    joined = torch.cat([past.to(inputs.dtype), inputs], dim=1)
    past.copy_(joined[:, -past.shape[1] :])
    outputs = (joined.unfold(1, weight.shape[1], 1) * weight[:, None]).sum(2)
    return outputs if bias is None else outputs + bias[:, None]


def _prefill(x, weight, bias, *, query_start_loc, cache_indices, has_initial_state, **rest):
    states, outputs = rest["conv_states"], []
    for request, inputs in enumerate(x.split(query_start_loc.diff().tolist(), dim=1)):
        past = states[int(cache_indices[request])]
        if has_initial_state is None or not has_initial_state[request]:
            past.zero_()
        outputs.append(_convolve(inputs, past, weight, bias))
    return torch.cat(outputs, dim=1)


def _decode(x, states, weight, bias, *, conv_state_indices, **_):
    rows = zip(x, conv_state_indices.tolist(), strict=True)
    return torch.cat([_convolve(row[:, None], states[slot], weight, bias).T for row, slot in rows])


for _pools in (mha, mamba):
    _pools.transfer_kv_all_layer_direct_lf_pf = _copy_to_host
    _pools.transfer_kv_per_layer_direct_pf_lf = _copy_to_device
causal_conv1d.causal_conv1d_fn, causal_conv1d.causal_conv1d_update = _prefill, _decode
common._cuda_host_register = lambda *_, **__: None
torch.cpu.Stream.synchronize = lambda _: None
torch.cpu.Event.elapsed_time = lambda *_: 0.0

# An engine's processes are forked, so that they have the stand-ins and need not import SGLang.
multiprocessing.set_start_method("fork", force=True)
multiprocessing.set_start_method = lambda *_, **__: None
