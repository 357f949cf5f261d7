"""A purge by salt finds what SGLang has stored, if it has shown the back end the salt."""

import contextlib
import json

import cairnkv
import pytest
from engines import answer, run_engine, write_hybrid
from ranks import Rank, Setup, extra_config
from servers import wait_until
from sglang.srt.disaggregation.kv_events import BlockStored
from sglang.srt.managers.mm_cache_proof import MM_PAGE_NAMESPACE, MM_PAGE_PROOF_NAMESPACE

PROMPT = [10 + number % 200 for number in range(321)]  # SGLang asks for no less than 256 tokens


@pytest.mark.parametrize(
    ("fields", "is_tagged"),
    [
        ({"cache_salt": "ann"}, True),
        ({"cache_salt": MM_PAGE_PROOF_NAMESPACE + "ann"}, True),
        ({"cache_salt": MM_PAGE_NAMESPACE + "user:ann"}, True),
        ({"cache_salt": "sglang-mm-v1:0123", "request_cache_salt": "ann"}, True),
        ({"cache_salt": "sglang-mm-v1:0123"}, False),
        (None, False),
    ],
)
def test_a_prompt_is_purged_or_else_reported(server, fields, is_tagged):
    event = fields and BlockStored([1], None, [], 16, None, **fields)
    with contextlib.closing(Rank(Setup(side_pools=("mamba",)), extra_config(server))) as rank:
        assert rank.save(PROMPT[:320], salt="ann", event=event) == 320
        (found,) = rank.storage.store.client.purge_salts(["ann"])
        assert (found["objects"] > 0, found["untagged_prompts"]) == (is_tagged, not is_tagged)
        assert rank.look_up(PROMPT[:320], salt="ann").storage_hit_count == 320 * (not is_tagged)


def test_an_engine_without_events_logs_what_to_add(server, caplog):
    Rank(Setup(), extra_config(server)).close()
    assert caplog.text.count("""--kv-events-config '{"publisher": "null"}'""") == 1


def test_an_engine_that_publishes_events_misses_only_for_the_purged_salt(server, tmp_path):
    salts = ["ann", "bob", None]

    def script(engine):
        client = cairnkv.connect(server.address("unix"))
        for salt in salts:
            answer(engine, PROMPT[:-1], new_tokens=1, cache_salt=salt)
        count = len(salts) * len(PROMPT)  # a page for each token but the last, and a snapshot
        wait_until(lambda: client.status()["objects"] == count, "the prompts are saved", 120)
        wait_until(lambda: engine.flush_cache().success, "the engine's cache is empty", 60)
        (found,) = client.purge_salts(["ann"])
        return found, [answer(engine, PROMPT, cache_salt=salt)[0] for salt in salts]

    events = json.dumps({"publisher": "null"})
    found, hits = run_engine(write_hybrid(tmp_path / "m"), server, script, kv_events_config=events)
    assert (found["objects"], found["untagged_objects"]) == (len(PROMPT), 0)
    assert hits == [0, 320, 320]
