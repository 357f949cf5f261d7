"""From a real chat request to `cairnctl explain` and `misses --request`."""

import json
import sys
import urllib.request

from clusters import free_port
from explaining import explain
from servers import Tool, wait_until
from test_engine import CAIRN, PATIENCE_S, process_group, smollm  # noqa: F401

PARTS = [{"type": "text", "text": "What does a cairn mark?"}, {"type": "text", "text": "Be brief."}]
MESSAGES = [
    {"role": "system", "content": "You guide walkers over the Höhenweg. " * 30},
    {"role": "user", "content": PARTS},
    {"role": "assistant", "content": "The path. " * 50},
    {"role": "user", "content": "Thanks!"},
]


def test_a_chat_request_is_explained_and_found_by_its_replys_id(smollm, server, tmp_path):  # noqa: F811
    port, body = free_port(), {"model": smollm, "messages": MESSAGES, "cache_salt": "user-4711"}
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", smollm]
    command += ["--host=127.0.0.1", f"--port={port}", "--enforce-eager", "--max-model-len=1024"]
    command += ["--kv-transfer-config", json.dumps(CAIRN)]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(path, body):
        data, headers = json.dumps(body).encode(), {"Content-Type": "application/json"}
        request = urllib.request.Request(f"http://127.0.0.1:{port}/v1/{path}", data, headers)
        with direct.open(request, timeout=PATIENCE_S) as reply:
            return json.load(reply)

    def is_up():
        assert engine.poll() is None
        try:
            return (
                direct.open(f"http://127.0.0.1:{port}/health", timeout=PATIENCE_S).close() or True
            )
        except OSError:
            return False

    with process_group(command, {"CAIRN_SERVER": server.address("unix")}) as engine:
        wait_until(is_up, "the engine serves", PATIENCE_S)
        chat = post("chat/completions", body | {"max_tokens": 4, "n": 2})
        completion = post("completions", {"model": smollm, "prompt": "Go. " * 99, "max_tokens": 1})

    ctl = Tool("cairnctl", server.address("unix"))
    found = ctl.json("misses", "--request", chat["id"])["recent"]
    assert sorted(lookup["request_id"][:2] for lookup in found) == ["0_", "1_"]
    assert found[-1]["cause"] == "never_stored"
    assert len(ctl.json("misses", "--request", completion["id"])["recent"]) == 1

    (tmp_path / "request.json").write_text(json.dumps(body))
    arguments = "--messages", tmp_path / "request.json", "--tokenizer", smollm
    report = explain(server, tmp_path, *arguments)
    assert report["prompt_tokens"] == chat["usage"]["prompt_tokens"]
    assert report["hit_tokens"] == found[0]["possible_tokens"] > 400
    assert explain(server, tmp_path, *arguments, "--salt=other")["hit_tokens"] == 0
