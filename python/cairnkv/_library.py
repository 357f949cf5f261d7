"""Loads libcairn. The declarations come from cairn.h itself, so the two cannot drift."""

import os
import re
from pathlib import Path
from typing import Any, TypeAlias

import cffi

from . import __path__ as _package_directories

CData: TypeAlias = Any  # a pointer, array or struct of cffi's

# A wheel has both files in the package. A checkout has the header beside libcairn's sources.
_DIRECTORIES = [*map(Path, _package_directories), Path(__file__).parent / "../../include"]


def _find(name: str) -> Path:
    for directory in _DIRECTORIES:
        if (directory / name).exists():
            return directory / name
    raise ImportError(
        f"cairnkv has no {name}: install it with pip, or set CAIRNKV_LIBRARY to a built libcairn.so"
    )


def _declarations(header: str) -> str:
    """Of the preprocessor's lines, cffi understands only those that define a number."""
    header = re.sub(r"/\*.*?\*/|#ifdef __cplusplus.*?#endif|\\\n", "", header, flags=re.DOTALL)
    header = re.sub(r"^#(?!define \w+ \d+u? *$).*", "", header, flags=re.MULTILINE)
    return header.replace("CAIRN_API ", "")


def _load(path: str) -> Any:
    try:
        # The library's threads may outlive the interpreter's last reference to it.
        return ffi.dlopen(path, os.RTLD_NOW | os.RTLD_NODELETE)
    except OSError as error:
        raise ImportError(f"cairnkv cannot load libcairn: {error}") from None


def text(pointer: CData) -> str:
    return str(ffi.string(pointer).decode(errors="replace"))


ffi: Any = cffi.FFI()
ffi.cdef(_declarations(_find("cairn.h").read_text(encoding="utf-8")))
lib: Any = _load(os.environ.get("CAIRNKV_LIBRARY") or str(_find("libcairn.so")))
VERSION = text(lib.cairn_version())
