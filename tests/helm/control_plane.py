"""Kubernetes' real API server and controllers, on the switch of the test's own network."""

import contextlib
import http.client
import json
import ssl
import subprocess
import time

from certificates import certificate
from clusters import Etcd
from servers import ROOT, wait_until

CHART = ROOT / "packaging/helm/cairn"
PORT = 6443
TOKEN = "a-token-for-this-test"
PATIENCE_S = 120  # a busy machine takes a minute to start the API server
CONTROLLERS = "statefulset,daemonset,endpointslice,disruption,serviceaccount,garbagecollector"


def helm(*arguments, status=0):
    result = subprocess.run(["helm", *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == status, result.stderr + result.stdout
    return result.stdout + result.stderr


def as_flags(values):
    return [f"--set-json={name}={json.dumps(value)}" for name, value in values.items()]


class ControlPlane(contextlib.ExitStack):
    def __init__(self, host, folder):
        super().__init__()
        self.ip, self._folder = host.ip, folder
        self.authority, self._key = certificate("kubernetes", f"IP:{host.ip}")
        self._trust = ssl.create_default_context(cafile=self.authority)
        self.config = folder / "kubeconfig"

    def start(self):
        etcd = self.enter_context(contextlib.closing(Etcd())).start()
        (self._folder / "tokens").write_text(f"{TOKEN},admin,1,system:masters\n")
        process = self._run(
            "kube-apiserver",
            f"--etcd-servers=http://{etcd.place}",
            f"--bind-address={self.ip}",
            f"--advertise-address={self.ip}",
            f"--tls-cert-file={self.authority}",
            f"--tls-private-key-file={self._key}",
            f"--token-auth-file={self._folder / 'tokens'}",
            f"--service-account-key-file={self.authority}",
            f"--service-account-signing-key-file={self._key}",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=198.51.100.0/24",
            "--authorization-mode=RBAC",
            "--watch-cache=false",  # it needs a later etcd than Debian's
        )
        server = {"server": f"https://{self.ip}:{PORT}", "certificate-authority": self.authority}
        config = {
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": TOKEN}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        self.config.touch(0o600)
        self.config.write_text(json.dumps(config))
        wait_until(lambda: process.poll() or self._is_ready(), "the API is ready", PATIENCE_S)
        assert process.poll() is None, (self._folder / "kube-apiserver.log").read_text()
        self._run(
            "kube-controller-manager",
            f"--kubeconfig={self.config}",
            f"--controllers={CONTROLLERS}",
            "--leader-elect=false",
            "--secure-port=0",
        )
        return self

    def _run(self, *command):
        with (self._folder / f"{command[0]}.log").open("w") as log:
            process = self.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
        self.callback(process.kill)
        return process

    def _is_ready(self):
        with contextlib.suppress(ConnectionError):
            if self.request("GET", "/readyz")[0] == 200:
                return True
        time.sleep(0.3)
        return False

    def request(self, method, path, body=None):
        kind = "merge-patch+json" if method == "PATCH" else "json"
        headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": f"application/{kind}"}
        connection = http.client.HTTPSConnection(self.ip, PORT, context=self._trust)
        with contextlib.closing(connection):
            connection.request(method, path, body and json.dumps(body), headers)
            reply = connection.getresponse()
            return reply.status, reply.read()

    def call(self, method, path, body=None):
        status, reply = self.request(method, path, body)
        assert status < 300, reply
        return json.loads(reply)

    def items(self, path):
        return self.call("GET", path)["items"]

    def kubectl(self, *arguments):
        cache = f"--cache-dir={self._folder / 'cache'}"
        command = ["kubectl", f"--kubeconfig={self.config}", cache, *map(str, arguments)]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
