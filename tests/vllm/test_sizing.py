"""A sweep of vLLM's recorded lookups, with its layout from the server, predicts its hits."""

import json
import subprocess

import pytest
from engines import prompt
from servers import PATIENCE_S, Tool, program

HEAD = prompt(6000)
PROMPTS = [HEAD + prompt(tokens, seed=seed) for tokens, seed in [(900, 1), (700, 2), (800, 3)]]
PROMPTS += [PROMPTS[0], PROMPTS[0], PROMPTS[1] + prompt(1500, seed=4)]


def test_a_sweep_predicts_what_the_engine_has_loaded(start_engine, server, tmp_path):
    engine, address, trace = start_engine(ranks=2), server.address("unix"), tmp_path / "trace"
    engine.run(prompt(2000, seed=5))
    command = [program("cairnctl"), "--server", address, "--json", "record", trace]
    command += [f"--count={len(PROMPTS)}", f"--seconds={PATIENCE_S}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as recorder:
        assert b"recording" in recorder.stderr.readline()
        loaded = 0
        for tokens in PROMPTS:
            engine.forget()
            loaded += engine.run(tokens)
        summary = json.loads(recorder.communicate()[0])
    assert summary["prompt_tokens"] == sum(map(len, PROMPTS))
    sweep = "sweep", trace, "--layout", engine.layout()["name"], "--ram=1GiB"
    report = Tool("cairn-bench", address).json(*sweep, "--snapshot-tokens=4096")
    [point] = report["token_hit_rates"]
    assert point["tree"] == pytest.approx(loaded / summary["prompt_tokens"])
    assert point["tree"] == pytest.approx(summary["token_hit_rate"])
    assert loaded > 0
