"""Runs tests/stress on every transport. CAIRN_TEST_SEED chooses another seed."""

import os

from servers import WITH_CONTROL_THREAD, run_program


def stress(server, transport, count):
    seed = os.environ.get("CAIRN_TEST_SEED", 1)
    arguments = [server.address(transport), transport, seed, count]
    report = run_program("stress", *arguments, patience_s=300).stdout
    print(report.decode())
    assert min(map(int, report.split()[1::2])) >= count


def test_cancels_timeouts_and_killed_clients_leave_no_wrong_byte_and_nothing_in_use(
    start_server, transport
):
    stress(start_server(ram="8MiB", disk="64MiB"), transport, 5 if transport == "rdma" else 25)


def test_the_same_holds_with_a_control_thread(start_server):
    stress(start_server(*WITH_CONTROL_THREAD, ram="8MiB", disk="64MiB"), "unix", 10)
