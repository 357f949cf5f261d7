"""The example in docs/transformers.md, with the real model, hits after a restart.

Both runs share this interpreter, since importing torch twice would take most of the time.
test_readme.py has the same loop in a shell.
"""

import re

from servers import ROOT


def test_the_pages_pipeline_hits_after_a_restart(server, monkeypatch, capsys):
    page = (ROOT / "docs/transformers.md").read_text()
    script, commands, _ = re.findall(r"```\w+\n(.*?)```", page.split("\n## ")[1], re.DOTALL)
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("CAIRN_SERVER", server.address("unix"))
    for _ in range(2):
        names = {}
        exec(script, names)
        names["prefixes"].wait()
        server.stop()
        server.start()

    first, second = re.findall(r"^restored (\d+) tokens: (.+)$", capsys.readouterr().out, re.M)
    assert (first[0], second[0]) == re.search(r"# restored (\d+).* (\d+)", commands).groups()
    assert int(second[0]) > 0
    assert first[1] == second[1]
    names["prefixes"].close()
