"""Four ranks store a hybrid prompt, and restore every live byte of it, also after kill -9."""

import pytest
from engines import EngineProcess, prompt, spoil_snapshot
from models import BLOCK, IS_LEGACY, WINDOW, dropped_tokens

HIT = 8192
STATE_BYTES, TOKEN_BYTES = 64 * 4 * 2 + 2 * 32 * 64 * 4, 64
MLA = ("recurrent", "recurrent", "recurrent", "mla")
CASES = {
    "no speculation": {},
    "MTP": {"draft": "mtp"},
    "EAGLE with a window": {"draft": "eagle"},
    "DFlash with a window": {"draft": "dflash"},
    "two stages": {"ranks": 2, "stages": 2},
    "two stages and MTP": {"ranks": 2, "stages": 2, "draft": "mtp"},
    "MLA": {"layers": MLA},
}


def live_bytes(case, tokens):
    """What a request of so many tokens reads after the hit, over all ranks."""
    draft, ranks = case.get("draft"), case.get("ranks", 4)
    live = {
        "recurrent": 3 * STATE_BYTES,
        "mla" if "layers" in case else "attention": HIT * TOKEN_BYTES * (1 + (draft == "mtp")),
    }
    if draft in ("eagle", "dflash"):
        computed_again = tokens - HIT if draft == "dflash" and not IS_LEGACY else 0
        live["window"] = (WINDOW - 1 - computed_again) * TOKEN_BYTES
    return {kind: count * ranks for kind, count in live.items()}


def check_restore(engine, tokens, case, stored_from):
    request = engine.run_without(stored_from, tokens)
    assert engine.resumed_at(request) == HIT
    ranks = engine.resumptions(request)
    assert len(ranks) == 4
    first, *others = (rank.right_bytes for rank in ranks)
    assert sum(others, first) == live_bytes(case, len(tokens))
    assert not ranks[0].blocks & stored_from


@pytest.mark.parametrize("name", CASES)
def test_a_hybrid_prefix_is_restored_and_survives_kill_9(name, start_engine, server, client):
    case = CASES[name]
    # No multiple of the block, and shared with other requests, so that chunks end anywhere.
    settings = {"ranks": 4, "arguments": {"max_num_batched_tokens": 1400}, **case}
    tokens = prompt(HIT + 100 + dropped_tokens(case.get("draft")))
    engine = start_engine(EngineProcess, **settings)
    engine.add(prompt(333, seed=1), None, 30)
    request = engine.add(tokens)
    engine.add(prompt(777, seed=2), None, 30)
    engine.drain()
    assert engine.resumed_at(request) == 0
    stored_from = engine.resumptions(request)[0].blocks

    engine.forget()
    check_restore(engine, tokens, case, stored_from)

    (known,) = client.layouts()
    cache = client.open(known["layout"])
    cache.flush()
    engine.close()
    server.crash_and_restart()
    objects = list(cache.keys())
    assert all(info.end_token and info.on_disk and not info.in_ram for info in objects)

    engine = start_engine(EngineProcess, **settings)
    check_restore(engine, tokens, case, stored_from)

    spoil_snapshot(cache, HIT)  # the control: the comparison must notice one wrong byte
    engine.forget()
    ranks = engine.resumptions(engine.run_without((), tokens))
    assert [rank.tokens for rank in ranks] == [HIT] * 4
    assert sorted(len(rank.wrong_layers) for rank in ranks) == [0, 0, 0, 1]


def test_ranks_with_the_same_bytes_share_one_shard(start_engine, client):
    engine = start_engine(ranks=4, layers=MLA)
    engine.run(prompt(HIT + 100))
    groups = engine.layout()["groups"]
    shards = {(group["kind"], group["shards"]) for group in groups}
    assert shards == {("recurrent", 4), ("attention", 1)}
    stored = [i for i in client.open(engine.layout()).keys() if groups[i.group]["shards"] == 1]
    assert sorted(info.end_token for info in stored) == list(range(BLOCK, HIT + 1, BLOCK))
