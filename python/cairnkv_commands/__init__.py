"""The commands that pip installs. Each replaces its Python process with the real program.

They are outside `cairnkv` because importing that parses cairn.h, which would delay every start.
"""

import os
import signal
import sys

EXIT_CANNOT_RUN = 126  # as in a shell
EXIT_NOT_FOUND = 127


def _find(name: str) -> str | None:
    """An editable install has several directories for this package."""
    return next(filter(os.path.exists, (os.path.join(path, name) for path in __path__)), None)


def _run(name: str) -> int:
    program = _find(f"bin/{name}")
    if not program:
        print(f"{name}: {_why_absent()}", file=sys.stderr)
        return EXIT_NOT_FOUND
    # Python ignores these two, and a program inherits that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    try:
        os.execv(program, [name, *sys.argv[1:]])
    except OSError as error:
        print(f"{name}: cannot run {program}: {error.strerror}", file=sys.stderr)
        return EXIT_CANNOT_RUN


def _why_absent() -> str:
    note = _find("client-only.txt")
    if not note:
        return "the program is missing from cairnkv. Install cairnkv again."
    with open(note, encoding="utf-8") as file:
        return file.read().strip()


def cairn_server() -> int:
    return _run("cairn-server")


def cairnctl() -> int:
    # It may run cairn-tokenize, which lies beside this script, even if no environment is active.
    scripts = os.path.dirname(os.path.realpath(sys.argv[0]))
    os.environ["PATH"] = os.pathsep.join([scripts, *os.get_exec_path()])
    return _run("cairnctl")


def cairn_bench() -> int:
    return _run("cairn-bench")
