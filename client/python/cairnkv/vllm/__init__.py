"""Cairn's connectors for vLLM, which loads them by name. See docs/vllm.md."""

from ._connector import CairnConnector
from ._encoder import CairnEncoderConnector

__all__ = ["CairnConnector", "CairnEncoderConnector"]
