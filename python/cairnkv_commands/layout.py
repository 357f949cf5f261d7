"""cairn-layout: makes the layout that vLLM's connector would have for a model."""

import argparse
import contextlib
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

_CONFIG_BYTES_MAX = 16 << 20
_CAUSE_CHARACTERS_MAX = 800
_DESCRIPTION = """Writes the layout of a model's cache in vLLM to standard output, for
`cairn-bench sweep --layout`, and its bytes for each token and snapshot to standard error.
It needs vLLM, but no weights and no GPU."""
_EXAMPLE = "example: cairn-layout config.json --tp 4 --kv-cache-dtype fp8 >layout.json"


class InputError(Exception):
    """Its text is for the user."""


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("cairn-layout", description=_DESCRIPTION, epilog=_EXAMPLE)
    add = parser.add_argument
    add("model", help="a config.json, a folder that has one, or a model's name on the hub")
    add("--tp", "--tensor-parallel-size", type=_count, default=1, metavar="N", help="default: 1")
    for option in ("dtype", "kv-cache-dtype", "mamba-cache-dtype", "mamba-ssm-cache-dtype"):
        add(f"--{option}", type=str.lower, default="auto", metavar="TYPE", help="as for vLLM")
    add("--block-size", type=_count, metavar="N", help="as for vLLM, which may enlarge it")
    add("--prefix-match-unit", type=_count, metavar="N", help="as for vLLM")
    add("--shards", type=_count, default=0, metavar="N", help="the connector's option")
    add("--pack", action="store_true", help="the connector's option")
    add("--name", help="the layout's name; default: the model's")
    add("--trust-remote-code", action="store_true", help="as for vLLM; for a folder or the hub")
    add("--verbose", action="store_true", help="show vLLM's log, and where it has failed")
    return parser


def _read_config(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            config = json.loads(file.read(_CONFIG_BYTES_MAX))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path} is not JSON: {error}") from error
    if not isinstance(config, dict) or not {"architectures", "model_type"} & config.keys():
        raise InputError(f'{path} is not a model\'s config.json: it has no "architectures"')
    return config


@contextlib.contextmanager
def _model_for_vllm(model: str, trust_remote_code: bool) -> Iterator[tuple[str, str]]:
    """Gives what vLLM takes as the model, and the model's name."""
    path = Path(model).expanduser()
    if not path.exists() and path.suffix != ".json" and re.fullmatch(r"\w[\w.-]*/[\w.-]+", model):
        yield model, model
        return
    file = path / "config.json" if path.is_dir() else path
    config = _read_config(file)
    name = file.absolute().parent.name if file.name == "config.json" else file.stem
    os.environ["HF_HUB_OFFLINE"] = "1"
    if trust_remote_code and path.is_dir():
        yield str(path), name
        return
    with tempfile.TemporaryDirectory(prefix="cairn-layout-") as folder:
        Path(folder, "config.json").write_text(json.dumps(config), encoding="utf-8")
        yield folder, name


@contextlib.contextmanager
def _output_to(path: str) -> Iterator[None]:
    """vLLM, torch and their child processes print to both streams."""
    saved = {stream: os.dup(stream) for stream in (1, 2)}
    target = os.open(path, os.O_WRONLY) if path else os.dup(2)
    try:
        for stream in saved:
            os.dup2(target, stream)
        yield
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        for stream, copy in saved.items():
            os.dup2(copy, stream)
        for descriptor in (target, *saved.values()):
            os.close(descriptor)


def _cause(error: Exception) -> str:
    """vLLM checks its settings with pydantic, whose text buries the message."""
    if hasattr(error, "errors"):
        text = "; ".join(one["msg"].removeprefix("Value error, ") for one in error.errors())
    else:
        text = f"{type(error).__name__}: {error}"
    return " ".join(text.split())[:_CAUSE_CHARACTERS_MAX]


def _make_layout(arguments: argparse.Namespace) -> dict[str, Any]:
    if arguments.shards % arguments.tp:
        raise InputError(f"--shards {arguments.shards} is not a multiple of --tp {arguments.tp}")
    with _model_for_vllm(arguments.model, arguments.trust_remote_code) as (model, name):
        if not find_spec("vllm"):
            raise InputError("it needs vLLM: run it in the environment of your engines")
        os.environ |= {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}
        options = ("dtype", "kv_cache_dtype", "mamba_cache_dtype", "mamba_ssm_cache_dtype")
        given = {
            option: getattr(arguments, option)
            for option in (*options, "block_size", "prefix_match_unit", "trust_remote_code")
            if getattr(arguments, option)
        }
        try:
            with _output_to("" if arguments.verbose else os.devnull):
                from ._dry_engine import layout_of  # which imports vLLM, for many seconds

                layout = layout_of(
                    model, arguments.tp, given, shards=arguments.shards, pack=arguments.pack
                )
        except Exception as error:
            if arguments.verbose:
                raise
            cause = _cause(error).replace(model, arguments.model)
            raise InputError(
                f"cannot size {arguments.model}: {cause} (--verbose shows more)"
            ) from error
    return {"name": arguments.name or name} | layout


def _size(count: float) -> str:
    power = min(max(int(count).bit_length() - 1, 0) // 10, 3)
    return f"{count:,.0f} bytes ({count / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB')[power]})"


def _summary(layout: dict[str, Any], pack: bool) -> str:
    """A snapshot is all that a hit needs beside the attention blocks."""
    token_bytes = snapshot_bytes = 0.0
    for group in layout["groups"]:
        block_bytes, block = group["bytes"] * group["shards"], group["block_tokens"]
        if group["kind"] == "attention":
            token_bytes += block_bytes / block
        elif group["kind"] == "recurrent":
            snapshot_bytes += block_bytes
        else:
            span = group.get("chunk_tokens") or group["window_tokens"] - 1
            snapshot_bytes += block_bytes * -(-span // block)
    blocks = sorted({group["block_tokens"] for group in layout["groups"]})
    packed = sum("pack" in group for group in layout["groups"])
    return (
        f"block     {', '.join(map(str, blocks))} tokens\n"
        f"token     {_size(token_bytes)}\n"
        f"snapshot  {_size(snapshot_bytes)}"
    ) + (f"\npacked    {packed} of {len(layout['groups'])} groups" if pack else "")


def _as_text(layout: dict[str, Any]) -> str:
    fields = [f'  "{name}": {json.dumps(layout[name])}' for name in layout if name != "groups"]
    groups = ",\n".join(f"    {json.dumps(group)}" for group in layout["groups"])
    return "{\n" + ",\n".join([*fields, f'  "groups": [\n{groups}\n  ]']) + "\n}"


def main(words: list[str] | None = None) -> int:
    arguments = _parser().parse_args(words)
    try:
        layout = _make_layout(arguments)
    except InputError as error:
        text = "".join(char if char.isprintable() else "?" for char in str(error))
        print(f"cairn-layout: {text}", file=sys.stderr)
        return 1
    print(_as_text(layout), flush=True)
    print(_summary(layout, arguments.pack), file=sys.stderr)
    return 0


if __name__ == "__main__":
    sys.exit(main())
