"""The commands of docs/sglang.md, as printed, lead to a hit after a restart."""

import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path

from servers import BUILD, ROOT


def test_the_page_leads_to_a_hit_after_a_restart(tmp_path):
    page = (ROOT / "docs/sglang.md").read_text()
    section = page.split("## A first hit after a restart\n")[1].split("\n## ")[0]
    commands = "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL))
    path = [Path(__file__).parent / "stand_ins/bin", BUILD / "bin", os.environ["PATH"]]

    with (tmp_path / "printed").open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-e", "-c", commands],
            cwd=tmp_path,
            env=os.environ | {"PATH": os.pathsep.join(map(str, path))},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            shell.wait(900)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    printed = (tmp_path / "printed").read_text()
    assert shell.returncode == 0, printed + (tmp_path / "engine.log").read_text()

    first, second = re.findall(r"^cached (\d+) tokens: (.+)$", printed, re.MULTILINE)
    assert [first[0], second[0]] == re.findall(r"# cached (\d+) tokens", commands)
    assert int(second[0]) > 0
    assert first[1] == second[1]
