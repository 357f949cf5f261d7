"""How an encoder's output is stored.

Its blob has the dtype's name, the rows and the columns, and then the values. A blob cannot be
packed, so with the option `pack` the first values go into pieces of a fixed size, and the blob
keeps only the rest.
"""

import hashlib
import struct
from typing import Any

from .. import Error, Key
from ..connector import Layout, Options
from ._vllm import Config, Tensor, log, torch

PIECE_BYTES = 256 << 10
_OUTPUT_BYTES_MAX = 4 << 30
_HEADER = struct.Struct("<48sQQ")


def layout(description: dict[str, Any], config: Config, options: Options) -> Layout:
    blobs = Layout(description | {"groups": [{"kind": "blob"}]})
    if not options.pack:
        return blobs
    if config.model_config.dtype != torch.bfloat16:
        return blobs.packed([False], log)
    groups = [{"kind": "blob"}, {"kind": "attention", "block_tokens": 1, "bytes": PIECE_BYTES}]
    return Layout(description | {"unit_tokens": 1, "groups": groups}).packed([False, True])


def blob_key(identifier: str) -> Key:
    return 0, 0, hashlib.sha256(identifier.encode()).digest()


def _pieces(identifier: str, values: Tensor) -> list[tuple[Key, Any]]:
    _, _, digest = blob_key(identifier)
    return [
        ((1, 0, digest + number.to_bytes(4, "little")), piece)
        for number, piece in enumerate(values.view(-1, PIECE_BYTES))
    ]


def of_output(identifier: str, output: Tensor, layout: Layout) -> list[tuple[Key, Any]]:
    if output.ndim != 2:
        raise Error(f"the encoder's output has {output.ndim} dimensions, not 2")
    header = _HEADER.pack(str(output.dtype).removeprefix("torch.").encode(), *output.shape)
    values = output.flatten().view(torch.uint8)
    has_pieces = len(layout.description["groups"]) > 1
    cut = len(values) // PIECE_BYTES * PIECE_BYTES if has_pieces else 0
    return [*_pieces(identifier, values[:cut]), (blob_key(identifier), [header, values[cut:]])]


def from_blob(identifier: str, blob: Tensor, rows: int) -> tuple[Tensor, list[tuple[Key, Any]]]:
    """Returns the output, and the pieces of it that remain to be loaded."""
    header, rest = blob[: _HEADER.size], blob[_HEADER.size :]
    name, stored_rows, columns = _HEADER.unpack(bytes(header.tolist()).ljust(_HEADER.size, b"\0"))
    dtype = getattr(torch, name.rstrip(b"\0").decode(errors="replace"), None)
    size = rows * columns * dtype.itemsize if isinstance(dtype, torch.dtype) else -1
    cut = size - len(rest)
    if stored_rows != rows or cut < 0 or cut % PIECE_BYTES or size > _OUTPUT_BYTES_MAX:
        raise Error(f"the blob has {stored_rows} rows in {len(rest)} bytes; expected {rows} rows")
    values = torch.empty(size, dtype=torch.uint8, device="cpu")
    values[cut:] = rest
    return values.view(dtype).view(rows, columns), _pieces(identifier, values[:cut])
