"""Whole vLLM engines on the CPU, with a real hybrid model. tests/vllm/run --engine starts them."""

import contextlib
import json
import os
import random
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from servers import BUILD, ROOT

HERE = Path(__file__).parent
PATIENCE_S = 900


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    subprocess.run([sys.executable, HERE / "checkpoint.py", directory], check=True)
    return directory


@contextlib.contextmanager
def process_group(command, variables, **options):
    """Runs the command with vLLM on the CPU, and ends all its processes with SIGKILL."""
    cpu = {
        "VLLM_TARGET_DEVICE": "cpu",
        "VLLM_CPU_KVCACHE_SPACE": "1",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "TORCH_COMPILE_DISABLE": "1",
    }
    environment = os.environ | cpu | variables
    with subprocess.Popen(
        command, env=environment, start_new_session=True, text=True, **options
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextlib.contextmanager
def engine(model, server):
    command = [sys.executable, HERE / "generate.py", model, server.address("unix")]
    variables = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    with process_group(command, variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:

        def generate(tokens):
            print(json.dumps(tokens), file=child.stdin, flush=True)
            return json.loads(child.stdout.readline())

        yield generate


def test_greedy_tokens_are_the_same_after_a_restart_of_both(model, server, client):
    tokens, other = (random.Random(seed).choices(range(256), k=4200) for seed in range(2))
    with engine(model, server) as generate:
        cold = generate(tokens)
        cache = client.open(client.layouts()[0]["layout"])
        ours = list(cache.keys())
        generate(other)
    assert cold["restored"] == 0
    assert len(set(cold["tokens"])) > 8, "such an answer would hide a wrong state"
    cache.flush()
    server.crash_and_restart()

    with engine(model, server) as generate:
        align = cache.layout["align_tokens"]
        hit = (len(tokens) - 1) // align * align
        assert generate(tokens) == cold | {"restored": hit}

        # The control: the right attention blocks, with the other prompt's recurrent state.
        keys = {info.key for info in ours}
        for right in ours:
            if cache.layout["groups"][right.group]["kind"] == "recurrent":
                (wrong,) = (
                    info
                    for info in cache.keys()
                    if (info.group, info.end_token) == (right.group, right.end_token)
                    and info.key not in keys
                )
                state = bytearray(wrong.bytes)
                assert cache.get_keys([(wrong.key, state)]).ok
                assert cache.delete([right.key]).ok
                assert cache.put_keys([(right.key, state)]).ok
        control = generate(tokens)
    assert control["restored"] == hit
    assert control["tokens"] != cold["tokens"]


def test_the_manuals_commands_hit_after_a_restart(model, tmp_path):
    manual = (ROOT / "docs" / "vllm.md").read_text()
    section = manual.partition("## A first hit after a restart")[2]
    commands = re.search(r"```sh\n(.*?)```", section, re.DOTALL)[1]
    programs = [str(BUILD / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]]
    variables = {"MODEL": str(model), "PATH": os.pathsep.join(programs)}
    with (
        (tmp_path / "output").open("w") as output,
        process_group(["bash", "-ec", commands], variables, cwd=tmp_path, stdout=output) as shell,
    ):
        status = shell.wait(PATIENCE_S)
    assert status == 0, (tmp_path / "vllm.log").read_text()
    cold, warm = map(json.loads, (tmp_path / "output").read_text().splitlines())
    assert cold["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
    assert (
        warm["usage"]["prompt_tokens_details"]["cached_tokens"]
        > 0.8 * warm["usage"]["prompt_tokens"]
    )
    assert warm["choices"][0]["text"] == cold["choices"][0]["text"]
