"""cairn-bench: what it counts, that it notices a wrong byte, and what it refuses."""

import json
import random
import re

import pytest
from prompts import KIB, MIB, group, layout
from servers import EXIT_USAGE, LAYOUTS, Tool

BLOCK = 512  # a trace's, in tokens
SMALL = LAYOUTS / "trace-small.json"
OBJECT_BYTES, SNAPSHOT_OBJECTS = 4 * KIB, 3  # of that layout


def request(*ids, extra_tokens=100):
    """As in Mooncake's traces, the last id stands for a partial block."""
    tokens = (len(ids) - 1) * BLOCK + extra_tokens
    return {"timestamp": 0, "input_length": tokens, "output_length": 1, "hash_ids": list(ids)}


def conversations(count):
    """Each request goes on from some point of an earlier one, or starts anew."""
    chance = random.Random(count)
    chains, next_id = [[]], 0
    for _ in range(count):
        earlier = chance.choice(chains)
        kept = chance.choice([len(earlier), chance.randint(0, len(earlier))])
        added = chance.randint(1, 6)
        chains.append([*earlier[:kept], *range(next_id, next_id + added)])
        next_id += added
    return [request(*ids, extra_tokens=chance.choice([1, 100, BLOCK])) for ids in chains[1:]]


def model(requests, interval, has_forks):
    """What a store with room for everything serves, loads and stores."""
    blocks, snapshots, served, loaded = set(), set(), 0, 0
    for one in requests:
        chain = one["hash_ids"][: (one["input_length"] - 1) // BLOCK]
        hit = max((depth for depth, at in enumerate(chain, 1) if at in snapshots), default=0)
        served += hit * BLOCK
        loaded += hit and hit + SNAPSHOT_OBJECTS
        fork = sum(at in blocks for at in chain)
        blocks.update(chain)
        for depth, at in enumerate(chain[hit:], hit + 1):
            is_regular = interval and depth % interval == 0
            if is_regular or depth == len(chain) or (has_forks and depth == fork):
                snapshots.add(at)
    return served, loaded, len(blocks) + SNAPSHOT_OBJECTS * len(snapshots)


@pytest.fixture
def write(tmp_path):
    """Writes JSON values to a file, one a line."""

    def write_lines(name, *values):
        (tmp_path / name).write_text("".join(json.dumps(value) + "\n" for value in values))
        return tmp_path / name

    return write_lines


@pytest.fixture
def server(start_server):
    return start_server(disk="256MiB")


@pytest.fixture
def bench(server):
    return Tool("cairn-bench", server.address("unix"))


@pytest.fixture
def serverless(tmp_path):
    return Tool("cairn-bench", f"unix:{tmp_path}/absent")


@pytest.mark.parametrize(
    ("options", "interval", "has_forks"),
    [
        ([], None, True),
        (["--interval=1"], 1, False),
        (["--interval=3"], 3, False),
        (["--snapshot-tokens=4200"], 8, True),
    ],
)
def test_replay_counts_as_the_model_does(bench, write, options, interval, has_forks):
    requests = conversations(150)
    trace = write("trace", *requests)
    report = bench.json("replay", trace, "--layout", SMALL, *options)
    served, loaded, stored = model(requests, interval, has_forks)
    prompt_tokens = sum(one["input_length"] for one in requests)
    expected = {
        "requests": 150,
        "prompt_tokens": prompt_tokens,
        "served_tokens": served,
        "token_hit_rate": pytest.approx(served / prompt_tokens),
        "loaded_objects": loaded,
        "loaded_bytes": loaded * OBJECT_BYTES,
        "stored_objects": stored,
        "stored_bytes": stored * OBJECT_BYTES,
        "failed_loads": 0,
        "failed_stores": 0,
    }
    assert served > 0
    assert {name: report[name] for name in expected} == expected
    assert Tool("cairnctl", bench.address).json("status")["objects"] == stored
    assert min(report["load_gb_per_s"], report["store_gb_per_s"]) > 0
    for step in ("lookup", "load", "store"):
        times = report["latency_ms"][step]
        assert 0 < times["p50"] <= times["p90"] <= times["p99"] <= times["max"]


def test_replay_reports_as_text_and_shows_progress(bench, write):
    # The fork after two blocks finds no snapshot there; the longer prompt resumes after three.
    trace = write("trace", request(1, 2, 3, 4), request(1, 2, 5, 6), request(1, 2, 3, 7, 8))
    result = bench.run("replay", trace, "--layout", SMALL, "--interval=8")
    text = result.stdout.decode()
    assert "28.3% (1536 of 5420 prompt tokens served)" in text
    assert re.search(r"loaded +6 objects, 24.0 KiB at [\d.]+ GB/s, every byte right", text)
    assert re.search(r"stored +14 objects, 56.0 KiB", text)
    assert re.search(r"p50 +p90 +p99 +max\nlookup .*\nload .*\nstore ", text)
    assert result.stderr.endswith(b"3 of 3 requests, 28.3% of tokens served\n")


def test_a_replay_larger_than_the_ram_is_served_after_a_kill(start_server, write, scheme):
    server = start_server(ram="1MiB", disk="256MiB")
    bench = Tool("cairn-bench", server.address(scheme))
    groups = [group(kind, 128 * KIB, block_tokens=BLOCK) for kind in ("recurrent", "attention")]
    path = write("layout", layout(*groups, unit_tokens=BLOCK))
    requests = conversations(20)
    replay = ["replay", write("trace", *requests), "--layout", path, "--interval=8", "--limit=12"]
    assert bench.json(*replay)["stored_bytes"] > 2 * MIB
    Tool("cairnctl", bench.address).run("flush")
    server.crash_and_restart()
    report = bench.json(*replay, "--no-store")
    whole_blocks = sum((one["input_length"] - 1) // BLOCK for one in requests[:12])
    assert (report["requests"], report["served_tokens"]) == (12, whole_blocks * BLOCK)
    assert (report["stored_objects"], report["failed_loads"]) == (0, 0)


def test_no_store_leaves_an_empty_server_empty(bench, write):
    trace = write("trace", request(1, 2, 3), request(1, 2, 3), request(4))
    report = bench.json("replay", trace, "--layout", SMALL, "--no-store")
    assert (report["served_tokens"], report["latency_ms"]["load"]) == (0, None)
    assert Tool("cairnctl", bench.address).json("keys") == []


def change_one_byte(address, offset):
    """Replaces a stored attention block, in its place in the tree, by one with another byte."""
    ctl = Tool("cairnctl", address)
    key = next(entry["key"] for entry in ctl.json("keys") if entry["kind"] == "attention")
    content = bytearray(ctl.run("get", key).stdout)
    content[offset] ^= 1
    ctl.run("delete", key)
    ctl.run("put", key, stdin=content)


def test_replay_notices_one_wrong_byte(bench, write):
    replay = ["replay", write("trace", request(1, 2, 3)), "--layout", SMALL]
    bench.run(*replay)
    change_one_byte(bench.address, 4095)
    assert "line 1: wrong byte at offset 4095 of group 3" in bench.error(*replay)


def test_a_trace_may_come_from_windows_and_through_a_pipe(bench):
    line = json.dumps(request(1, 2, 3)).encode()
    trace = b"\xef\xbb\xbf" + line + b"\r\n\r\n" + line
    report = bench.json("replay", "-", "--layout", SMALL, stdin=trace)
    assert (report["requests"], report["served_tokens"]) == (2, 2 * BLOCK)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"input_length": 600, "hash_', "bad JSON"),
        ('{"Input-Length": 1}', 'unknown field "Input-Length"; the nearest is "input_length"'),
        (
            '{"input_length": 1, "hash_id": []}',
            'unknown field "hash_id"; the nearest is "hash_ids"',
        ),
        ('{"input_length": 600.5, "hash_ids": [1]}', "input_length must be an integer"),
        ('{"input_length": 600, "hash_ids": [1e17]}', "hash_ids[0] is not an integer"),
        ("[1, 2]", "a request must be a JSON object"),
        ('{"hash_ids": [1]}', "input_length must be an integer"),
        ('{"input_length": "600", "hash_ids": [1, 2]}', "input_length must be an integer"),
        ('{"input_length": 600}', "hash_ids must be an array"),
        ('{"input_length": 600, "hash_ids": [1, null]}', "hash_ids[1] is not an integer"),
        ('{"input_length": 2000, "hash_ids": [1, 2]}', "hash_ids has 2 ids, but 2000 tokens"),
        ('{"input_length": 600, "hash_ids": [1, 2, 3, 4]}', "hash_ids has 4 ids, but 600 tokens"),
    ],
)
def test_a_bad_line_is_named_before_the_server_is_asked(serverless, write, line, cause):
    trace = write("trace", request(1, 2))
    trace.write_text(f"{trace.read_text()}\n{line}\n")
    assert f"{trace}: line 3: {cause}" in serverless.error("replay", trace, "--layout", SMALL)


def test_replay_names_a_missing_input_or_server(serverless, write, tmp_path):
    def error(trace):
        return serverless.error("replay", trace, "--layout", SMALL)

    assert "nothing: No such file" in error(tmp_path / "nothing")
    assert "it has no requests" in error(write("empty"))
    assert serverless.address in error(write("trace", request(1, 2)))


def test_a_layout_that_cannot_play_the_trace_is_refused(serverless, write):
    def error(path):
        return serverless.error("replay", write("trace", request(1, 2)), "--layout", path)

    assert 'group 0 has no "bytes"' in error(write("unsized", layout(group("attention"))))
    assert "only blobs" in error(write("blobs", layout({"kind": "blob"})))


def test_prefix_stores_and_restores_beside_memcpy(bench):
    prefix = ["prefix", "--layout", SMALL, "--tokens", 10 * BLOCK + 1, "--segments=7", "--rounds=2"]
    report = bench.json(*prefix)
    assert (report["tokens"], report["objects"]) == (10 * BLOCK, 13)
    for step in ("store", "restore", "memcpy"):
        assert (report[step]["rounds"], report[step]["bytes"]) == (2, 13 * OBJECT_BYTES)
    ratio = report["restore"]["gb_per_s"] / report["memcpy"]["gb_per_s"]
    assert report["restore_over_memcpy"] == pytest.approx(ratio)
    text = bench.text(*prefix)
    assert text.startswith("trace-small: 5120 tokens, 13 objects, 52.0 KiB (data path: ")
    assert "Every byte is right." in text


def test_prefix_restores_what_was_stored_before_a_kill(server, scheme):
    bench = Tool("cairn-bench", server.address(scheme))
    prefix = ["prefix", "--layout", LAYOUTS / "tp8-small.json", "--tokens=4096", "--rounds=1"]
    assert "store it first, with --store-only" in bench.error(*prefix, "--restore-only")
    stored = bench.json(*prefix, "--store-only")
    Tool("cairnctl", bench.address).run("flush")
    server.crash_and_restart()
    restored = bench.json(*prefix, "--restore-only")
    assert restored["first_restore"]["bytes"] == stored["store"]["bytes"] > 0
    assert "restore" not in stored
    assert "store" not in restored


def test_prefix_restores_only_what_a_window_needs(bench, write):
    path = write("layout", layout(group("window", KIB, window_tokens=33)))
    report = bench.json("prefix", "--layout", path, "--tokens=160", "--rounds=1")
    assert (report["store"]["bytes"], report["restore"]["bytes"]) == (10 * KIB, 2 * KIB)


def test_prefix_notices_one_wrong_byte(bench):
    prefix = ["prefix", "--layout", SMALL, "--tokens=2048", "--rounds=1"]
    bench.run(*prefix, "--store-only")
    change_one_byte(bench.address, 1001)
    assert "wrong byte at offset 1001 of group 3" in bench.error(*prefix, "--restore-only")


def test_prefix_says_when_the_server_is_too_small(start_server):
    bench = Tool("cairn-bench", start_server(ram="1MiB").address("unix"))
    assert "too_large: " in bench.error(
        "prefix", "--layout", LAYOUTS / "trace-large.json", "--tokens=512", "--rounds=1"
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["replay", "trace"], "--layout is required"),
        (["replay", "--layout", SMALL], "an argument is missing: replay TRACE"),
        (["replay", "trace", "--interval=0"], '--interval: "0" is not a number from 1'),
        (["replay", "trace", "--interval=1", "--snapshot-tokens=1"], "exclude each other"),
        (["replay", "trace", "--limit", "-1"], '--limit: "-1" is not a number from 1'),
        (["prefix", "--store-only", "--restore-only"], "exclude each other"),
        (["prefix", "--layout", SMALL, "--tokens=511"], "511 are too few for a hit"),
    ],
)
def test_a_wrong_command_line_is_named(serverless, arguments, cause):
    assert cause in serverless.error(*arguments, status=EXIT_USAGE)
