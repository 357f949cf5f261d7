"""Finds the memory behind the caller's buffers, without copying it."""

from numbers import Integral
from typing import Any, TypeAlias

from ._arguments import pointer, unsigned
from ._library import CData, ffi
from ._status import ArgumentError

# Anything with the buffer protocol, a torch tensor, an (address, size) pair, or a list of those.
# No narrower type admits numpy's arrays before Python 3.12.
Buffer: TypeAlias = Any

_BYTES = ffi.typeof("char[]")


def _is_integer(value: object) -> bool:
    # numpy's integers have the buffer protocol too, and must not be taken for 8-byte buffers.
    return type(value) is int or isinstance(value, Integral)


class Segments:
    """Rows of `struct cairn_segment`. Their memory stays alive and in place until `release()`."""

    def __init__(self, *, writable: bool) -> None:
        self.rows: list[tuple[CData, int]] = []
        self.gpu_tensors: dict[object, Any] = {}  # by device
        self._writable = writable
        self._tensors: list[object] = []

    def add(self, buffer: Buffer) -> None:
        if isinstance(buffer, (list, tuple)):
            if len(buffer) == 2 and _is_integer(buffer[0]) and _is_integer(buffer[1]):
                self.rows.append((pointer(buffer[0]), unsigned(buffer[1], 63, "the size")))
            else:
                for part in buffer:
                    self.add(part)
        elif hasattr(buffer, "data_ptr"):
            self._add_tensor(buffer)
        else:
            self._add_exported(buffer)

    def release(self) -> None:
        """A traceback may keep this object for long, and an exported mmap cannot be closed."""
        self.rows.clear()
        self._tensors.clear()
        self.gpu_tensors.clear()

    def _add_tensor(self, tensor: Any) -> None:
        device = getattr(tensor, "device", "cpu")
        if getattr(tensor, "is_cuda", False):
            self.gpu_tensors[device] = tensor
        elif getattr(device, "type", device) != "cpu":
            raise ArgumentError(f"the tensor is on {device}; only the CPU and CUDA are supported")
        if not tensor.is_contiguous():
            raise ArgumentError("the tensor is not contiguous; pass a list of its contiguous parts")
        self._tensors.append(tensor)
        self.rows.append((pointer(tensor.data_ptr()), tensor.numel() * tensor.element_size()))

    def _add_exported(self, buffer: Buffer) -> None:
        try:
            memory = ffi.from_buffer(_BYTES, buffer, self._writable)
        except (BufferError, TypeError, ValueError) as error:
            raise _refusal(buffer, error) from None
        self.rows.append((memory, len(memory)))


def _refusal(buffer: Buffer, cause: Exception) -> Exception:
    """Each exporter has its own words and exception types for the same few faults."""
    try:
        with memoryview(buffer) as view:
            if not view.c_contiguous:
                return ArgumentError(
                    "the buffer is not contiguous; pass a list of its contiguous parts"
                )
            if view.readonly:
                return ArgumentError("the buffer is read-only, and a get writes to it")
    except TypeError:
        return TypeError(
            f"{type(buffer).__name__} is not a buffer, a tensor, an (address, size) pair or a list"
        )
    except (BufferError, ValueError):
        pass
    return ArgumentError(f"the buffer cannot be used: {cause}")
