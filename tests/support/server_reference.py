"""The tables of options and metrics in docs/server.md. Run this file to write them anew."""

import contextlib
import re
import tempfile
from pathlib import Path

from servers import ROOT, Server, Tool, run_program
from service import TOKEN, bearer, fetch, with_token

PAGE = ROOT / "docs" / "server.md"


def table(titles, rows):
    lines = [f"| {' | '.join(row)} |\n" for row in [titles, *rows]]
    return "".join([lines[0], "|---" * len(titles) + "|\n", *lines[1:]])


def as_code(text):
    """Marks the flags, addresses and variables in a line of help."""
    return re.sub(r"(--[a-z-]+|\w+://[\w.:]*\w|\w+://|unix:\w+|\$\w+|(?<!\S)/\w+)", r"`\1`", text)


def options():
    """The usage, the default and the help of each."""
    text = run_program("cairn-server", "--help").stdout.decode()
    return re.findall(r"^  (--.+?)(?: \(default: (.*)\))?\n      (.*)$", text, re.MULTILINE)


def metric_rows(text):
    """It leaves out the labels that name a tenant or a layout."""
    text = re.sub(r'(tenant|layout|fingerprint)=".*?",?', "", text)
    for name, meaning, kind in re.findall(r"# HELP (\S+) (.*)\n# TYPE \1 (\w+)", text):
        pairs = re.findall(rf'^{name}(?:_count)?{{(\w+)="(.*?)"}}', text, re.MULTILINE)
        labels = f"`{pairs[0][0]}`" if pairs else ""
        if len(pairs) > 1:
            labels += ": " + ", ".join(value for _, value in pairs)
        yield f"`{name}`", kind, labels, as_code(meaning)


def current_page():
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.closing(Server(*with_token(Path(scratch)), disk="16MiB")) as server,
    ):
        ctl = Tool("cairnctl", server.start().address("unix"))
        layout = Path(scratch) / "layout.json"
        layout.write_text('{"name": "any", "groups": [{"kind": "blob"}]}')
        key = f"{ctl.text('fingerprint', layout).strip()}@shard:0@group:0@{'0' * 16}"
        ctl.run("put", "--layout", layout, key, "-", stdin=b"any")
        _, metrics = fetch(server, "/metrics", **bearer(TOKEN))
    totals, start, named = metrics.partition("# HELP cairn_tenant_")
    rows = [(f"`{usage}`", as_code(text), as_code(default)) for usage, default, text in options()]
    tables = {
        "options": table(["Option", "Meaning", "Default"], rows),
        "metrics": table(["Metric", "Type", "Label", "Meaning"], metric_rows(totals)),
        "named": table(["Metric", "Type", "Further label", "Meaning"], metric_rows(start + named)),
    }
    page, count = re.subn(
        r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)",
        lambda found: found[1] + tables[found[2]] + found[3],
        PAGE.read_text(),
        flags=re.DOTALL,
    )
    assert count == len(tables)
    return page


if __name__ == "__main__":
    PAGE.write_text(current_page())
