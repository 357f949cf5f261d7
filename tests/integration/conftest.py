"""Fixtures for the tests against real processes."""

import contextlib
import os

import pytest
from certificates import certificate, remove_certificates
from clusters import Fleet
from guest import IS_GUEST, Network
from peers import Peer
from sandboxes import Sandbox
from servers import BUILD, PATIENCE_S, RDMA_HOST, Server

# The tests use the build's library, whatever is installed.
os.environ["CAIRNKV_LIBRARY"] = str(BUILD / "lib" / "libcairn.so")
pytest.register_assert_rewrite("prompts", "protocol")

# "unmapped" is unix: with payloads streamed over the socket.
TRANSPORTS = ["unix", "unmapped", "tcp", "tls", pytest.param("rdma", marks=pytest.mark.rdma)]


def pytest_configure(config):
    config.add_cleanup(remove_certificates)
    if not RDMA_HOST:
        os.environ["CAIRN_TLS_CA_FILE"] = certificate()[0]
    config.addinivalue_line("markers", "rdma: needs an RDMA device, so it runs in the guest")
    config.addinivalue_line("markers", "full: only tests/campaigns runs it")
    config.addinivalue_line("markers", "install: builds a wheel, whatever CAIRN_BUILD is")


def pytest_collection_modifyitems(items):
    if not os.environ.get("CAIRN_TEST_FULL"):
        items[:] = [item for item in items if not item.get_closest_marker("full")]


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


@pytest.fixture
def fleet():
    with Fleet() as parts:
        yield parts


@pytest.fixture
def sandbox():
    with Sandbox() as made:
        yield made


@pytest.fixture(params=TRANSPORTS)
def transport(request):
    return request.param


@pytest.fixture(params=[one for one in TRANSPORTS if one != "unmapped"])
def scheme(request):
    """For the programs, which choose the data path from the address alone."""
    return request.param


@pytest.fixture(scope="session")
def shared_server():
    """For tests that keep to a layout of their own, since a start is slow in the guest."""
    with contextlib.closing(Server()) as server:
        yield server.start()


def transport_of(request):
    return request.getfixturevalue("transport") if "transport" in request.fixturenames else "unix"


@pytest.fixture
def connect(request, start_server):
    """Connects to a server over the test's transport, or over unix: if it has none.

    It asks for `start_server` so that the clients are closed before the servers stop.
    """
    import cairnkv  # here, since tests of the programs alone do not need the library built

    default = transport_of(request)
    with contextlib.ExitStack() as clients:

        def connect_to(server, timeout=PATIENCE_S, transport=default, **options):
            client = cairnkv.connect(
                server.address(transport), timeout, mapping=transport != "unmapped", **options
            )
            return clients.enter_context(client)

        yield connect_to


@pytest.fixture
def open_cache(request, shared_server, connect):
    """Opens a layout on the shared server, with a new client, apart from all other tests."""

    def open_layout(layout, **options):
        identity = {**layout.get("identity", {}), "test": request.node.nodeid}
        return connect(shared_server).open({**layout, "identity": identity}, **options)

    return open_layout


@pytest.fixture
def start_peer(request, start_server):
    """Starts a Peer over the test's transport, and ends it before the servers stop."""
    default = transport_of(request)
    with contextlib.ExitStack() as peers:

        def start(server, layout, memory_bytes, transport=default, **options):
            peer = Peer(server.address(transport), transport, layout, memory_bytes, **options)
            return peers.enter_context(contextlib.closing(peer))

        yield start


@pytest.fixture
def network(start_peer, connect):
    """The guest's network, which is mended before the test's clients and servers end."""
    if not IS_GUEST:
        pytest.skip("changes the network, so it runs only in the guest that tests/run boots")
    with contextlib.closing(Network()) as changed:
        yield changed
