"""The offloading tier names the release that it needs."""

import importlib

import models  # noqa: F401
import pytest


@pytest.mark.parametrize("release", ["0.33", "0.34", "0.35"])
def test_the_tier_refuses_an_older_release(monkeypatch, release):
    monkeypatch.setattr("cairnkv.vllm._vllm.RELEASE", release)
    spec = importlib.util.find_spec("cairnkv.vllm.tier")
    with pytest.raises(ImportError, match=f"needs vLLM 0.36, and this is vLLM {release}. Upgrade"):
        spec.loader.exec_module(importlib.util.module_from_spec(spec))
