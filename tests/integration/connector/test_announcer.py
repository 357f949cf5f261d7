"""What an engine announces to routers, against real servers."""

import contextlib
import logging
import marshal
import random
import threading

import pytest
from cairnkv.connector import Announcer, AnnouncerOptions, Layout, Store
from cairnkv.connector._known_prefixes import Branch, KnownPrefixes
from prompts import ATTENTION, BLOCK, RECURRENT, Turn, counter, hybrid
from servers import PATIENCE_S, wait_until

LAYOUT = Layout(hybrid(shards=2))


def describer(chain, step=1, padding=0):
    """A block's record is its parent's hash and its own."""
    ends = [None, *chain[step - 1 :: step]]
    return lambda block: marshal.dumps((ends[block], ends[block + 1], bytes(padding)))


def encode(change):
    """Like an engine's, it fails on a record that `describer` has not made."""
    return [change._replace(records=[marshal.dumps(marshal.loads(one)) for one in change.records])]


class RouterDouble:
    """Keeps the announced blocks, and fails on an event that is out of order or repeated."""

    def __init__(self):
        self.parents, self.withdrawn = {}, 0

    def apply(self, change):
        blocks = [marshal.loads(record)[:2] for record in change.records]
        for parent, hash in blocks if change.is_stored else ():
            assert hash not in self.parents
            assert parent is None or parent in self.parents
            self.parents[hash] = parent
        for _, hash in () if change.is_stored else reversed(blocks):
            assert hash not in self.parents.values(), "a block goes before its children"
            del self.parents[hash]
            self.withdrawn += 1


class EngineDouble:
    def __init__(self, server, **options):
        options = AnnouncerOptions(server.address("unix"), lookup_timeout=PATIENCE_S, **options)
        self.store, self.router, self.wakes = Store(options), RouterDouble(), []
        self.store.start_with(LAYOUT)
        self.cache = self.store.cache
        self.announcer = Announcer(
            self.store, options, BLOCK, encode, on_events=lambda: self.wakes.append(1)
        )

    def close(self):
        self.announcer.close()
        self.store.close()

    def serve(self, *parts, padding=0, label=None):
        prompt = Turn(self.cache, *parts)
        prompt.serve()
        self.announcer.note(prompt.chain, describer(prompt.chain, padding=padding), label=label)
        return prompt

    def expect(self, *prefixes):
        """Waits until the router has exactly the blocks of these (prompt, blocks)."""
        wanted = {hash for prompt, blocks in prefixes for hash in prompt.chain[:blocks]}

        def is_so():
            for change in self.announcer.take():
                self.router.apply(change)
            return self.router.parents.keys() == wanted

        wait_until(is_so, f"the router has {[blocks for _, blocks in prefixes]} blocks")


@pytest.fixture
def start_engine(start_server, monkeypatch):
    monkeypatch.setattr("cairnkv.connector._announcer._TIMEOUT_S", PATIENCE_S)
    with contextlib.ExitStack() as engines:
        yield lambda *given, **options: engines.enter_context(
            contextlib.closing(EngineDouble(*given, **options))
        )


def test_blocks_are_announced_up_to_the_last_whole_snapshot(start_server, start_engine):
    engine = start_engine(start_server())
    prompt = Turn(engine.cache, ("system", 3), ("question", 5))
    last_shard = (RECURRENT, 1, 8 * BLOCK)
    prompt.store([one for one in prompt.after(0) if one != last_shard])
    engine.announcer.note(prompt.chain, describer(prompt.chain), may_grow=True)
    engine.expect((prompt, 3))
    assert wait_until(lambda: engine.wakes, "the engine is woken") == [1]

    prompt.store([last_shard])  # by another rank, which tells the announcer nothing
    engine.expect((prompt, 8))
    assert counter(engine.cache, "lookups") == 0
    fork = engine.serve(("system", 3), ("other", 2))
    engine.expect((prompt, 8), (fork, 5))

    engine.cache.delete([prompt.key(last_shard)])
    engine.expect((fork, 5))
    prompt.store([last_shard])
    engine.announcer.note_save(prompt.chain)
    engine.expect((prompt, 8), (fork, 5))

    engine.announcer.announce_again()
    before = engine.router.withdrawn
    engine.expect()
    engine.expect((prompt, 8), (fork, 5))
    assert engine.router.withdrawn == before + 10

    engine.cache.delete([prompt.key((ATTENTION, 0, BLOCK))])
    engine.expect()


def test_what_survives_an_outage_is_announced_again(start_server, start_engine, caplog):
    caplog.set_level(logging.INFO)
    server = start_server(disk="64MiB")
    engine = start_engine(server)
    kept, deleted = engine.serve(("kept", 4)), engine.serve(("deleted", 2))
    engine.expect((kept, 4), (deleted, 2))
    engine.cache.flush()
    server.kill()
    engine.expect()
    server.start()
    engine.expect((kept, 4), (deleted, 2))
    assert caplog.text.count("announces nothing") == caplog.text.count("to routers again") == 1

    engine.store.use(LAYOUT.with_identity(weights="new"))
    engine.expect()
    engine.store.use(LAYOUT)
    engine.expect((kept, 4), (deleted, 2))
    engine.cache.purge()
    engine.expect()


def test_the_oldest_prompts_are_withdrawn_when_memory_runs_out(start_server, start_engine):
    engine = start_engine(start_server(), kv_events_mib=1)
    prompts = [engine.serve((name, 4), padding=100_000) for name in "ab"]
    engine.expect(*((prompt, 4) for prompt in prompts))
    engine.serve(("a", 4))
    engine.expect((prompts[0], 4), (engine.serve(("c", 4), padding=100_000), 4))


def test_an_outage_does_not_change_which_prompts_are_the_oldest(start_server, start_engine):
    server = start_server(disk="64MiB")
    engine = start_engine(server, kv_events_mib=1)
    prompts = [(engine.serve((name, 4), padding=100_000), 4) for name in "ab"]
    engine.expect(*prompts)
    engine.cache.flush()
    server.kill()
    engine.expect()
    server.start()
    engine.expect(*prompts)
    engine.expect(prompts[1], (engine.serve(("c", 4), padding=100_000), 4))


def test_a_fault_in_one_prompt_is_logged_and_spares_the_others(start_server, start_engine, caplog):
    engine = start_engine(start_server())
    good = engine.serve(("good", 2))
    engine.expect((good, 2))
    broken, unencodable = Turn(engine.cache, ("a", 2), ("b", 2)), Turn(engine.cache, ("c", 2))
    broken.serve()
    unencodable.serve()
    engine.announcer.note(broken.chain, describer(broken.chain[:3]))  # IndexError at the last block
    engine.announcer.note(unencodable.chain, lambda _: b"?")
    engine.announcer.note([[]], describer([]))
    engine.expect((good, 2), (broken, 2))
    engine.cache.purge()
    engine.expect()
    assert [one.exc_info[0] for one in caplog.records if one.exc_info] == [IndexError]


def test_a_flood_of_prompts_loses_no_withdrawal(start_server, start_engine):
    engine = start_engine(start_server())
    old = engine.serve(("old", 2), label="old")
    engine.expect((old, 2))
    is_stuck, may_go_on = threading.Event(), threading.Event()

    def describe_slowly(_):
        is_stuck.set()
        may_go_on.wait(PATIENCE_S)

    engine.announcer.note([b"slow"], describe_slowly)
    assert is_stuck.wait(PATIENCE_S)
    for number in range(10_000):
        engine.announcer.note_save(old.chain)
        if number == 5000:
            engine.announcer.forget("old")
    may_go_on.set()
    engine.expect()


def test_prompts_can_be_withdrawn_by_their_label(start_server, start_engine):
    engine = start_engine(start_server())
    old = [engine.serve(("old", 2), (name, 1), label="old") for name in "ab"]
    new = engine.serve(("new", 2), label="new")
    engine.expect((old[0], 3), (old[1], 3), (new, 2))
    engine.announcer.forget("old")
    engine.expect((new, 2))


def test_nothing_is_announced_behind_a_block_whose_tokens_are_unknown(start_server, start_engine):
    engine = start_engine(start_server())
    prompt = Turn(engine.cache, ("a", 2), ("b", 2), ("c", 2))
    prompt.serve()
    describe = describer(prompt.chain)
    engine.announcer.note(prompt.chain, lambda block: None if block == 3 else describe(block))
    engine.expect((prompt, 2))
    engine.announcer.note(prompt.chain[:4], describe)
    engine.expect((prompt, 6))


@pytest.mark.parametrize("seed", range(12))
def test_the_router_ends_up_with_exactly_the_blocks_that_some_hit_covers(seed):
    rng, step, bytes_max = random.Random(seed), 1 + seed % 3, 30_000
    known, router, chains = KnownPrefixes(step, bytes_max), RouterDouble(), [[]]
    for _ in range(400):
        action = rng.random()
        if action < 0.3:
            chain = rng.choice(chains)[: rng.randrange(30)]
            chains.append(chain := chain + [rng.randbytes(8) for _ in range(rng.randrange(8))])
            known.add(chain, describer(chain, step), rng.choice("abcd"))
            assert known.bytes == sum(branch.bytes for branch in known.branches) <= bytes_max
        elif action < 0.7 and known.branches:
            branch = rng.choice(list(known.branches))
            known.set_hit(branch, rng.choice([0, branch.end, rng.randint(0, branch.end)]))
        elif action < 0.72:
            known.announce_again()
        elif action < 0.73:
            known.forget("a")
            assert all(branch.label != "a" for branch in known.branches)
        elif action < 0.9:
            for change in known.take_changes(5):
                router.apply(change)
        else:
            while known.has_changes:
                for change in known.take_changes(5):
                    router.apply(change)
            wanted = {}
            for branch in known.branches:
                blocks = branch.chain()[step - 1 : branch.hit : step]
                wanted |= zip(blocks, [None, *blocks], strict=False)
            assert router.parents == wanted
            if known.branches:
                chain = rng.choice(list(known.branches)).chain()
                position = rng.randint(1, len(chain))
                hash = chain[position - 1]
                behind = {branch for branch in known.branches if hash in branch.chain()}
                assert known.behind([(hash, position)]) == behind


def test_the_work_of_announcing_and_withdrawing_grows_no_faster_than_the_prompts(monkeypatch):
    visits, needed = [], Branch.needed.fget
    monkeypatch.setattr(Branch, "needed", property(lambda one: visits.append(1) or needed(one)))

    def count_visits(prompts):
        known, announced = KnownPrefixes(1, 1 << 30), 0
        for number in range(prompts):
            chain = [b"system", b"%d" % number]
            (branch,) = known.add(chain, describer(chain))
            known.set_hit(branch, 2)
        visits.clear()
        for _ in range(2):
            while known.has_changes:
                announced += sum(len(one.records) for one in known.take_changes(5) if one.is_stored)
            known.announce_again()
        assert announced == 2 * (prompts + 1)
        return len(visits)

    assert count_visits(500) < 11 * count_visits(50)
