"""The programs of release 0.1, built from this repository's history on first use."""

import subprocess
from pathlib import Path

from clusters import Member
from servers import BUILD, ROOT, run_python

COMMIT = "20ae80e"
SOURCE = BUILD / "release-0.1"


def built(target, path):
    if not (SOURCE / "build" / path).exists():
        SOURCE.mkdir(exist_ok=True)
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", COMMIT])
        subprocess.run(["tar", "-x", "-C", SOURCE], input=archive, check=True)
        for step in (
            ["-S", SOURCE, "-B", SOURCE / "build", "-DCAIRN_TESTS=OFF", "-DCMAKE_BUILD_TYPE=Debug"],
            ["--build", SOURCE / "build", "--parallel", "2", "--target", target],
        ):
            subprocess.run(["cmake", *step], stdout=subprocess.DEVNULL, check=True)
    return str(SOURCE / "build" / path)


def released_program(name):
    return built(name, f"bin/{name}")


def run_released_python(code, *arguments):
    """With that release's cairnkv and library, and today's helpers for tests."""
    library = built("cairn", "lib/libcairn.so")
    packages = f"{SOURCE / 'client/python'}:{Path(__file__).parent}"
    return run_python(code, *arguments, PYTHONPATH=packages, CAIRNKV_LIBRARY=library)


class ReleasedMember(Member):
    def command(self):
        return [released_program("cairn-server"), *super().command()[1:]]
