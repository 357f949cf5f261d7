"""The wheel works on an old system that has none of its libraries."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from certificates import certificate
from old_system import SCRATCH, VENV, WheelServer, run
from prompts import BLOCK, Prompt, hybrid
from released_store import PROMPTS, SIZES
from servers import PATIENCE_S, ROOT, Server, run_program, wait_until

PYTHON, CTL, BENCH = (VENV / "bin" / name for name in ("python", "cairnctl", "cairn-bench"))
PREFIX = ["prefix", "--layout=layouts/trace-small.json", "--segments=1", "--rounds=1"]
ROUND_TRIP = """
import sys, cairnkv
with cairnkv.connect(sys.argv[1], 30) as client:
    cache = client.open({"name": "wheel", "unit_tokens": 1, "groups": [{"kind": "blob"}]})
    key, loaded = (0, 0, b"12345678"), bytearray(5)
    assert cache.put_keys([(key, b"hello")]).ok and cache.get_keys([(key, loaded)]).ok
    assert loaded == b"hello"
"""


def blocks_of(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


def follow(system, directory, script):
    """Runs a manual's lines. tools/build-wheel has run already, so a double copies its result."""
    (directory / "tools").mkdir()
    (directory / "tools/build-wheel").write_text(f"#!/bin/sh\ncp -r {SCRATCH}/dist .\n")
    (directory / "tools/build-wheel").chmod(0o755)
    return system.run("sh", "-ec", script, cwd=directory, alone=True)


def test_the_readme_leads_to_a_hit_after_a_restart(system, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    printed = follow(system, tmp_path, blocks_of("README.md", "sh")[0])
    assert re.findall(r"^resume at token (\d+)$", printed, re.M) == ["0", "32"]


def test_the_python_manual_leads_to_a_hit(system, tmp_path):
    page = "docs/python.md"
    (tmp_path / "example.py").write_text(blocks_of(page, "python")[0])
    script = blocks_of(page, "sh")[0] + "venv/bin/cairn-server --ram 64MiB &\n"
    script += "until venv/bin/cairnctl status; do kill -0 $!; done\nvenv/bin/python example.py\n"
    assert "resume at token 32" in follow(system, tmp_path, script + "kill $! && wait $!")


def test_the_system_is_old_and_has_none_of_the_libraries(system):
    assert "2.28" in system.run(PYTHON, "-c", "import os; print(os.confstr('CS_GNU_LIBC_VERSION'))")
    assert not re.search(
        r"lib(ssl|curl|stdc|gcc_s|z\.)", system.run("ls", "/lib64/", "/usr/lib64/")
    )
    system.run("test", "!", "-e", ROOT / "README.md")


def test_the_commands_restore_a_prefix_after_a_crash(system, fleet):
    server = fleet.own(WheelServer(system, disk="64MiB")).start()
    bench = [BENCH, "--server", server.address("unix"), "--json", *PREFIX]
    stored = json.loads(system.run(*bench, "--store-only"))["store"]
    system.run(CTL, "--server", server.address("tcp"), "flush")
    server.crash_and_restart()
    restored = json.loads(system.run(*bench, "--restore-only"))["first_restore"]
    assert restored["bytes"] == stored["bytes"] > 0
    keys = [CTL, "--server", server.address("unix"), "keys", "--layout=layouts/trace-small.json"]
    assert "trace-small#" in system.run(*keys)
    server.stop()
    assert "whole" in system.run(CTL, "verify", "--dir", server.directory)


def test_a_command_is_the_program_itself_with_the_usual_signals(system):
    command = [*system.prefix(), CTL, "fingerprint", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as reading:
        process = Path(f"/proc/{reading.pid}")
        wait_until(lambda: (process / "exe").readlink().name == "cairnctl", "it is cairnctl")
        ignored = int(re.search(r"SigIgn:\s*(\w+)", (process / "status").read_text())[1], 16)
        reading.terminate()
        assert reading.wait(PATIENCE_S) == -signal.SIGTERM
    assert [ignored >> (one - 1) & 1 for one in (signal.SIGPIPE, signal.SIGXFSZ)] == [0, 0]
    assert "--absent" in system.run(CTL, "--absent", status=2)
    assert not re.search(
        r"\| +(cairnkv|cffi)$", system.run(CTL, "--version", PYTHONPROFILEIMPORTTIME=1), re.M
    )


def test_explain_finds_the_wheels_tokenizer_which_is_not_in_the_path(system, fleet, tmp_path):
    (tmp_path / "layout.json").write_text(json.dumps(hybrid()))
    (tmp_path / "body.json").write_text('{"prompt": "Hello", "lora_path": "style"}')
    explain = CTL, "explain", "--layout=layout.json", "--messages=body.json", "--tokenizer=any"
    explain += "--server", fleet.own(WheelServer(system)).start().address("unix")
    assert "so give --lora" in system.run(*explain, cwd=tmp_path, status=1)
    said = system.run(*explain, "--lora=style=/style", cwd=tmp_path, status=1)
    assert re.search(rf"No module named 'transformers'. Run: {VENV}/bin/python\S* -m pip", said)


def test_io_uring_works_where_it_does_for_this_systems_build(system):
    expected = run_program("cairnctl", "doctor", "io-uring").stdout.decode()
    assert system.run(CTL, "doctor", "io-uring") == expected


@pytest.mark.parametrize(
    "bundle",
    ["etc/ssl/certs/ca-certificates.crt", "etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem"],
)
def test_tls_and_etcd_trust_the_systems_authorities_and_no_others(system, fleet, bundle):
    chain, key = certificate()
    path = system.root / bundle
    path.parent.mkdir(parents=True)
    address = fleet.own(WheelServer(system)).start().address("tls")
    etcd = fleet.etcd(tls_files=(chain, key))
    files = {"CAIRN_ETCD_CERT_FILE": chain, "CAIRN_ETCD_KEY_FILE": key}
    fleet.member(f"--join={etcd.url()}", variables={**files, "CAIRN_ETCD_CA_FILE": chain})

    said = system.run(CTL, "--server", etcd.url(), "status", status=1, **files)
    assert "/etc/ssl/certs/ca-certificates.crt" in said
    shutil.copy(certificate("stranger")[0], path)
    for target in address, etcd.url():
        assert "certificate" in system.run(CTL, "--server", target, "status", status=1, **files)
        system.run(CTL, "--server", target, "status", SSL_CERT_FILE=chain, **files)
    shutil.copy(chain, path)
    for target in address, etcd.url():
        system.run(PYTHON, "-c", ROUND_TRIP, target, **files)


def test_a_cluster_without_tls_needs_no_authorities(system, fleet):
    etcd = fleet.etcd()
    member = fleet.own(WheelServer(system, f"--join={etcd.url()}"))
    del member.addresses["tls"]
    member.tls_options = []
    member.start()
    system.run(PYTHON, "-c", ROUND_TRIP, etcd.url())


def test_stores_move_between_the_wheel_and_this_systems_build(system, fleet):
    own = fleet.own(Server(**SIZES))
    wheels = fleet.own(WheelServer(system, **SIZES))
    wheels.directory = own.directory
    shutil.copytree(ROOT / "tests/data/version-1/store", own.directory)
    prompts = list(PROMPTS)
    # A start turns the last one's log into a table, so each build reads both from the other.
    for turn, server in enumerate([wheels, wheels, own, own, wheels]):
        with fleet.connect(server.start().address("unix")) as client:
            for layout, name, blocks in prompts:
                assert Prompt(client.open(layout), blocks, name).restore() == blocks * BLOCK
            for layout in hybrid(300), hybrid(5000):
                Prompt(client.open(layout), 2, f"turn {turn}").store()
                prompts.append((layout, f"turn {turn}", 2))
        assert not re.search("damage|salvag|repair", server.log())
        server.stop()
        run_program("cairnctl", "verify", "--dir", own.directory)


def test_another_openssl_in_the_process_is_never_called(on_this_system, fleet, tmp_path):
    """The system's libraries are global here, as after an import that uses RTLD_GLOBAL."""
    variables = {
        "PYTHONPATH": str(on_this_system),
        "LD_PRELOAD": "libssl.so.3 libjansson.so.4 libcurl.so.4 libxxhash.so.0",
        "LD_DEBUG": "bindings",
        "LD_DEBUG_OUTPUT": str(tmp_path / "bindings"),
        "CAIRN_TLS_CA_FILE": certificate()[0],
    }
    code = f"import ssl\n{ROUND_TRIP}\nssl.create_default_context()"
    run(sys.executable, "-c", code, fleet.own(Server()).start().address("tls"), env=variables)
    text = "".join(path.read_text() for path in tmp_path.glob("bindings.*"))
    bound = re.findall(rf"binding file {re.escape(str(on_this_system))}/\S+ \[0\] to (\S+)", text)
    names = {Path(path).name for path in bound}
    assert "libssl-cairnkv.so.3" in names
    # An interpreter may hold the process's copy of a variable of glibc's, such as stderr.
    allowed = r"-cairnkv\.|^(libcairn|libc|libm|libresolv)\.so|^ld-linux|^python"
    assert [name for name in names if not re.search(allowed, name)] == []


def test_no_library_reads_from_where_it_was_built_and_each_has_its_licence(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        assert [name for name in names if f"{ROOT}/".encode() in archive.read(name)] == []
        (notice,) = (name for name in names if name.endswith("licenses/bundled/NOTICE"))
        listed = re.findall(r"^(\S+)-[^-]+-[^-]+ \(.*\): (.*)", archive.read(notice).decode(), re.M)
    bundled = {Path(name).name for name in names if re.match(r"cairnkv\.libs/.", name)}
    assert {name.replace("-cairnkv", "") for name in bundled} == {
        library for _, libraries in listed for library in libraries.split(", ")
    }
    for package, _ in listed:
        assert any(re.search(f"/bundled/{package}/.*[^/]$", name) for name in names), package


def test_without_the_systems_rdma_libraries_the_error_names_them(system):
    said = system.run(
        VENV / "bin/cairn-server",
        "--ram=32MiB",
        "--insecure",
        "--listen=rdma://127.0.0.1:0",
        status=1,
    )
    assert "RDMA needs the packages libibverbs1" in said


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="the guest is x86-64")
def test_rdma_works_with_the_systems_libraries(on_this_system):
    script = f"""
        cd {on_this_system}/cairnkv_commands/bin
        export CAIRN_SERVER=rdma://192.0.2.1:7411
        ./cairn-server --ram 32MiB --insecure --listen $CAIRN_SERVER &
        until ./cairnctl status >/dev/null 2>&1; do kill -0 $!; done
        ./cairn-bench --json {" ".join(PREFIX)} --tokens 4096
        kill $! && wait $!
    """
    said = run(
        "env",
        "RDMA_GUEST_TIMEOUT=300",
        ROOT / "tests/rdma-guest",
        "sh",
        "-ec",
        script,
        patience_s=600,
    )
    assert '"restore"' in said
