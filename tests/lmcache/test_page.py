"""Runs the first commands of docs/lmcache.md, with a whole vLLM engine on the CPU."""

import json
import os
import re
import subprocess

import installed  # noqa: F401
import pytest
from clusters import UNSHARE, can_isolate
from deployment import CHUNK_TOKENS, PATIENCE_S
from servers import ROOT
from vllm_on_cpu import CPU_VARIABLES

CPU_VLLM = os.environ.get("CAIRN_TEST_CPU_VLLM")  # a package that has the CPU's kernels
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.skipif(not CPU_VLLM, reason="needs tests/lmcache/run --engine")
@pytest.mark.skipif(not can_isolate(), reason="the page's ports need a network namespace")
def test_the_page_leads_to_a_hit_after_a_restart(tmp_path):
    script = re.search(r"```sh\n(.*?)```", (ROOT / "docs/lmcache.md").read_text(), re.DOTALL)[1]
    download = ["hf", "download", "--quiet", MODEL]
    download += [f"--include={files}" for files in ("*.json", "*.txt", "model.safetensors")]
    subprocess.run(download, env=os.environ | {"HF_HUB_OFFLINE": "0"}, check=True)
    (tmp_path / "packages").mkdir()
    (tmp_path / "packages/vllm").symlink_to(CPU_VLLM)
    variables = {
        "MODEL": MODEL,
        "PYTHONPATH": f"{tmp_path}/packages:{os.environ['PYTHONPATH']}",
        **CPU_VARIABLES,
    }

    # When the shell ends, its namespace of processes ends with it.
    isolated = [*UNSHARE, "--pid", "--kill-child", "--mount-proc", "bash", "-c"]
    result = subprocess.run(
        [*isolated, f"PATH=$PATH:/usr/sbin:/sbin; ip link set lo up\n{script}"],
        cwd=tmp_path,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=8 * PATIENCE_S,
    )

    answers = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]
    assert len(answers) == 2, result.stderr + (tmp_path / "vllm.log").read_text()
    # The first run is the control: the same commands, with nothing stored.
    cached = [answer["usage"]["prompt_tokens_details"]["cached_tokens"] for answer in answers]
    assert cached == [0, CHUNK_TOKENS]
    assert answers[0]["choices"][0]["text"] == answers[1]["choices"][0]["text"]
    assert re.findall(r'cairn_lookups_total.*result="(\w+)"', result.stdout) == ["miss", "hit"]
