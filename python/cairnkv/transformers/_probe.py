"""Learns what a model caches, and refuses it unless a few tokens show that it can resume.

A model that loses its state raises nothing and writes fluent text, and which ones do changes with
every release of transformers. So this tries the model, and keeps no list of names.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

from .._buffers import require_reachable
from ._batches import join
from ._groups import STATE_KINDS, Group, Snapshots, devices_of, groups_of, recording
from ._model import DynamicCache, Model, Tensor, UnsupportedModelError

_KNOWN_LAYERS = {
    "DummyLayer",
    "DynamicLayer",
    "DynamicSlidingWindowLayer",
    "LinearAttentionAndFullAttentionLayer",
    "LinearAttentionAndSlidingWindowAttentionLayer",
    "LinearAttentionLayer",
}
_STOP_TOKEN, _END_TOKEN = 8, 11
_PADDING_TOKENS = (0, 5, _STOP_TOKEN)  # of the rows of a trial batch
_FIRST_LOGITS = {"max_new_tokens": 1, "output_logits": True, "return_dict_in_generate": True}
# Rounding may move the logits by this share of their spread, when a prompt is computed in pieces.
_ROUNDING_FLOAT32, _ROUNDING_NARROWER = 0.01, 0.3


def probe(model: Model) -> list[Group]:
    _check_settings(model)
    _check_devices(model, set(model.devices()))
    try:
        return _try_resuming(model)
    except (UnsupportedModelError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise model.refusal(f"a trial with a DynamicCache raised {error!r}") from error


def resumes_with_padding(model: Model, groups: Sequence[Group]) -> bool:
    """Whether rows that were computed alone give what the model computes for a padded batch."""
    # Llama 4 counts padding when it scales its queries, which shows only after thousands of tokens.
    if getattr(model.module.config.get_text_config(decoder=True), "attn_temperature_tuning", False):
        return False
    # Such a model may count padding in its positions, and coarse rounding could hide that here.
    has_attention = not isinstance(groups[0], Snapshots)
    if has_attention and not model.takes_positions and not _is_float32(model):
        return False
    model = model.with_default_options()
    tokens = _trial_tokens(model).repeat(len(_PADDING_TOKENS), 1).to(model.device)
    mask = (torch.arange(_END_TOKEN) >= torch.tensor(_PADDING_TOKENS)[:, None]).to(tokens)

    def alone(padding: int) -> DynamicCache | None:
        if padding == _STOP_TOKEN:
            return None
        cache = model.new_cache()
        model.run(cache, tokens[:1, padding:], 0, _STOP_TOKEN - padding)
        return cache

    try:
        cache = join(model, groups, list(map(alone, _PADDING_TOKENS)), _STOP_TOKEN)
        resumed = model.generate(cache, tokens, mask, _FIRST_LOGITS).logits[0]
        expected = model.own_generate(tokens, attention_mask=mask, **_FIRST_LOGITS).logits[0]
        for row in range(len(tokens)):
            _check_logits(model, resumed[row], expected[row])
    except torch.OutOfMemoryError:
        raise
    except Exception:
        return False
    return True


def _trial_tokens(model: Model) -> Tensor:
    vocabulary = model.module.config.get_text_config(decoder=True).vocab_size
    # From the middle of the vocabulary, since special tokens lie at its ends.
    return (torch.arange(_END_TOKEN)[None] * 7 + vocabulary // 3) % vocabulary


def _rope_types(settings: Mapping[str, Any]) -> Iterator[str]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _rope_types(value)
        elif name == "rope_type":
            yield str(value)


def _check_settings(model: Model) -> None:
    """For the faults that a short trial in one process cannot show."""
    module = model.module
    if module.config.is_encoder_decoder or not module.can_generate():
        raise model.refusal("it is not a decoder-only model that generates")
    if not model.cache_argument:
        raise model.refusal("it takes no cache")
    if any(type(weight).__name__ == "DTensor" for weight in module.parameters()):
        raise model.refusal("it is sharded over several processes")
    for rope in _rope_types(module.config.get_text_config(decoder=True).to_dict()):
        if "dynamic" in rope or rope == "longrope":
            raise model.refusal(f"with {rope} RoPE, a prefix's keys depend on the prompt's length")


def _check_devices(model: Model, devices: Iterable[Any]) -> None:
    for device in devices:
        try:
            require_reachable(torch.empty(1, device=device))
        except ValueError as error:
            raise model.refusal(f"its cache cannot be moved: {error}") from None


def _try_resuming(model: Model) -> list[Group]:
    cache = model.new_cache()
    if unknown := {type(layer).__name__ for layer in cache.layers} - _KNOWN_LAYERS:
        raise model.refusal(f"its cache has layers of an unknown kind, {', '.join(unknown)}")
    tokens = _trial_tokens(model)

    with recording(cache) as updates:
        model.run(cache, tokens, 0, _STOP_TOKEN)
    if any([keys.shape[1] for keys, _ in added] != [_STOP_TOKEN] for added in updates.values()):
        raise model.refusal("its attention layers do not cache one key for each token")
    groups = groups_of(cache, updates)
    if not groups:
        raise model.refusal("it keeps its state outside the cache")
    # Offloaded layers may compute on a device where none of the weights lie.
    _check_devices(model, devices_of(groups))

    def restored() -> DynamicCache:
        copy = model.new_cache()
        for group in groups:
            group.restore(copy, group.extract(cache, updates), _STOP_TOKEN)
        return copy

    _check_length(model, restored())
    # This also overwrites any state that the model keeps to itself.
    expected = model.run(model.new_cache(), tokens, 0, _END_TOKEN)
    _check_logits(model, model.run(restored(), tokens, _STOP_TOKEN, _END_TOKEN), expected)
    _check_generate(model, restored(), tokens, expected)
    if isinstance(groups[-1], Snapshots):
        for kind in STATE_KINDS:
            _check_state_is_read(model, restored(), tokens, groups[-1], kind)
    return groups


def _check_length(model: Model, cache: DynamicCache) -> None:
    if not any(hasattr(layer, "get_seq_length") for layer in cache.layers):
        raise model.refusal("a model without attention layers needs transformers 5.25 or later")
    if cache.get_seq_length() != _STOP_TOKEN:
        raise model.refusal("its cache does not tell generate() how many tokens it has")


def _check_generate(model: Model, cache: DynamicCache, tokens: Tensor, expected: Tensor) -> None:
    """generate() has its own ways to find the cache and the new tokens, which releases change."""
    tokens = tokens.to(model.device)
    plain = model.with_default_options()
    output = plain.generate(cache, tokens, torch.ones_like(tokens), _FIRST_LOGITS)
    if cache.get_seq_length() != _END_TOKEN:
        raise model.refusal("its generate() does not continue from the cache that it is given")
    _check_logits(model, output.logits[0][0].to(expected.device), expected)


def _is_float32(model: Model) -> bool:
    return not torch.is_autocast_enabled(model.device.type) and all(
        weight.dtype.itemsize >= 4 and type(weight.data) is torch.Tensor
        for weight in model.module.parameters()
    )


def _check_logits(model: Model, resumed: Tensor, expected: Tensor) -> None:
    usable = expected.isfinite()  # some models rule tokens out with minus infinity
    resumed, expected = resumed[usable].double(), expected[usable].double()
    moved = float((resumed - expected).norm() / (expected - expected.mean()).norm())
    if not moved <= (_ROUNDING_FLOAT32 if _is_float32(model) else _ROUNDING_NARROWER):
        raise model.refusal(
            f"resuming from its cache moves its logits by {moved:.0%} of their spread"
        )


def _check_state_is_read(
    model: Model, cache: DynamicCache, tokens: Tensor, snapshots: Snapshots, kind: str
) -> None:
    """A lost state may move the logits less than rounding does, but NaN shows with any weights."""
    states = [getattr(cache.layers[index], kind)[n] for index, k, n in snapshots.slots if k == kind]
    for state in states:
        state.fill_(torch.nan)
    if states and not model.run(cache, tokens, _STOP_TOKEN, _END_TOKEN).isnan().any():
        raise model.refusal(f"it drops its {kind} when it is given several tokens at once")
