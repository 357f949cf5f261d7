"""The package installs by pip, and works away from the checkout with few libraries."""

import os
import re
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from servers import ROOT

pytestmark = pytest.mark.install

USE = """
import ctypes, importlib.metadata, sys, cairnkv
assert importlib.metadata.version("cairnkv") == cairnkv.__version__
for library in sys.argv[3:]:
    try:
        ctypes.CDLL(library)
    except OSError:
        continue
    sys.exit(f"{library} is not hidden")
for address in sys.argv[1:3]:
    with cairnkv.connect(address) as client:
        cache = client.open({"name": "installed", "unit_tokens": 1, "groups": [{"kind": "blob"}]})
        key, loaded = (0, 0, address.encode()[:8]), bytearray(5)
        assert cache.put_keys([(key, b"hello")]).ok and cache.get_keys([(key, loaded)]).ok
        assert loaded == b"hello"
if sys.argv[3:]:
    try:
        cairnkv.connect(sys.argv[2].replace("tcp:", "rdma:"))
    except cairnkv.Error as error:
        print(error)
print(open("/proc/self/maps").read())
"""
# pip, cffi and the build backend are borrowed from this interpreter, so no registry is needed.
OFFLINE = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]


def run(directory, *command):
    hidden = ("CAIRNKV_LIBRARY", "LD_PRELOAD", "PYTHONPATH")
    result = subprocess.run(
        command,
        cwd=directory,
        env={name: value for name, value in os.environ.items() if name not in hidden},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def libraries(pattern):
    listed = subprocess.run(["/sbin/ldconfig", "-p"], capture_output=True, text=True, check=True)
    paths = re.findall(rf"=> (\S*/lib(?:{pattern})\S*)", listed.stdout)
    return sorted({os.path.realpath(path) for path in paths})


def without(paths):
    """The start of a command that finds these files and directories empty."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    script = """
        while [ "$1" != -- ]; do
            if [ -d "$1" ]; then mount -t tmpfs none "$1"; else mount --bind /dev/null "$1"; fi
            shift
        done
        shift && exec "$@"
    """
    return [*unshare, "sh", "-ec", script, "sh", *paths, "--"]


@pytest.fixture
def packages(tmp_path):
    """The site-packages of a new environment in `tmp_path`."""
    pytest.importorskip("scikit_build_core")
    venv.create(tmp_path)
    directory = Path(sysconfig.get_path("platlib", vars={"platbase": tmp_path}))
    (directory / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    return directory


@pytest.fixture
def addresses(shared_server):
    return shared_server.addresses["unix"], shared_server.addresses["tcp"]


def test_pip_installs_the_last_commit_without_rocksdb_or_rdma(tmp_path, packages, addresses):
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    python = tmp_path / "bin" / "python"
    headers = [Path("/usr/include", name) for name in ("rocksdb", "infiniband", "event2")]
    bare = without([*filter(Path.exists, headers), *libraries("rocksdb|ibverbs|rdmacm")])
    install = ["-m", "pip", "install", *OFFLINE, "--ignore-installed", f"git+{ROOT.as_uri()}"]
    run(tmp_path, *bare, python, *install)
    assert str(packages / "cairnkv" / "libcairn.so") in run(tmp_path, python, "-c", USE, *addresses)
    assert (packages / "cairnkv" / "py.typed").exists()


def test_a_wheel_works_without_the_sources_rocksdb_rdma_or_cuda(tmp_path, packages, addresses):
    python = tmp_path / "bin" / "python"
    absent = libraries("rocksdb|ibverbs|rdmacm|cuda")
    bare = without([*absent, ROOT / "client"])
    run(tmp_path, sys.executable, "-m", "pip", "wheel", *OFFLINE, ROOT)
    (wheel,) = tmp_path.glob("cairnkv-*-py3-none-linux_*.whl")
    run(tmp_path, python, "-m", "pip", "install", *OFFLINE, "--ignore-installed", wheel)
    refusal, mapped = run(tmp_path, *bare, python, "-c", USE, *addresses, *absent).split("\n", 1)
    assert "libibverbs" in refusal
    assert str(packages / "cairnkv" / "libcairn.so") in mapped
