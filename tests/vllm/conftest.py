"""Fixtures for the tests of the vLLM connectors. tests/vllm/run starts them."""

import contextlib
import logging
import os

import installed  # noqa: F401
import pytest
from connector_fixtures import client, server  # noqa: F401
from servers import BUILD, wait_until

os.environ |= {
    "CAIRNKV_LIBRARY": str(BUILD / "lib" / "libcairn.so"),
    # Without these vLLM and its libraries send packets beyond this machine.
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",  # OpenMP's threads do not survive a fork
}
os.environ.pop("PYTHONHASHSEED", None)
pytest.register_assert_rewrite("engines")


@pytest.fixture
def expect(client):  # noqa: F811
    """Waits until the server's gauges and counters have these values."""

    def read():
        status = client.status()
        return status | status["counters"]

    def wait(**expected):
        wait_until(lambda: expected.items() <= read().items(), f"the server has {expected}")

    return wait


@pytest.fixture
def checkpoint(tmp_path):
    import models

    return models.write_checkpoint(tmp_path / "hybrid")


@pytest.fixture
def start_engine(server, checkpoint):  # noqa: F811
    """Starts an engine from the fields of a `models.Setup`."""
    import engines
    import models

    with contextlib.ExitStack() as running:

        def start(make=engines.Engine, transport="unix", options={}, **fields):  # noqa: B006
            # With the default timeouts, a busy machine would turn hits into misses.
            options = {"lookup_timeout": 600, "transfer_timeout": 600, **options}
            setup = models.Setup(checkpoint, server.address(transport), options=options, **fields)
            return running.enter_context(contextlib.closing(make(setup)))

        yield start


@pytest.fixture
def log(caplog):
    """What the connectors log in the scheduler's process. Workers have `read("logged")`."""
    logger = logging.getLogger("vllm.cairn")

    def record(entry):
        caplog.handler.handle(entry)
        return True

    # Not a handler, since vLLM removes those when it makes its first configuration.
    logger.addFilter(record)
    logger.setLevel(logging.INFO)
    yield caplog
    logger.removeFilter(record)
