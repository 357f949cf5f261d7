"""A prefix cache for the `generate` of Hugging Face's transformers. Start with `enable`."""

from ._model import UnsupportedModelError
from ._prefix_cache import PrefixCache, disable, enable
from ._prefix_store import Counts

__all__ = ["Counts", "PrefixCache", "UnsupportedModelError", "disable", "enable"]
