"""What the chart makes of its values, without a cluster."""

import re

import cairnkv
import pytest
from control_plane import CHART, as_flags, helm

IMAGE = {"image": "cairn:test"}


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
    sizes = {"ramGiB": 2048, "diskGiB": 30000, "maxEntries": 100 << 20}
    rendered = helm("template", "cairn", CHART, *as_flags(IMAGE | sizes))
    assert re.findall(r"--(?:ram|disk|max-entries)=(\S+)", rendered) == [
        "2097152MiB",
        "30720000MiB",
        "104857600",
    ]
    assert set(re.findall(r"memory: (\d+)Mi", rendered)) == {str(2097152 + 20000 + 1536)}
    assert "storage: 33000Gi" in rendered


def test_the_chart_has_the_version_of_the_programs():
    versions = re.findall(r"^(?:appV|v)ersion: (.*)", (CHART / "Chart.yaml").read_text(), re.M)
    assert versions == [cairnkv.__version__] * 2
