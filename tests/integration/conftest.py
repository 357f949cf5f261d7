"""Fixtures for the tests against real processes."""

import contextlib

import pytest
from servers import RDMA_HOST, Server

# "unmapped" is unix: with payloads streamed over the socket.
TRANSPORTS = ["unix", "unmapped", "tcp", pytest.param("rdma", marks=pytest.mark.rdma)]


def pytest_configure(config):
    config.addinivalue_line("markers", "rdma: needs an RDMA device, so it runs in the guest")


def pytest_runtest_setup(item):
    if item.get_closest_marker("rdma") and not RDMA_HOST:
        pytest.skip("no RDMA device; tests/run repeats this in the Soft-RoCE guest")


@pytest.fixture
def start_server():
    """Starts a Server with the given arguments, and stops it cleanly after the test."""
    with contextlib.ExitStack() as servers:

        def start(*options, **sizes):
            server = Server(*options, **sizes)
            servers.callback(server.close)
            return server.start()

        yield start


@pytest.fixture(params=TRANSPORTS)
def transport(request):
    return request.param
