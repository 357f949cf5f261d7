"""Fixtures for the tests of the LMCache adapter. tests/lmcache/run starts them."""

import contextlib

import cairnkv
import pytest
from servers import PATIENCE_S, Server

pytest.register_assert_rewrite("adapters", "deployment")


@pytest.fixture
def server():
    with contextlib.closing(Server(ram="256MiB", disk="1GiB")) as started:
        yield started.start()


@pytest.fixture
def client(server):
    with cairnkv.connect(server.address("unix"), PATIENCE_S) as connected:
        yield connected
