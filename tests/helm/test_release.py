"""The chart, installed with Helm, as its page says."""

import base64
import contextlib
import json
import re
import subprocess

import cairnkv
import pytest
from certificates import certificate
from clusters import Etcd, await_present
from control_plane import CHART, as_flags, helm
from prompts import Prompt, hybrid
from servers import PATIENCE_S, ROOT

SMALL = {"image": "cairn:test", "ramGiB": 0.02, "diskGiB": 0.1, "maxEntries": 100000}
PAGE = (ROOT / "docs/kubernetes.md").read_text()


class Release(contextlib.ExitStack):
    """Its folder has the files that the page's first commands make."""

    def __init__(self, kubelet, folder):
        super().__init__()
        self.kubelet, self.api, self.folder = kubelet, kubelet.api, folder
        self.namespace = f"--namespace={kubelet.namespace}"
        self.run_from_page("openssl rand")

    def run_from_page(self, words):
        (script,) = (one for one in re.findall(r"```sh\n(.*?)```", PAGE, re.S) if words in one)
        options = f"--kubeconfig={self.api.config} --cache-dir=cache {self.namespace}"
        script = f'kubectl() {{ command kubectl {options} "$@"; }}\n{script}'
        subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=self.folder, check=True)

    def helm(self, *arguments):
        return helm(*arguments, self.namespace, f"--kubeconfig={self.api.config}")

    def install(self, **values):
        self.printed = self.helm("install", "cairn", CHART, *as_flags(SMALL | values))
        self.address = re.search(r"CAIRN_SERVER=(\S+)", self.printed)[1]

    def upgrade(self, **values):
        self.helm("upgrade", "cairn", CHART, "--reuse-values", *as_flags(values))

    def connect(self, address=None, secret="engines.secret", **options):
        return self.enter_context(
            cairnkv.connect(
                address or self.address, PATIENCE_S, secret_file=self.folder / secret, **options
            )
        )

    def open(self, members, **options):
        """With a new client, which knows nothing of earlier members."""
        client = self.connect(**options)
        await_present(client, members)
        return client.open(hybrid())


@pytest.fixture
def release(kubelet, tmp_path):
    with Release(kubelet, tmp_path) as made:
        yield made


def prompts_of(cache):
    return [Prompt(cache, 4, f"prompt {number}") for number in range(40)]


def store_all(cache):
    for prompt in prompts_of(cache):
        prompt.store()


def has_all(cache):
    return all(prompt.restore() == prompt.tokens for prompt in prompts_of(cache))


def states(pod):
    return [one["state"] for one in json.loads(pod.execute("cairnctl", "--json", "members"))]


@pytest.mark.parametrize("discovery", ["dns", "etcd and tls"])
def test_the_cache_outlasts_an_upgrade_and_a_scale_down(release, kubelet, switch, discovery):
    values, options = {}, {}
    if discovery != "dns":
        service = f"cairn.{kubelet.namespace}.svc"
        chain, key = certificate("cairn", f"DNS:{service},DNS:*.{service}")
        files = (f"tls.crt={chain}", f"tls.key={key}", f"ca.crt={chain}")
        secret = ["create", "secret", "generic", "cairn-tls", release.namespace]
        release.api.kubectl(*secret, *(f"--from-file={one}" for one in files))
        etcd = release.enter_context(contextlib.closing(Etcd(switch.here))).start()
        values, options = {"etcd": etcd.url(), "tlsSecret": "cairn-tls"}, {"tls_ca_file": chain}
    release.install(replicas=4, **values)
    kubelet.settle(4)
    store_all(release.open(4, **options))
    assert all(pod.passes("livenessProbe") for pod in kubelet.pods)
    assert states(kubelet.pods[0]) == ["up"] * 4

    release.upgrade(extraArgs=["--io-threads=1"])
    kubelet.settle(4, ended=4)
    assert [pod.log("hook") for pod in kubelet.ended] == [""] * 4  # none has drained
    assert has_all(release.open(4, **options))

    release.api.kubectl("scale", "statefulset/cairn", "--replicas=2", release.namespace)
    kubelet.settle(2, ended=6)
    cache = release.open(2, **options)
    assert has_all(cache)
    first = prompts_of(cache)[0]
    assert cache.delete(map(first.key, first.whole())).ok  # it waits for no absent member
    purged = kubelet.pods[0].execute("cairnctl", "--json", "purge", "--layout=test", "--yes")
    assert json.loads(purged)["objects"] == 39 * len(first.whole())

    release.api.kubectl("scale", "statefulset/cairn", "--replicas=4", release.namespace)
    kubelet.settle(4)
    cache = release.open(4, **options)
    assert not any(prompt.hit_tokens() for prompt in prompts_of(cache))
    store_all(cache)
    assert has_all(cache)


def test_a_cluster_that_is_scaled_to_zero_keeps_its_cache(release, kubelet):
    release.install(replicas=2)
    kubelet.settle(2)
    store_all(release.open(2))
    release.upgrade(replicas=0)
    kubelet.settle(0, ended=2)
    release.upgrade(replicas=2)
    kubelet.settle(2)
    assert has_all(release.open(2))


def test_only_one_server_is_evicted_at_a_time(release, kubelet):
    restricted = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    release.api.call("PATCH", kubelet.prefix, restricted)
    release.install(replicas=3)
    kubelet.settle(3)
    budget = f"/apis/policy/v1/namespaces/{kubelet.namespace}/poddisruptionbudgets/cairn"
    kubelet.until(
        lambda: release.api.call("GET", budget)["status"]["currentHealthy"] == 3, "all are healthy"
    )

    def evict(pod):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
        return release.api.request("POST", f"{pod.path}/eviction", eviction)[0]

    assert [evict(pod) for pod in kubelet.pods] == [201, 429, 429]


def test_a_changed_secret_takes_effect_without_a_restart(release, kubelet):
    release.install()
    kubelet.settle(1)
    store_all(release.open(1))
    old, new = (release.folder / "engines.secret").read_text().strip(), "5ec7e7" * 4
    auth = release.folder / "auth.ini"
    auth.write_text(auth.read_text().replace(old, new))
    (release.folder / "new.secret").write_text(new)
    release.run_from_page("kubectl replace")
    (pod,) = kubelet.pods
    pod.refresh_volumes()
    kubelet.until(lambda: "reloaded" in pod.log(), "the server has reloaded")

    assert has_all(release.open(1, secret="new.secret"))
    with pytest.raises(cairnkv.Error, match="the secret is wrong"):
        release.connect(f"tcp://{pod.host.ip}:7411")


def test_each_node_has_a_server_that_its_engines_map(release, kubelet):
    release.install(mode="node")
    kubelet.settle(2)
    assert release.address == "unix:/run/cairn/socket"
    sockets = [kubelet.on_node(node, "/run/cairn/socket") for node in ("first", "second")]
    here, there = (release.connect(f"unix:{path}").open(hybrid()) for path in sockets)
    assert sockets[0].stat().st_mode & 0o777 == 0o660
    assert here.client.explain_path(bytearray(1 << 20))[0] == "mapped"
    store_all(here)

    release.upgrade(extraArgs=["--io-threads=1"])
    kubelet.settle(2, ended=2)
    here, there = (release.connect(f"unix:{path}").open(hybrid()) for path in sockets)
    assert has_all(here)
    assert not any(prompt.hit_tokens() for prompt in prompts_of(there))
    assert json.loads(kubelet.pods[0].execute("cairnctl", "--json", "status"))["role"] == "operator"


def test_the_service_monitor_leads_to_the_metrics_of_every_pod(release, kubelet):
    # A test double of the Prometheus Operator's definition, which accepts any fields.
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "metadata": {"name": "servicemonitors.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"plural": "servicemonitors", "kind": "ServiceMonitor"},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }
    api, path = release.api, f"/apis/monitoring.coreos.com/v1/namespaces/{kubelet.namespace}"
    api.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
    kubelet.until(lambda: "ServiceMonitor" in api.kubectl("api-resources"), "the kind is known")
    release.install(replicas=2, serviceMonitor={"enabled": True, "labels": {"release": "ours"}})
    kubelet.settle(2)
    store_all(release.open(2))

    (monitor,) = api.items(f"{path}/servicemonitors?labelSelector=release=ours")
    labels = ",".join(map("=".join, monitor["spec"]["selector"]["matchLabels"].items()))
    (service,) = api.items(f"{kubelet.prefix}/services?labelSelector={labels}")
    assert service["metadata"]["labels"][monitor["spec"]["jobLabel"]] == "cairn"
    (endpoint,) = monitor["spec"]["endpoints"]
    (port,) = (one for one in service["spec"]["ports"] if one["name"] == endpoint["port"])
    source = endpoint["authorization"]["credentials"]
    token = api.call("GET", f"{kubelet.prefix}/secrets/{source['name']}")["data"][source["key"]]
    header = {"Authorization": f"Bearer {base64.b64decode(token).decode()}"}  # untrimmed, as it is
    for pod in kubelet.pods:
        assert pod.fetch(port["targetPort"], endpoint["path"])[0] == 401
        assert 'layout="test"' in pod.fetch(port["targetPort"], endpoint["path"], header)[1]
