"""Cairn as the secondary tier of vLLM's own OffloadingConnector."""

import contextlib
import itertools
from functools import partial
from types import SimpleNamespace

import cairnkv
import models
import pytest
import vllm
from adapters import adapter_in, with_adapters, write_adapter
from clusters import Fleet, list_of
from engines import EngineProcess, prompt, spoil_snapshot
from servers import wait_until
from test_erasure import check_purge_by_salt
from test_explain import check_explanations
from test_generated import ANSWER_HIT, chat
from test_restart import HIT, check_restore

if vllm.__version_tuple__ < (0, 36):
    pytest.skip("the tier needs vLLM 0.36", allow_module_level=True)

from offloading import TierEngine, TierSetup

SHORT, SHORT_HIT = prompt(1100), 1024
PATIENT = {"lookup_timeout": 600, "transfer_timeout": 600}


@pytest.fixture
def start_tier(server, checkpoint):
    with contextlib.ExitStack() as running:

        def start(make=TierEngine, **fields):
            fields["options"] = PATIENT | fields.get("options", {})
            setup = TierSetup(checkpoint, server.address("unix"), **fields)
            running.callback(setup.remove_cpu_tier)
            return running.enter_context(contextlib.closing(make(setup)))

        yield start


def step_until_load(engine):
    """Returns when the tier has been given a load, whose end it has not yet seen."""
    tier = engine.tier
    engine.step_until(lambda: any(one.job.is_promotion for one in tier._transfers), "it loads")


def before_next_load(engine, action):
    def submit_load(job):
        del engine.tier.submit_load
        action()
        engine.tier.submit_load(job)

    engine.tier.submit_load = submit_load


def test_explain_agrees_with_the_tier(start_tier, server, client, log, tmp_path):
    check_explanations(start_tier, server, client, log, tmp_path)


def test_only_a_purged_salt_misses(start_tier, client):
    check_purge_by_salt(start_tier, client)


def test_four_ranks_restore_a_hybrid_after_engine_and_server_were_killed(
    start_tier, server, client
):
    start = partial(start_tier, partial(EngineProcess, make=TierEngine), ranks=4)
    tokens = prompt(HIT + 100)
    engine = start(arguments={"max_num_batched_tokens": 1400})
    engine.add(prompt(333, seed=1), None, 30)  # so that the steps end anywhere
    request = engine.add(tokens)
    engine.drain()
    assert engine.resumed_at(request) == 0
    stored_from = engine.resumptions(request)[0].blocks

    cache = client.open(engine.layout())
    cache.flush()
    engine.close()
    server.crash_and_restart()
    objects = list(cache.keys())
    assert all(info.end_token and info.on_disk and not info.in_ram for info in objects)
    kinds = [group["kind"] for group in cache.layout["groups"]]
    blocks = sorted(info.end_token for info in objects if kinds[info.group] == "attention")
    assert blocks == list(range(models.BLOCK, HIT + 1, models.BLOCK))

    engine = start(
        arguments={"num_gpu_blocks_override": 300}, transfer={"cpu_bytes_to_use": 8 << 20}
    )
    check_restore(engine, tokens, {}, stored_from)
    metrics = engine.metrics()
    assert metrics["lookups_total hit"] == metrics["connected"] == 1
    assert metrics["bytes_total load"] == (len(blocks) + 3) * objects[0].bytes
    assert "bytes_total save" not in metrics
    assert sum(v for name, v in metrics.items() if "tiering_read_time_total" in name) > 0
    wait_until(lambda: not any(info.held for info in cache.keys()), "the hold has ended")

    spoil_snapshot(cache, HIT, where=3 / 4)  # the control: one byte of the last rank's part
    engine.forget()
    ranks = engine.resumptions(engine.run_without((), tokens))
    assert [rank.tokens for rank in ranks] == [HIT] * 4
    assert [len(rank.wrong_layers) for rank in ranks] == [0, 0, 0, 1]


CASES = {
    "a window": ({"layers": ("window", "attention")}, 4700, 4608),
    "larger chunks, packed": (
        {
            "layers": ("attention",),
            "transfer": {"blocks_per_chunk": 2},
            "options": {"pack": True, "locality": "REMOTE"},
        },
        4700,
        4096,
    ),
    "two stages and MTP": ({"stages": 2, "draft": "mtp"}, 1100, 1024),
    "tails": ({"arguments": {"prefix_match_unit": 64}}, 1400, 1344),
}


@pytest.mark.parametrize("name", CASES)
def test_other_caches_are_restored(start_tier, name):
    fields, tokens, hit = CASES[name]
    engine = start_tier(**fields)
    assert engine.run(prompt(tokens)) == 0
    engine.forget()
    assert engine.run(prompt(tokens + 600)) == hit
    engine.forget()  # the longer prompt has now stored whole blocks past the first one's end
    assert engine.run(prompt(tokens)) == hit
    assert {"pack" in group for group in engine.layout()["groups"]} == {"options" in fields}


def test_vllms_option_for_generated_tokens_works(start_tier):
    assert chat(start_tier(transfer={"offload_prompt_only": False})) == ANSWER_HIT


def test_the_encoder_connector_can_run_beside_the_tier(start_tier):
    engine = start_tier(encoder_role="ec_consumer")
    engine.run(SHORT)
    engine.forget()
    assert engine.run(SHORT) == SHORT_HIT


def test_a_request_that_the_tier_has_not_seen_is_computed(start_tier, client):
    engine = start_tier()
    del engine.scheduler.connector.on_new_request
    assert engine.run(SHORT) == client.status()["objects"] == 0


def test_a_hybrid_gets_a_snapshot_where_it_parts_from_a_stored_prompt(start_tier):
    engine = start_tier()
    hits = []
    for seed in (1, 2, 3):
        engine.forget()
        hits.append(engine.run(prompt(1100) + prompt(1500, seed)))
    assert hits == [0, 0, 1024]


def test_an_adapters_weights_decide_and_not_its_name(start_tier, tmp_path, client):
    def from_cairn(tokens, adapter):
        engine.forget()
        return engine.run(tokens, lora_request=adapter)

    style, longer = tmp_path / "style", prompt(2100)
    write_adapter(style, b"first")
    engine = start_tier(**with_adapters())
    assert [from_cairn(SHORT, one) for one in (adapter_in(style), None) * 2] == [0, 0, 1024, 1024]

    # vLLM's own caches mix the two, so nothing more is saved under that name and path.
    from_cairn(SHORT, adapter_in(style))
    stored = client.status()["objects"]
    write_adapter(style, b"second")
    engine.core.add_lora(adapter_in(style, load_inplace=True))
    engine.add(longer, lora_request=adapter_in(style))
    engine.drain()
    assert client.status()["objects"] == stored
    assert from_cairn(longer, adapter_in(style)) == 0

    engine = start_tier(**with_adapters())
    assert [from_cairn(SHORT, adapter_in(style)) for _ in range(2)] == [0, SHORT_HIT]
    engine.forget()
    loading = engine.add(SHORT, lora_request=adapter_in(style))
    step_until_load(engine)
    write_adapter(style, b"third")
    engine.core.add_lora(adapter_in(style, load_inplace=True))
    engine.drain()
    assert engine.resumed_at(loading) == 0


@pytest.mark.parametrize("questions", [1, 3])
def test_a_lookup_that_ends_amid_vllms_questions_still_hits(start_tier, server, questions):
    fields, tokens, hit = CASES["tails"]
    engine = start_tier(**fields)
    engine.run(prompt(tokens))
    engine.forget()
    ask, count = engine.tier.lookup, itertools.count(1)

    def lookup(key, context):
        answer = ask(key, context)
        if next(count) == questions:
            server.thaw()
            engine.tier._lookups[context.req_id].task.wait()
        return answer

    engine.tier.lookup = lookup
    server.freeze()
    assert engine.run(prompt(tokens + 600)) == hit


def test_a_cluster_with_a_secret_is_used(start_tier, tmp_path):
    secret = "the-secret-of-the-engines"
    files = {"auth.ini": f"[secret engines]\nsecret = {secret}\nrole = write\n", "secret": secret}
    for name, text in files.items():
        (tmp_path / name).touch(0o600)
        (tmp_path / name).write_text(text)
    with Fleet() as fleet:
        members = fleet.members(2, f"--auth-file={tmp_path / 'auth.ini'}")
        access = {"server": list_of(members), "secret_file": str(tmp_path / "secret")}
        engine = start_tier(layers=("attention",), options=access)
        prompts = [prompt(600, seed) for seed in range(20)]
        for expected in (0, 512):
            assert {engine.run(tokens) for tokens in prompts} == {expected}
            engine.forget()
        members[0].kill()
        assert {engine.run(tokens) for tokens in prompts} == {0, 512}


def test_a_dead_server_costs_only_hits(start_tier, server, log):
    server.kill()
    engine = start_tier()
    assert "server cannot be used" in log.text
    assert engine.run(SHORT) == 0
    assert engine.metrics()["failures_total lookup"] == 1
    assert engine.metrics()["failures_total save"] > 0

    server.start()
    engine.step_until(lambda: engine.tier._store.lookup([bytes(32)], 0), "it is connected")
    next_turn = prompt(1700)
    assert engine.run(next_turn) == SHORT_HIT  # from vLLM's own cache, whose blocks it then saves
    engine.forget()
    assert engine.run(next_turn) == 1536

    engine.forget()
    before_next_load(engine, server.kill)
    assert engine.run(next_turn) == 0
    assert engine.metrics()["failures_total load"] == 1


def test_no_step_waits_for_a_frozen_server(start_tier, server, monkeypatch):
    engine = start_tier()
    engine.run(SHORT)
    engine.forget()
    real_wait = cairnkv.Transfer.wait

    def wait(transfer, timeout=None):
        has_ended = real_wait(transfer, 0)
        assert has_ended or timeout == 0, "the scheduler would wait for the server"
        return has_ended

    monkeypatch.setattr(cairnkv.Transfer, "wait", wait)
    saving = engine.add(prompt(2000, seed=1), max_tokens=100)
    engine.step_until(lambda: engine.scheduler.running, "it is computed")
    loading = engine.add(SHORT)
    before_next_load(engine, server.freeze)
    step_until_load(engine)
    looking_up, aborted = engine.add(prompt(600, seed=2)), engine.add(prompt(600, seed=3))
    engine.step()
    engine.scheduler.finish_requests(aborted, engine.ABORTED)
    engine.step_until(lambda: engine.has_answered(saving), "the request is answered")
    server.thaw()
    engine.drain()
    assert engine.resumed_at(loading) in (0, SHORT_HIT)
    assert engine.resumed_at(saving) == engine.resumed_at(looking_up) == 0


def test_requests_are_answered_while_the_server_stays_frozen(start_tier, server):
    engine = start_tier(options={"lookup_timeout": 0.2, "transfer_timeout": 0.2})
    engine.run_until_hit(SHORT, SHORT_HIT)
    before_next_load(engine, server.freeze)

    def fails(operation):
        failures = partial(engine.tier._store.counters.total, "failures", operation)
        before = failures()
        engine.forget()
        assert engine.run(SHORT) == 0
        return failures() > before

    wait_until(lambda: fails("load"), "a lookup has been answered in time, and its load has failed")
    assert fails("lookup")
    assert fails("save")
    server.thaw()
    engine.run_until_hit(SHORT, SHORT_HIT)


def test_a_hit_that_is_gone_at_its_load_is_computed(start_tier, client):
    engine = start_tier()
    engine.run(SHORT)
    engine.forget()
    before_next_load(engine, client.open(engine.layout()).purge)
    assert engine.run(SHORT) == 0
    assert engine.metrics()["failures_total load"] == 1


def test_other_weights_are_never_loaded_or_saved(start_tier, checkpoint, client, log):
    engine = start_tier()
    engine.run(SHORT)
    engine.core.sleep(1)
    engine.core.wake_up()
    assert engine.run(SHORT) == SHORT_HIT
    cache = client.open(engine.layout())
    stored = {info.key for info in cache.keys()}

    engine.forget()
    loading = engine.add(SHORT)
    step_until_load(engine)
    engine.core.collective_rpc("reload_weights", args=(b"second",))
    assert "The call reload_weights may change vLLM's weights" in log.text
    engine.drain()
    assert engine.resumed_at(loading) == 0
    engine.forget()
    assert engine.run(prompt(2200)) == 0
    assert {info.key for info in cache.keys()} == stored

    engine.tier._weights.are_in_use = True  # the control: hide the change from the tier
    engine.forget()
    assert engine.resumptions(engine.run_without((), SHORT))[0].wrong_layers

    models.write_checkpoint(checkpoint, weights=b"third")
    reader = start_tier(options={"access_mode": "read"})
    assert reader.run(SHORT) == 0
    assert not list(client.open(reader.layout()).keys())
    assert "It differs in: weights" in log.text


@pytest.mark.parametrize(
    ("call", "keeps"),
    [
        (("sleep", None, (), {"level": 1}), True),
        (("sleep", None, (), {"level": 2}), False),
        (("sleep", None, (2,)), False),
        (("discard", None, (("kv_cache",),)), True),
        (("discard", None, (("kv_cache", "weights"),)), False),
        (("get_supported_tasks",), True),
        (("update_weights",), False),
        (("apply_model",), False),
        (("method_of_an_extension",), False),
        ((lambda worker: None,), False),
    ],
)
def test_only_known_calls_keep_the_weights(call, keeps):
    from cairnkv.vllm._starting_weights import StartingWeights

    executor = SimpleNamespace(collective_rpc=lambda *call: weights.are_in_use)
    weights = StartingWeights(executor)
    assert executor.collective_rpc(*call) == keeps


def test_settings_that_hide_the_weights_are_refused(checkpoint, monkeypatch):
    from cairnkv.vllm._starting_weights import ways_to_change_weights

    config = TierSetup(checkpoint, "unix:unused").config()
    assert not list(ways_to_change_weights(config))
    config.weight_transfer_config = object()
    config.parallel_config.distributed_executor_backend = "uni"
    monkeypatch.setattr(vllm.envs, "VLLM_ENABLE_V1_MULTIPROCESSING", False)
    monkeypatch.setattr(models.PlatformDouble, "is_out_of_tree", lambda self: False)
    cures = [fault.split(": ")[1].split(",")[0] for fault in ways_to_change_weights(config)]
    assert cures == [
        "remove --weight-transfer-config",
        *("use --distributed-executor-backend mp", "remove --worker-cls"),
    ]


MULTI = {"kv_connector": "MultiConnector", "kv_role": "kv_both"}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"siblings": ({"type": "example"},)}, "leave only CairnTier"),
        ({"parent": MULTI}, "use OffloadingConnector alone"),
        ({"arguments": {"weight_transfer_config": {}}}, "remove --weight-transfer-config"),
        ({"arguments": {"nnodes": 2}, "ranks": 2}, "ranks on other machines"),
        ({"options": {"shards": 2}}, "no option 'shards'; it has server, "),
    ],
)
def test_an_engine_does_not_start_with_a_refused_setting(start_tier, fields, message):
    with pytest.raises(ValueError, match=message):
        start_tier(**fields)
