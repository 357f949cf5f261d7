"""Which GPU work a put or get waits for."""

import sys
from collections.abc import Collection
from typing import Any, TypeAlias

from ._arguments import pointer
from ._library import CData

# A torch.cuda.Stream or torch.cuda.Event, the driver's handle as an integer, or None.
Stream: TypeAlias = Any
Event: TypeAlias = Any

_LEGACY_STREAM = 1  # CU_STREAM_LEGACY: to libcairn a handle of 0 means that none was given


def _current_stream(tensors: Collection[Any]) -> Stream:
    """libcairn takes one stream, so the first device's is made to wait for the others'."""
    cuda = sys.modules["torch"].cuda
    first, *others = (cuda.current_stream(tensor.device) for tensor in tensors)
    for other in others:
        first.wait_stream(other)
    return first


def ordering(gpu_tensors: Collection[Any], stream: Stream, event: Event) -> tuple[CData, CData]:
    """The stream and the event for libcairn. `gpu_tensors` has one tensor for each device."""
    if stream is None and event is None and gpu_tensors:
        stream = _current_stream(gpu_tensors)
    stream_handle = (
        0 if stream is None else getattr(stream, "cuda_stream", stream) or _LEGACY_STREAM
    )
    return pointer(stream_handle), pointer(getattr(event, "cuda_event", event) or 0)
