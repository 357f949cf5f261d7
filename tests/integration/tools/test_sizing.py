"""cairn-bench takes the layouts and the traces that operators have."""

import json

import pytest
from prompts import KIB, MIB, group, hybrid, layout
from servers import LAYOUTS, Tool

SMALL = LAYOUTS / "trace-small.json"
TOKENS = 8192


def request(ids, block=512, **fields):
    return {"input_length": len(ids) * block + 1, "hash_ids": list(ids), **fields}


def turn(time, ids):
    return {"t": time, "in": len(ids) * 512 + 1, "hash_ids": list(ids)}


def conversation(*turns, **fields):
    return {"block_size": 512, "requests": list(turns), **fields}


@pytest.fixture
def write(tmp_path):
    def write_lines(name, *values):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("".join(json.dumps(value) + "\n" for value in values))
        return tmp_path / name

    return write_lines


@pytest.fixture
def bench(tmp_path):
    return Tool("cairn-bench", f"unix:{tmp_path}/absent")


def served(bench, *arguments, description=SMALL, ram="1TiB"):
    """The tokens that a sweep serves."""
    report = bench.json("sweep", *arguments, "--layout", description, "--ram", ram)
    return round(report["token_hit_rates"][0]["tree"] * report["prompt_tokens"])


@pytest.mark.parametrize("path", sorted(LAYOUTS.glob("*.json")), ids=lambda path: path.stem)
def test_each_shipped_layout_hits_its_last_whole_block(bench, write, path):
    trace = write("trace", *[request(range(TOKENS // 16), block=16)] * 2)
    block = json.loads(path.read_text())["unit_tokens"]
    assert served(bench, trace, description=path) == TOKENS // block * block


def attention(block, **fields):
    return group("attention", KIB, block_tokens=block, **fields)


def recurrent(block, **fields):
    return group("recurrent", 2 * KIB, block_tokens=block, **fields)


# Each has the hits of a prompt that repeats, and of the second that forks after 5,120 tokens.
KINDS = {
    "attention": ([attention(48)], {}, 8160, 5088),
    "blocks and shards": ([attention(48, shards=2), recurrent(160, shards=3)], {}, 8160, 4800),
    "lookahead": ([attention(480, lookahead=True), recurrent(480)], {}, 7680, 4320),
    "tails": ([attention(1600), recurrent(1600)], {"align_tokens": 16}, 8192, 4800),
    "tails with lookahead": (
        [attention(1600, lookahead=True), recurrent(1600)],
        {"align_tokens": 64},
        8128,
        3200,
    ),
    "window": (
        [attention(64), group("window", KIB, block_tokens=32, window_tokens=100, lookahead=True)],
        {},
        8128,
        5056,
    ),
    "chunked": (
        [attention(64), group("chunked", KIB, block_tokens=64, chunk_tokens=1024)],
        {},
        8192,
        5120,
    ),
    "blob": ([attention(512), {"kind": "blob"}], {}, 8192, 5120),
    "packed": ([attention(512, pack="bf16-v1"), recurrent(512)], {}, 8192, 5120),
}


@pytest.mark.parametrize("kind", KINDS)
def test_all_commands_resume_each_kind_of_layout_at_ends_and_forks(shared_server, write, kind):
    groups, fields, at_end, at_fork = KINDS[kind]
    bench = Tool("cairn-bench", shared_server.address("unix"))
    path = write("layout", layout(*groups, **fields))
    forks = [request([*range(10), *range(start, start + 6)]) for start in (100, 200)]
    trace = write("trace", request(range(16)), request(range(16)), *forks)
    has_state = any(one["kind"] in ("recurrent", "window") for one in groups)
    expected = at_end + at_fork * (1 if has_state else 2)
    assert served(bench, trace, description=path) == expected
    assert bench.json("replay", trace, "--layout", path)["served_tokens"] == expected
    spread = bench.json("spread", trace, "--layout", path, "--ram=4TiB", "--servers=2")
    assert spread["token_hit_rate"] == pytest.approx(expected / (4 * TOKENS + 4))


def test_tails_move_the_hit_to_the_end_of_the_traces_last_block(bench, write):
    trace = write("trace", request(range(7)), request(range(9)))
    path = LAYOUTS / "qwen3-next-80b.json"
    assert served(bench, trace, description=path) == 6 * 544
    assert served(bench, trace, "--tails", description=path) == 7 * 512


def test_a_packed_group_needs_three_quarters_of_the_room(start_server, write):
    bench = Tool("cairn-bench", start_server(ram="13MiB").address("unix"))
    trace = write("trace", *[request(range(16))] * 2)
    blocks = group("attention", MIB, block_tokens=512)
    plain = write("plain", layout(blocks))
    packed = write("packed", layout({**blocks, "pack": "bf16-v1"}))
    assert served(bench, trace, description=packed, ram="13MiB") == TOKENS
    assert bench.json("replay", trace, "--layout", packed)["served_tokens"] == TOKENS
    assert served(bench, trace, description=packed, ram="11MiB") < TOKENS
    assert served(bench, trace, description=plain, ram="15MiB") < TOKENS


def test_a_replay_goes_on_after_a_prompt_that_does_not_fit(start_server, write):
    bench = Tool("cairn-bench", start_server(ram="1MiB").address("unix"))
    trace = write("trace", request(range(16)), request(range(100, 1100)), request(range(16)))
    report = bench.json("replay", trace, "--layout", SMALL)
    assert report["served_tokens"] == TOKENS
    assert report["failed_stores"] > 0


def test_a_live_layout_brings_its_declared_sizes(start_server, connect, bench, write):
    server = start_server()
    live, ctl = (Tool(name, server.address("unix")) for name in ("cairn-bench", "cairnctl"))
    groups = [group(kind, block_tokens=512, shards=2) for kind in ("recurrent", "attention")]
    description = layout(*groups, name="org/model")
    trace = write("trace", *[request(range(16))] * 2)
    connect(server).open(description, sizes={(0, 0): 64 * KIB, (0, 1): 0, (1, 0): 8 * KIB})
    assert "declared the size of group 1, shard 1" in live.error(
        "sweep", trace, "--layout=org/model"
    )
    connect(server).open(description, sizes={(1, 1): 4 * KIB})
    saved = write("saved", ctl.json("layouts"))
    for tool, source in (live, "org/model"), (live, write("bare", description)), (bench, saved):
        assert served(tool, trace, description=source, ram="256KiB") == TOKENS
        assert served(tool, trace, description=source, ram="252KiB") == 0
    assert live.json("replay", trace, "--layout=org/model")["stored_bytes"] == 256 * KIB
    assert ctl.json("layouts", "--layout=org/model")[0]["objects"] == 0
    assert 'unknown layout "model"' in live.error("sweep", trace, "--layout=model")
    assert '"model" is not a file, and no server' in bench.error("sweep", trace, "--layout=model")
    assert "model.json: No such file" in live.error("sweep", trace, "--layout=model.json")


@pytest.mark.parametrize(
    "spell",
    [lambda n: 2**64 - 1 - n, lambda n: -(2**200) - n, lambda n: f'{n:x}"}}', lambda n: "é" * n],
    ids=["unsigned", "huge", "text", "lengths"],
)
def test_ids_of_any_kind_are_told_apart_exactly(bench, write, spell):
    prompts = [1, 2, 3], [1, 2, 3, 4], [1, 2, 4, 4], [2, 2, 3]
    trace = write("trace", *(request([spell(n) for n in ids]) for ids in prompts))
    assert served(bench, trace, "--interval=1") == 5 * 512


@pytest.mark.parametrize("block", [1, 16, 100, 544, 4096])
def test_the_block_size_is_inferred(bench, write, block):
    lengths = 1, block, block + 2, 40 * block, 40 * block
    requests = [{"input_length": n, "hash_ids": list(range(-(-n // block)))} for n in lengths]
    requests.append({"input_length": 40 * block, "hash_ids": list(range(39))})
    requests.append({"input_length": 40 * block + 1, "hash_ids": list(range(41))})
    path, trace = write("layout", hybrid()), write("trace", *requests)
    stated = served(bench, trace, "--block-size", block, description=path)
    result = bench.run("sweep", trace, "--layout", path, "--ram=1GiB")
    assert (served(bench, trace, description=path), result.stderr) == (stated, b"")
    assert stated > 0


def test_an_ambiguous_block_size_is_named_and_can_be_given(bench, write):
    sweep = ["--layout", SMALL, "--ram=1MiB"]
    guessed = bench.run("sweep", write("trace", request(range(8))), *sweep).stderr.decode()
    assert "ambiguous, since blocks of 456 to 585 tokens fit its requests; taking 512" in guessed
    trace = write("trace", *[request(range(8), block=700)] * 2)
    assert "623 to 800 tokens fit its requests; give --block-size" in bench.error(
        "sweep", trace, *sweep
    )
    assert served(bench, trace, "--block-size=700") == 5120
    assert "8 ids, but 5601 tokens need 87 to 88" in bench.error(
        "sweep", trace, "--block-size=64", *sweep
    )
    mixed = write("trace", request(range(8), block_size=512), request(range(8), 64, block_size=64))
    assert "line 2: block_size is 64, but" in bench.error("sweep", mixed, *sweep)


@pytest.mark.parametrize(("scope", "blocks"), [("local", 2 + 2), ("global", 2 + 2 + 3)])
def test_conversations_share_ids_only_if_they_say_so(bench, write, scope, blocks):
    one = conversation(turn(0, [1, 2]), turn(5, [1, 2, 3]), hash_id_scope=scope)
    files = [write(f"folder/{name}.json", one) for name in "ab"]
    write("folder/README", "not a trace")
    expected = blocks * 512
    assert served(bench, *files) == served(bench, files[0].parent) == expected
    assert served(bench, write("joined", one, one)) == expected


@pytest.mark.parametrize("inner_time", [2, 12], ids=["relative", "absolute"])
def test_conversations_and_sub_agents_are_played_in_the_order_of_time(bench, write, inner_time):
    agent = {"t": 10, "type": "subagent", "requests": [turn(inner_time, range(4))]}
    first = conversation(turn(0, [9]), agent, turn(11, range(2)), turn(20, range(8)))
    first["requests"].append({"t": 1, "in": 0, "hash_ids": []})
    trace = write("trace", first, conversation(turn(5, range(16))))

    def tokens(count):
        report = bench.json("sweep", trace, "--layout", SMALL, "--ram=1MiB", "--limit", count)
        return report["prompt_tokens"] - count

    assert [tokens(count) // 512 for count in range(2, 6)] == [17, 19, 23, 31]
    assert served(bench, trace) == (2 + 4) * 512


@pytest.mark.parametrize("time", [None, "12.5", "2026-01-02T03:04:05Z"])
def test_a_request_without_a_usable_time_is_not_played_out_of_turn(bench, write, time):
    trace = write("trace", conversation(turn(0, [1]), turn(time, [1, 2])))
    assert "requests[1]: t must be a number" in bench.error("sweep", trace, "--layout", SMALL)


def test_a_bad_request_of_a_sub_agent_is_located(bench, write):
    agent = {"t": 1, "requests": [turn(0, [1]), {"t": 1, "hash_ids": []}]}
    trace = write("trace", conversation(turn(0, [1]), turn(0, [1]), agent))
    assert f"{trace}: line 1: requests[2]: requests[1]: in must be an integer" in bench.error(
        "sweep", trace, "--layout", SMALL
    )
