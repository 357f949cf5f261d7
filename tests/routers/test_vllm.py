"""Two vLLM engines, each with a server of its own, publish to Dynamo's indexer and vllm-router.

The engines are vLLM's real core, scheduler and ZeroMQ publisher, with a hybrid model whose workers
are test doubles. The servers are too small for all the prompts, and the engines' caches far too.
"""

import contextlib
import copy
import random

import cairnkv
import pytest
from adapters import adapter_in, with_adapters, write_adapter
from clusters import free_port
from engines import Engine, prompt
from models import BLOCK, Setup
from routers import Dynamo, VllmRouter
from servers import Server, wait_until
from vllm import SamplingParams
from vllm.config import KVEventsConfig
from vllm.v1.request import Request

CONVERSATIONS = 100


class Fleet(contextlib.ExitStack):
    def start(self, checkpoint, folder, has_own_endpoint, disk=None, **fields):
        """Dynamo always reads the engines' endpoints, and vllm-router may read the connectors'."""
        ports = [free_port(), free_port()]
        router_ports = [free_port(), free_port()] if has_own_endpoint else ports
        self.servers, self.engines = [], []
        for port, router_port in zip(ports, router_ports, strict=True):
            self.servers.append(self._own(Server(ram="16MiB", disk=disk)).start())
            events = KVEventsConfig(enable_kv_cache_events=True, endpoint=f"tcp://*:{port}")
            setup = Setup(checkpoint, self.servers[-1].address("unix"), **copy.deepcopy(fields))
            setup.arguments.update(
                num_gpu_blocks_override=40, max_model_len=8192, kv_events_config=events
            )
            if has_own_endpoint:
                setup.options["kv_events_endpoint"] = f"tcp://*:{router_port}"
            self.engines.append(self._own(Engine(setup)))
        clients = [self._own(cairnkv.connect(one.address("unix"))) for one in self.servers]
        self.caches = [client.open(client.layouts()[0]["layout"]) for client in clients]
        self.dynamo, self.router = (
            self._own(make(folder, [f"tcp://127.0.0.1:{port}" for port in its_ports], BLOCK))
            for make, its_ports in ((Dynamo, ports), (VllmRouter, router_ports))
        )
        self.dynamo.await_ready()
        self.router.await_ready()
        self._seed, self._probes = 1_000_000, ([], [])
        for number in range(2):  # ZeroMQ drops what is published before a subscriber has joined
            wait_until(lambda number=number: self._is_heard(number), "the routers have subscribed")
        return self

    def _own(self, thing):
        return self.enter_context(contextlib.closing(thing))

    def _is_heard(self, number):
        self._probes[number].append(self.run_new(number))
        return any(
            self.dynamo.credit(tokens, "gpu")[number] and self.router.credits(tokens)
            for tokens in self._probes[number][-20:]
        )

    def run_new(self, number, **fields):
        self._seed += 1
        self.engines[number].run(tokens := prompt(BLOCK + 1, self._seed), **fields)
        return tokens

    def empty_first_gpu(self):
        """With other prompts. A reset would also make the routers forget Cairn's blocks."""
        for _ in range(12):
            self.run_new(0, cache_salt="other")

    def chain(self, tokens, **fields):
        fields["block_hasher"] = self.engines[0].core.request_block_hasher
        return Request("any", tokens, SamplingParams(), None, **fields).block_hashes

    def resumable(self, tokens):
        return [cache.lookup(self.chain(tokens), counted=False).tokens for cache in self.caches]

    def run_until(self, condition, what):
        def holds():
            for engine in self.engines:
                engine.step()
            return condition()

        wait_until(holds, what)

    def expect(self, tokens, credit, **identity):
        self.run_until(lambda: self.dynamo.credit(tokens, **identity) == credit, f"it is {credit}")

    def count_gone(self, prompts):
        return sum(not any(self.resumable(tokens)) for tokens in prompts)

    def expect_truth(self, prompts):
        """Dynamo's figure for Cairn's tier includes what the engine's own cache has."""
        for tokens in prompts:
            resumable = self.resumable(tokens)
            self.expect(tokens, list(map(max, resumable, self.dynamo.credit(tokens, "gpu"))))
            self.expect_router(tokens, any(resumable))

    def expect_router(self, tokens, credits):
        self.run_until(lambda: self.router.credits(tokens) == credits, f"its credit is {credits}")


@pytest.fixture
def start_fleet(checkpoint, tmp_path):
    with Fleet() as fleet:
        yield lambda **fields: fleet.start(checkpoint, tmp_path, **fields)


@pytest.mark.parametrize("kv_events", [True, False], ids=["events", "control"])
def test_returning_prompts_reach_the_engine_whose_server_can_resume_them(start_fleet, kv_events):
    fleet = start_fleet(has_own_endpoint=kv_events, ranks=2, options={"kv_events": kv_events})
    rng = random.Random(0)
    blocks = {seed: rng.randint(2, 4) for seed in range(CONVERSATIONS)}
    for seed, count in blocks.items():  # as load would spread them; idle engines tie in a router
        rng.choice(fleet.engines).run(prompt(count * BLOCK + 1, seed))

    returning, reached = 0, {"vllm-router": 0, "Dynamo": 0}
    for seed in rng.choices(range(CONVERSATIONS), k=CONVERSATIONS):
        blocks[seed] = min(blocks[seed] + 1, 7)
        tokens = prompt(blocks[seed] * BLOCK + 1, seed)
        resumable, credit = fleet.resumable(tokens), fleet.dynamo.credit(tokens)
        choices = {
            "vllm-router": fleet.router.route(tokens),
            "Dynamo": max(rng.sample(range(2), 2), key=credit.__getitem__),
        }
        if resumable[0] != resumable[1]:
            returning += 1
            for name, number in choices.items():
                reached[name] += resumable[number] == max(resumable)
        number = choices["vllm-router"] if any(resumable) else rng.randrange(2)
        assert fleet.engines[number].run(tokens) >= resumable[number]
    print(f"Of {returning} prompts that one server could resume, these reached it: {reached}")
    assert returning >= CONVERSATIONS / 3
    if not kv_events:
        assert max(reached.values()) < 0.8 * returning
        return
    assert min(reached.values()) >= 0.95 * returning

    prompts = [prompt(count * BLOCK + 1, seed) for seed, count in blocks.items()]
    evicted = fleet.count_gone(prompts)
    # Every other prompt loses one rank's part of its snapshots, and keeps its attention blocks.
    for cache in fleet.caches:
        hashes = {hash for tokens in prompts[::2] for hash in fleet.chain(tokens)}
        kinds = [group["kind"] for group in cache.layout["groups"]]
        infos = [one for one in cache.keys() if one.hash in hashes and one.shard == 1]
        assert cache.delete([one.key for one in infos if kinds[one.group] == "recurrent"]).ok
    gone = fleet.count_gone(prompts)
    assert 0 < evicted < gone < len(prompts)
    fleet.expect_truth(prompts)
    print(f"{gone} prompts have no snapshot ({evicted} by eviction), and Cairn's credit for none")


def test_credit_follows_the_server_and_stays_apart_from_the_gpu(start_fleet, tmp_path):
    """Both routers read the engines' endpoints. vllm-router takes the first group for attention."""
    layers = ("attention", "recurrent", "recurrent", "recurrent")
    fleet = start_fleet(has_own_endpoint=False, disk="256MiB", layers=layers, **with_adapters())
    engine, server, cache = fleet.engines[0], fleet.servers[0], fleet.caches[0]
    plain, salted, adapted = (prompt(3 * BLOCK + 1, seed) for seed in range(3))
    whole = [3 * BLOCK, 0]
    engine.run(salted, cache_salt="pepper")
    write_adapter(tmp_path / "one", b"first")
    engine.run(adapted, lora_request=adapter_in(tmp_path / "one"))
    engine.run(plain)
    fleet.empty_first_gpu()
    fleet.expect(plain, whole)
    fleet.expect(adapted, whole, lora_name="one")
    assert fleet.dynamo.credit(plain, "gpu") == [0, 0]
    assert [fleet.router.credits(one) for one in (plain, salted, adapted)] == [True, False, False]
    assert fleet.dynamo.credit(salted) == fleet.dynamo.credit(adapted) == [0, 0]

    assert engine.run(plain) == 3 * BLOCK
    fleet.expect(plain, whole, tier="gpu")
    cache.flush()
    server.kill()
    fleet.expect(adapted, [0, 0], lora_name="one")
    assert fleet.dynamo.credit(plain, "gpu") == whole
    assert fleet.router.credits(plain)
    server.start()
    fleet.expect(adapted, whole, lora_name="one")

    engine.forget()
    fleet.expect(plain, [0, 0], tier="gpu")
    fleet.expect(plain, whole)
    fleet.expect_router(plain, True)
    cache.purge()
    fleet.expect(plain, [0, 0])
    fleet.expect_router(plain, False)


def test_dynamo_credits_a_salted_prompt_only_to_its_salt(start_fleet):
    fleet = start_fleet(has_own_endpoint=True)
    engine, cache, tokens = fleet.engines[0], fleet.caches[0], prompt(4 * BLOCK + 1)
    salts = {name: f"dynamo-cache-salt:{name}" for name in "ab"}  # as Dynamo gives them to vLLM
    for name, salt in salts.items():
        engine.run(tokens[: 2 * BLOCK + 1], cache_salt=salt)
        fleet.expect(tokens, [2 * BLOCK, 0], cache_salt=name)
        engine.run(tokens, cache_salt=salt)
    fleet.empty_first_gpu()
    for name in salts:
        fleet.expect(tokens, [4 * BLOCK, 0], cache_salt=name)
        assert fleet.dynamo.credit(tokens, "gpu", cache_salt=name) == [0, 0]
    assert fleet.dynamo.credit(tokens) == fleet.dynamo.credit(tokens, cache_salt="c") == [0, 0]

    hashes = fleet.chain(tokens, cache_salt=salts["a"])
    assert cache.delete([one.key for one in cache.keys() if one.hash in hashes]).ok
    fleet.expect(tokens, [0, 0], cache_salt="a")
    assert fleet.dynamo.credit(tokens, cache_salt="b") == [4 * BLOCK, 0]
