"""The metrics by tenant and layout, and who learns those names."""

import json
import re
import signal

import cairnkv
import pytest
from prompts import BLOCK, Prompt, hybrid, keys, plain, put_keys
from servers import EXIT_FAILURE, EXIT_USAGE, Tool, run_program, wait_until
from service import HTTP, TOKEN, bearer, fetch, metrics, promtool, with_token
from test_access import Guarded, secret_of
from test_monitoring import SIZE, work


@pytest.fixture
def guarded(tmp_path, start_server, connect):
    return Guarded(tmp_path, start_server, connect)


def test_each_tenant_and_layout_has_its_own_figures(guarded, tmp_path):
    server = guarded.start(*with_token(tmp_path), more="[tenant red]\nquota = 1MiB").server
    red = work(guarded.connect("writer"))
    red.pin("session", Prompt(red, 3).chain, 60)
    blue = guarded.connect("other").open(hybrid(SIZE))
    Prompt(blue, 1).store()
    guarded.connect("reader").open(hybrid(name="only-read"))
    found = metrics(server, **bearer(TOKEN))
    layout = f'tenant="red",layout="test",fingerprint="{red.fingerprint}"'
    expected = {
        'cairn_tenant_lookup_tokens_total{tenant="red"}': 6 * BLOCK,
        'cairn_tenant_hit_tokens_total{tenant="red"}': 3 * BLOCK,
        'cairn_tenant_hit_tokens_total{tenant="blue"}': 0,
        'cairn_tenant_get_misses_total{tenant="red"}': 1,
        'cairn_tenant_put_bytes_total{tenant="blue"}': 2 * SIZE,
        'cairn_tenant_used_bytes{tenant="red",tier="ram"}': 4 * SIZE,
        'cairn_tenant_quota_bytes{tenant="red"}': 1 << 20,
        'cairn_tenant_named_pin_bytes{tenant="red"}': 4 * SIZE,
        'cairn_tenant_objects{tenant="default"}': 0,
        f"cairn_layout_hit_tokens_total{{{layout}}}": 3 * BLOCK,
        f'cairn_layout_lost_tokens_total{{{layout},cause="never_stored"}}': 3 * BLOCK,
        f"cairn_layout_objects{{{layout}}}": 4,
        f"cairn_layout_objects{{{layout.replace('red', 'blue')}}}": 2,
        "cairn_objects": 6,
    }
    assert {name: found[name] for name in expected} == expected
    assert 'cairn_tenant_quota_bytes{tenant="blue"}' not in found
    assert not any("only-read" in name for name in found)
    promtool("check", "metrics", stdin=fetch(server, "/metrics", **bearer(TOKEN))[1])


def test_the_token_opens_only_the_metrics_and_no_secret_opens_them(guarded, tmp_path, connect):
    server = guarded.start(*with_token(tmp_path)).server
    wrong = [TOKEN + "x", TOKEN[:-1], "", secret_of("admin"), secret_of("local")]
    for request in {}, {"headers": {"Authorization": f"Basic {TOKEN}"}}, *map(bearer, wrong):
        status, text = fetch(server, "/metrics", **request)
        assert (status, "cairn_" in text) == (401, False)
    assert fetch(server, "/metrics", headers={"authorization": f"bearer  {TOKEN}"})[0] == 200
    assert [fetch(server, path)[0] for path in ("/healthz", "/readyz")] == [200, 200]
    with pytest.raises(cairnkv.Error, match="the secret is wrong"):
        connect(server, secret_file=tmp_path / "token")

    def reload(token, outcome):
        (tmp_path / "token").write_text(token)
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: outcome in server.log(), "the server has read the token")

    reload(secret_of("reader"), "the token is also [secret reader]")
    assert fetch(server, "/metrics", **bearer(secret_of("reader")))[0] == 401
    assert metrics(server, **bearer(TOKEN))["cairn_reload_failed"] == 1
    reload(f'\ufeff"{TOKEN[::-1]}"\r\n', "reloaded")
    assert [fetch(server, "/metrics", **bearer(one))[0] for one in (TOKEN, TOKEN[::-1])] == [
        401,
        200,
    ]
    assert not re.search(f"5ec7e7|{TOKEN}", server.log())


def test_a_wrong_token_file_stops_the_start(tmp_path):
    options = ["--ram=1MiB", "--check-config", *with_token(tmp_path)]
    (tmp_path / "token").write_text("short")
    assert b"16 to 128" in run_program("cairn-server", *options, status=EXIT_FAILURE).stderr
    options.remove(HTTP)
    assert b"needs --http" in run_program("cairn-server", *options, status=EXIT_USAGE).stderr


def test_without_a_token_file_no_header_brings_names(guarded):
    server = guarded.start(HTTP).server
    work(guarded.connect("writer"))
    status, text = fetch(server, "/metrics", **bearer(secret_of("admin")))
    assert (status, "cairn_objects 4" in text, "tenant=" in text) == (200, True, False)


def test_only_the_largest_layouts_have_series_and_names_stay_text(start_server, connect, tmp_path):
    server = start_server(*with_token(tmp_path))
    client = connect(server)
    for i in range(299):
        client.open({**plain(), "name": f"empty-{i}"})
    name = 'a\\"},b="\u00e9'
    assert put_keys(client.open({**plain(), "name": name}), keys(1), SIZE).ok
    text = fetch(server, "/metrics", **bearer(TOKEN))[1]
    shown = re.findall(r'^cairn_layout_objects{tenant="default",layout=(".*"),fing', text, re.M)
    assert list(map(json.loads, shown)) == [name, *(f"empty-{i}" for i in range(255))]
    assert 'cairn_omitted_from_metrics{kind="layout"} 44\n' in text
    promtool("check", "metrics", stdin=text)


def test_no_report_names_another_tenants_layouts_and_only_an_admin_its_tenant(guarded):
    server = guarded.start().server
    theirs = guarded.connect("other", transport="tcp").open(hybrid(SIZE, name="of-the-other"))
    prompt = Prompt(theirs, 3).store()
    theirs.pin("of-the-other", prompt.chain, 60)
    prompt.hit_tokens()
    work(guarded.connect("writer"))
    ctl = Tool("cairnctl", server.address("unix"))
    reports = ["status", "usage", "layouts", "misses", "members", "pins", "keys", "tree"]
    for role in "reader", "writer", "admin":
        commands = [*([one] for one in reports), ["top", "--count=1", "--interval=0.01"]]
        text = "".join(ctl.text("--json", *one, CAIRN_SECRET=secret_of(role)) for one in commands)
        assert not re.search(f"of-the-other|{theirs.fingerprint}", text)
        assert ("blue" in text) == (role == "admin")
