"""The Python client of Cairn, a KV-cache store for hybrid models. Start with `connect()`."""

from ._buffers import Buffer
from ._cache import Cache, Starter
from ._chat import Prompt, tokenize
from ._client import Client, connect
from ._hit import Hit
from ._library import VERSION
from ._paged import PagedBuffer
from ._pins import Pin
from ._removals import Removal, Removals, Subscription
from ._results import DataPath, Info, Key, Position, Stat, Statuses
from ._status import ArgumentError, Error, Status
from ._tags import TaggedChain, salt_tag
from ._transfers import Transfer, Transfers

__version__ = VERSION

__all__ = [
    "ArgumentError",
    "Buffer",
    "Cache",
    "Client",
    "DataPath",
    "Error",
    "Hit",
    "Info",
    "Key",
    "PagedBuffer",
    "Pin",
    "Position",
    "Prompt",
    "Removal",
    "Removals",
    "Starter",
    "Stat",
    "Status",
    "Statuses",
    "Subscription",
    "TaggedChain",
    "Transfer",
    "Transfers",
    "connect",
    "salt_tag",
    "tokenize",
]
