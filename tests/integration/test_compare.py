"""The benchmark itself, at tiny sizes and without peers. Nothing here depends on a speed."""

import json
import subprocess
import sys

from servers import EXIT_FAILURE, EXIT_USAGE, LAYOUTS, ROOT, run_program


def compare(directory, *arguments, **options):
    fixed = ["--quick", "--layouts", LAYOUTS, "--dir", directory]
    return run_program("cairn-compare", *fixed, *arguments, **options)


def report(tmp_path, output):
    (tmp_path / "figures").write_bytes(output)
    command = [sys.executable, ROOT / "tools/compare/report.py", tmp_path / "figures"]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def lines_of(output):
    return [json.loads(line) for line in output.splitlines()]


def test_every_row_gives_figures_and_leaves_no_file(tmp_path_factory, tmp_path):
    directory = tmp_path_factory.mktemp("d")  # short, since sockets lie in it
    output = compare(directory, "--no-peers").stdout
    works = {line.get("work") for line in lines_of(output)}
    assert {"restore", "small store", "lookup", "beside", "length: lookup", "index thread"} < works
    assert {"disk restore", "disk space", "start, 1 shard", "memory, 8 ranks"} < works
    assert not list(directory.iterdir())
    tables = report(tmp_path, output)
    assert "| Restore, `tcp://` |" in tables
    assert "not measured" in tables


def test_one_row_runs_alone_and_names_the_peers_that_are_missing(tmp_path_factory):
    directory = tmp_path_factory.mktemp("d")
    lines = lines_of(compare(directory, "lookup", PATH=str(directory)).stdout)
    assert {line["work"] for line in lines if "work" in line} == {"lookup", "exists"}
    notes = {line.get("note") for line in lines}
    assert {"Left out: Valkey", "Left out: memcached", "Left out: Mooncake"} < notes


def test_the_report_holds_a_peers_best_setting_against_us(tmp_path):
    def figure(who, setting, median):
        spread = {"median": median, "least": median, "most": median, "count": 1}
        return json.dumps({"work": "lookup", "who": who, "setting": setting, "unit": "us"} | spread)

    lines = [
        figure("Cairn unix:", "", 10),
        figure("Valkey tcp", "slow", 900),
        figure("Valkey tcp", "fast", 400),
    ]
    tables = report(tmp_path, "\n".join(lines).encode())
    assert "| Valkey tcp: 400 µs | 40.0 | ≥ 50 | **missed** |" in tables


def test_a_wrong_command_line_measures_nothing(tmp_path):
    assert b"no row" in compare(tmp_path, "prefixes", status=EXIT_USAGE).stderr
    assert compare(tmp_path, "--rounds", "0", status=EXIT_USAGE).stdout == b""
    assert b"create a directory" in compare(tmp_path / "absent", status=EXIT_FAILURE).stderr
