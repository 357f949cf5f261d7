"""Who learns of a writer that keeps RAM, while it is connected and after it has left."""

import hashlib
import os
import socket
import struct

from prompts import KIB, key, plain
from protocol import DataPath, Op, RawClient, frame
from servers import STALL_S, await_gauges, run_program
from service import HTTP, metrics

SIZE = 64 * KIB


def test_a_mapped_writer_is_shown_until_it_has_given_the_pool_up(start_server, connect):
    server = start_server("--stall-timeout", str(STALL_S), HTTP)
    cache = connect(server).open(plain(SIZE))
    with RawClient(server.addresses["unix"]) as writer:
        writer.send(frame(Op.ATTACH, struct.pack("<IQ", DataPath.MAPPED, 0)))
        _, (pool,), _, _ = socket.recv_fds(writer.socket, KIB, 1)
        writer.begin_put(bytes.fromhex(cache.fingerprint), [key(1), key(2)], SIZE)
        await_gauges(cache.client, stalled_bytes=2 * SIZE, quarantined_bytes=0)
    await_gauges(cache.client, stalled_bytes=2 * SIZE, quarantined_bytes=2 * SIZE)
    (client,) = cache.client.status()["stalled_clients"]
    with open("/proc/self/comm") as name:
        assert (client["peer"], client["name"]) == (f"process {os.getpid()}", name.read().strip())
    assert (client["put_bytes"], client["get_bytes"]) == (2 * SIZE, 0)
    assert metrics(server)["cairn_stalled_bytes"] == 2 * SIZE
    doctor = run_program("cairnctl", "--server", server.addresses["unix"], "doctor", "server")
    assert f"process {os.getpid()} (" in doctor.stdout.decode()
    os.close(pool)
    await_gauges(cache.client, stalled_bytes=0, stalled_clients=[])


def test_only_its_tenant_and_admins_learn_of_it(start_server, connect, start_peer, tmp_path):
    people = {"red": "write", "blue": "write", "green": "admin"}
    with (tmp_path / "auth.ini").open("w") as auth:
        for name, role in people.items():
            (tmp_path / name).write_text(secret := hashlib.sha256(name.encode()).hexdigest())
            auth.write(f"[secret {name}]\nsecret = {secret}\nrole = {role}\n")
            auth.write(f"tenant = {name}\nmapping = yes\n")
    server = start_server("--stall-timeout", str(STALL_S), f"--auth-file={tmp_path}/auth.ini")
    clients = {name: connect(server, secret_file=tmp_path / name) for name in people}
    variables = {"CAIRN_SECRET_FILE": str(tmp_path / "red")}
    start_peer(server, plain(SIZE), SIZE, variables=variables).begin(
        "put", [key(1)], SIZE, "freeze"
    )
    await_gauges(clients["red"], stalled_bytes=SIZE)
    assert [one["tenant"] for one in clients["green"].status()["stalled_clients"]] == ["red"]
    await_gauges(clients["blue"], stalled_bytes=0, stalled_clients=[])
