"""What Cairn knows of PEFT's classes. It never imports peft, which is optional.

PEFT replaces a module with a *wrapper*, which holds the module and a part of each adapter. The
kinds of adapter that are listed here compute each token from that token alone, keep every part in
a dict by the adapter's name, and leave the module's result as it is when they are not in use.
"""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

_TUNERS = tuple(f"peft.tuners.{kind}." for kind in ("lora", "ia3", "loha", "lokr"))
_SAVED_MODULE = "ModulesToSaveWrapper"
# These say which adapters a wrapper uses, which `adapters_used` covers.
SWITCHES = {"_active_adapter", "_disable_adapters", "_adapters", "merged_adapters"}


def is_from_peft(value: object) -> bool:
    return type(value).__module__.startswith("peft.")


def wrapped_name(module: Any) -> str | None:
    """The name of the child that a known wrapper has replaced, or None for any other module."""
    if type(module).__module__.startswith(_TUNERS) and "base_layer" in module._modules:
        return "base_layer"
    if is_from_peft(module) and type(module).__name__ == _SAVED_MODULE:
        return "original_module"
    return None


def base_state(root: Any) -> dict[str, Any]:
    """The state dict that the model would have without its wrappers."""
    state = {}
    for key, value in root.state_dict().items():
        module, parts = root, []
        for part in key.split("."):
            if (wrapped := wrapped_name(module)) is None:
                parts.append(part)
            elif part != wrapped:
                break
            module = getattr(module, "_modules", {}).get(part)
        else:
            state[".".join(parts)] = value
    return state


def entries(value: object) -> Mapping[str, Any] | None:
    """The live dict of a wrapper's attribute that has an entry for each adapter, or None."""
    if isinstance(value, dict):
        return value
    member = {"ModuleDict": "_modules", "ParameterDict": "_parameters"}.get(type(value).__name__)
    return getattr(value, member) if member else None


def adapters_used(wrapper: Any, row_adapter: str | None) -> list[str]:
    """The adapters that decide what the wrapper computes for a row, in the order of their use."""
    if wrapper.disable_adapters or wrapper.merged_adapters:
        return []
    active = list(wrapper.active_adapters)
    if row_adapter is None or active == [row_adapter]:
        return active
    # This wrapper consults the active adapter even when the row names another.
    return [*active, row_adapter] if type(wrapper).__name__ == _SAVED_MODULE else [row_adapter]


def is_names_hook(hook: object) -> bool:
    """A PeftModel adds these to its wrappers for the time of a call with `adapter_names`."""
    function = hook.func if isinstance(hook, functools.partial) else None
    return getattr(function, "__name__", "") == "_adapter_names_pre_forward_hook" and str(
        function.__module__
    ).startswith("peft.")


def requested_names(wrapper: Any) -> tuple[str, ...] | None:
    """The `adapter_names` of the running call, one for each sequence."""
    hooks = list(filter(is_names_hook, wrapper._forward_pre_hooks.values()))
    return tuple(hooks[-1].keywords["adapter_names"]) if hooks else None


@contextlib.contextmanager
def using(wrappers: Iterable[Any], row_adapter: str | None) -> Iterator[None]:
    """Overrides the call's `adapter_names`, so that one of its rows can be computed alone."""

    def override(_: Any, given: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, Any]:
        return given, named | {"adapter_names": [row_adapter] * len(given[0])}

    with contextlib.ExitStack() as hooks:
        for wrapper in wrappers if row_adapter is not None else ():
            hooks.enter_context(wrapper.register_forward_pre_hook(override, with_kwargs=True))
        yield
