"""KV events from a whole engine whose core has its own process, and so sleeps while it is idle."""

import contextlib
import json
import subprocess
import sys

import msgspec
import zmq
from servers import wait_until
from test_engine import CAIRN, HERE, TOKENS, process_group


def test_an_idle_engine_announces_and_withdraws(server, client, tmp_path):
    subprocess.run([sys.executable, HERE / "checkpoint.py", tmp_path], check=True)
    endpoint, blocks = f"ipc://{server.scratch}/events", {}
    connector = CAIRN | {"kv_connector_extra_config": {"kv_events_endpoint": endpoint}}
    arguments = json.dumps({"kv_transfer_config": connector})
    command = [sys.executable, HERE / "generate.py", tmp_path, arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}

    def announced():
        while subscriber.poll(0):
            for event in msgspec.msgpack.decode(subscriber.recv_multipart()[-1])[1]:
                size = event.get("block_size")
                for n, hash in enumerate(event["block_hashes"]):
                    if event["type"] == "BlockStored":
                        blocks[hash] = event["token_ids"][n * size : (n + 1) * size]
                    else:
                        del blocks[hash]
        return [token for tokens in blocks.values() for token in tokens]

    with contextlib.ExitStack() as stack:
        subscriber = stack.enter_context(zmq.Context.instance().socket(zmq.SUB))
        subscriber.subscribe(b"")
        subscriber.connect(endpoint)
        variables = {"CAIRN_SERVER": server.address("unix")}
        child = stack.enter_context(process_group(command, variables, **pipes))
        request = {"tokens": TOKENS, "max_tokens": 1, "forgets": False}
        request |= {"handoff": None, "adapter": None}
        print(json.dumps(request), file=child.stdin, flush=True)
        assert json.loads(child.stdout.readline())["restored"] == 0

        cache = client.open(client.layouts()[0]["layout"])
        size = cache.layout["groups"][-1]["block_tokens"]
        stored = TOKENS[: (len(TOKENS) - 1) // size * size]
        assert stored
        wait_until(lambda: announced() == stored, "the prompt is announced")
        cache.flush()
        server.kill()
        wait_until(lambda: announced() == [], "the prompt is withdrawn")
        server.start()
        wait_until(lambda: announced() == stored, "the prompt is announced again")
