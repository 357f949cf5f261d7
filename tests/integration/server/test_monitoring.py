"""The metrics, the alert rules and dashboard that use them, and cairnctl top."""

import contextlib
import json
import os
import pty
import re
import subprocess
import termios

import pytest
from prompts import BLOCK, KIB, Prompt, get_keys, hybrid, keys, plain, put_keys
from servers import ROOT, Tool, program, server_environment, wait_until
from service import HTTP, TOKEN, bearer, fetch, metrics, promtool, with_token
from test_access import Guarded, secret_of

MONITORING = ROOT / "monitoring"
SIZE = 4 * KIB
DURATION = "cairn_request_duration_seconds"


def work(client):
    """Stores 4 objects; asks for 6 blocks and hits 3; gets the 4, and misses 1."""
    cache = client.open(hybrid(SIZE))
    assert Prompt(cache, 3).store().restore() == 3 * BLOCK
    assert Prompt(cache, 3, "another").hit_tokens() == 0
    assert get_keys(cache, keys(1), SIZE) == ["miss"]
    return cache


@pytest.mark.parametrize("transport", ["unix", "unmapped", "tcp"])
def test_the_metrics_count_what_a_client_did(start_server, connect, transport):
    server = start_server(HTTP, disk="256MiB")
    work(connect(server)).flush()
    expected = {
        "cairn_ready": 1,
        "cairn_lookup_tokens_total": 6 * BLOCK,
        "cairn_hit_tokens_total": 3 * BLOCK,
        "cairn_put_bytes_total": 4 * SIZE,
        "cairn_get_bytes_total": 4 * SIZE,
        "cairn_get_misses_total": 1,
        "cairn_objects": 4,
        "cairn_clients": 1,
        "cairn_disk_written_bytes_total": 4 * SIZE,
        'cairn_used_bytes{tier="ram"}': 4 * SIZE,
        'cairn_limit_bytes{tier="disk"}': 256 << 20,
    }
    requests = {"lookup": 2, "exists": 0, "get": 2, "put": 1, "flush": 1}
    expected |= {f'{DURATION}_count{{op="{op}"}}': count for op, count in requests.items()}
    found = metrics(server)
    assert {name: found[name] for name in expected} == expected


def test_a_duration_lies_in_its_bucket(start_server, connect):
    server = start_server(HTTP)
    assert put_keys(connect(server).open(plain()), keys(1), SIZE).ok
    found = metrics(server)
    seconds = found[f'{DURATION}_sum{{op="put"}}']
    buckets = {
        float(bound[1]): count
        for name, count in found.items()
        if (bound := re.search('op="put",le="(.*)"', name))
    }
    assert seconds > 0
    assert len(buckets) > 10
    assert buckets == {bound: seconds <= bound for bound in buckets}


def test_the_metrics_pass_promtool_and_name_nobody(start_server, connect, tmp_path):
    guarded = Guarded(tmp_path, start_server, connect).start(HTTP, disk="64MiB")
    work(guarded.connect("writer"))
    _, text = fetch(guarded.server, "/metrics")
    labels = set(re.findall(r'(\w+)="', text))
    assert labels == {"version", "op", "le", "cause", "tier", "limit", "drive"}
    assert not re.search(r"\b(red|writer|test|tmp)\b", text)
    promtool("check", "metrics", stdin=text)


def dashboard_queries():
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel["targets"]]


def test_the_rules_and_the_dashboard_select_only_series_that_exist(start_server, connect, tmp_path):
    guarded = Guarded(tmp_path, start_server, connect)
    guarded.start(*with_token(tmp_path), more="[tenant red]\nquota = 1MiB", disk="64MiB")
    work(guarded.connect("writer"))
    series = metrics(guarded.server, **bearer(TOKEN))
    text = "\n".join([(MONITORING / "alerts.yml").read_text(), *dashboard_queries()])
    selectors = re.findall(r"\b((?:cairn|process)_\w+)(?:{(.*?)})?", text)
    assert len(selectors) > 40
    for name, matchers in selectors:
        found = [one for one in series if one.partition("{")[0] == name]
        assert found, name
        for label, values in re.findall(r'(\w+)=~?"(.*?)"', matchers):
            for value in values.split("|") if label not in ("job", "instance") else []:
                assert any(f'{label}="{value}"' in one for one in found), (name, label, value)


def test_each_alert_fires_when_it_should_and_each_query_parses(tmp_path):
    alerts = set(re.findall(r"alert: (\w+)", (MONITORING / "alerts.yml").read_text()))
    cases = MONITORING / "alerts_test.yml"
    assert alerts == set(re.findall(r"alertname: (\w+)", cases.read_text()))
    promtool("test", "rules", cases)
    rules = [
        {"record": f"query_{i}", "expr": query.replace("$__rate_interval", "1m")}
        for i, query in enumerate(dashboard_queries())
    ]
    (tmp_path / "queries.yml").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "queries.yml")


@pytest.fixture
def watch():
    """Runs cairnctl top --json, and gives its samples from the second on."""
    with contextlib.ExitStack() as stack:

        def start(server, **variables):
            command = [program("cairnctl"), "--server", server.address("unix"), "--json", "top"]
            top = subprocess.Popen(
                [*command, "--interval=0.02"],
                stdout=subprocess.PIPE,
                env={**server_environment(), **variables},
            )
            stack.enter_context(top)
            stack.callback(top.terminate)
            assert top.stdout.readline()
            return map(json.loads, top.stdout)

        yield start


def until_a_miss(samples):
    """The samples up to the end of work()."""
    taken = []
    wait_until(lambda: taken.append(next(samples)) or taken[-1]["per_s"]["get_misses"], "a miss")
    return taken


def total(samples, rate_of):
    return round(sum(rate_of(sample) * sample["interval_s"] for sample in samples))


def assert_shows_the_work(samples, times):
    counts = {"lookups": 2, "hit_tokens": 3 * BLOCK, "gets": 4, "puts": 4, "put_bytes": 4 * SIZE}
    for name, count in counts.items():
        assert total(samples, lambda one, name=name: one["per_s"][name]) == times * count, name
    assert total(samples, lambda one: one["requests"]["lookup"]["per_s"]) == times * 2
    got = total(samples, lambda one: sum(client["get_bytes_per_s"] for client in one["clients"]))
    assert got == times * 4 * SIZE
    assert samples[-1]["hit_rate"]["tokens_since_start"] == 0.5


def test_top_shows_an_admin_all_tenants_and_others_their_own(
    start_server, connect, watch, tmp_path
):
    guarded = Guarded(tmp_path, start_server, connect).start()
    of_admin = watch(guarded.server, CAIRN_SECRET=secret_of("local"))
    of_reader = watch(guarded.server, CAIRN_SECRET=secret_of("reader"))
    work(guarded.connect("other", transport="tcp"))
    whole = until_a_miss(of_admin)
    work(guarded.connect("writer"))
    whole += until_a_miss(of_admin)
    own = until_a_miss(of_reader)

    assert_shows_the_work(whole, 2)
    assert whole[-1]["tiers"]["ram"] == {"bytes": 8 * SIZE, "limit_bytes": 64 << 20}
    clients = {(client["tenant"], client["peer"]) for client in whole[-1]["clients"]}
    assert {("blue", "127.0.0.1"), ("red", f"process {os.getpid()}")} < clients
    assert whole[-1]["client_count"] == 4

    assert_shows_the_work(own, 1)
    assert (own[-1]["scope"], own[-1]["tiers"], own[-1]["client_count"]) == ("tenant", None, 2)
    assert own[-1]["tenant"]["bytes"] == 4 * SIZE
    assert not re.search(r"blue|default|127\.0", json.dumps(own))
    text = Tool("cairnctl", guarded.server.address("unix")).text(
        "top", "--count=1", "--interval=0.01", CAIRN_SECRET=secret_of("reader")
    )
    assert "tenant red" in text
    assert "Stored    16.0 KiB in 4 objects" in text


def test_top_outlasts_a_restart_and_estimates_percentiles(start_server, connect, watch):
    server = start_server()
    client = connect(server)
    samples = watch(server)
    work(client)
    until_a_miss(samples)
    server.crash_and_restart()
    wait_until(lambda: next(samples)["hit_rate"]["tokens_since_start"] is None, "it is back")
    work(client)
    after = until_a_miss(samples)
    assert_shows_the_work(after, 1)
    (put,) = [one["requests"]["put"] for one in after if one["requests"]["put"]["per_s"]]
    # Of one request the mean is exact, and a bucket's bounds are at most 2.5 times apart.
    assert put["p50_ms"] < put["p90_ms"] < put["p99_ms"]
    assert put["p99_ms"] / 2.5 < put["mean_ms"] < put["p50_ms"] * 2.5


def test_top_redraws_a_terminal_and_nothing_else(start_server, connect):
    server = start_server(disk="64MiB")
    work(connect(server))
    cairnctl = Tool("cairnctl", server.address("unix"))
    flags = ["top", "--interval=0.01", "--count=2"]
    text = cairnctl.text(*flags, TERM="xterm")
    assert text.count("(50.0% since the start)") == text.count("16.0 KiB of 64.0 MiB, 0 ev") > 1
    assert "\033" not in text
    assert len(cairnctl.text("--json", *flags).splitlines()) == 2

    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (22, 80))
    command = [program("cairnctl"), "--server", cairnctl.address, *flags]
    subprocess.run(
        command, stdout=terminal, env={**server_environment(), "TERM": "xterm"}, check=True
    )
    os.close(terminal)
    drawn = b""
    with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as stream:
        while more := stream.read(4096):
            drawn += more
    _, _, last = drawn.decode().split("\033[H\033[J")
    assert last.endswith("and 1 more\r\n")
    assert len(last.splitlines()) < 22
    assert max(map(len, last.splitlines())) <= 80

    server.stop()
    assert "No such file" in cairnctl.error(*flags)
