"""The Python client of Cairn, a KV-cache store for hybrid models. Start with `connect()`."""

from ._buffers import Buffer
from ._cache import Cache, Hit
from ._client import Client, connect
from ._library import VERSION
from ._results import Info, Key, Position, Stat, Statuses
from ._status import ArgumentError, Error, Status

__version__ = VERSION

__all__ = [
    "ArgumentError",
    "Buffer",
    "Cache",
    "Client",
    "Error",
    "Hit",
    "Info",
    "Key",
    "Position",
    "Stat",
    "Status",
    "Statuses",
    "connect",
]
