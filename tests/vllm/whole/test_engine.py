"""Whole vLLM engines on the CPU, with real models. tests/vllm/run --engine starts them."""

import contextlib
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from servers import BUILD, ROOT, wait_until
from vllm_on_cpu import CPU_VARIABLES

HERE = Path(__file__).parent
PATIENCE_S = 900
ROUNDING = 0.07  # of a log-probability. TP sizes differ by 0.03, and swapped heads by 0.14 or more.
CAIRN = {"kv_connector": "CairnConnector", "kv_role": "kv_both"}
TOKENS, OTHER = (random.Random(seed).choices(range(256), k=1500) for seed in range(2))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    subprocess.run([sys.executable, HERE / "checkpoint.py", directory], check=True)
    return directory


@pytest.fixture(scope="module")
def smollm():
    """Its name. The hub's cache then has it, so the engines need no network."""
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    files = "allow_patterns=['*.json', '*.txt', 'model.safetensors']"
    download = f"import huggingface_hub as hub; hub.snapshot_download({name!r}, {files})"
    online = os.environ | {"HF_HUB_OFFLINE": "0"}
    subprocess.run([sys.executable, "-c", download], env=online, check=True)
    return name


@contextlib.contextmanager
def process_group(command, variables, **options):
    """Runs the command with vLLM on the CPU, and ends all its processes with SIGKILL."""
    environment = os.environ | CPU_VARIABLES | variables
    with subprocess.Popen(
        command, env=environment, start_new_session=True, text=True, **options
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextlib.contextmanager
def engine(model, server, connector=CAIRN, **arguments):
    arguments = json.dumps({"kv_transfer_config": connector, **arguments})
    command = [sys.executable, HERE / "generate.py", model, arguments]
    variables = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "CAIRN_SERVER": server.address("unix")}
    with process_group(command, variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:

        def ask(request):
            print(json.dumps(request), file=child.stdin, flush=True)
            return json.loads(child.stdout.readline())

        def generate(tokens, handoff=None, max_tokens=16, adapter=None, forgets=True):
            request = {"tokens": tokens, "handoff": handoff, "max_tokens": max_tokens}
            return ask(request | {"adapter": adapter, "forgets": forgets})

        generate.call = lambda name, **arguments: ask([name, arguments])
        yield generate


class Stored:
    """Has an engine compute TOKENS and then OTHER, and knows which objects are whose."""

    def __init__(self, generate, client, tokens=TOKENS, other=OTHER):
        self.cold = generate(tokens)
        (known,) = client.layouts()
        self.cache = client.open(known["layout"])
        self._ours = list(self.cache.keys())
        generate(other)
        assert self.cold["restored"] == 0
        assert len(set(self.cold["tokens"])) > 4, "such an answer would hide a wrong state"
        align = self.cache.layout.get("align_tokens") or self.cache.layout["unit_tokens"]
        self.hit = (len(tokens) - 1) // align * align
        self.warm = self.cold | {"restored": self.hit}

    def check_control(self, answer, kind, shard=0):
        """With the other prompt's objects of one kind and shard, the answer must change."""
        ours = {info.key for info in self._ours}
        theirs = {
            (info.group, info.shard, info.end_token): info
            for info in self.cache.keys()
            if info.key not in ours
        }
        for right in self._ours:
            if (self.cache.layout["groups"][right.group]["kind"], right.shard) == (kind, shard):
                wrong = bytearray(right.bytes)
                other = theirs[right.group, right.shard, right.end_token]
                assert self.cache.get_keys([(other.key, wrong)]).ok
                wait_until(lambda key=right.key: self.cache.delete([key]).ok, "it is deleted")
                assert self.cache.put_keys([(right.key, wrong)]).ok
        control = answer()
        assert control["restored"] == self.hit
        assert control["tokens"] != self.cold["tokens"]


def test_greedy_tokens_are_the_same_after_a_restart_of_both(model, server, client, tmp_path):
    with engine(model, server) as generate:
        stored = Stored(generate, client)
    stored.cache.flush()
    server.crash_and_restart()
    with engine(shutil.copytree(model, tmp_path / "elsewhere"), server) as generate:
        assert generate(TOKENS) == stored.warm
        stored.check_control(lambda: generate(TOKENS), "recurrent")


def test_two_ranks_share_their_one_head_and_each_get_their_own_state(server, client, tmp_path):
    subprocess.run([sys.executable, HERE / "checkpoint.py", tmp_path, "0", "1"], check=True)
    with engine(tmp_path, server, tensor_parallel_size=2) as generate:
        stored = Stored(generate, client)
        shards = {(group["kind"], group["shards"]) for group in stored.cache.layout["groups"]}
        assert shards == {("recurrent", 2), ("attention", 1)}
        assert stored.cache.layout["identity"]["cpu_attention_isa"] == "vec"
        assert generate(TOKENS) == stored.warm
        stored.check_control(lambda: generate(TOKENS), "recurrent", shard=1)


def swap_shards(cache, kind):
    """Exchanges the bytes of the two shards of each block or snapshot of this kind."""
    infos = [info for info in cache.keys() if cache.layout["groups"][info.group]["kind"] == kind]
    contents = {info.key: bytearray(info.bytes) for info in infos}
    assert cache.get_keys(contents.items()).ok
    wait_until(lambda: cache.delete(list(contents)).ok, "they are deleted")
    swapped = [((info.group, 1 - info.shard, info.hash), contents[info.key]) for info in infos]
    assert cache.put_keys(swapped).ok


def test_a_hybrid_prefix_goes_from_two_ranks_to_one_and_back(model, server, client, tmp_path):
    """TP sizes round differently, which can decide between two nearly equal tokens. So this
    compares the best token's log-probability, at several distances from the hit."""
    connector = CAIRN | {"kv_connector_extra_config": {"shards": 2}}
    with (
        engine(model, server, connector, tensor_parallel_size=2) as two,
        engine(model, server, connector) as one,
    ):
        for generate in (one, two):
            generate.call("reset_prefix_cache")  # returns once it has started
        (known,) = client.layouts()
        cache = client.open(known["layout"])
        hit = 1400 // cache.layout["align_tokens"] * cache.layout["align_tokens"]

        def answers(generate, tokens):
            found = [generate(tokens[: hit + more], max_tokens=1) for more in (1, 2, 3, 9, 40)]
            return [answer["restored"] for answer in found], [answer["logprob"] for answer in found]

        def stored_by(generate, tokens):
            restored, logprobs = answers(generate, tokens)
            assert restored[0] == 0
            return logprobs

        def error(generate, tokens, expected):
            restored, logprobs = answers(generate, tokens)
            assert set(restored) == {hit}
            return max(abs(a - b) for a, b in zip(logprobs, expected, strict=True))

        of_two, of_one = stored_by(two, TOKENS), stored_by(one, OTHER)
        assert max(error(one, TOKENS, of_two), error(two, OTHER, of_one)) < ROUNDING
        for kind in ("recurrent", "attention"):  # the controls
            swap_shards(cache, kind)
            assert min(error(one, TOKENS, of_two), error(two, OTHER, of_one)) > ROUNDING
            swap_shards(cache, kind)

        subprocess.run([sys.executable, HERE / "checkpoint.py", tmp_path, "1"], check=True)
        for generate in (one, two):
            arguments = {"weights_path": str(tmp_path)}
            generate.call("collective_rpc", method="reload_weights", kwargs=arguments)
        assert error(one, TOKENS, stored_by(two, TOKENS)) < ROUNDING


@pytest.mark.parametrize("stages", [1, 2])
def test_answers_follow_weights_that_change_in_place(model, server, client, tmp_path, stages):
    subprocess.run([sys.executable, HERE / "checkpoint.py", tmp_path, "1"], check=True)
    with engine(model, server, pipeline_parallel_size=stages) as generate:

        def on_workers(method, **arguments):
            generate.call("collective_rpc", method=method, kwargs=arguments)

        stored = Stored(generate, client)
        generate.call("sleep", level=1)
        generate.call("wake_up")
        assert generate(TOKENS) == stored.warm

        on_workers("reload_weights", weights_path=str(tmp_path))
        trained = generate(TOKENS)
        assert trained["restored"] == 0
        assert trained["tokens"] != stored.cold["tokens"]
        assert generate(TOKENS) == trained | {"restored": stored.hit}

        on_workers("reload_weights", weights_path=str(model))
        assert generate(TOKENS) == stored.warm
        assert len(client.layouts()) == 2

        on_workers("negate_embedding")
        assert generate(TOKENS)["restored"] == 0
        on_workers("negate_embedding")
        assert generate(TOKENS) == stored.warm

        # The control: the new weights, resuming from the old weights' cache.
        on_workers("blind_cairn")
        on_workers("reload_weights", weights_path=str(tmp_path))
        control = generate(TOKENS)
        assert control["restored"] == stored.hit
        assert control["tokens"] != trained["tokens"]


def write_adapter(directory, seed):
    directory.mkdir(exist_ok=True)
    config = {"r": 8, "lora_alpha": 16, "target_modules": ["down_proj"]}
    (directory / "adapter_config.json").write_text(json.dumps(config))
    generator = np.random.default_rng(seed)
    tensors = {
        f"base_model.model.model.layers.{layer}.mlp.down_proj.lora_{part}.weight": generator.normal(
            0, shape[1] ** -0.5, shape
        ).astype(np.float32)
        for layer in range(4)
        for part, shape in (("A", (8, 512)), ("B", (256, 8)))
    }
    save_file(tensors, directory / "adapter_model.safetensors")


def test_answers_follow_the_weights_of_an_adapter(model, server, client, tmp_path):
    adapter = {"lora_name": "style", "lora_int_id": 1, "lora_path": str(tmp_path)}
    reloaded = adapter | {"load_inplace": True}
    write_adapter(tmp_path, seed=0)
    with engine(model, server, enable_lora=True) as generate:
        stored = Stored(lambda tokens: generate(tokens, adapter=adapter), client)
        write_adapter(tmp_path, seed=1)
        assert generate(TOKENS, adapter=adapter) == stored.warm  # the worker has the old weights

        trained = generate(TOKENS, adapter=reloaded)
        assert trained["restored"] == 0
        assert trained["tokens"] != stored.cold["tokens"]
        assert generate(TOKENS, adapter=adapter) == trained | {"restored": stored.hit}

        write_adapter(tmp_path, seed=0)
        assert generate(TOKENS, adapter=adapter | {"lora_int_id": 2}) == stored.warm
        assert generate(TOKENS)["restored"] == 0


def test_the_next_turn_resumes_within_the_previous_answer(model, server, client):
    connector = CAIRN | {"kv_connector_extra_config": {"save_generated": True}}
    with engine(model, server, connector) as generate:
        generate.call("reset_prefix_cache")  # returns once it has started
        block = client.layouts()[0]["layout"]["align_tokens"]

        def first_turn(tokens):
            """The answer passes a boundary. Its rest shows how the next turn must go on."""
            question = tokens[: 2 * block - 8]
            answer = generate(question, max_tokens=26, forgets=False)
            generate([1], max_tokens=1)  # in one process, vLLM steps only while it has a request
            turns.append(question + answer["tokens"][:10])
            return answer | {"tokens": answer["tokens"][10:]}

        turns = []
        stored = Stored(first_turn, client)
        stored.hit = 2 * block
        warm = generate(turns[0])
        assert (warm["restored"], warm["tokens"]) == (stored.hit, stored.cold["tokens"])
        stored.check_control(lambda: generate(turns[0]), "recurrent")


def test_a_child_of_multiconnector_restores_a_dense_model(smollm, server, client, tmp_path):
    sibling = {
        "kv_connector": "ExampleConnector",
        "kv_role": "kv_both",
        "kv_connector_extra_config": {"shared_storage_path": str(tmp_path)},
    }
    parent = {
        "kv_connector": "MultiConnector",
        "kv_role": "kv_both",
        "kv_load_failure_policy": "recompute",
        "kv_connector_extra_config": {"connectors": [CAIRN, sibling]},
    }
    # The model goes on with a phrase that it has seen, but only the stored blocks show it.
    phrases = (random.Random(seed).sample(range(1000, 9000), 30) for seed in range(2))
    tokens, other = ((phrase * 9)[:257] for phrase in phrases)
    with engine(smollm, server, parent) as generate:
        stored = Stored(generate, client, tokens, other)
        assert any(tmp_path.iterdir()), "the sibling saves too"
        warm = generate(tokens)
        assert (warm["restored"], warm["tokens"]) == (stored.hit, stored.cold["tokens"])
        stored.check_control(lambda: generate(tokens), "attention")


def test_a_prefill_engine_hands_a_hybrid_request_to_a_decode_engine(model, server, client):
    with (
        engine(model, server, CAIRN | {"kv_role": "kv_producer"}) as prefill,
        engine(model, server, CAIRN | {"kv_role": "kv_consumer"}) as decode,
    ):
        alone = decode(TOKENS)
        assert alone["restored"] == 0
        assert client.status()["objects"] == 0
        answers = []

        def hand_off(tokens):
            answers.append(prefill(tokens, {"do_remote_decode": True}, max_tokens=1))
            return alone

        stored = Stored(hand_off, client)
        handoff = answers[0]["handoff"]
        assert handoff["do_remote_prefill"]
        # With this, vLLM would report the prefill engine's hit in place of the decode engine's.
        handoff.pop("remote_prefill_cached_tokens", None)
        assert decode(TOKENS, handoff) == stored.warm
        stored.check_control(lambda: decode(TOKENS, handoff), "recurrent")


def code_on(page, language):
    section = (ROOT / "docs" / page).read_text().partition("## A first hit after a restart")[2]
    return re.search(f"```{language}\n(.*?)```", section, re.DOTALL)[1]


def run_page(page, model, tmp_path, **variables):
    """Checks that its commands hit after a restart. Returns the hits, the log and the metrics."""
    commands = code_on(page, "sh")
    programs = [str(BUILD / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]]
    variables |= {"MODEL": str(model), "PATH": os.pathsep.join(programs)}
    with (
        (tmp_path / "output").open("w") as output,
        process_group(["bash", "-ec", commands], variables, cwd=tmp_path, stdout=output) as shell,
    ):
        status = shell.wait(PATIENCE_S)
    log, printed = (tmp_path / "vllm.log").read_text(), (tmp_path / "output").read_text()
    assert status == 0, log
    cold, warm = (json.loads(line) for line in printed.splitlines() if line.startswith("{"))
    # The first run is the control: the same commands, with nothing stored.
    cached = [answer["usage"]["prompt_tokens_details"]["cached_tokens"] for answer in (cold, warm)]
    assert cached[0] == 0
    assert cached[1] > 0.7 * warm["usage"]["prompt_tokens"]
    assert warm["choices"][0]["text"] == cold["choices"][0]["text"]

    def metric(name, labels=""):
        return [float(x) for x in re.findall(rf"vllm:cairn_{name}{{.*{labels}.*}} (.*)", printed)]

    return cached, log, metric


def test_the_tiers_commands_hit_after_a_restart(model, tmp_path):
    configuration = json.loads(code_on("vllm-tier.md", "json"))
    configuration["kv_connector_extra_config"]["cpu_bytes_to_use"] = 48 << 20
    configuration["engine_id"] = uuid.uuid4().hex
    (tmp_path / "tier.json").write_text(json.dumps(configuration))
    # A vLLM plug-in, which gives every process of the engine the double of a GPU's copies.
    plugin = tmp_path / "doubles-1.dist-info"
    plugin.mkdir()
    (plugin / "METADATA").write_text("Name: doubles\nVersion: 1\n")
    entry = "[vllm.general_plugins]\ndoubles = copy_engines:register\n"
    (plugin / "entry_points.txt").write_text(entry)
    paths = os.pathsep.join([os.environ["PYTHONPATH"], str(tmp_path), str(HERE.parent)])
    _, log, metric = run_page("vllm-tier.md", model, tmp_path, PYTHONPATH=paths)
    assert metric("connected") == [1, 1]
    assert metric("lookups_total", '"hit"') == [1]
    assert not list(Path("/dev/shm").glob(f"*{configuration['engine_id']}*"))
    assert "Cairn's data path is mapped" in log


@pytest.mark.parametrize("fixture", ["smollm", "model"])
def test_the_manuals_commands_hit_after_a_restart(fixture, request, tmp_path):
    cached, log, metric = run_page("vllm.md", request.getfixturevalue(fixture), tmp_path)
    assert metric("loaded_tokens_total") == cached
    assert metric("lookups_total", '"hit"') == [0, 1]
    assert metric("connected") == [1, 1]
    assert metric("failures_total") == [0] * 6
    assert [moved > 0 for moved in metric("bytes_total", '"load"')] == [False, True]
    assert "Cairn's data path is mapped" in log
    assert 'kv_load_failure_policy from "fail" to "recompute"' in log
