"""cairnctl explain and misses: each cause of a miss is staged, and named rightly."""

import itertools
import json
import random

import pytest
from prompts import ATTENTION, BLOCK, RECURRENT, Prompt, group, hybrid, layout, plain
from servers import EXIT_USAGE, Tool

CAUSES = ["never_stored", "evicted", "deleted", "missing_shard", "no_snapshot", "other_layout"]
CAUSES += ["other_chain_root"]


class Bench:
    def __init__(self, server, client, directory):
        self.server, self.client, self.directory = server, client, directory
        self.ctl = Tool("cairnctl", server.address("unix"))

    def prompt(self, described, blocks, name="prompt"):
        return Prompt(self.client.open(described), blocks, name)

    def arguments(self, prompt):
        path = self.directory / "chain"
        path.write_text("".join(f"{digest.hex()}\n" for digest in prompt.chain))
        return "explain", "--layout", prompt.cache.fingerprint, "--chain", path

    def explain(self, prompt, *more):
        return self.ctl.json(*self.arguments(prompt), *more)

    def check(self, prompt, hit_blocks, **lost_blocks):
        """Both commands must blame these causes, the first of them first. Returns the reason."""
        explained = self.explain(prompt)
        assert prompt.hit_tokens() == explained["hit_tokens"] == hit_blocks * BLOCK
        logged = self.ctl.json("misses")["recent"][0]
        for report in (explained, logged):
            assert report["lost_tokens"] == {c: lost_blocks.get(c, 0) * BLOCK for c in CAUSES}
            assert report["cause"] == next(iter(lost_blocks), None)
        assert logged["reason"] == explained["reason"]
        return explained["reason"]


@pytest.fixture
def start_bench(start_server, connect, tmp_path):
    def start(*options, **sizes):
        server = start_server(*options, **sizes)
        return Bench(server, connect(server), tmp_path)

    return start


@pytest.fixture
def bench(start_bench):
    return start_bench()


def test_a_whole_hit_loses_nothing(bench):
    prompt = bench.prompt(hybrid(), 3).store()
    assert "longest that the prompt allows" in bench.check(prompt, 3)
    report = bench.explain(prompt)
    assert (report["missing"], report["hit_hash"]) == ([], prompt.chain[2].hex())
    assert [one["coverage"] for one in report["groups"]] == ["..#", "###"]


def test_a_new_prompt_and_a_longer_one_were_never_stored(bench):
    assert "different chain root" in bench.check(bench.prompt(hybrid(), 2), 0, never_stored=2)
    bench.prompt(hybrid(), 2).store()
    reason = bench.check(bench.prompt(hybrid(), 5), 2, never_stored=3)
    assert "group 1's attention block at token 48 was never stored" in reason


def test_attention_without_a_snapshot(bench):
    prompt = bench.prompt(hybrid(shards=2), 6)
    prompt.store(prompt.positions(ATTENTION, 1, 2, 3, 4) + prompt.positions(RECURRENT, 1))
    reason = bench.check(prompt, 1, no_snapshot=3, never_stored=2)
    assert "group 0's snapshot at token 64 was never stored" in reason
    report = bench.explain(prompt)
    assert report["attention_tokens"] == 4 * BLOCK
    assert report["missing"] == [{"group": 0, "shard": s, "end_token": 64} for s in (0, 1)]
    assert bench.explain(prompt, "--limit", 47)["missing"][0]["end_token"] == 32


@pytest.mark.parametrize(("late", "hit"), [((RECURRENT, 2, 64), 1), ((ATTENTION, 2, 32), 1)])
def test_a_rank_that_stored_nothing_at_one_boundary(bench, late, hit):
    prompt = bench.prompt(hybrid(shards=4), 4)
    prompt.store([at for at in prompt.whole() + prompt.positions(RECURRENT, 1) if at != late])
    reason = bench.check(prompt, hit, missing_shard=3)
    assert f"at token {late[2]} is missing shard 2, and has 3 of 4" in reason


@pytest.mark.parametrize("policy", ["tree", "lru"])
def test_eviction_is_told_from_a_rank_that_never_came(start_bench, policy):
    bench = start_bench("--eviction", policy, ram="1MiB")
    whole = bench.prompt(hybrid(shards=2), 3, "whole").store()
    partial = bench.prompt(hybrid(shards=2), 3, "partial")
    partial.store([at for at in partial.whole() if at[1] == 0])
    for number in range(400):
        bench.prompt(hybrid(shards=2), 3, f"filler {number}").store()
    longer = bench.prompt(hybrid(shards=2), 5, "whole")
    assert not any(whole.cache.exists([whole.key(at) for at in whole.whole()]))
    assert "at token 16 was evicted" in bench.check(longer, 0, evicted=3, never_stored=2)
    assert "always missing a shard" in bench.check(partial, 0, missing_shard=3)


def test_a_deleted_snapshot_costs_only_the_tokens_up_to_it(bench):
    prompt = bench.prompt(hybrid(), 5)
    prompt.store(prompt.positions(ATTENTION) + prompt.positions(RECURRENT, 1, 3))
    assert prompt.cache.delete([prompt.key((RECURRENT, 0, 48))]).ok
    assert "snapshot at token 48 was deleted" in bench.check(prompt, 1, deleted=2, no_snapshot=2)


def test_the_same_hashes_under_another_layout(bench, tmp_path):
    stored = bench.prompt(hybrid(identity={"kv_dtype": "bf16"}), 3).store()
    bench.prompt(hybrid(64), 3, "unrelated").store()
    asked = hybrid(identity={"kv_dtype": "fp8"})
    (tmp_path / "layout").write_text(json.dumps(asked))
    unopened = bench.ctl.json(*bench.arguments(stored), "--layout", tmp_path / "layout")
    assert (unopened["cause"], unopened["layout_is_known"]) == ("other_layout", False)
    assert len(bench.client.layouts()) == 2

    reason = bench.check(bench.prompt(asked, 4), 0, other_layout=3, never_stored=1)
    assert 'identity.kv_dtype ("fp8" here, "bf16" there)' in reason
    assert unopened["other_layout"] == {
        "name": "test",
        "fingerprint": stored.cache.fingerprint,
        "differences": [{"field": "identity.kv_dtype", "here": "fp8", "there": "bf16"}],
    }
    assert "2 layouts fit" not in bench.ctl.text("misses", "--layout", "test")
    assert "3 layouts fit" in bench.ctl.error(*bench.arguments(stored), "--layout", "test")


def test_a_root_that_the_layout_declares(bench):
    bench.prompt(hybrid(identity={"chain_root": "a"}), 3, "root a").store()
    other = bench.prompt(hybrid(identity={"chain_root": "b"}), 3, "root b")
    assert 'identity.chain_root ("b" here, "a" there)' in bench.check(other, 0, other_chain_root=3)
    assert "have a different chain root" in bench.ctl.json("misses")["warnings"][0]
    unrelated = bench.prompt(hybrid(identity={"chain_root": "b", "weights": "2"}), 3, "root b")
    bench.check(unrelated, 0, never_stored=3)


def test_a_client_that_never_finds_a_first_block_is_suspected(bench):
    stored = bench.prompt(hybrid(), 3, "root a").store()
    for blocks in (3, 2, 1):
        assert bench.ctl.json("misses")["warnings"] == []
        assert bench.prompt(hybrid(), blocks, "root b").hit_tokens() == 0
    assert "None of the last 3 lookups of process" in bench.ctl.text("misses")
    assert "different chain root" in bench.ctl.text("doctor")
    assert stored.hit_tokens() == stored.tokens
    assert bench.ctl.json("misses")["warnings"] == []


def test_layouts_without_attention_and_with_windows(bench):
    mamba = bench.prompt(layout(group("recurrent", 64)), 6)
    mamba.store(mamba.positions(0, 1, 6))
    bench.check(bench.prompt(mamba.cache.layout, 4), 1, no_snapshot=3)
    bench.check(bench.prompt(mamba.cache.layout, 8), 6, never_stored=2)

    sliding = layout(group("attention", 64), group("window", 64, window_tokens=2 * BLOCK + 1))
    prompt = bench.prompt(sliding, 6, "window")
    prompt.store(prompt.positions(0) + prompt.positions(1, 1, 2, 6))
    assert "group 1's window block at token 80" in bench.check(prompt, 2, no_snapshot=4)
    assert bench.explain(prompt)["missing"] == [{"group": 1, "shard": 0, "end_token": 80}]


def test_a_tail_that_is_gone_or_partial_is_blamed(bench):
    tailed = layout(group("attention", 8, block_tokens=4 * BLOCK, shards=2), align_tokens=BLOCK)
    prompt = bench.prompt(tailed, 12)
    prompt.store([*prompt.positions(0, 4), (0, 1, 6 * BLOCK)])
    reason = bench.check(prompt, 4, missing_shard=2, never_stored=6)
    assert "at token 96 is missing shard 0" in reason
    prompt.store([(0, 0, 6 * BLOCK)])
    assert prompt.cache.delete([prompt.key(at) for at in prompt.positions(0, 6)]).ok
    bench.check(prompt, 4, deleted=2, never_stored=6)


def test_every_attention_group_bounds_what_a_cause_has_cost(bench):
    prompt = bench.prompt(layout(group("attention", 8), group("attention", 8)), 6)
    prompt.store(prompt.positions(0) + prompt.positions(1, 1, 2, 3))
    assert prompt.cache.delete([prompt.key((0, 0, 2 * BLOCK))]).ok
    bench.check(prompt, 1, deleted=2, never_stored=3)

    wide = group("attention", 8, block_tokens=2 * BLOCK)
    drafted = bench.prompt(layout(wide, group("attention", 8, lookahead=True)), 5, "drafted")
    drafted.store(drafted.positions(0, 2, 4) + drafted.positions(1, 1, 2, 3, 4))
    assert "group 1's attention block at token 80" in bench.check(drafted, 2, never_stored=2)


def test_the_reason_names_an_object_that_a_hit_needs(bench):
    mamba = bench.prompt(layout({"kind": "blob"}, group("recurrent", 8)), 2).store([(1, 0, BLOCK)])
    assert "group 1's snapshot at token 32" in bench.check(mamba, 1, never_stored=1)

    window = group("window", 8, block_tokens=2 * BLOCK, window_tokens=BLOCK)
    tailed = bench.prompt(layout(group("attention", 8), window, align_tokens=BLOCK), 4, "tailed")
    tailed.store(tailed.positions(0) + tailed.positions(1, 3))
    assert "window block at token 64" in bench.check(tailed, 0, no_snapshot=4)

    drafted = bench.prompt(layout(group("attention", 8, lookahead=True)), 3, "drafted")
    assert drafted.store([(0, 0, BLOCK)]).cache.delete([drafted.key((0, 0, BLOCK))]).ok
    assert "block at token 32 was never stored" in bench.check(drafted, 0, never_stored=2)


def test_a_chain_that_contradicts_the_tree_is_named(bench):
    prompt = bench.prompt(plain(8), 4)
    prompt.store(prompt.positions(0))
    prompt.chain = list(prompt.chain)[1:]
    reason = bench.check(prompt, 0, never_stored=3)
    assert "the chain contradicts the prefix tree: its hash at token 16" in reason
    assert not bench.explain(prompt)["start_is_unknown"]


def test_explaining_a_wrong_chain_places_nothing(bench):
    prompt = bench.prompt(plain(8), 3)
    assert prompt.cache.put_keys([(prompt.key(at), bytes(8)) for at in prompt.positions(0)]).ok
    cut = bench.prompt(plain(8), 2)
    cut.chain = list(prompt.chain)[1:]
    bench.explain(cut)
    assert bench.explain(prompt)["hit_tokens"] == prompt.tokens
    assert [row["end_token"] for row in bench.ctl.json("keys")] == [None] * 3
    assert prompt.hit_tokens() == prompt.tokens


def test_one_report_compares_few_layouts(bench):
    bench.prompt(hybrid(), 1).store()
    for number in range(18):
        bench.prompt(hybrid(identity={"weights": number}), 1).hit_tokens()
    recent = bench.ctl.json("misses")["recent"]
    assert [len(one["other_layout"]["differences"]) for one in recent] == [1] * 16 + [0] * 2
    assert "stored only under the layout test#" in recent[-1]["reason"]


def random_layout(dice, name):
    def one(kind):
        fields = {"block_tokens": BLOCK * dice.choice([1, 1, 2]), "shards": dice.choice([1, 2])}
        if kind == "window":
            fields["window_tokens"] = dice.randint(1, 4 * BLOCK)
        if kind == "chunked":
            fields["chunk_tokens"] = 4 * BLOCK
        if kind in ("attention", "window") and dice.random() < 0.3:
            fields["lookahead"] = True
        return group(kind, 8, **fields)

    kinds = dice.sample(["attention", "attention", "recurrent", "window", "chunked"], 3)
    return layout(*map(one, kinds), name=name)


def store_most(dice, prompt):
    groups = prompt.cache.layout["groups"]
    wanted = [
        at
        for number, one in enumerate(groups)
        for at in prompt.positions(number)
        if at[2] % one["block_tokens"] == 0
        and dice.random() < (0.98 if one["kind"] == "attention" else 0.8)
    ]
    prompt.store(wanted)


def test_storing_what_is_missing_lifts_the_hit_as_far_as_attention_allows(bench):
    dice = random.Random(8)
    lifted = 0
    for number in range(25):
        prompt = bench.prompt(random_layout(dice, f"layout {number}"), 12, str(number))
        store_most(dice, prompt)
        report = bench.explain(prompt)
        hit = prompt.cache.lookup(prompt.chain, hold=0)
        assert (report["hit_tokens"], report["attention_tokens"]) == (
            hit.tokens,
            hit.attention_tokens,
        )
        assert hit.tokens + sum(report["lost_tokens"].values()) == report["possible_tokens"]
        missing = [(one["group"], one["shard"], one["end_token"]) for one in report["missing"]]
        if not missing:
            continue
        if missing[1:]:
            prompt.store(missing[1:])
        before = prompt.hit_tokens()
        best = prompt.store(missing[:1]).hit_tokens()
        kinds = [one["kind"] for one in prompt.cache.layout["groups"]]
        prompt.store(
            [
                at
                for index, one in enumerate(prompt.cache.layout["groups"])
                for at in prompt.positions(index)
                if kinds[index] != "attention" and at[2] % one["block_tokens"] == 0
            ]
        )
        assert before < best == prompt.hit_tokens()
        lifted += 1
    assert lifted > 5


def test_usable_objects_are_those_that_some_hit_needs(bench):
    dice = random.Random(9)
    needed, verdicts = set(), {}
    for number in range(25):
        described = random_layout(dice, f"layout {number}")
        for one in described["groups"]:
            one.pop("lookahead", None)  # a hit needs that block to exist, but does not load it
        for tokens in (list(range(10 * BLOCK)), [*range(4 * BLOCK), *[7] * (5 * BLOCK)]):
            prompt = bench.prompt(described, len(tokens) // BLOCK)
            prompt.chain = prompt.cache.chain(tokens)
            store_most(dice, prompt)
            verdicts[number, len(tokens)] = prompt
    for prompt in verdicts.values():
        for limit in range(BLOCK, prompt.tokens + 1, BLOCK):
            for at in prompt.cache.lookup(prompt.chain, limit, hold=0).objects:
                needed.add((prompt.cache.name, *at[:2], prompt.key(at)[2].hex()))
    rows = bench.ctl.json("keys")
    usable = {(r["layout"], r["group"], r["shard"], r["hash"]) for r in rows if r["usable"]}
    assert usable == needed
    assert 0 < len(usable) < len(rows)


def layout_with_tails(dice, name):
    groups = []
    for kind in dice.sample(["attention", "attention", "recurrent", "window", "chunked"], 2):
        spans = {"window": {"window_tokens": 7}, "chunked": {"chunk_tokens": 10}}.get(kind, {})
        if kind in ("attention", "window") and dice.random() < 0.25:
            spans["lookahead"] = True
        groups.append(group(kind, 8, block_tokens=dice.choice([2, 4, 4]), **spans))
    return layout(*groups, name=name, unit_tokens=1, align_tokens=dice.choice([1, 1, 2, 4]))


def test_next_to_tails_usable_is_right_or_said_to_be_uncertain(bench):
    dice = random.Random(3)
    needed, looks_ahead, has_no_tails = set(), set(), set()
    for number in range(120):
        described = layout_with_tails(dice, f"layout {number}")
        cache, groups = bench.client.open(described), described["groups"]
        chains = [cache.chain([0] * fork + [1] * (16 - fork)) for fork in dice.sample(range(16), 3)]
        for chain in chains:
            objects = [
                (index, 0, end, bytes(8))
                for index, one in enumerate(groups)
                for end in range(1, 17)
                for is_block in [end % one["block_tokens"] == 0]
                if is_block or described["align_tokens"] < one["block_tokens"]
                if dice.random() < (0.8 if is_block and one["kind"] != "recurrent" else 0.25)
            ]
            assert not objects or cache.put(chain, objects).ok
        for chain, end in itertools.product(chains, range(1, 17)):
            hit = cache.lookup(list(chain)[:end], end, hold=0)
            needed |= {(cache.name, at[0], chain[at[2] - 1].hex()) for at in hit.objects}
            # A hit needs the objects that it looks ahead at, but does not load them.
            for index, one in enumerate(groups):
                if hit.tokens > 0 and one.get("lookahead"):
                    ahead = list(chain)[hit.tokens : min(end, hit.tokens + 2 * one["block_tokens"])]
                    looks_ahead |= {(cache.name, index, digest.hex()) for digest in ahead}
        if described["align_tokens"] == 4:
            has_no_tails.add(cache.name)
    said = {True: set(), False: set(), None: set()}
    for row in bench.ctl.json("keys"):
        assert row["usable"] or row["usable_is_certain"]
        said[row["usable"] if row["usable_is_certain"] else None].add(
            (row["layout"], row["group"], row["hash"])
        )
    assert said[True] - looks_ahead <= needed
    assert not said[False] & needed
    assert not {name for name, *_ in said[None]} & has_no_tails
    assert said[None] & needed
    assert said[None] - needed
    assert len(said[None]) < min(len(said[True]), len(said[False]))


def test_a_snapshot_inside_the_first_block_is_usable(bench):
    groups = [group(kind, 8, block_tokens=2 * BLOCK) for kind in ("recurrent", "attention")]
    prompt = bench.prompt(layout(*groups, align_tokens=BLOCK), 2)
    prompt.store([(RECURRENT, 0, BLOCK), (ATTENTION, 0, 2 * BLOCK)])
    assert prompt.restore() == BLOCK
    assert [row["usable"] for row in bench.ctl.json("keys")] == [True, True]


def test_empty_shards_are_not_missed_and_undeclared_ones_are(bench):
    groups = [group("recurrent"), group("window", window_tokens=9, lookahead=True)]
    described = layout(*groups, group("attention", shards=3))
    sizes = {(0, 0): 0, (1, 0): 0, (2, 0): 0, (2, 1): 8}
    prompt = Prompt(bench.client.open(described, sizes=sizes), 1)
    assert prompt.cache.put(prompt.chain, [(2, 1, BLOCK, bytes(8))]).ok
    assert "is missing shard 2, and has 1 of 2" in bench.check(prompt, 0, missing_shard=1)
    bench.client.open(described, sizes={(2, 2): 0})
    bench.check(prompt, 1)
    assert [row["usable"] for row in bench.ctl.json("keys")] == [True]
    (branch,) = bench.ctl.json("tree")
    assert (branch["snapshot_tokens"], branch["resume_tokens"]) == ([], [BLOCK])


def test_totals_add_up_and_the_list_is_bounded(bench):
    prompt = bench.prompt(hybrid(), 4)
    prompt.store(prompt.positions(ATTENTION, 1, 2, 3) + prompt.positions(RECURRENT, 1))
    bench.prompt(plain(), 1, "other").hit_tokens()
    for _ in range(300):
        prompt.hit_tokens()
    bench.explain(prompt)
    report = bench.ctl.json("misses", "--layout", prompt.cache.fingerprint, "--limit", 256)
    assert (report["lookups"], report["hit_tokens"]) == (300, 300 * BLOCK)
    lost = {cause: tokens for cause, tokens in report["lost_tokens"].items() if tokens}
    assert lost == {"no_snapshot": 600 * BLOCK, "never_stored": 300 * BLOCK}
    assert len(report["recent"]) == 256
    text = bench.ctl.text("misses")
    assert "301 lookups of 19216 tokens, 25.0% hit" in text
    assert "no_snapshot              9600   50.0%  Save snapshots more often" in text


def test_the_drawing(bench):
    prompt = bench.prompt(hybrid(shards=2), 8)
    prompt.store([*prompt.positions(ATTENTION, *range(1, 7)), *prompt.positions(RECURRENT, 2)])
    prompt.store([(RECURRENT, 1, 4 * BLOCK)])
    lines = bench.ctl.text(*bench.arguments(prompt)).splitlines()
    assert lines[3:6] == [
        "    0  recurrent       2  .#.+....",
        "    1  attention       2  ######..",
        "                           ^ hit",
    ]
    long = bench.prompt(hybrid(64), 640, "long")
    long.store(long.positions(ATTENTION, *range(1, 326)) + long.positions(RECURRENT, 15))
    lines = bench.ctl.text(*bench.arguments(long)).splitlines()
    assert [line.split()[-1] for line in lines[3:5]] == [".#" + "." * 62, "#" * 32 + "." * 32]


@pytest.mark.parametrize(
    "save",
    [
        lambda lines: "\ufeff" + "\r\n".join(lines),
        lambda lines: "\n\n".join(f"  {line.upper()}\t" for line in lines) + "\n\n",
        lambda lines: "# from the log\r" + "\r".join(lines),
        lambda lines: json.dumps(lines, indent=1),
        lambda lines: ";".join(lines) + ";;\r\n;;; # a spreadsheet's empty cells",
        repr,
    ],
)
def test_chains_and_tokens_as_people_save_them(bench, tmp_path, save):
    prompt = bench.prompt(hybrid(), 3, "salt").store()
    clean = bench.explain(prompt)
    assert clean["hit_tokens"] == 48
    path = tmp_path / "saved"
    path.write_text(save([digest.hex() for digest in prompt.chain]), newline="")
    assert bench.ctl.json("explain", "--chain", path) == clean
    path.write_text(save([str(token) for token in range(50)]), newline="")
    assert bench.ctl.json("explain", "--tokens", path, "--salt", "salt") == clean


def test_tokens_on_the_command_line_or_standard_input(bench):
    prompt = bench.prompt(hybrid(), 1)
    prompt.chain = prompt.cache.chain(range(BLOCK), hash="xxh3")
    prompt.store()
    listed = ",".join(map(str, range(BLOCK)))
    for source in (listed, "-"):
        report = bench.ctl.json("explain", "--tokens", source, "--hash=xxh3", stdin=listed.encode())
        assert report["hit_tokens"] == BLOCK


def test_bad_chains_and_tokens_are_named_by_line(bench, tmp_path):
    bench.client.open(hybrid())
    path, good = tmp_path / "saved", "00" * 8
    for option, content, complaint in [
        (
            "--chain",
            f"{good}\r\n\r\n{good[:-1]}g\r\n".encode(),
            'line 3: "000000000000000g" is not',
        ),
        ("--chain", f"{good}\n{good}00\n".encode(), "line 2: this hash has 9 bytes, and those"),
        ("--chain", b"\x1b[31m\n", 'line 1: "?"'),
        ("--chain", good.encode("utf-16"), "UTF-16"),
        ("--chain", b"\n", "it is empty"),
        ("--chain", f"{good}\n".encode() * 262145, "line 262145: a chain has at most 262144"),
        ("--tokens", b"1 2\n-3\n", 'line 2: "-3" is not a token id'),
        ("--tokens", b"1,2,\n3,,5", "line 2: an item is missing"),
        ("--tokens", b"1,#N/A,3", 'line 1: "#N/A" is not a token id'),
        ("--tokens", b'7,"1,000"', 'line 1: "1,000" may be one number or two'),
        ("--tokens", b"4294967296", "is not a token id"),
    ]:
        path.write_bytes(content)
        assert complaint in bench.ctl.error("explain", option, path)
    assert '"-3" is not a token id' in bench.ctl.error("explain", "--tokens", "1,2,-3")
    assert "give one of --messages" in bench.ctl.error("explain", status=EXIT_USAGE)


def test_an_explanation_of_too_many_blocks_is_refused(bench, tmp_path):
    wide = layout(*[group("attention", 8)] * 64)
    path = tmp_path / "chain"
    path.write_text(f"{'00' * 8}\n" * 40000)
    bench.client.open(wide)
    assert "give a lower limit" in bench.ctl.error("explain", "--chain", path)
    assert bench.ctl.json("explain", "--chain", path, "--limit", 160)["hit_tokens"] == 0


@pytest.mark.parametrize("shared", [1, 64, 65, 66, 200])
def test_a_long_stretch_under_another_layout_is_counted_exactly(bench, shared):
    bench.prompt(hybrid(identity={"kv_dtype": "bf16"}), shared).store()
    asked = bench.prompt(hybrid(identity={"kv_dtype": "fp8"}), 201)
    bench.check(asked, 0, other_layout=shared, never_stored=201 - shared)
