"""The Debian package of the existing build, installed by dpkg under a temporary root."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from servers import BUILD, PATIENCE_S, ROOT, program, wait_until

# "install" keeps them out of sanitized runs, whose programs nobody would package.
pytestmark = pytest.mark.install

PROGRAMS = ["cairn-server", "cairnctl", "cairn-bench"]
EXAMPLE_PROJECT = """
cmake_minimum_required(VERSION 3.22)
project(example C)
find_package(cairn 0.1 REQUIRED)
add_executable(example example.c)
target_link_libraries(example PRIVATE cairn::cairn)
"""


def need(*tools):
    for tool in tools:
        if not shutil.which(tool):
            pytest.skip(f"needs {tool}")


def run(*command, cwd="/", **variables):
    """Nothing of the tests' environment leads back to the checkout."""
    result = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env={"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin", "LC_ALL": "C.UTF-8", **variables},
        capture_output=True,
        text=True,
        timeout=10 * PATIENCE_S,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def dpkg(root, *arguments):
    """The root has no shell and no libraries, so the scripts run outside it, with DPKG_ROOT."""
    (root / "var/lib/dpkg").mkdir(parents=True, exist_ok=True)
    (root / "etc").mkdir(exist_ok=True)
    forces = "--force-depends,script-chrootless"
    options = [f"--root={root}", f"--log={root}/log", "--path-include=*", forces]
    return run("unshare", "--map-root-user", "dpkg", *options, *arguments)


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    need("dpkg-shlibdeps", "file", "systemd-sysusers")
    if subprocess.run(["unshare", "--map-root-user", "true"], capture_output=True).returncode:
        pytest.skip("needs a user namespace")
    directory = tmp_path_factory.mktemp("package")
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", directory)
    (built,) = directory.glob("cairn_*.deb")
    return built


@pytest.fixture(scope="module")
def root(package, tmp_path_factory):
    directory = tmp_path_factory.mktemp("root")
    dpkg(directory, "--install", package)
    return directory


def help_of(*command):
    return run(program(command[0]), *command[1:], "--help")


def commands_of(name):
    listed = help_of(name).partition("Commands:\n")[2].partition("\n\n")[0]
    return [line.split()[0] for line in listed.splitlines()]


def options_of(*command):
    return re.findall(r"^  (--[\w-]+)", help_of(*command), re.MULTILINE)


class Service:
    """The unit's own command and the packaged config file, with their paths moved under a root."""

    def __init__(self, root, scratch):
        def moved(text):
            return re.sub(r"/(usr/bin|etc/cairn|var/lib/cairn)\b", rf"{root}\g<0>", text)

        config = moved((root / "etc/cairn/cairn.conf").read_text())
        self.address = f"unix:{scratch}/socket"
        self.config = scratch / "cairn.conf"
        self.config.write_text(config.replace("unix:/run/cairn/socket", self.address))
        unit = (root / "usr/lib/systemd/system/cairn.service").read_text()
        start = re.search("^ExecStart=(.*)", unit, re.MULTILINE)[1]
        self.command = shlex.split(moved(start.replace("/etc/cairn/cairn.conf", str(self.config))))
        self.scratch = scratch

    def __enter__(self):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.bind("")
            manager.settimeout(PATIENCE_S)
            variables = {
                "NOTIFY_SOCKET": "@" + manager.getsockname()[1:].decode(),
                "CAIRN_SERVER_RAM": "64MiB",
                "CAIRN_SERVER_HTTP": "127.0.0.1:0",
                "CAIRN_SERVER_SOCKET_GROUP": str(os.getgid()),
            }
            self.process = subprocess.Popen(self.command, cwd="/", env=variables)
            try:
                wait_until(lambda: b"READY=1" in manager.recv(4096), "the server is ready")
            except BaseException:
                self.process.kill()
                self.process.wait()
                raise
        return self

    def __exit__(self, *failure):
        self.process.terminate()
        assert self.process.wait(PATIENCE_S) == 0


@pytest.fixture
def service(root, tmp_path_factory):
    return Service(root, tmp_path_factory.mktemp("run"))


def test_the_package_serves_a_store_and_after_a_restart_a_restore(root, service):
    layout = root / "usr/share/cairn/layouts/tp8-small.json"
    bench = [root / "usr/bin/cairn-bench", "--server", service.address, "--json", "prefix"]
    bench += ["--layout", layout, "--segments=1", "--rounds=1"]
    with service:
        stored = json.loads(run(*bench, "--store-only"))["store"]
    with service:
        restored = json.loads(run(*bench, "--restore-only"))["first_restore"]
    assert restored["bytes"] == stored["bytes"] > 0
    assert "whole" in run(root / "usr/bin/cairnctl", "verify", "--dir", root / "var/lib/cairn")


def test_nothing_installed_leads_back_to_the_checkout(root):
    for path in (root / "usr").rglob("*"):
        if path.is_file() and "doc" not in path.parts:
            assert f"{ROOT}/".encode() not in path.read_bytes(), path


@pytest.mark.parametrize("way", ["pkg-config", "static", "cmake"])
def test_the_manuals_c_example_builds_against_the_package(root, start_server, tmp_path, way):
    need("pkg-config")
    manual = (root / "usr/share/doc/cairn/docs/c-api.md").read_text()
    source, output = (re.search(f"```{kind}\n(.*?)```", manual, re.S)[1] for kind in ("c", "text"))
    (tmp_path / "example.c").write_text(source)
    (described,) = root.rglob("cairn.pc")
    variables = {"CAIRN_SERVER": start_server().address("unix")}
    if way == "cmake":
        (tmp_path / "CMakeLists.txt").write_text(EXAMPLE_PROJECT)
        run("cmake", f"-DCMAKE_PREFIX_PATH={root}/usr", ".", cwd=tmp_path)
        run("cmake", "--build", ".", cwd=tmp_path)
    else:
        asking = ["--cflags", "--libs", *["--static"] * (way == "static"), "cairn"]
        flags = run("pkg-config", *asking, PKG_CONFIG_LIBDIR=described.parent)
        if way == "static":
            flags = flags.replace("-lcairn", "-l:libcairn.a")
        else:
            variables["LD_LIBRARY_PATH"] = described.parents[1]
        run("cc", "example.c", *shlex.split(flags), "-o", "example", cwd=tmp_path)
    assert (str(root) in run("ldd", tmp_path / "example", **variables)) == (way != "static")
    assert run(tmp_path / "example", **variables) == output


def test_an_upgrade_keeps_the_config_and_a_purge_only_the_store(package, tmp_path):
    assert "librocksdb" in run("dpkg-deb", "--field", package, "Depends")
    dpkg(tmp_path, "--install", package)
    assert (tmp_path / "etc/passwd").read_text().startswith("cairn:")
    config, stored = tmp_path / "etc/cairn/cairn.conf", tmp_path / "var/lib/cairn/FORMAT"
    config.write_text("ram = 2GiB\n")
    stored.parent.mkdir()
    stored.touch()
    dpkg(tmp_path, "--install", package)
    assert config.read_text() == "ram = 2GiB\n"
    dpkg(tmp_path, "--purge", "cairn")
    assert [path.exists() for path in (config, tmp_path / "usr", stored)] == [False, False, True]


def test_systemd_accepts_the_unit_and_rates_it_as_confined(root, tmp_path):
    """tests/service-check runs it under a real systemd."""
    need("systemd-analyze")
    unit = tmp_path / "cairn.service"
    text = (root / "usr/lib/systemd/system/cairn.service").read_text()
    unit.write_text(re.sub("=/(usr/bin/cairn)", rf"={root}/\1", text))
    assert "cairn" not in run("systemd-analyze", "verify", "--man=no", unit)
    run("systemd-analyze", "security", "--offline=yes", "--threshold=20", unit)


def test_the_man_pages_have_every_command_option_and_function(root):
    need("scdoc", "groff")

    def page(name):
        path = root / f"usr/share/man/man{name[-1]}/{name}.gz"
        render = 'gzip -dc "$1" | groff -man -wall -wno-break -Tascii -P-cbou -rLL=500n'
        text = run("sh", "-c", render, "sh", path)
        assert "warning:" not in text
        assert "\\_" not in text
        return text

    for name, section in zip(PROGRAMS, "811", strict=True):
        text = page(f"{name}.{section}")
        assert set(options_of(name)) <= set(re.findall(r"--[\w-]+", text))
        for command in commands_of(name):
            usage, example = re.search(
                r"Usage: (.*?)\n.*Example:\n +(.*?)\n", help_of(name, command), re.S
            ).groups()
            own = re.search(rf"^   {command}\n(.*?)^ {{0,3}}\S", text, re.S | re.M)[1]
            expected = set(options_of(name, command)) - set(options_of(name))
            assert set(re.findall(r"^ {7}(--[\w-]+)", own, re.M)) >= expected
            assert usage in own
            assert example in own
    settings = {f"--{name}" for name in re.findall(r"^ +([\w-]+) = ", page("cairn.conf.5"), re.M)}
    flags_alone = {"--config", "--check-config", "--version", "--help"}
    assert settings == set(options_of("cairn-server")) - flags_alone
    functions = re.findall(r"\bcairn_\w+\(", (root / "usr/include/cairn.h").read_text())
    assert set(functions) <= set(re.findall(r"\bcairn_\w+\(", page("libcairn.3")))


TYPING = """
import os, pty, select, sys
shell, setup, *lines = sys.argv[1:]
child, terminal = pty.fork()
if child == 0:
    os.execvp(shell, [shell, "--norc" if shell == "bash" else "-f"])
def type_in(keys):
    os.write(terminal, keys.encode())
    seen = b""
    while b">>" not in seen:
        assert select.select([terminal], [], [], 30)[0], seen
        seen += os.read(terminal, 4096)
    return seen.decode().rpartition("<<")[2].partition(">>")[0]
type_in(setup + "; show() { printf '<%s>%s' \\"<$*\\" '>'; }; show\\n")
for line in lines:
    print(type_in(line + "\\t\\x01show \\n"))
"""
COMPLETIONS = {
    "cairnctl doc": "cairnctl doctor",
    "cairnctl --timeout 5 doctor --stri": "cairnctl --timeout 5 doctor --strict",
    "cairnctl verify --dir s": "cairnctl verify --dir store",
    "cairnctl fingerprint sm": "cairnctl fingerprint small.json",
    "cairnctl status --stri": "cairnctl status --stri",
    "cairn-bench replay --layout sm": "cairn-bench replay --layout small.json",
    "cairn-server --insec": "cairn-server --insecure",
    "cairn-server --config=sm": "cairn-server --config=small.json",
}


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_a_tab_completes_commands_options_and_files(root, tmp_path, shell):
    need(shell)
    (tmp_path / "store").mkdir()
    (tmp_path / "small.json").touch()
    share = root / "usr/share"
    setup = {
        "bash": f"source {share}/bash-completion/completions/cairnctl",
        "zsh": f"fpath=({share}/zsh/vendor-completions $fpath); bindkey -e; "
        "autoload compinit; compinit -uD",
    }[shell]
    variables = {"PATH": f"{root}/usr/bin:/usr/bin:/bin", "HOME": tmp_path, "TERM": "vt100"}
    typed = run(sys.executable, "-c", TYPING, shell, setup, *COMPLETIONS, cwd=tmp_path, **variables)
    assert [line.rstrip("/") for line in typed.splitlines()] == list(COMPLETIONS.values())


def test_the_package_and_the_image_open_no_port_by_default(root):
    settings = re.findall(r"^(\w\S*) = (.*)", (root / "etc/cairn/cairn.conf").read_text(), re.M)
    assert [one for one in settings if one[0] in ("listen", "http", "socket-mode", "insecure")] == [
        ("listen", "unix:/run/cairn/socket")
    ]
    image = re.search("^ENV (.*)", (ROOT / "packaging/Dockerfile").read_text(), re.M)[1]
    assert image == "CAIRN_SERVER_CONFIG=/etc/cairn/cairn.conf"


def test_the_dashboard_and_the_alert_rules_are_shipped(root):
    for name in ("alerts.yml", "dashboard.json"):
        shipped = root / "usr/share/cairn/monitoring" / name
        assert shipped.read_bytes() == Path(ROOT, "monitoring", name).read_bytes()
