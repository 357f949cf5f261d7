"""Describes a model's modules, their attributes and their code, and finds its tensors.

An inspection takes milliseconds. It remembers every dict and list that it read, so that
`is_current` can tell much faster that another inspection would find the same.
"""

import enum
import functools
import itertools
import logging
import numbers
import operator
import os
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy
import torch
import transformers
from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from . import _code as code
from . import _peft as peft
from ._interceptor import Interceptor
from ._model import Tensor

# Loading, saving, placing or calling a model sets these, and they do not change what it caches.
# An attribute that is missing here can cost a miss, but never a wrong hit.
_BOOKKEEPING = {
    *vars(torch.nn.Module()).keys() - {"training"},
    *("name_or_path", "generation_config", "warnings_issued", "loss_type", "_loss_function"),
    *("_is_hf_initialized", "_weight_conversions", "hf_quantizer", "all_tied_weights_keys"),
    *("_tp_plan", "_ep_plan", "_pp_plan", "_fsdp_plan", "_no_split_modules"),
    *("_keys_to_ignore_on_load_missing", "_keys_to_ignore_on_load_unexpected"),
    *("_keys_to_ignore_on_save", "_output_capturing_hooks_installed", "rope_deltas"),
    *("_require_grads_hook", "_require_grads_hooks", "_hf_peft_config_loaded"),
    *("peft_config", "_prepare_peft_hotswap_kwargs", "_hotswap_enabled"),
    *("gradient_checkpointing", "_gradient_checkpointing_func"),
    *("_cache", "_previous_max_cache_length"),
    *("_compiled_call", "_compiled_call_impl", "_last_compile_config"),
    *("kernel_config", "_use_kernels", "_kernels_mode", "_kernels_device", "_kernel_repo"),
    *("hf_device_map", "_hf_hook", "_old_forward", "to", "cuda"),
}
_CONFIG_BOOKKEEPING = {
    *("_name_or_path", "_commit_hash", "architectures", "dtype", "transformers_version"),
    *("model_type", "use_cache", "output_hidden_states", "_output_attentions"),
    "_experts_implementation_internal",  # generate() switches it while it decodes
}
# The other methods of the classes that all models share do not run for a prompt.
_SHARED_METHODS = {"__call__", "_call_impl", "forward", "generate", "prepare_inputs_for_generation"}
_SHARED_CLASSES = {*transformers.PreTrainedModel.__mro__, *transformers.GenerationMixin.__mro__}
_SCALARS = (type(None), str, bytes, numbers.Number, enum.Enum, range, torch.dtype, numpy.generic)
_CONTAINERS = (list, tuple, set, frozenset, dict)
_FUNCTIONS = (FunctionType, BuiltinFunctionType, MethodType, functools.partial)
_DEPTH_MAX = 12  # of the objects within one attribute


class Inspection:
    """A subclass's constructor adds what it describes, and then calls `_finish`."""

    def __init__(self) -> None:
        self.description: dict[str, str] = {}  # by the name of an attribute or a function
        self.bypass_reason: str | None = None  # the first thing that no description can cover
        self.wrappers: Mapping[str, Any] = {}  # PEFT's, by path
        self._modules: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._described: dict[int, str] = {}  # objects, such as the config that layers share
        self._classes: set[type] = set()
        self._sources: set[ModuleType] = set()
        self._other_tensors: dict[str, Tensor] = {}
        self._offload_loaders: dict[int, Any] = {}
        self._views: list[Collection[Any]] = []  # live views of every container that was read
        self._contents: list[Any] = []

    def _finish(self) -> None:
        self._types = self._current_types()

    def _current_types(self) -> list[type]:
        return [*map(type, self._modules.values()), *map(type, self.wrappers.values())]

    def is_current(self) -> bool:
        contents = list(itertools.chain.from_iterable(self._views))
        return (
            len(contents) == len(self._contents)
            and all(map(operator.is_, contents, self._contents))
            and self._current_types() == self._types
        )

    def tensors(self) -> dict[str, Tensor]:
        """Looked up for each call, so that this object does not keep replaced weights alive."""
        return self._other_tensors | {
            f"{prefix}.{name}".lstrip("."): tensor
            for prefix, module in self._modules.items()
            for members in (module._parameters, module._buffers)
            for name, tensor in members.items()
            if tensor is not None
        }

    def offload_files(self) -> dict[str, int | None]:
        """When each file of offloaded weights was written. Reading them would cost too much."""
        paths = {
            entry.get("safetensors_file") or os.path.join(loader.save_folder, f"{name}.dat")
            for loader in self._offload_loaders.values()
            for name, entry in loader.index.items()
        }
        return {path: os.stat(path).st_mtime_ns if os.path.exists(path) else None for path in paths}

    def _forget_description(self) -> None:
        """What was added so far is still watched, and may still cause a bypass."""
        self.description, self._described, self._other_tensors = {}, {}, {}
        self._classes, self._sources = set(), set()

    def _bypass_for(self, reason: str) -> str:
        self.bypass_reason = self.bypass_reason or reason
        return "unknown"

    def _watch(self, view: Collection[Any]) -> list[Any]:
        contents = list(view)
        self._views += [view, (view,)]  # the second marks where the first ends
        self._contents += [*contents, view]
        return contents

    def _read(self, mapping: Mapping[Any, Any]) -> list[tuple[Any, Any]]:
        self._watch(mapping.values())
        return list(mapping.items())

    def _add_module(self, path: str, module: Any) -> None:
        label = path or "the model"
        self.description[label] = type(module).__qualname__
        attributes = self._add_code(label, module)
        children = self._read(module._modules)
        self.description[label] += str([self._names.get(id(child)) for _, child in children])
        if isinstance(module, torch.nn.Dropout) and module.training and module.p:
            self._bypass_for("dropout in training mode; call model.eval()")
        source = sys.modules.get(type(module).__module__)
        for name, value in attributes.items():
            if not code.is_class_method(value, module, name):
                self._add(f"{path}.{name}".lstrip("."), value, source)

    def _add_code(
        self, label: str, module: Any, is_known_hook: Callable[[object], bool] = lambda _: False
    ) -> dict[str, Any]:
        """Adds the module's classes and hooks. Returns the attributes that are left to describe."""
        self._add_classes(module)
        for _, hook in self._read(module._forward_pre_hooks) + self._read(module._forward_hooks):
            if not is_known_hook(hook) and not code.is_passive_hook(hook):
                self._bypass_for(f"a forward hook on {label}")
        attributes = dict(self._read(vars(module)))
        for hook in code.accelerate_hooks(attributes.get("_hf_hook")):
            if code.is_device_hook(hook):
                self._add_offloaded(getattr(hook, "weights_map", None))
            else:
                self._bypass_for(f"the hook {type(hook).__name__} on {label}")
        if code.is_accelerate_forward(attributes.get("forward")):
            attributes["forward"] = attributes.get("_old_forward")
        if isinstance(generate := attributes.get("generate"), Interceptor):
            attributes["generate"] = generate.own
        return {name: value for name, value in attributes.items() if name not in _BOOKKEEPING}

    def _add_offloaded(self, weights: Any) -> None:
        """accelerate keeps them in a dict, or in a loader with a dict and an index of files."""
        while hasattr(weights, "dataset"):
            self._read(vars(weights))
            weights = weights.dataset
        if weights is None or id(weights) in self._described:
            return
        self._described[id(weights)] = "offloaded"
        if hasattr(weights, "index"):
            self._offload_loaders[id(weights)] = weights
        for name, tensor in self._read(getattr(weights, "state_dict", weights)):
            self._other_tensors[f"offloaded {len(self._other_tensors)} {name}"] = tensor

    def _add_classes(self, instance: object) -> None:
        for kind in type(instance).__mro__:
            self._add_class(kind)

    def _add_class(self, kind: type) -> None:
        if kind in self._classes or kind.__module__ == "builtins":
            return
        self._classes.add(kind)
        source = sys.modules.get(kind.__module__)
        is_unlisted = (
            source is None or source.__name__ == "__main__" or "<locals>" in kind.__qualname__
        )
        if is_unlisted and not code.is_library(kind.__module__):
            self._bypass_for(f"the class {kind.__name__}, which a script or a function defines")
            return
        for name, value in self._read(vars(kind)):
            if isinstance(value, property):
                value = value.fget
            elif isinstance(value, staticmethod | classmethod):
                value = value.__func__
            if kind in _SHARED_CLASSES or name.startswith("__"):
                matters = name in _SHARED_METHODS
            else:
                matters = callable(value) or (isinstance(value, _SCALARS) and name[0] != "_")
            if matters:
                self._add(f"{kind.__name__}.{name}", value, source)
        if source and kind not in _SHARED_CLASSES:
            self._add_source(source)

    def _add_source(self, source: ModuleType) -> None:
        """A class's methods call the functions of its file, such as apply_rotary_pos_emb."""
        if source in self._sources:
            return
        self._sources.add(source)
        kinds: tuple[type, ...] = _FUNCTIONS
        if not code.is_library(source.__name__) and not code.is_installed(source.__file__ or ""):
            kinds += (*_SCALARS, *_CONTAINERS, torch.Tensor)
        for name, value in self._read(vars(source)):
            if isinstance(value, kinds) and not name.startswith("__"):
                self._add(f"{source.__name__}.{name}", value, source, may_be_imported=True)

    def _add(
        self, name: str, value: Any, source: ModuleType | None, *, may_be_imported: bool = False
    ) -> None:
        def each(items: Iterable[tuple[Any, Any]], where: str, depth: int) -> list[str]:
            return [f"{key}={describe(one, f'{where}.{key}', depth + 1)}" for key, one in items]

        def describe(value: Any, where: str, depth: int) -> str:
            if isinstance(value, _SCALARS):
                return repr(value)
            if isinstance(value, torch.device | logging.Logger):
                return type(value).__name__
            if isinstance(value, type | ModuleType | BuiltinFunctionType):
                return f"{getattr(value, '__module__', '')} {value.__name__}"
            if isinstance(value, torch.Tensor):
                self._other_tensors[where] = value
                return "tensor"
            if isinstance(value, numpy.ndarray) and value.dtype.kind in "biufc":
                return describe(torch.from_numpy(value), where, depth)
            if isinstance(value, torch.nn.Module):
                return self._name_of(value, where)
            if depth > _DEPTH_MAX:
                return self._bypass_for(f"the attribute {name}, which cannot be compared")
            if isinstance(value, FunctionType):
                if not code.is_native(value, source, may_be_imported=may_be_imported):
                    return self._bypass_for(f"a patched {name}")
                inner = describe(getattr(value, "__wrapped__", None), where, depth + 1)
                return f"{code.function_name(value)}({inner})"
            if isinstance(value, MethodType):
                return describe((value.__func__, value.__self__), where, depth)
            if isinstance(value, functools.partial | functools.partialmethod):
                return describe((value.func, value.args, value.keywords), where, depth)
            if isinstance(value, functools._lru_cache_wrapper):
                return describe(value.__wrapped__, where, depth)
            if isinstance(value, list | tuple):  # saving a config turns one into the other
                return f"[{', '.join(each(enumerate(self._watch(value)), where, depth))}]"
            if isinstance(value, set | frozenset):
                return str(sorted(describe(one, where, depth + 1) for one in self._watch(value)))
            if isinstance(value, dict):
                self._watch(value.keys())
                return f"{{{', '.join(sorted(each(self._read(value), where, depth)))}}}"
            if callable(value):
                return self._bypass_for(f"a patched {name}")
            if not getattr(value, "__dict__", None):
                return self._bypass_for(f"the attribute {name}, which cannot be compared")
            if id(value) not in self._described:
                self._described[id(value)] = where
                is_config = isinstance(value, transformers.PreTrainedConfig)
                for key, one in self._read(vars(value)):
                    if not (is_config and key in _CONFIG_BOOKKEEPING):
                        inner = f"{where}.{key}"
                        self.description[inner] = describe(one, inner, depth + 1)
            return f"{type(value).__name__} at {self._described[id(value)]}"

        # Classes of different files may share a name.
        self.description[name] = self.description.get(name, "") + describe(value, name, 0)

    def _name_of(self, module: Any, where: str) -> str:
        """An attribute may hold a module that is no child, as in a plain list."""
        if id(module) not in self._names:
            inside = module.named_modules(prefix=where)
            found = [(name, one) for name, one in inside if id(one) not in self._names]
            self._modules.update(found)
            self._names.update((id(one), name) for name, one in found)
            for name, one in found:
                self._add_module(name, one)
        return f"module {self._names[id(module)]}"


class ModelInspection(Inspection):
    """Describes a model as if PEFT had not wrapped any of its modules."""

    def __init__(self, root: Any) -> None:
        super().__init__()
        self.wrappers: dict[str, Any] = {}
        self._find_modules("", root)
        hooks = torch.nn.modules.module
        if self._read(hooks._global_forward_pre_hooks) + self._read(hooks._global_forward_hooks):
            self._bypass_for("a global forward hook")
        for name, module in list(self._modules.items()):
            self._add_module(name, module)
        self._add_source(torch.nn.functional)
        self._add_attention(root.config.get_text_config(decoder=True)._attn_implementation)
        self._finish()

    def _find_modules(self, path: str, module: Any) -> None:
        wrapper_path = path
        while id(module) not in self._names and (wrapped := peft.wrapped_name(module)):
            self._names[id(module)], self.wrappers[wrapper_path] = path, module
            wrapper_path += f".{wrapped}"
            module = dict(self._read(module._modules))[wrapped]
        if id(module) in self._names:
            return
        self._names[id(module)], self._modules[path] = path, module
        if peft.is_from_peft(module):
            self._bypass_for(f"an adapter of the kind {type(module).__module__}")
        for name, child in module.named_children():
            self._find_modules(f"{path}.{name}".lstrip("."), child)

    def _add_attention(self, implementation: str | None) -> None:
        for label, table in [
            ("attention function", ALL_ATTENTION_FUNCTIONS),
            ("mask function", ALL_MASK_ATTENTION_FUNCTIONS),
        ]:
            functions = dict(self._read(table._global_mapping) + self._read(table._local_mapping))
            self._add(label, functions.get(implementation), None, may_be_imported=True)
