"""The back end under SGLang's own controller and host pools."""

import contextlib
import dataclasses
import itertools
import json
import shlex
from types import SimpleNamespace

import prometheus_client
import pytest
import torch
from cairnkv.sglang import _identity, _weights
from certificates import certificate
from ranks import Rank, Setup, extra_config
from servers import Server, Tool, wait_until

PROMPT = list(range(1000, 1320))
HYBRID = Setup(side_pools=("mamba",))


@pytest.fixture
def start(server):
    with contextlib.ExitStack() as running:

        def start_rank(setup=HYBRID, tp_rank=0, pp_rank=0, /, **options):
            rank = Rank(setup, extra_config(server, **options), tp_rank, pp_rank)
            return running.enter_context(contextlib.closing(rank))

        yield start_rank


def hit(rank, tokens=PROMPT, **where):
    return rank.look_up(tokens, **where).storage_hit_count


SETUPS = {
    "attention": Setup(),
    "pages of one token": Setup(page=1),
    "pages of 64": Setup(page=64, side_pools=("mamba",)),
    "page_first": Setup(layout="page_first", side_pools=("mamba",)),
    "layer_first": Setup(layout="layer_first"),
    "narrow values": Setup("asymmetric"),
    "mla": Setup("mla", tp_size=2),
    "mla layer_first": Setup("mla", layout="layer_first"),
    "mla and mamba": Setup("mla", ("mamba",), tp_size=2),
    "window": Setup(side_pools=("swa",), tp_size=2),
    "window and mamba": Setup(side_pools=("swa", "mamba"), page=1),
    "tp and pp": Setup(side_pools=("mamba",), tp_size=2, pp_size=2),
}


@pytest.mark.parametrize(
    ("name", "pack"),
    [*((name, False) for name in SETUPS), ("attention", True), ("mla and mamba", True)],
)
def test_every_byte_of_every_rank_returns_after_a_restart(server, start, name, pack):
    setup, saved = SETUPS[name], {}
    pages = len(PROMPT) // setup.page
    places = list(itertools.product(range(setup.tp_size), range(setup.pp_size)))
    for seed, (tp_rank, pp_rank) in enumerate(places):
        rank = start(setup, tp_rank, pp_rank, pack=pack)
        rank.fill(seed)
        rank.save(PROMPT)
        saved[tp_rank, pp_rank] = rank.bytes_of(pages)
        if setup.attention == "mla":  # of which only the first rank stores the pages
            saved[tp_rank, pp_rank]["kv"] = saved[0, pp_rank]["kv"]
        groups = rank.storage.store.cache.layout["groups"]
        assert ["pack" in group for group in groups] == [pack] + [False] * len(setup.side_pools)
        assert all(stored.end_token for stored in rank.storage.store.cache.keys())
        rank.close()
    server.stop()
    server.start()

    for place in places:
        rank = start(setup, *place, pack=pack)
        rank.fill(99)
        assert rank.load(rank.look_up([*PROMPT, *range(64)])) == len(PROMPT)
        assert rank.bytes_of(pages) == saved[place]


def test_a_lookup_gives_each_snapshot_that_all_ranks_have(start):
    first, second = (start(dataclasses.replace(HYBRID, tp_size=2), rank) for rank in range(2))
    for begin, end in itertools.pairwise((0, 64, 128, 256, 320)):
        first.save(PROMPT[:end], begin)
    assert hit(first) == 0
    for begin, end in itertools.pairwise((0, 64, 256, 320)):
        second.save(PROMPT[:end], begin)

    for rank in (first, second):
        assert rank.look_up(PROMPT).pool_storage_result.restorable_prefix_pages == [4, 16, 20]
    assert first.look_up(PROMPT, 64).pool_storage_result.restorable_prefix_pages == [12, 16]
    assert hit(first, PROMPT[:304]) == 256


@pytest.mark.parametrize("name", ["attention", "window", "pages of 64"])
def test_a_prompt_whose_start_the_engine_has_loads_the_rest(start, name):
    writer, reader = start(SETUPS[name], 0), start(SETUPS[name], SETUPS[name].tp_size - 1)
    for rank in (writer, reader):
        rank.fill(0)
        rank.save(PROMPT[:128])
        rank.save(PROMPT, 128)
    pages = 192 // reader.setup.page
    reader.fill(1)

    assert reader.load(reader.look_up(PROMPT, 128)) == 192
    assert reader.bytes_of(pages) == writer.bytes_of(pages)


@pytest.mark.parametrize(
    ("side_pools", "resumable"),
    [((), range(1, 15)), (("mamba",), [8, 12, 14]), (("swa",), [8, 12, 13, 14])],
)
def test_a_start_that_only_the_engine_has_does_not_hide_the_rest(start, side_pools, resumable):
    rank = start(Setup(side_pools=side_pools))
    rank.fill(0)
    for begin, end in ((64, 192), (192, 256), (256, 288), (304, 320)):
        rank.save(PROMPT[:end], begin)

    assert hit(rank) == 0
    found = rank.look_up(PROMPT, 64)
    assert found.pool_storage_result.restorable_prefix_pages in (None, list(resumable))
    assert rank.load(found) == 16 * max(resumable)


def test_cairnctl_explains_a_miss(server, start):
    first, second = (start(dataclasses.replace(HYBRID, tp_size=2), rank) for rank in range(2))
    first.save(PROMPT)
    second.save(PROMPT[:64])
    assert hit(first) == 0
    cairnctl = Tool("cairnctl", server.address("unix"))
    miss = cairnctl.json("misses")["recent"][0]
    assert "snapshot at token 64 is missing shard 0" in miss["reason"]

    _, _, hashes = first.split(PROMPT)
    layout = first.storage.store.cache.name
    explained = cairnctl.text(
        "explain", "--layout", layout, "--chain", "-", stdin=" ".join(hashes).encode()
    )
    assert "a hit of 0 of 320 tokens" in explained
    assert "snapshot at token 64 is missing shard 0" in " ".join(explained.split())


def test_a_full_server_keeps_whole_prefixes_and_the_one_in_use(start):
    with contextlib.closing(Server(ram="2MiB")) as small:
        rank = start(server=small.start().address("unix"))
        prompts = [[first, *PROMPT[1:]] for first in range(80)]
        for prompt in prompts:
            assert rank.save(prompt) == 320
            assert rank.load(rank.look_up(prompts[0])) == 320
        kept = sum(hit(rank, prompt) == 320 for prompt in prompts)
        objects = len(list(rank.storage.store.cache.keys()))
    assert 10 < kept < len(prompts)
    assert objects < 21 * (kept + 1)  # 20 pages and a state each, and one that is being evicted


def test_a_secret_and_tls_reach_the_engines_own_tenant(start, tmp_path, caplog):
    secrets = {name: name * 8 for name in ("red", "blue", "unknown")}
    for name, secret in secrets.items():
        (tmp_path / name).write_text(secret)
    sections = (
        f"[secret {name}]\nsecret = {secrets[name]}\nrole = write\ntenant = {name}\n"
        for name in ("red", "blue")
    )
    (tmp_path / "auth.ini").write_text("".join(sections))
    with contextlib.closing(Server(f"--auth-file={tmp_path / 'auth.ini'}")) as guarded:
        options = {"server": guarded.start().address("tls"), "tls_ca_file": certificate()[0]}
        ranks = [start(**options, secret_file=str(tmp_path / name)) for name in secrets]
        assert ranks[0].save(PROMPT) == 320
        assert [hit(rank) for rank in ranks] == [320, 0, 0]
    assert "the secret is wrong" in caplog.text
    assert not any(secret in caplog.text for secret in secrets.values())


def test_salts_share_nothing(start):
    rank = start()
    rank.save(PROMPT, salt="one")
    assert [hit(rank, salt=salt) for salt in ("one", "two", None)] == [320, 0, 0]


@pytest.mark.parametrize(
    "change",
    [
        {"dtype": torch.float16},
        {"layout": "page_first"},
        {"state_shape": (8, 2, 8)},
        {"model": {"rms_norm_eps": 0.5}},
        {"arguments": {"linear_attn_backend": "flashinfer"}},
        {"arguments": {"speculative_algorithm": "EAGLE"}},
        {"arguments": {"forward_hooks": [{"hook_factory": "steering:make"}]}},
        {"arguments": {"kt_max_deferred_experts_per_token": 2}},
        {"arguments": {"experts_shared_outer_loras": True}},
        {"arguments": {"mm_process_config": {"image": {"max_pixels": 64}}}},
    ],
    ids=str,
)
def test_an_engine_that_computes_other_bytes_of_the_same_size_misses(start, change):
    start().save(PROMPT)
    assert hit(start(dataclasses.replace(HYBRID, **change))) == 0
    assert hit(start(dataclasses.replace(HYBRID, model={"name_or_path": "/elsewhere"}))) == 320


def test_other_weights_and_other_stages_miss(start):
    setup = dataclasses.replace(HYBRID, pp_size=2)
    start(setup).save(PROMPT)
    assert hit(start(setup, weights_id="second")) == 0
    assert hit(start(dataclasses.replace(setup, layers=1), 0, 1)) == 0  # with pools of equal size
    assert hit(start(setup)) == 320


def test_formats_of_eight_bits_share_nothing(start):
    start(Setup(dtype=torch.float8_e4m3fn)).save(PROMPT)
    assert hit(start(Setup(dtype=torch.float8_e5m2))) == 0
    assert hit(start(Setup(dtype=torch.float8_e4m3fn))) == 320


def test_an_adapter_with_new_weights_at_the_same_path_misses(start, tmp_path):
    adapter = SimpleNamespace(lora_name="style", lora_path=str(tmp_path))
    setup = Setup(arguments={"lora_paths": [adapter]})
    with pytest.raises(ValueError, match="cannot read the LoRA adapter 'style'"):
        start(setup)
    (tmp_path / "adapter_model.safetensors").write_text("one")
    start(setup).save(PROMPT)
    assert hit(start(setup)) == 320
    (tmp_path / "adapter_model.safetensors").write_text("two")
    late = Setup(arguments={"lora_paths": [adapter], "hicache_storage_backend": None})
    assert hit(start(late)) == 320  # attached again to the engine that has loaded "one"

    _identity._digest_of_adapter.cache_clear()  # as in a new process
    with pytest.raises(ValueError, match="which weights the LoRA adapter 'style' had"):
        start(late)
    assert hit(start(setup)) == 0


@pytest.mark.parametrize(
    "left_out", ["hicache_storage_pass_prefix_keys", "interface_v1", "weights_id"]
)
def test_a_refusal_prints_a_configuration_that_works(server, start, left_out):
    with pytest.raises(ValueError, match=f'"{left_out}"') as refusal:
        start(**{left_out: None})
    printed = json.loads(shlex.split(str(refusal.value).split("extra-config ")[1])[0])
    assert printed["server"] == server.address("unix")
    with contextlib.closing(Rank(HYBRID, printed)) as rank:
        assert rank.save(PROMPT) == hit(rank) == 320


@pytest.mark.parametrize(
    ("setup", "options", "message"),
    [
        (HYBRID, {"sever": "unix:x"}, "no option 'sever'"),
        (HYBRID, {"secret": "hush"}, "secret_file"),
        (Setup(arguments={"hicache_host_memory_mode": "buffer_only"}), {}, "mode cache"),
        (Setup(arguments={"load_format": "dummy"}), {}, "random weights"),
        (Setup(arguments={"enable_memory_saver": True}), {}, "--enable-weights-cpu-backup"),
        (Setup(arguments={"checkpoint_engine_wait_weights_before_ready": True}), {}, "once the"),
        (Setup(side_pools=("indexer",)), {}, "pool 'indexer'"),
    ],
)
def test_what_cairn_cannot_serve_is_refused_with_its_cause(start, setup, options, message):
    with pytest.raises(ValueError, match=message) as refusal:
        start(setup, **options)
    assert "hush" not in str(refusal.value)


def test_a_pool_that_comes_after_the_start_is_refused(start):
    rank = start()
    with pytest.raises(ValueError, match="pool 'draft'"):
        rank.storage.register_mem_host_pool_v2(rank.hosts["kv"], "draft")


def test_a_late_attach_without_chains_stores_nothing_and_prints_the_cure(start, caplog):
    start()
    late = Setup(arguments={"hicache_storage_backend": None})
    rank = start(late, hicache_storage_pass_prefix_keys=None)
    assert rank.save(PROMPT, 64) == rank.save(PROMPT) == 0
    assert not list(rank.storage.store.cache.keys())
    assert caplog.text.count('"hicache_storage_pass_prefix_keys": true') == 1


def test_weights_that_another_plug_in_hides_from_cairn_are_refused(start):
    start()
    with pytest.raises(ValueError, match="cannot watch the weights"):
        _weights.WeightsGuard().attach(None, "first", is_launch=True)


def test_a_first_attach_to_a_running_engine_needs_a_flush(monkeypatch):
    guard = _weights.WeightsGuard()
    monkeypatch.setattr(guard, "_add_hooks", lambda: None)  # a process can add them only once
    for _ in range(2):
        with pytest.raises(ValueError, match="/flush_cache"):
            guard.attach(None, "first", is_launch=False)
    guard._on_flush()
    guard.attach(None, "first", is_launch=False)


def test_clearing_the_back_end_deletes_nothing(start):
    rank = start()
    rank.save(PROMPT)
    assert rank.controller.clear_storage_backend()
    assert hit(rank) == 320


@pytest.mark.parametrize(("fail", "mend"), [("kill", "start"), ("freeze", "thaw")])
def test_a_dead_or_frozen_server_costs_only_misses(server, start, caplog, fail, mend):
    rank = start(lookup_timeout=0.5, transfer_timeout=0.5)
    wait_until(lambda: rank.save(PROMPT) and hit(rank), "the prompt is stored")
    found = rank.look_up(PROMPT)
    getattr(server, fail)()

    assert (rank.load(found), hit(rank), rank.save(PROMPT[::-1])) == (0, 0, 0)
    latecomer = start(lookup_timeout=0.5, transfer_timeout=0.5)
    assert hit(latecomer) == 0
    assert not any(record.exc_info for record in caplog.records)

    getattr(server, mend)()
    wait_until(lambda: rank.save(PROMPT) and hit(latecomer), "both use the server again")


def test_a_state_that_goes_after_the_lookup_fails_the_load(start):
    rank = start()
    rank.save(PROMPT)
    found, cache = rank.look_up(PROMPT), rank.storage.store.cache
    assert cache.delete([one.key for one in cache.keys() if one.group == 1]).ok
    assert rank.load(found) == 0


def test_a_cluster_serves_a_hybrid(server, start):
    with contextlib.closing(Server()) as other:
        cluster = f"{server.address('tcp')},{other.start().address('tcp')}"
        writer, reader = start(server=cluster), start(server=cluster)
        writer.fill(0)
        for first in range(8):
            writer.save([first, *PROMPT[1:]])
            assert reader.load(reader.look_up([first, *PROMPT[1:]])) == 320
        assert reader.bytes_of(20) == writer.bytes_of(20)


def test_the_metrics_count_lookups_and_bytes(start):
    def read():
        value = prometheus_client.REGISTRY.get_sample_value
        return [
            value("sglang:cairn_lookups_total", {"result": "hit"}) or 0,
            value("sglang:cairn_bytes_total", {"operation": "load"}) or 0,
        ]

    rank, (hits, loaded) = start(), read()
    rank.save(PROMPT)
    rank.load(rank.look_up(PROMPT))
    moved = sum(len(page) for pages in rank.bytes_of(20).values() for page in pages)
    assert read() == [hits + 1, loaded + moved]
