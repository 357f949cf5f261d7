"""Cairn as an L2 adapter of LMCache's multiprocess server. docs/lmcache.md shows how to use it."""

from ._adapter import CairnAdapter

__all__ = ["CairnAdapter"]
