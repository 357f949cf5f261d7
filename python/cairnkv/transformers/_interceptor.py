"""Takes the place of one model's `generate`. No class is changed, so other models are unaffected.

It sits on the transformers model, also when that is inside a PeftModel. PEFT's own generate()
has then already made its preparations for the call, and the checks of the model see them.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

Generate: TypeAlias = Callable[..., Any]
# Takes the generate() that the model had before, and a call's positional and named arguments.
Handler: TypeAlias = Callable[[Generate, tuple[Any, ...], dict[str, Any]], Any]


class Interceptor:
    def __init__(self, module: Any) -> None:
        functools.update_wrapper(self, module.generate, updated=())
        self.own: Generate = module.generate
        self.replaced = vars(module).get("generate")  # None unless the instance had its own
        self.handler: Handler | None = None  # of the calls that bring none
        self._module = module

    @classmethod
    def find(cls, module: Any) -> Interceptor | None:
        found = inspect.unwrap(module.generate, stop=lambda one: isinstance(one, cls))
        return found if isinstance(found, cls) and found._module is module else None

    @classmethod
    def install(cls, module: Any) -> Interceptor:
        """Returns the one that the model already has, if any."""
        if (interceptor := cls.find(module)) is None:
            interceptor = module.generate = cls(module)
        return interceptor

    def remove(self) -> None:
        """If the program has wrapped it since, it stays and passes every call on."""
        self.handler = None
        if vars(self._module).get("generate") is self:
            del self._module.generate
            if self.replaced is not None:
                self._module.generate = self.replaced

    def __call__(self, *given: Any, cairn_handler: Handler | None = None, **named: Any) -> Any:
        handler = cairn_handler or self.handler
        return handler(self.own, given, named) if handler else self.own(*given, **named)

    def __reduce__(self) -> tuple[Any, ...]:
        """A deep copy or a pickle of the model gets its own generate(), without the cache."""
        if self.replaced is not None:
            return functools.partial, (self.replaced,)
        return getattr, (self._module, "generate")
