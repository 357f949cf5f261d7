"""What is special about tls://. The suites for all transports cover the rest."""

import signal
import socket
import ssl

import cairnkv
import pytest
from certificates import certificate
from protocol import Op, RawClient, greeting
from servers import EXIT_USAGE, PATIENCE_S, run_program, wait_until


def failure_of(address, **options):
    with pytest.raises(cairnkv.Error) as raised:
        cairnkv.connect(address, PATIENCE_S, **options)
    return raised.value


def test_a_certificate_of_another_authority_is_refused(shared_server):
    error = failure_of(shared_server.addresses["tls"], tls_ca_file=certificate("other")[0])
    assert error.status == "denied"
    assert "not trusted" in str(error)


def test_a_certificate_for_another_host_is_refused(start_server):
    crt, key = certificate("named", "DNS:localhost")
    address = start_server(tls_files=(crt, key)).addresses["tls"]
    assert "mismatch" in str(failure_of(address, tls_ca_file=crt))
    with cairnkv.connect(address.replace("127.0.0.1", "localhost"), tls_ca_file=crt) as client:
        assert client.status()["role"] == "admin"


def test_the_wrong_scheme_is_named(shared_server):
    addresses = shared_server.addresses
    assert "tls://" in str(failure_of(addresses["tls"].replace("tls:", "tcp:")))
    assert "tls://" in str(failure_of(addresses["tcp"].replace("tcp:", "tls:")))


def test_another_implementation_can_speak_it_but_not_before_version_1_3(shared_server):
    context = ssl.create_default_context(cafile=certificate()[0])
    with RawClient(shared_server.addresses["tls"], greet=False) as raw:
        raw.socket = context.wrap_socket(raw.socket, server_hostname="127.0.0.1")
        raw.ask(Op.HELLO, greeting())
        assert raw.socket.version() == "TLSv1.3"
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    port = int(shared_server.addresses["tls"].rpartition(":")[2])
    with socket.create_connection(("127.0.0.1", port)) as plain, pytest.raises(ssl.SSLError):
        context.wrap_socket(plain, server_hostname="127.0.0.1")


@pytest.mark.parametrize("is_signalled", [True, False])
def test_a_renewed_certificate_is_taken_on_sighup_or_by_itself(
    start_server, tmp_path, is_signalled
):
    links = tmp_path / "crt", tmp_path / "key"
    for link, target in zip(links, certificate(), strict=True):
        link.symlink_to(target)
    server = start_server(*["--reload-interval=0.02"] * (not is_signalled), tls_files=links)
    with cairnkv.connect(server.addresses["tls"]) as old:
        for link, target in zip(links, certificate("other"), strict=True):
            link.unlink()
            link.symlink_to(target)
        if is_signalled:
            server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "reloaded" in server.log(), "the server has reloaded")
        assert old.status()["role"] == "admin"
    cairnkv.connect(server.addresses["tls"], tls_ca_file=certificate("other")[0]).close()


def test_missing_and_mismatched_files_are_named():
    listen = ["cairn-server", "--ram=1MiB", "--listen=tls://127.0.0.1:0"]
    assert b"--tls-cert" in run_program(*listen, status=EXIT_USAGE).stderr
    files = [f"--tls-cert={certificate()[0]}", f"--tls-key={certificate('other')[1]}"]
    assert b"other.key" in run_program(*listen, *files, status=1).stderr
    assert "/missing.pem" in str(failure_of("tls://127.0.0.1:1", tls_ca_file="/missing.pem"))
