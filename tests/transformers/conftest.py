"""Fixtures for the tests with torch and transformers, which tests/transformers/run starts."""

import contextlib
import os

os.environ["HF_HUB_OFFLINE"] = "1"

import models
import pytest
import torch
from cairnkv.transformers import PrefixCache, enable
from servers import PATIENCE_S, Server

# Equal bits need equal thread counts, and small models are fastest with one.
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def child_environment(pytestconfig):
    """For a new interpreter, which pytest's `pythonpath` does not reach."""
    folders = [*map(str, pytestconfig.getini("pythonpath")), os.environ.get("PYTHONPATH")]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, folders))}


@pytest.fixture
def server():
    with contextlib.closing(Server(disk="256MiB")) as started:
        yield started.start()


@pytest.fixture
def ram_server():
    """Starts much sooner than one with a disk."""
    with contextlib.closing(Server()) as started:
        yield started.start()


@pytest.fixture
def open_prefixes(server):
    with contextlib.ExitStack() as opened:

        def open_for(model, transport="unix", *, enabled=False, **options):
            options = {**models.SIZES, "timeout": PATIENCE_S, **options}
            make = enable if enabled else PrefixCache
            return opened.enter_context(make(model, server.address(transport), **options))

        yield open_for
