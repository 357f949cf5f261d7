"""Dynamo's indexer and vllm-router, as real processes. They need a network namespace."""

import contextlib
import http.server
import json
import re
import socket
import subprocess
import threading
import urllib.request

from clusters import free_port
from servers import PATIENCE_S, ROOT, wait_until

PROGRAMS = ROOT / "build" / "venv-routers" / "bin"


def fetch(port, path, body=None):
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}{path}",
        body and json.dumps(body).encode(),
        {"Content-Type": "application/json"},
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(request, timeout=PATIENCE_S) as reply:
        return reply.read().decode()


class Router:
    def __init__(self, log, *command):
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "use tests/routers/run"
        self.log = log
        with log.open("w") as output:
            self._process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output)

    def await_ready(self):
        def answers():
            assert self._process.poll() is None, self.log.read_text()
            with contextlib.suppress(OSError):
                fetch(self.port, "/health")
                return True
            return False

        wait_until(answers, "the router is ready", 4 * PATIENCE_S)

    def close(self):
        self._process.kill()
        self._process.wait()


class Dynamo(Router):
    def __init__(self, folder, endpoints, block_tokens):
        self.port, self._count = free_port(), len(endpoints)
        workers = ",".join(f"{number + 1}={endpoint}" for number, endpoint in enumerate(endpoints))
        super().__init__(
            folder / "dynamo.log",
            *(PROGRAMS / "python", "-m", "dynamo.indexer", "--port", self.port),
            *("--block-size", block_tokens, "--workers", workers),
        )

    def credit(self, tokens, tier="disk", **identity):
        """For each engine, the tokens that it has in this tier and in those above it."""
        question = {"token_ids": tokens, "model_name": "default", **identity}
        found = json.loads(fetch(self.port, "/query", question))["instances"]
        return [found.get(str(number + 1), {}).get(tier, 0) for number in range(self._count)]


class _FrontDouble(http.server.BaseHTTPRequestHandler):
    """Takes the place of an engine's API server, and only says which engine was chosen."""

    def do_GET(self):
        self._reply({"data": [{"id": "model"}]})

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self._reply({"engine": self.server.engine})

    def _reply(self, answer):
        body = json.dumps(answer).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class VllmRouter(Router):
    def __init__(self, folder, endpoints, block_tokens):
        self.port, self._metrics_port, self._fronts = free_port(), free_port(), []
        for number in range(len(endpoints)):
            self._fronts.append(http.server.ThreadingHTTPServer(("127.0.0.1", 0), _FrontDouble))
            self._fronts[-1].engine = number
            threading.Thread(target=self._fronts[-1].serve_forever, daemon=True).start()
        urls = [f"http://127.0.0.1:{front.server_port}" for front in self._fronts]
        super().__init__(
            folder / "vllm-router.log",
            *(PROGRAMS / "vllm-router", "--host", "127.0.0.1", "--port", self.port),
            *("--prometheus-host", "127.0.0.1", "--prometheus-port", self._metrics_port),
            *("--policy", "kv_aware", "--kv-event-model", "model", "--worker-urls", *urls),
            *("--kv-event-block-size", block_tokens),
            *(f"--kv-event-source={url}={one}" for url, one in zip(urls, endpoints, strict=True)),
        )

    def route(self, tokens):
        request = {"model": "model", "prompt": tokens, "max_tokens": 1}
        return json.loads(fetch(self.port, "/v1/completions", request))["engine"]

    def credits(self, tokens):
        """Whether it believes that any engine has a prefix of the prompt."""
        before = self._hits()
        self.route(tokens)
        return self._hits() > before

    def _hits(self):
        metrics = fetch(self._metrics_port, "/metrics")
        found = re.search(r'kv_placement_lookups_total\{result="hit"\} (\d+)', metrics)
        return int(found[1]) if found else 0

    def close(self):
        super().close()
        for front in self._fronts:
            front.shutdown()
            front.server_close()
