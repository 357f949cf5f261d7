"""Runs the first commands of docs/lmcache.md."""

import re
import subprocess

import pytest
from clusters import UNSHARE, can_isolate
from deployment import PATIENCE_S
from servers import ROOT


@pytest.mark.skipif(not can_isolate(), reason="the page's ports need a network namespace")
def test_the_page_leads_to_a_hit_after_a_restart(tmp_path):
    script = re.search(r"```sh\n(.*?)```", (ROOT / "docs/lmcache.md").read_text(), re.DOTALL)[1]
    promised = re.findall(r"# (LOOKUP: .*)", script)

    # When the shell ends, its namespace of processes ends with it.
    isolated = [*UNSHARE, "--pid", "--kill-child", "--mount-proc", "bash", "-c"]
    result = subprocess.run(
        [*isolated, f"PATH=$PATH:/usr/sbin:/sbin; ip link set lo up\n{script}"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=4 * PATIENCE_S,
    )

    assert promised == ["LOOKUP: 0/4 chunks hit", "LOOKUP: 4/4 chunks hit"]
    assert re.findall(r"LOOKUP: .* hit", result.stdout) == promised, result.stderr
    assert re.search(r'cairn_bytes_total.*"load".* [1-9]', result.stdout), result.stdout
