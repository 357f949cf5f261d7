"""The daily budget of writes, and how a server shows its rate."""

import json
import struct
import time

from prompts import KIB, MIB, Prompt, counter, hybrid
from servers import await_gauges, run_program


def test_a_budget_holds_back_only_what_nobody_waits_for(start_server, connect):
    server = start_server("--disk-writes-per-day", "1MiB", ram="32MiB", disk="64MiB")
    cache = connect(server).open(hybrid(64 * KIB))
    unhurried, plain = Prompt(cache, 8, "a"), Prompt(cache, 32, "b")
    unhurried.store(wait=False)
    plain.store()
    await_gauges(cache.client, unwritten_objects=len(unhurried.whole()))
    assert counter(cache, "wear_bytes") >= counter(cache, "disk_written_bytes") > MIB

    status = cache.client.status()
    assert status["wear_budget_bytes_per_day"] == MIB
    assert status["wear_bytes_per_day"] > MIB
    report = run_program(
        "cairnctl", "--server", server.address("unix"), "doctor", "--json", "server"
    )
    [wear] = [found for found in json.loads(report.stdout) if "a day" in found["finding"]]
    assert wear["result"] == "warning"

    server.stop()
    cache = connect(server.start()).open(hybrid(64 * KIB))
    assert Prompt(cache, 8, "a").hit_tokens() == unhurried.tokens


def test_the_debt_of_each_run_adds_to_that_of_the_last(start_server, connect):
    server = start_server("--disk-writes-per-day", "64MiB", ram="32MiB", disk="64MiB")
    debts = []
    for name in "ab":
        cache = connect(server).open(hybrid(64 * KIB))
        Prompt(cache, 32, name).store()
        cache.flush()
        server.kill()
        debt, saved_s, _ = struct.unpack("<3Q", (server.directory / "WEAR").read_bytes())
        assert 0 <= time.time() - saved_s < 3600
        debts.append(debt)
        server.start()
    assert debts[0] > 1.5 * MIB
    assert debts[1] > debts[0] + 1.5 * MIB
