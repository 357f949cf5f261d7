"""Cairn's storage back end for SGLang's HiCache, which loads it by name. See docs/sglang.md."""

from ._storage import CairnStorage

__all__ = ["CairnStorage"]
