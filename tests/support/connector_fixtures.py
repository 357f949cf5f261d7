"""The server and client fixtures of the connectors' suites, whose conftest.py files import them."""

import contextlib

import pytest
from servers import PATIENCE_S, Server


@pytest.fixture
def server():
    with contextlib.closing(Server(ram="256MiB", disk="1GiB")) as started:
        yield started.start()


@pytest.fixture
def client(server):
    import cairnkv  # only now, since a conftest.py may first have to say where the library is

    with cairnkv.connect(server.address("unix"), PATIENCE_S) as connected:
        yield connected
