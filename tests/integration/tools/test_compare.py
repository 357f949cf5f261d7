"""The benchmark itself, at tiny sizes and without peers. Nothing here depends on a speed."""

import json
import subprocess
import sys

import pytest
from servers import EXIT_FAILURE, EXIT_USAGE, LAYOUTS, ROOT, run_program


def compare(directory, *arguments, **options):
    fixed = ["--quick", "--layouts", LAYOUTS, "--dir", directory]
    return run_program("cairn-compare", *fixed, *arguments, **options)


def report(tmp_path, output, *options):
    (tmp_path / "figures").write_bytes(output)
    command = [sys.executable, ROOT / "tools/compare/report.py", tmp_path / "figures", *options]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def lines_of(output):
    return [json.loads(line) for line in output.splitlines()]


ROWS = {
    "prefix": "| Restore, `tcp://` |",
    "small": "| not measured |",
    "lookup": "| `exists` of the same keys |",
    "gets": "| Store thread for a get, `tcp://` |",
    "chunks": "| Store thread for 1M tokens in chunks |",
    "beside": "| Lookup p99 beside",
    "scale": "| length: lookup |",
    "index": "| get, in batches |",
    "disk": "| Cairn, inline |",
    "space": "| Disk space at its worst |",
    "replace": "| Large objects replace tiny ones |",
    "overload": "| Overload: a hot restore |",
    "start": "| Memory, one shard |",
}


@pytest.mark.parametrize("row", ROWS)
def test_a_row_gives_figures_and_leaves_no_file(tmp_path_factory, tmp_path, row):
    directory = tmp_path_factory.mktemp("d")  # short, since sockets lie in it
    assert ROWS[row] in report(tmp_path, compare(directory, "--no-peers", row).stdout)
    assert not list(directory.iterdir())


def test_the_pack_row_counts_more_packed_prefixes_than_plain_ones(tmp_path_factory, tmp_path):
    directory = tmp_path_factory.mktemp("d")
    (tmp_path / "values").write_bytes(b"\x80\x3f" * 24 * 1024)  # bf16 ones
    output = compare(directory, "--no-peers", "--values", tmp_path / "values", "pack").stdout
    counts = {
        one["who"]: one["median"] for one in lines_of(output) if one.get("work") == "pack: RAM"
    }
    assert counts == {"plain": 11, "packed": 15}
    assert "| Packed: restore, `unix:` |" in report(tmp_path, output)
    assert not list(directory.iterdir())


def test_one_row_runs_alone_and_names_the_peers_that_are_missing(tmp_path_factory):
    directory = tmp_path_factory.mktemp("d")
    lines = lines_of(compare(directory, "lookup", PATH=str(directory)).stdout)
    assert {line["work"] for line in lines if "work" in line} == {"lookup", "exists"}
    notes = {line.get("note") for line in lines}
    assert {"Left out: Valkey", "Left out: memcached", "Left out: Mooncake"} < notes


def test_the_stalls_row_measures_every_case_and_leaves_no_file(tmp_path_factory, tmp_path):
    directory = tmp_path_factory.mktemp("d")
    output = compare(directory, "stalls").stdout
    jobs = {line["who"] for line in lines_of(output) if line.get("work") == "stall, 3000 objects"}
    cases = "flush reports reload tls pin subtree purge quota shrink chain held erasure"
    assert {job.split(":")[0] for job in jobs if ":" in job} == set(cases.split())
    tables = report(tmp_path, output)
    for title in ("Longest stall", "Memory in a purge", "`cairnctl pin` by hash"):
        assert f"| {title}, 3,000 objects |" in tables
    assert not list(directory.iterdir())


def test_one_stall_case_runs_alone_at_a_chosen_size(tmp_path_factory):
    output = compare(tmp_path_factory.mktemp("d"), "stalls", "--case=held", "--objects=2000").stdout
    figures = [(line["work"], line["who"]) for line in lines_of(output) if "work" in line]
    assert figures == [("stall, 2000 objects", "held: puts when every object is held")]


def test_the_server_comes_from_the_chosen_directory(tmp_path_factory, tmp_path):
    result = compare(
        tmp_path_factory.mktemp("d"), "--programs", tmp_path, "chunks", status=EXIT_FAILURE
    )
    assert f"{tmp_path}/cairn-server".encode() in result.stderr


def figure(work, who, median, unit="us", setting=""):
    spread = {"median": median, "least": median, "most": median, "count": 1}
    line = {"work": work, "who": who, "setting": setting, "unit": unit} | spread
    return json.dumps(line).encode() + b"\n"


def test_the_report_holds_a_peers_best_setting_against_us(tmp_path):
    figures = (
        figure("lookup", "Cairn unix:", 10)
        + figure("lookup", "Valkey tcp", 900, setting="slow")
        + figure("lookup", "Valkey tcp", 400, setting="fast")
    )
    assert "| Valkey tcp: 400 µs | 40.0 | ≥ 50 | **missed** |" in report(tmp_path, figures)


def test_a_printed_ratio_agrees_with_its_result(tmp_path):
    figures = (
        figure("restore", "Cairn unix:", 3.9999, "GB/s")
        + figure("restore", "Valkey tcp", 1, "GB/s")
        + figure("disk restore", "Cairn", 0.99, "GB/s")
        + figure("disk restore", "fio", 1.1, "GB/s")
        + figure("chunks", "1M tokens", 12.001, "ms")
        + figure("chunks", "128K tokens", 1, "ms")
    )
    tables = report(tmp_path, figures)
    assert "| 3.99 | ≥ 4 | **missed** |" in tables
    assert "| 0.900 | ≥ 0.9 | met |" in tables
    assert "| 12.1 | ≤ 12 | **missed** |" in tables


def test_the_worst_stall_is_held_to_the_budget(tmp_path):
    figures = b"".join(figure("stall, 1000 objects", f"job {ms}", ms, "ms") for ms in (1, 8, 2))
    assert "| 8.00 ms | budget: 5.00 ms | 1.60 | ≤ 1 | **missed** |" in report(tmp_path, figures)


def test_a_gain_over_the_baseline_is_above_one_for_times_and_for_speeds(tmp_path):
    (tmp_path / "old").write_bytes(figure("a", "Cairn", 30) + figure("b", "Cairn", 1, "GB/s"))
    figures = figure("a", "Cairn", 10) + figure("b", "Cairn", 2, "GB/s")
    tables = report(tmp_path, figures, "--baseline", tmp_path / "old")
    assert "| 30.0 µs | 10.0 µs | 3.00 |" in tables
    assert "| 1.00 GB/s | 2.00 GB/s | 2.00 |" in tables


def test_a_wrong_command_line_measures_nothing(tmp_path):
    assert b"no row" in compare(tmp_path, "prefixes", status=EXIT_USAGE).stderr
    assert b"no case" in compare(tmp_path, "--case", "pins", status=EXIT_USAGE).stderr
    assert compare(tmp_path, "--rounds", "0", status=EXIT_USAGE).stdout == b""
    assert b"create a directory" in compare(tmp_path / "absent", status=EXIT_FAILURE).stderr
