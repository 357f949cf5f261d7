"""The members of a cluster that a report lacks."""

import contextlib
import json
from collections.abc import Callable, Iterator
from typing import TypeAlias

from ._library import CData, ffi, lib, text

Missing: TypeAlias = list[dict[str, str]] | None


def ask_for_missing(options: CData, missing: Missing) -> Callable[[], None]:
    """Sets the option. Call the result once the call has ended: it adds the members to the list."""
    if missing is None:
        return lambda: None
    if not isinstance(missing, list):
        raise TypeError("missing_members must be a list, to which the call adds")
    options.missing_members = place = ffi.new("char **")

    def collect() -> None:
        if not place[0]:
            return
        with ffi.gc(place[0], lib.cairn_free) as owned:
            place[0] = ffi.NULL
            members = json.loads(text(owned))
        known = {member["id"] for member in missing}
        missing.extend(member for member in members if member["id"] not in known)

    return collect


@contextlib.contextmanager
def collecting_missing(options: CData, missing: Missing) -> Iterator[None]:
    """The same around a blocking call."""
    collect = ask_for_missing(options, missing)
    try:
        yield
    finally:
        collect()
