"""Fixtures for the tests of the Helm chart. tests/helm/run starts them in their own network."""

import contextlib
import itertools
import tempfile
from pathlib import Path

import pytest
from certificates import remove_certificates
from clusters import Switch, run
from control_plane import ControlPlane
from kubelet_double import KubeletDouble

NUMBERS = itertools.count()


@pytest.fixture(scope="session")
def switch():
    with contextlib.closing(Switch()) as made:
        yield made
    remove_certificates()


@pytest.fixture(scope="session")
def hosts_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("dns") / "hosts"
    path.touch()
    run("mount", "--bind", path, "/etc/hosts")
    return path


@pytest.fixture(scope="session")
def api(switch, tmp_path_factory):
    with ControlPlane(switch.here, tmp_path_factory.mktemp("kubernetes")) as plane:
        plane.start()
        for name in ("first", "second"):
            plane.call("POST", "/api/v1/nodes", {"metadata": {"name": name}})
            plane.call("PATCH", f"/api/v1/nodes/{name}", {"spec": {"taints": None}})
        yield plane


@pytest.fixture
def kubelet(api, switch, hosts_file):
    namespace = f"test{next(NUMBERS)}"
    api.call("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
    # A socket's path is limited to 107 bytes, which pytest's directories can exceed.
    with tempfile.TemporaryDirectory(prefix="cairn-") as folder:
        double = KubeletDouble(api, switch, namespace, Path(folder), hosts_file)
        with contextlib.closing(double):
            yield double
