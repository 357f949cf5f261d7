"""RDMA that is missing or limited works in pieces, or says what to do."""

from pathlib import Path

import cairnkv
import pytest
from prompts import BLOBS, KIB, MIB, get_keys, key, noise, put_keys
from servers import EXIT_FAILURE, RDMA_HOST, run_program, verbs_double

# Root would be exempt from the limit.
LOW_MEMLOCK = ["prlimit", f"--memlock={4 * MIB}", "setpriv", "--bounding-set=-ipc_lock"]


def refusal(host, **options):
    arguments = ["--ram=16MiB", "--insecure", f"--listen=rdma://{host}:0"]
    return run_program("cairn-server", *arguments, status=EXIT_FAILURE, **options).stderr.decode()


@pytest.mark.rdma
def test_memory_beyond_the_cards_largest_region_is_registered_in_pieces(
    start_server, connect, start_peer
):
    size = 300 * KIB + 1
    small_card = verbs_double(region_bytes=64 * KIB)
    server = start_server(ram="1MiB", variables=small_card)
    cache = connect(server).open(BLOBS)
    peer = start_peer(server, BLOBS, size, "rdma", variables=small_card)
    assert put_keys(cache, [key(1)], size).ok
    assert peer.call("get", [key(1)], size) == ("ok", ["ok"])
    assert peer.memory[:] == noise(key(1), size)
    peer.memory[:] = noise(key(2), size)
    assert peer.call("put", [key(2)], size) == ("ok", ["ok"])
    assert get_keys(cache, [key(2)], size) == ["ok"]


@pytest.mark.rdma
def test_a_low_memlock_limit_is_named_with_its_cure(shared_server, start_peer):
    peer = start_peer(shared_server, BLOBS, 16 * MIB, "rdma", prefix=LOW_MEMLOCK)
    for message in (refusal(RDMA_HOST, prefix=LOW_MEMLOCK), peer.failure()):
        assert "the memlock limit is 4" in message
        assert "ulimit -l unlimited" in message


@pytest.mark.skipif(any(Path("/sys/class/infiniband").glob("*")), reason="there is an RDMA device")
def test_rdma_without_a_device_is_refused_with_the_reason(shared_server):
    with pytest.raises(cairnkv.Error) as caught:
        use_rdma_at_the_tcp_port(shared_server)
    assert caught.value.status == "unsupported"
    for message in (refusal("127.0.0.1"), str(caught.value)):
        assert "no usable RDMA device" in message or "needs the packages libibverbs1" in message


@pytest.mark.rdma
def test_rdma_at_an_address_that_does_not_offer_it_is_refused_with_the_cure(shared_server):
    with pytest.raises(cairnkv.Error, match="start it with --listen rdma://"):
        use_rdma_at_the_tcp_port(shared_server)


def use_rdma_at_the_tcp_port(server):
    with cairnkv.connect(server.addresses["tcp"].replace("tcp:", "rdma:")) as client:
        put_keys(client.open(BLOBS), [key(1)], 1)


def test_a_client_says_which_path_it_takes_and_why(shared_server, connect, transport):
    name, reason = {
        "unix": ("mapped", "copied once"),
        "unmapped": ("stream", "told not to map the pool"),
        "tcp": ("stream", "neither unix: nor rdma://"),
        "tls": ("stream", "neither unix: nor rdma://"),
        "rdma": ("rdma", "it is not registered"),
    }[transport]
    path = connect(shared_server).explain_path(bytearray(1))
    assert path.name == name
    assert reason in path.reason
