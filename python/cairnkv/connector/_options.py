"""The options that every connector takes, and the check of those that a user has written."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, TypeVar

_Options = TypeVar("_Options", bound="Options")


@dataclasses.dataclass(frozen=True)
class Options:
    """A connector adds its own options as the fields of a subclass. Times are in seconds."""

    server: str | None = None
    secret_file: str | None = None
    tls_ca_file: str | None = None
    weights_id: str | None = None
    lookup_timeout: float = 1.0
    transfer_timeout: float = 10.0
    pack: bool = False
    client_name: str | None = None

    @classmethod
    def parse(cls: type[_Options], given: Mapping[str, Any]) -> _Options:
        """Raises ValueError for an unknown name or a bad value. The type of an option's default
        decides which values it takes."""
        defaults = dataclasses.asdict(cls())
        for name, value in given.items():
            if name == "secret":
                raise ValueError(
                    'Engines log their options, so Cairn takes a secret only as "secret_file". '
                    "Replace this one, since the log may hold it."
                )
            if name not in defaults:
                raise ValueError(f"Cairn has no option {name!r}; it has {', '.join(defaults)}")
            if isinstance(defaults[name], bool):
                wanted, fits = "true or false", isinstance(value, bool)
            elif isinstance(defaults[name], float):
                wanted = "a number of seconds above 0, up to 3600"
                fits = type(value) in (int, float) and 0 < value <= 3600
            elif isinstance(defaults[name], int):
                wanted, fits = "a whole number above 0", type(value) is int and value > 0
            elif name.endswith("_file"):
                wanted = "the path of a file that the engine's processes can read"
                fits = isinstance(value, str) and os.access(os.path.expanduser(value), os.R_OK)
            else:
                wanted, fits = "text", isinstance(value, str) and bool(value)
            if not fits:
                # The user may have given the secret itself in place of its file.
                instead = "" if name == "secret_file" else f", not {value!r}"
                raise ValueError(f"Cairn's option {name!r} must be {wanted}{instead}")
        return cls(**given)
