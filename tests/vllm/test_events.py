"""The KV events that tell routers what an engine can resume from Cairn."""

import queue

import pytest
from adapters import adapter_in, with_adapters, write_adapter
from engines import prompt
from models import BLOCK
from servers import PATIENCE_S
from vllm.config import KVEventsConfig
from vllm.distributed.kv_events import AllBlocksCleared, BlockStored
from vllm.multimodal.inputs import MultiModalFeatureSpec, MultiModalKwargsItem, PlaceholderRange
from vllm.v1.core.encoder_cache_manager import EncoderCacheManager
from vllm.v1.core.sched.interface import PauseState


class RouterDouble:
    """Takes the place of the engine's publisher, and keeps each medium's blocks by their hashes."""

    def __init__(self, engine):
        self.engine, self.blocks = engine, {"GPU": {}, "STORAGE": {}}
        self.extra_keys = []  # of the blocks of Cairn's events
        engine.scheduler.kv_event_publisher.publish = self._apply

    def _apply(self, batch):
        assert len({getattr(event, "medium", "GPU") for event in batch.events}) == 1
        for event in batch.events:
            if isinstance(event, AllBlocksCleared):
                self.blocks = {medium: {} for medium in self.blocks}
            elif not isinstance(event, BlockStored):
                for hash in event.block_hashes:
                    self.blocks[event.medium].pop(hash, None)
            elif event.medium == "STORAGE" or event.block_size == BLOCK:
                if event.medium == "STORAGE":
                    self.extra_keys += event.extra_keys or ()
                parents = [event.parent_block_hash, *event.block_hashes]
                for n, hash in enumerate(event.block_hashes):
                    tokens = event.token_ids[n * BLOCK : (n + 1) * BLOCK]
                    if event.kv_cache_spec_kind in (None, "full_attention"):
                        self.blocks[event.medium][hash] = parents[n], tokens, event.lora_name

    def credit(self, tokens, adapter=None):
        hashes = {repr(block): hash for hash, block in self.blocks["STORAGE"].items()}
        parent, count = None, 0
        while parent := hashes.get(repr((parent, tokens[count : count + BLOCK], adapter))):
            count += BLOCK
        return count

    def expect(self, tokens, count, adapter=None):
        """Like vLLM's own loop, it makes a step only if the scheduler asks for one."""
        self.engine.step_until(
            lambda: self.credit(tokens, adapter) == count, f"{count} tokens are credited"
        )


@pytest.fixture
def start_router(start_engine):
    def start(arguments={}, **fields):  # noqa: B006
        events = KVEventsConfig(enable_kv_cache_events=True, publisher="null")
        return RouterDouble(
            start_engine(arguments=arguments | {"kv_events_config": events}, **fields)
        )

    return start


def delete_last_snapshot(client):
    cache = client.open(client.layouts()[0]["layout"])
    groups = cache.layout["groups"]
    snapshots = [one for one in cache.keys() if groups[one.group]["kind"] == "recurrent"]
    assert cache.delete([max(snapshots, key=lambda one: (one.end_token, one.shard)).key]).ok


@pytest.mark.parametrize(
    "fields", [{"ranks": 2}, {"arguments": {"prefix_match_unit": 64}}], ids=["ranks", "tails"]
)
def test_blocks_are_announced_up_to_the_last_snapshot(start_router, client, fields):
    router, tokens = start_router(**fields), prompt(6 * BLOCK + 1)
    engine = router.engine
    inputs = engine.core.input_queue = queue.Queue()  # as the core has in its own process
    engine.run(tokens[: 2 * BLOCK + 1])
    engine.run(tokens)
    router.expect(tokens, 6 * BLOCK)
    assert router.blocks["STORAGE"].items() <= router.blocks["GPU"].items()

    inputs.queue.clear()
    on_gpu = dict(router.blocks["GPU"])
    delete_last_snapshot(client)
    assert inputs.get(timeout=PATIENCE_S)[0].name == "WAKEUP"
    engine.scheduler.set_pause_state(PauseState.PAUSED_ALL)
    assert not engine.scheduler.has_requests()
    engine.scheduler.set_pause_state(PauseState.UNPAUSED)
    router.expect(tokens, 2 * BLOCK)
    assert router.blocks["GPU"] == on_gpu

    engine.forget()
    engine.step_until(lambda: not router.blocks["GPU"], "the reset is published")
    router.expect(tokens, 2 * BLOCK)

    other = start_router(role="kv_consumer", **fields)
    assert other.engine.run(tokens) == 2 * BLOCK
    other.expect(tokens, 2 * BLOCK)


def test_generated_tokens_are_announced_if_they_are_saved(start_router):
    router, tokens = start_router(options={"save_generated": True}), prompt(2 * BLOCK - 4)
    request = router.engine.scheduler.requests[router.engine.add(tokens, max_tokens=10)]
    router.engine.drain()
    router.expect(list(request.all_token_ids), 2 * BLOCK)


def test_a_salt_that_dynamo_reads_starts_each_of_its_events(start_router):
    router, tokens, salt = start_router(), prompt(4 * BLOCK + 1), "dynamo-cache-salt:pepper"
    for count in (2 * BLOCK, 4 * BLOCK):
        router.engine.run(tokens[: count + 1], cache_salt=salt)
        router.expect(tokens, count)
    assert router.extra_keys == [(salt,), None] * 2


def test_no_prompt_is_credited_with_the_blocks_of_a_salt_an_image_or_other_weights(
    start_router, tmp_path
):
    router = start_router(**with_adapters())
    salted, pictured, adapted, later = (prompt(2 * BLOCK + 1, seed) for seed in range(4))
    image = MultiModalFeatureSpec(
        data=MultiModalKwargsItem.dummy(),
        modality="image",
        identifier="cat",
        mm_position=PlaceholderRange(offset=BLOCK + 10, length=20),
    )
    router.engine.scheduler.max_num_encoder_input_tokens = 2048
    router.engine.scheduler.encoder_cache_manager = EncoderCacheManager(2048)
    router.engine.run(salted, cache_salt="pepper")
    router.engine.run(pictured[: BLOCK + 1])
    router.engine.run(pictured, mm_features=[image])
    write_adapter(tmp_path / "one", b"first")
    router.engine.run(adapted, lora_request=adapter_in(tmp_path / "one"))
    router.expect(adapted, 2 * BLOCK, "one")
    assert [router.credit(one) for one in (salted, pictured, adapted)] == [0, BLOCK, 0]

    write_adapter(tmp_path / "one", b"second")
    router.engine.run(later, lora_request=adapter_in(tmp_path / "one", 2))
    router.expect(later, 2 * BLOCK, "one")
    assert router.credit(adapted, "one") == 0
