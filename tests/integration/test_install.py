"""The package installs by pip from a git URL, and works away from the checkout."""

import os
import site
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest
from servers import ROOT

USE = """
import importlib.metadata, sys, cairnkv
assert importlib.metadata.version("cairnkv") == cairnkv.__version__
with cairnkv.connect(sys.argv[1]) as client:
    cache = client.open({"name": "installed", "unit_tokens": 1, "groups": [{"kind": "blob"}]})
    key, loaded = (0, 0, bytes(8)), bytearray(5)
    assert cache.put_keys([(key, b"hello")]).ok and cache.get_keys([(key, loaded)]).ok
    assert loaded == b"hello"
print(open("/proc/self/maps").read())
"""


@pytest.mark.install
def test_pip_installs_the_last_commit_with_its_library(tmp_path, shared_server):
    pytest.importorskip("scikit_build_core")
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    venv.create(tmp_path)
    packages = Path(sysconfig.get_path("platlib", vars={"platbase": tmp_path}))
    # pip, cffi and the build backend are borrowed from this interpreter, so no registry is needed.
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    hidden = ("CAIRNKV_LIBRARY", "LD_PRELOAD", "PYTHONPATH")

    def python(*arguments):
        result = subprocess.run(
            [tmp_path / "bin" / "python", *arguments],
            cwd=tmp_path,
            env={name: value for name, value in os.environ.items() if name not in hidden},
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
    python("-m", "pip", "install", *offline, "--ignore-installed", f"git+{ROOT.as_uri()}")
    mapped = python("-c", USE, shared_server.addresses["unix"])
    assert str(packages / "cairnkv" / "libcairn.so") in mapped
    assert "rocksdb" not in mapped
    assert (packages / "cairnkv" / "py.typed").exists()
