"""Stands in for SGLang's compiled Mamba kernels, which the tested models never call."""

from . import __getattr__  # noqa: F401
