"""Fixtures for the tests of the SGLang back end. tests/sglang/run starts them."""

import contextlib

import cpu_stand_ins  # noqa: F401
import pytest
from servers import Server


@pytest.fixture
def server():
    with contextlib.closing(Server(ram="256MiB", disk="1GiB")) as started:
        yield started.start()
