"""cairnctl record, and that a sweep of its trace predicts what the server did."""

import contextlib
import json
import random
import signal
import subprocess

import cairnkv
import pytest
from clusters import list_of
from prompts import ATTENTION, BLOCK, KIB, RECURRENT, Turn, hybrid
from servers import PATIENCE_S, Tool, freeze, program, server_environment, wait_until

RECORDINGS_MAX = 4
SYSTEM = "system", 4


class Recorder:
    """A cairnctl record that has begun."""

    def __init__(self, address, path, *options, **variables):
        self.path = path
        self.process = subprocess.Popen(
            [program("cairnctl"), "--server", address, "--json", "record", path, *options],
            env={**server_environment(), **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        assert "recording the lookups of" in self.process.stderr.readline()

    def wait(self):
        summary, self.log = self.process.communicate(timeout=PATIENCE_S)
        assert self.process.returncode == 0, self.log
        return json.loads(summary)

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        return self.wait()

    def requests(self):
        return [json.loads(line) for line in self.path.read_text().splitlines()]


@pytest.fixture
def record(tmp_path):
    with contextlib.ExitStack() as stack:

        def start(address, *options, **variables):
            path = tmp_path / f"{len(list(tmp_path.iterdir()))}.jsonl"
            recorder = Recorder(address, path, *options, **variables)
            stack.enter_context(recorder.process)
            stack.callback(recorder.process.kill)
            return recorder

        yield start


@pytest.fixture
def server(start_server):
    return start_server(ram="2MiB")


@pytest.fixture
def cache(server, connect):
    return connect(server).open(hybrid())


def serve_like_vllm(prompt):
    """It polls once, and saves snapshots at the prompt's end and where it leaves a stored one."""
    fork = prompt.cache.lookup(prompt.chain, hold=0).attention_tokens
    start = prompt.restore()
    wanted = prompt.positions(ATTENTION) + prompt.positions(RECURRENT)
    if start < prompt.tokens:
        points = fork, prompt.tokens
        prompt.store(
            [at for at in wanted if at[2] > start and (at[0] == ATTENTION or at[2] in points)]
        )
    return start


def chats(cache, count):
    chance, talks = random.Random(1), []
    for number in range(count):
        is_new = len(talks) < 5 or chance.random() < 0.3
        parts = [SYSTEM] if is_new else talks.pop(-chance.randint(1, min(len(talks), 40)))
        talks.append(parts if chance.random() < 0.1 else [*parts, (number, chance.randint(1, 8))])
        yield Turn(cache, *talks[-1])


@pytest.mark.parametrize("eviction", ["tree", "lru"])
def test_a_sweep_at_the_servers_size_predicts_its_hit_rate(start_server, connect, record, eviction):
    server = start_server("--eviction", eviction, ram="1MiB")
    cache = connect(server).open(hybrid(4 * KIB))
    recorder = record(server.address("unix"))
    prompts = list(chats(cache, 300))
    served = [serve_like_vllm(prompt) for prompt in prompts]
    real = sum(served) / sum(prompt.tokens + 1 for prompt in prompts)
    summary = recorder.stop()
    assert (summary["requests"], summary["lost_lookups"], summary["gaps"]) == (300, 0, 0)
    assert summary["token_hit_rate"] == pytest.approx(real)
    sweep = "sweep", recorder.path, "--layout", cache.name, "--ram=1MiB,1GiB"
    same, roomy = Tool("cairn-bench", server.address("unix")).json(*sweep)["token_hit_rates"]
    assert same[eviction] == pytest.approx(real, abs=0.015)
    assert roomy[eviction] > real + 0.1


def test_polls_count_once_and_a_prompt_that_comes_again_counts_again(server, cache, record):
    recorder = record(server.address("unix"))
    first, second = Turn(cache, SYSTEM, ("a", 2)), Turn(cache, SYSTEM, ("b", 3))
    for prompt in first, second, first, second:
        prompt.hit_tokens()
    for prompt in first, second, first, first:
        prompt.serve()
    assert recorder.stop()["repeated_lookups"] == 4
    hits = [(one["input_length"] - 1, one["hit_tokens"]) for one in recorder.requests()]
    assert hits == [(6 * BLOCK, 0), (7 * BLOCK, 0), (6 * BLOCK, 6 * BLOCK), (6 * BLOCK, 6 * BLOCK)]


def test_ids_show_what_prompts_share_and_differ_between_recordings(server, cache, record):
    counted, other = (record(server.address("unix"), "--count=2") for _ in range(2))
    for name in "abc":
        Turn(cache, SYSTEM, (name, 2)).hit_tokens(5 * BLOCK + 3)
    assert counted.wait()["requests"] == other.wait()["requests"] == 2
    one, two = counted.requests()
    assert one.keys() == {"timestamp", "input_length", "hit_tokens", "block_size", "hash_ids"}
    assert (one["input_length"], one["block_size"]) == (5 * BLOCK + 4, BLOCK)
    assert [a == b for a, b in zip(one["hash_ids"], two["hash_ids"], strict=True)] == [
        *[True] * 4,
        False,
    ]
    assert not set(one["hash_ids"]) & set(other.requests()[0]["hash_ids"])
    assert counted.path.stat().st_mode & 0o777 == 0o600


def test_a_very_long_prompt_is_recorded_whole_and_in_its_turn(server, cache, record):
    recorders = [record(server.address("unix"), "--count=3") for _ in range(2)]
    chain = [number.to_bytes(8, "little") for number in range(20_000)]
    for hashes in 100, 20_000, 16_000:
        cache.lookup(chain[:hashes], hold=0)
    for recorder in recorders:
        assert recorder.wait()["lost_lookups"] == 0
        short, longest, long = (one["hash_ids"] for one in recorder.requests())
        assert len(set(longest)) == 20_000
        assert (short, long) == (longest[:100], longest[:16_000])


def test_a_recorder_that_falls_behind_is_told_what_it_has_lost(server, cache, record):
    recorder = record(server.address("unix"), "--count=1")
    freeze(recorder.process)
    Turn(cache, SYSTEM).hit_tokens()
    chain = [b"8 bytes."] * 262_144
    for _ in range(5):
        cache.lookup(chain, hold=0)
    recorder.process.send_signal(signal.SIGCONT)
    # A page has room for four such chains, or for three beside the first lookup.
    assert recorder.wait()["lost_lookups"] in (1, 2)


def test_a_recording_goes_on_after_a_restart_and_reports_the_gap(server, cache, record):
    recorder = record(server.address("unix"))
    Turn(cache, SYSTEM).hit_tokens()
    wait_until(recorder.path.read_text, "the first lookup is written")
    server.crash_and_restart()
    names = iter(range(100_000))

    def is_recorded():
        with contextlib.suppress(cairnkv.Error):
            Turn(cache, (next(names), 1)).hit_tokens()
        return recorder.path.read_text().count("\n") > 1

    wait_until(is_recorded, "a later lookup is written")
    assert recorder.stop()["gaps"] >= 1
    assert "the trace may have a gap" in recorder.log


def test_a_cluster_records_each_lookup_once_and_names_an_absent_member(fleet, record):
    members = fleet.members(3)
    cache = fleet.connect(list_of(members)).open(hybrid())
    recorder = record(list_of(members))
    prompts = list(chats(cache, 40))
    served = [prompt.serve() for prompt in prompts]
    wait_until(lambda: recorder.path.read_text().count("\n") >= 40, "all are written")
    members[0].kill()
    summary = recorder.stop()
    assert (summary["requests"], summary["lost_lookups"], summary["gaps"]) == (40, 0, 1)
    hits = [(one["input_length"] - 1, one["hit_tokens"]) for one in recorder.requests()]
    assert sorted(hits) == sorted(zip((one.tokens for one in prompts), served, strict=True))


def test_only_an_admin_records_and_only_one_layout_of_its_tenant(
    start_server, connect, record, tmp_path
):
    people = {"admin": "admin\ntenant = red", "writer": "write\ntenant = red"}
    people["other"] = "admin\ntenant = blue"
    secrets = {name: name * 8 for name in people}
    (tmp_path / "auth").write_text(
        "".join(f"[secret {n}]\nsecret = {secrets[n]}\nrole = {people[n]}\n" for n in people)
    )
    server, description = start_server(f"--auth-file={tmp_path}/auth"), hybrid()
    clients = {}
    for name, secret in secrets.items():
        (tmp_path / name).write_text(secret)
        clients[name] = connect(server, secret_file=tmp_path / name)
    ours, theirs = (clients[name].open(description) for name in ("writer", "other"))
    ctl = Tool("cairnctl", server.address("unix"))
    assert "admin" in ctl.error("record", tmp_path / "denied", CAIRN_SECRET=secrets["writer"])
    assert not (tmp_path / "denied").exists()
    recorder = record(ctl.address, CAIRN_SECRET=secrets["admin"])
    for blocks, cache in enumerate([ours, theirs, clients["writer"].open(hybrid(KIB))], 1):
        Turn(cache, ("prompt", blocks)).hit_tokens()
    recorder.stop()
    assert [len(one["hash_ids"]) for one in recorder.requests()] == [1]


def test_recordings_are_limited_and_never_replace_a_file(server, cache, record, tmp_path):
    ctl = Tool("cairnctl", server.address("unix"))
    (tmp_path / "old").write_text("hours of traffic")
    assert "File exists" in ctl.error("record", tmp_path / "old")
    assert (tmp_path / "old").read_text() == "hours of traffic"
    recorders = [record(ctl.address) for _ in range(RECORDINGS_MAX)]
    assert "at most 4 recordings" in ctl.error("record", "-")
    recorders[0].stop()
    assert b"recorded 0 requests" in ctl.run("record", "-", "--seconds=0.01").stderr
