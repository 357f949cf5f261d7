"""Tells the code that a model came with from code that was put into it afterwards.

What a hook or a patch computes depends on state that nobody can list, so no identity can cover
it. A model that has one bypasses the store.
"""

import functools
import hashlib
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any

# These define the models' classes, or wrap their methods.
_LIBRARIES = {
    *("torch", "transformers", "accelerate", "kernels", "huggingface_hub", "safetensors"),
    *("contextlib", "typing_extensions", "warnings"),
}
# They collect outputs and ask for gradients.
_PASSIVE_HOOKS = {"output_capturing_hook", "make_inputs_require_grads"}
# They move tensors between devices.
_DEVICE_HOOKS = {"AlignDevicesHook", "CpuOffload", "ModelHook"}
# Where releases of `kernels` keep the layers that they have loaded from the Hub.
_KERNEL_REGISTRIES = ("kernels._internals.layer.layer", "kernels.layer.layer")


def is_library(module_name: str) -> bool:
    return module_name.partition(".")[0] in _LIBRARIES


def is_installed(path: str) -> bool:
    parts = Path(path).parts
    is_standard = path.startswith((sysconfig.get_path("stdlib"), "<frozen "))
    return is_standard or "site-packages" in parts or "dist-packages" in parts


def _module_name(function: FunctionType) -> str:
    """Not `__module__`, which functools.wraps copies from the function that a patch replaces."""
    return str(function.__globals__.get("__name__"))


def is_passive_hook(hook: object) -> bool:
    return (
        isinstance(hook, FunctionType)
        and is_library(_module_name(hook))
        and hook.__code__.co_name in _PASSIVE_HOOKS
    )


def accelerate_hooks(hook: Any) -> Iterator[Any]:
    """The hooks in a module's `_hf_hook`, which may be a sequence of them."""
    if type(hook).__module__ == "accelerate.hooks" and hasattr(hook, "hooks"):
        for one in hook.hooks:
            yield from accelerate_hooks(one)
    elif hook is not None:
        yield hook


def is_device_hook(hook: object) -> bool:
    kind = type(hook)
    return kind.__module__ == "accelerate.hooks" and kind.__name__ in _DEVICE_HOOKS


def is_accelerate_forward(value: object) -> bool:
    """Whether it runs the module's `_hf_hook` around its `_old_forward`."""
    inner = value.func if isinstance(value, functools.partial) else None
    return isinstance(inner, FunctionType) and _module_name(inner) == "accelerate.hooks"


def is_class_method(value: object, module: object, name: str) -> bool:
    """Undoing a patch on an instance often leaves the class's own method there."""
    own = getattr(type(module), name, None)
    return isinstance(value, MethodType) and value.__self__ is module and value.__func__ is own


def is_native(function: FunctionType, source: ModuleType | None, *, may_be_imported: bool) -> bool:
    """Whether the function came with `source`, the Python module of one of the model's classes."""
    path, name = function.__code__.co_filename, _module_name(function)
    if path != function.__globals__.get("__file__") and not path.startswith("<frozen "):
        return False  # exec() made it
    if is_library(name) or _is_hub_kernel(function):
        return True
    source_name = getattr(source, "__name__", "")
    if name.partition(".")[0] == source_name.partition(".")[0]:
        return True
    has_state = function.__closure__ is not None and not hasattr(function, "__wrapped__")
    return may_be_imported and is_installed(path) and not has_state


def _is_hub_kernel(function: FunctionType) -> bool:
    registries = (getattr(sys.modules.get(n), "_CACHED_LAYER", {}) for n in _KERNEL_REGISTRIES)
    return any(layer.forward is function for layers in registries for layer in layers.values())


def function_name(function: FunctionType) -> str:
    """A name that depends on the content of the function's file, and not on its path."""
    code = function.__code__
    return f"{code.co_name}:{code.co_firstlineno}:{_file_digest(code.co_filename)}"


@functools.cache
def _file_digest(path: str) -> str:
    try:
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()
    except OSError:  # a frozen program has no source files
        return Path(path).name
