"""What the chart makes of its values, without a cluster."""

import re

import cairnkv
import pytest
from control_plane import CHART, as_flags, helm

IMAGE = {"image": "cairn:test"}


def render(**values):
    return helm("template", "cairn", CHART, *as_flags(IMAGE | values))


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"mode": "node", "serviceMonitor.enabled": True},
        {"replicas": 64, "etcd": "etcd://a,b/chat", "tlsSecret": "tls", "cpu": "500m"},
    ],
    ids=str,
)
def test_the_chart_passes_lint(values):
    assert "WARN" not in helm("lint", "--strict", CHART, *as_flags(IMAGE | values))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({}, "set image to"),
        (IMAGE | {"replica": 3}, "'replica' not allowed"),
        (IMAGE | {"ramGiB": "16GiB"}, "/ramGiB': got string, want number"),
        (IMAGE | {"mode": "daemon"}, "one of 'cluster', 'node'"),
        (IMAGE | {"replicas": 13}, "more than 12 servers need the value etcd"),
        (IMAGE | {"mode": "node", "tlsSecret": "tls"}, "only a Unix socket"),
        (IMAGE | {"mode": "node", "hostPaths.store": "/mnt"}, "/hostPaths/store"),
    ],
)
def test_a_wrong_value_is_named(values, message):
    assert message in helm("template", "cairn", CHART, *as_flags(values), status=1)


def test_the_limits_follow_the_sizes():
    rendered = render(ramGiB=2048, diskGiB=30000, maxEntries=100 << 20)
    assert re.findall(r"--(?:ram|disk|max-entries)=(\S+)", rendered) == [
        "2097152MiB",
        "30720000MiB",
        "104857600",
    ]
    assert set(re.findall(r"memory: (\d+)Mi", rendered)) == {str(2097152 + 20000 + 1536)}
    assert "storage: 33000Gi" in rendered


def test_a_restarted_member_is_not_ready_before_dns_caches_have_expired():
    (delay,) = re.findall(r"initialDelaySeconds: (\d+)", render())
    assert int(delay) > 30 + 2  # CoreDNS's cache, and the clients' interval
    assert "initialDelaySeconds" not in render(mode="node")


def test_the_volume_claim_has_the_type_that_argo_cd_compares():
    claim = r"volumeClaimTemplates:\s+- apiVersion: v1\s+kind: PersistentVolumeClaim\n"
    assert re.search(claim, render())


def test_the_chart_has_the_version_of_the_programs():
    versions = re.findall(r"^(?:appV|v)ersion: (.*)", (CHART / "Chart.yaml").read_text(), re.M)
    assert versions == [cairnkv.__version__] * 2
