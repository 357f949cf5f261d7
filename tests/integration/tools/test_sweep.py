"""cairn-bench sweep, and through it the policy's hit rate on made-up traffic."""

import itertools
import json
import random
import re
from xml.etree import ElementTree

import pytest
from prompts import KIB, MIB, group, layout
from servers import EXIT_USAGE, LAYOUTS, Tool

BLOCK = 512  # a trace's, in tokens
SMALL = LAYOUTS / "trace-small.json"


class Traffic:
    """Each workload is a list of prompts, and each prompt a list of its blocks' ids."""

    def __init__(self):
        self.chance = random.Random(1)
        self.ids = itertools.count()

    def new(self, least, most):
        return list(itertools.islice(self.ids, self.chance.randint(least, most)))

    def documents(self, requests=2000):
        texts = [self.new(4, 30) for _ in range(200)]
        weights = [(rank + 1) ** -0.9 for rank in range(len(texts))]
        return [text + self.new(0, 3) for text in self.chance.choices(texts, weights, k=requests)]

    def scans(self):
        prompts = self.documents()
        for at in range(1750, 0, -500):
            prompts[at:at] = [self.new(10, 40) for _ in range(100)]
        return prompts

    def conversations(self, requests=2000):
        talks, prompts = [], []
        for _ in range(requests):
            if len(talks) < 5 or self.chance.random() < 0.25:
                talk = self.new(2, 20)
            else:
                talk = talks.pop(-min(len(talks), 1 + int(self.chance.expovariate(1 / 30))))
            talks.append(talk + self.new(1, 3))
            prompts.append(talks[-1])
        return prompts

    def new_documents_halfway(self):
        return self.documents(1000) + self.documents(1000)

    def conversations_halfway(self):
        return self.documents(1000) + self.conversations(1000)


@pytest.fixture
def trace(tmp_path):
    def write(prompts, pause_ms=None):
        lines = [{"input_length": len(ids) * BLOCK + 1, "hash_ids": ids} for ids in prompts]
        if pause_ms:
            lines = [line | {"timestamp": i * pause_ms} for i, line in enumerate(lines)]
        (tmp_path / "trace").write_text("".join(json.dumps(line) + "\n" for line in lines))
        return tmp_path / "trace"

    return write


@pytest.fixture
def bench(tmp_path):
    return Tool("cairn-bench", f"unix:{tmp_path}/absent")


def rates(bench, path, *options, layout_path=SMALL):
    return bench.json("sweep", path, "--layout", layout_path, *options)["token_hit_rates"]


@pytest.mark.parametrize("interval", [1, 8])
@pytest.mark.parametrize(
    "workload",
    ["documents", "scans", "conversations", "new_documents_halfway", "conversations_halfway"],
)
def test_the_tree_policy_is_within_a_point_of_lru_or_above(bench, trace, workload, interval):
    path = trace(getattr(Traffic(), workload)())
    for point in rates(bench, path, "--interval", interval, "--ram=4MiB,16MiB"):
        assert point["tree"] >= point["lru"] - 0.01 > 0


@pytest.mark.parametrize("engine", [[], ["--exists"]], ids=["lookup", "exists"])
@pytest.mark.parametrize("kinds", [["attention"], ["window", "attention"]], ids="+".join)
def test_so_it_is_without_snapshots(bench, trace, tmp_path, kinds, engine):
    groups = [group(kind, 4 * KIB, block_tokens=BLOCK) for kind in kinds]
    if "window" in kinds:
        groups[0]["window_tokens"] = 4 * BLOCK
    (tmp_path / "layout").write_text(json.dumps(layout(*groups, unit_tokens=BLOCK)))
    path = trace(Traffic().conversations_halfway())
    for point in rates(bench, path, "--ram=2MiB,8MiB", *engine, layout_path=tmp_path / "layout"):
        assert point["tree"] >= point["lru"] - 0.01 > 0


@pytest.mark.parametrize("eviction", ["tree", "lru"])
def test_a_sweep_gives_the_hits_of_a_real_server(start_server, trace, eviction):
    bench = Tool("cairn-bench", start_server("--eviction", eviction, ram="2MiB").address("unix"))
    path = trace(Traffic().conversations(400))
    real = bench.json("replay", path, "--layout", SMALL)["token_hit_rate"]
    [point] = rates(bench, path, "--ram=2MiB")
    assert point[eviction] == pytest.approx(real, abs=0.005)


def test_a_sweep_reports_in_text_and_json(bench, trace):
    sweep = ["sweep", trace([[1, 2, 3], [1, 2, 3], [4]]), "--layout", SMALL, "--ram=1MiB"]
    rate = pytest.approx(3 * BLOCK / (6 * BLOCK + 2))
    assert bench.json(*sweep, "--limit=2") == {
        "layout": "trace-small",
        "requests": 2,
        "prompt_tokens": 6 * BLOCK + 2,
        "token_hit_rates": [{"ram_bytes": MIB, "tree": rate, "lru": rate}],
    }
    assert re.fullmatch(r" +size +tree +lru\n +1\.0 MiB +42\.8% +42\.8%\n", bench.text(*sweep))


def test_a_disk_tier_gives_its_hits_and_its_writes_a_day(bench, trace):
    prompts = [list(range(10 * i, 10 * i + 10)) for i in range(50)]
    path = trace(prompts * 2 + [prompts[0]], pause_ms=864)  # a thousandth of a day
    [alone] = rates(bench, path, "--ram=512KiB")
    [point] = rates(bench, path, "--ram=512KiB", "--disk=64MiB")
    [ample] = rates(bench, path, "--ram=64MiB")
    assert alone["tree"] < point["tree"] == point["lru"] == ample["tree"]
    written = pytest.approx(1000 * 50 * (10 + 3) * 4 * KIB)
    assert point["written_bytes_per_day"] == {"tree": written, "lru": written}
    text = bench.text("sweep", path, "--layout", SMALL, "--ram=512KiB", "--disk=64MiB")
    assert "tree TB a day" in text


def test_a_simulated_budget_holds_back_only_the_puts_of_engines(bench, trace):
    path = trace(Traffic().conversations(200), pause_ms=1000)
    options = ["--ram=2MiB", "--disk=64MiB", "--disk-writes-per-day=512MiB"]
    [engine] = rates(bench, path, *options)
    [plain] = rates(bench, path, *options, "--plain-puts")
    assert 400 * MIB < engine["written_bytes_per_day"]["tree"] < 530 * MIB
    assert plain["written_bytes_per_day"]["tree"] > 1024 * MIB


def test_a_disk_tier_needs_sizes_and_times(bench, trace):
    sweep = ["sweep", trace([[1], [2]]), "--layout", SMALL]
    assert "need --disk" in bench.error(*sweep, "--plain-puts", status=EXIT_USAGE)
    assert "needs --ram" in bench.error(*sweep, "--disk=1GiB", status=EXIT_USAGE)
    assert '"timestamp"' in bench.error("--json", *sweep, "--disk=1GiB", "--ram=1MiB")


def test_without_sizes_it_doubles_up_to_room_for_everything_and_plots_them(bench, trace, tmp_path):
    points = rates(
        bench, trace([list(range(60))] * 2), "--interval=1", "--plot", tmp_path / "plot.svg"
    )
    assert [point["ram_bytes"] for point in points] == [64 * KIB << i for i in range(5)]
    assert points[-1]["tree"] == points[-1]["lru"] == pytest.approx(0.5, abs=0.001)
    picture = ElementTree.parse(tmp_path / "plot.svg").getroot()
    curves = [line.get("points").split() for line in picture.findall("{*}polyline")]
    assert [len(curve) for curve in curves] == [5, 5]
    assert {"tree", "per-key LRU", "1.0 MiB"} <= {text.text for text in picture.findall("{*}text")}


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [
        ("1MiB,lots", '"lots" is not a size'),
        ("1MiB,", '"" is not a size'),
        ("4KiB", '"4KiB" is not a size from 64KiB'),
        (",".join(["1MiB"] * 65), "at most 64 sizes"),
    ],
    ids=["word", "empty", "small", "many"],
)
def test_a_wrong_size_is_named(bench, trace, sizes, cause):
    arguments = ["sweep", trace([[1]]), "--layout", SMALL, "--ram", sizes]
    assert cause in bench.error(*arguments, status=EXIT_USAGE)


def test_a_sweep_names_what_it_cannot_read_or_write(bench, trace, tmp_path):
    def error(path, *options, layout_path=SMALL):
        return bench.error("--json", "sweep", path, "--layout", layout_path, *options)

    assert "nothing: No such file" in error(tmp_path / "nothing")
    assert "no prompt ends inside a block" in error(trace([[1]]), "--tails")
    assert "No such file" in error(trace([[1]]), "--plot", tmp_path / "absent" / "plot.svg")
