"""A test double of a model whose cache is split among ranks as a real one's is.

Each layer has one whole tensor of random bytes, the same at every TP size, of which a rank takes
its part. vLLM's own projection says which KV heads those are. None of it uses the connector's code.
"""

import functools
import zlib
from dataclasses import dataclass, field

import models
import numpy as np
import torch
import workers
from vllm import envs
from vllm.model_executor.layers.linear import QKVParallelLinear

STATE_CLASSES = {
    "mamba1": "MambaMixer",
    "mamba2": "MambaMixer2",
    "mamba2 with one group": "MambaMixer2",
    "delta": "QwenGatedDeltaNetAttention",
    "kda": "KimiGatedDeltaNetAttention",
    "conv": "ShortConv",
    "linear": "MiniMaxText01LinearAttention",
    "unknown": "OtherMixer",
}
CONV_TOKENS = 3
UPDATES = ("reload_weights", "start_weight_update", "update_weights", "finish_weight_update")


@dataclass
class Model:
    """Called as a `Setup.worker`. The sizes are those of the whole model."""

    states: tuple = ("delta",) * 3  # of the recurrent layers, in their order
    heads: int = 2
    heads_of: dict = field(default_factory=dict)  # by a layer's number, if it has other heads
    head_size: int = 8
    state_heads: int = 16
    state_width: int = 8
    state_words: int = 2  # of 16 bits, in an element of the temporal state
    backend: str = "FlashAttentionBackend"
    isa: str | None = None  # the instructions that the CPU's backend has chosen
    spec: dict = field(default_factory=dict)  # more fields of the attention's
    scales: tuple = ([1.0],)  # of the keys, for each rank in turn
    splits_projection: bool = True

    def __call__(self, *arguments):
        return SplitWorkerDouble(*arguments)


def noise(name, *shape):
    """As 16-bit elements."""
    return np.random.default_rng(zlib.crc32(name.encode())).integers(0, 1 << 16, shape, np.uint16)


def module(name, **attributes):
    made = type(name, (torch.nn.Module,), {})()
    vars(made).update(attributes)
    return made


class SplitWeights(models.WeightsDouble):
    """Its tensors differ from one TP size to the next, since the projections are split."""

    def __init__(self, checkpoint):
        super().__init__(checkpoint)
        self.layers = torch.nn.ModuleList()
        self.left_out = set()  # the parameters that an update does not write

    def load_weights(self, weights):
        super().load_weights(weights)
        return {name for name, _ in self.named_parameters()} - self.left_out


class SplitWorkerDouble(workers.WorkerDouble):
    def init_device(self):
        super().init_device()
        for name in UPDATES:  # these stand for vLLM's own methods, and not for a user's code
            setattr(self, name, functools.partial(getattr(self, name)))
            getattr(self, name).__module__ = "vllm.double"
        self.sizes, self.model = self.setup.worker, SplitWeights(self.setup.checkpoint)
        self.tensors = {}  # by layer, this rank's part of each of its whole tensors
        for name, kind in self.kinds.items():
            number = int(name.split(".")[2])
            if kind == "recurrent":
                state = self.sizes.states[self.setup.layers[:number].count(kind)]
                layer = self._add_state(name, state)
            elif kind == "mla":
                layer, self.tensors[name] = None, [noise(name, 1, 64)]
            else:
                layer = self._add_attention(name, self.sizes.heads_of.get(number, self.sizes.heads))
            if layer is not None:
                self.config.compilation_config.static_forward_context[name] = layer

    def _add_attention(self, name, heads):
        size, sizes = self.sizes.head_size, self.sizes
        qkv = QKVParallelLinear(1, size, 8, heads, False, disable_tp=not sizes.splits_projection)
        for part, count in (("q", 8), ("k", heads), ("v", heads)):
            numbers = torch.arange(count).repeat_interleave(size)[:, None].float()
            qkv.weight.weight_loader(qkv.weight, numbers, part)
        own = qkv.weight.data[qkv.num_heads * size :: size, 0][: qkv.num_kv_heads].long().numpy()
        self.tensors[name] = [noise(name, heads, 2 * size)[own]]
        backend = type(
            sizes.backend, (), {"get_name": lambda: sizes.backend.removesuffix("Backend")}
        )
        attention = module(
            "Attention",
            get_attn_backend=lambda: backend,
            isa=sizes.isa,
            _k_scale=torch.tensor(sizes.scales[self.rank % len(sizes.scales)]),
            _v_scale=torch.ones(1),
        )
        self.model.layers.append(torch.nn.Sequential(qkv, attention))
        return attention

    def _add_state(self, name, state):
        heads, width = self.sizes.state_heads, self.sizes.state_width
        groups = 1 if state == "mamba2 with one group" else heads // 2

        def own(part, count, *shape):
            whole = noise(f"{name}/{part}", count, *shape)
            return whole if count == 1 else np.split(whole, self.setup.ranks)[self.rank]

        projections = {
            "MambaMixer2": {"x": heads, "B": groups, "C": groups},
            "QwenGatedDeltaNetAttention": {"q": groups, "k": groups, "v": heads},
            "KimiGatedDeltaNetAttention": {"q": heads, "k": heads, "v": heads},
        }.get(STATE_CLASSES[state], {"x": heads})
        conv = np.concatenate([own(*part, width, CONV_TOKENS) for part in projections.items()])
        conv = conv.reshape(-1, CONV_TOKENS)
        conv = conv if envs.VLLM_SSM_CONV_STATE_LAYOUT == "DS" else conv.T
        words = self.sizes.state_words
        temporal = own("temporal", heads, width, words * width).view(f"u{2 * words}")
        if state == "mamba1":
            temporal = temporal.reshape(-1, width)
        self.tensors[name] = {"conv": [conv], "linear": [temporal]}.get(state, [conv, temporal])
        return module(STATE_CLASSES[state], norm=module("Norm", n_groups=groups))

    def leave_out_of_updates(self):
        self.model.left_out = {"layers.0.0.weight"}

    def get_model(self):
        return self.model

    def get_kv_cache_layer_configs(self):
        others = (name for name, kind in self.kinds.items() if kind != "recurrent")
        page_bytes = models.BLOCK * max(self.tensors[name][0].nbytes for name in others)
        return {name: self._layer_cache(name, page_bytes) for name in self.kinds}

    get_kv_cache_spec = get_kv_cache_layer_configs

    def _layer_cache(self, name, page_bytes):
        kind, tensors = self.kinds[name], self.tensors[name]
        if kind == "recurrent":
            dtypes = tuple({2: torch.bfloat16, 4: torch.float32}[one.itemsize] for one in tensors)
            shapes = tuple(one.shape for one in tensors)
            page = {"shapes": shapes, "dtypes": dtypes, "page_size_padded": page_bytes}
        elif kind == "mla":
            page = {"head_size": 64}
        else:
            page = {"num_kv_heads": len(tensors[0]), "head_size": self.sizes.head_size}
            page |= self.sizes.spec
        return models.layer_cache(self.setup, self.config, name, kind, **page)

    @functools.cached_property
    def _cells(self):
        return {
            name: np.frombuffer(b"".join(one.tobytes() for one in tensors), np.int64).reshape(
                self.blocks[name].shape[-2:]
            )
            for name, tensors in self.tensors.items()
        }

    def _content(self, name, prefixes):
        """Every element is changed alike, so it does not matter where a rank's words begin."""
        keys = ((prefixes + self.model.total()) % 65521).astype(np.uint16)
        return self._cells[name] ^ keys.repeat(4).view(np.int64)[:, None, None]
