"""A hybrid on the device resumes through PrefixCache, from a server that was killed."""

import contextlib
import functools

import torch
import transformers
from cairnkv.transformers import PrefixCache
from models import ROUNDING, SIZES, build, distance, logits, prompt
from rig import PATIENCE_S, Server, expect_ok

LENGTH, STORED = 150, 144
WRONG = 100 * ROUNDING

transformers.logging.set_verbosity_error()
# A GPU's convolutions would round float32 to 10 bits, which ROUNDING does not allow for.
torch.backends.cudnn.allow_tf32 = False


@contextlib.contextmanager
def restarted(model, tokens, transport, **options):
    """The logits of a cold run, and a new PrefixCache whose server has that run only on disk."""
    with contextlib.closing(Server("64MiB", is_durable=True)) as server:
        open_prefixes = functools.partial(
            PrefixCache, model, timeout=PATIENCE_S, **SIZES, **options
        )
        with open_prefixes(server.addresses[transport]) as prefixes:
            cold = logits(prefixes, tokens)
            assert prefixes.counts.restored_tokens == 0
            prefixes.flush()
        server.crash_and_restart()
        with open_prefixes(server.addresses[transport]) as prefixes:
            yield cold, prefixes


def restored_logits(prefixes, tokens):
    before = prefixes.counts.restored_tokens
    restored = logits(prefixes, tokens)
    assert prefixes.counts.restored_tokens - before == STORED, prefixes.counts
    return restored


def expect_same_bits(restored, cold):
    assert torch.equal(restored, cold), f"the logits moved by {distance(restored, cold):.2g}"


def resume(rig, transport, kind):
    model, tokens = build(kind).to(rig.device), prompt(LENGTH).to(rig.device)
    with restarted(model, tokens, transport) as (cold, prefixes):
        restored = restored_logits(prefixes, tokens)
    expect_same_bits(restored, cold)
    moved = distance(restored, logits(model, tokens))
    assert moved < ROUNDING, f"the logits are {moved:.2g} from those without Cairn"
    return f"the cold run's bits, and {moved:.1g} from the logits without Cairn"


def a_gated_delta_net_hybrid_resumes_after_a_restart(rig, transport):
    return resume(rig, transport, "qwen3_5_text")


def a_mamba_2_hybrid_resumes_after_a_restart(rig, transport):
    return resume(rig, transport, "nemotron_h")


def a_hybrid_in_bfloat16_resumes_on_a_side_stream(rig, transport):
    model = build("qwen3_5_text", dtype=torch.bfloat16).to(rig.device)
    tokens = rig.upload(prompt(LENGTH))
    with rig.api.stream(rig.api.Stream()), restarted(model, tokens, transport) as (cold, prefixes):
        expect_same_bits(restored_logits(prefixes, tokens), cold)


def a_packed_hybrid_resumes_after_a_restart(rig, transport):
    model = build("qwen3_5_text", dtype=torch.bfloat16).to(rig.device)
    tokens = prompt(LENGTH).to(rig.device)
    with restarted(model, tokens, transport, pack=True) as (cold, prefixes):
        expect_same_bits(restored_logits(prefixes, tokens), cold)
        cache = prefixes.cache
        assert any(info.packed_bytes for info in cache.stat([info.key for info in cache.keys()]))
        fallback = cache.client.own_status()["gpu_packing_fallback"]
        assert fallback is None, fallback


def content_of(tensor):
    return tensor.cpu().numpy().tobytes()


def swap_recurrent_states(prefixes, tokens, other_tokens):
    """In the stored snapshot. Its convolution states and the attention blocks stay right."""
    cache = prefixes.cache
    number = [group["kind"] for group in cache.layout["groups"]].index("recurrent")
    chain, position = cache.chain(tokens[0]), (number, 0, STORED)
    snapshot = bytearray(cache.layout["groups"][number]["bytes"])
    expect_ok(cache.get(chain, [(*position, snapshot)]))
    ours, others = prefixes.prefill(tokens).layers, prefixes.prefill(other_tokens).layers
    for our, other in zip(ours, others, strict=True):
        for index, state in getattr(our, "recurrent_states", {}).items():
            start = snapshot.index(content_of(state))
            snapshot[start : start + state.nbytes] = content_of(other.recurrent_states[index])
    expect_ok(cache.delete([position], chain=chain))
    expect_ok(cache.put(chain, [(*position, snapshot)]))


def as_a_control_another_prompts_recurrent_state_is_noticed(rig, transport):
    model, tokens = build("qwen3_5_text").to(rig.device), prompt(LENGTH).to(rig.device)
    with restarted(model, tokens, transport) as (cold, prefixes):
        swap_recurrent_states(prefixes, tokens, prompt(LENGTH, seed=1).to(rig.device))
        moved = distance(restored_logits(prefixes, tokens)[0], cold[0])
    assert moved > WRONG, f"the logits moved by only {moved:.2g}, so the other checks are blind"
    return f"the logits moved by {moved:.2g}"


CHECKS = [
    a_gated_delta_net_hybrid_resumes_after_a_restart,
    a_mamba_2_hybrid_resumes_after_a_restart,
    a_hybrid_in_bfloat16_resumes_on_a_side_stream,
    a_packed_hybrid_resumes_after_a_restart,
    as_a_control_another_prompts_recurrent_state_is_noticed,
]
