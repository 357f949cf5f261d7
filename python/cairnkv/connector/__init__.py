"""The parts that every engine's connector needs. docs/writing-a-connector.md shows how to use them.

The module `tensors` identifies weights that are torch tensors. Only it needs torch.
"""

from ._announcer import Announcer, AnnouncerOptions
from ._counters import Counters
from ._identity import Layout, digest_files, digest_json
from ._known_prefixes import Change
from ._options import Options
from ._releases import check_release
from ._store import Attempt, Store
from ._task import Steps, Task

__all__ = [
    "Announcer",
    "AnnouncerOptions",
    "Attempt",
    "Change",
    "Counters",
    "Layout",
    "Options",
    "Steps",
    "Store",
    "Task",
    "check_release",
    "digest_files",
    "digest_json",
]
