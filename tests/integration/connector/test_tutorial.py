"""The code and the commands of docs/writing-a-connector.md do what the page says."""

import contextlib
import importlib
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from cairnkv.connector import Task
from servers import BUILD, PATIENCE_S, PYTHON_PACKAGES, ROOT, wait_until

PAGE = (ROOT / "docs/writing-a-connector.md").read_text()
PROMPT, SNAPSHOT = bytes(range(90)), 64


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """What a reader has after following the page."""
    folder = tmp_path_factory.mktemp("toy")
    shutil.copy(ROOT / "examples/toy_engine.py", folder)
    (script,) = (block for block in blocks("python") if "sys.argv" in block)
    (folder / "ask.py").write_text(script)
    (folder / "toy_connector.py").write_text("\n".join(b for b in blocks("python") if b != script))
    return folder


@pytest.fixture
def toy(folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    return importlib.import_module("toy_connector")


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def weights(tmp_path):
    (tmp_path / "weights").write_text("one")
    return tmp_path / "weights"


@pytest.fixture
def timeout():
    return PATIENCE_S


@pytest.fixture
def engine(toy, server, weights, timeout):
    settings = {"lookup_timeout": timeout, "transfer_timeout": timeout}
    settings["server"] = server.address("unix")
    with contextlib.closing(toy.ToyConnector(weights, settings)) as connector:
        yield importlib.import_module("toy_engine").Engine(weights, connector)


def loaded_tokens(engine, weights):
    """Asks the engine, and checks its answer against that of an engine without a connector."""
    answer, computed = engine.generate(PROMPT)
    assert answer == type(engine)(weights).generate(PROMPT)[0]
    for save in engine.connector.saves:
        save.wait()
    return len(PROMPT) - computed


def await_hit(engine, weights):
    wait_until(lambda: loaded_tokens(engine, weights) == SNAPSHOT, "the prompt hits")


def test_the_commands_print_what_the_page_shows(folder):
    commands = "".join(blocks("sh"))
    path = [str(BUILD / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]]
    variables = {"PATH": os.pathsep.join(path), "PYTHONPATH": str(PYTHON_PACKAGES)}
    with subprocess.Popen(
        ["bash", "-e", "-c", commands],
        cwd=folder,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as shell:
        try:
            shell.wait(4 * PATIENCE_S)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)  # after a failure its server would stay
        printed, warnings = shell.communicate()
    assert shell.returncode == 0, warnings
    assert printed.splitlines() == re.findall(r"# (answer .*)", commands)
    expected = ["server cannot be used", "A lookup failed", *["It differs in: weights ("] * 2]
    for part, warning in zip(expected, warnings.splitlines(), strict=True):
        assert part in warning


@pytest.mark.parametrize(
    ("fault", "cure", "timeout"), [("kill", "start", PATIENCE_S), ("freeze", "thaw", 0.5)]
)
def test_a_running_engine_answers_through_an_outage(engine, weights, server, fault, cure):
    await_hit(engine, weights)
    getattr(server, fault)()
    assert loaded_tokens(engine, weights) == 0
    getattr(server, cure)()
    await_hit(engine, weights)


def test_an_object_that_is_lost_after_the_lookup_costs_a_miss(engine, weights, toy, monkeypatch):
    await_hit(engine, weights)
    store = engine.connector.store
    lookup = store.lookup

    def lookup_and_delete(chain, limit_tokens):
        hit = lookup(chain, limit_tokens)
        assert store.cache.delete([(toy.RECURRENT, 0, SNAPSHOT)], chain=chain).ok
        return hit

    monkeypatch.setattr(store, "lookup", lookup_and_delete)
    assert loaded_tokens(engine, weights) == 0
    assert store.counters.total("failures", "load") == 1


def test_new_weights_miss_and_the_first_ones_hit_again(engine, weights):
    await_hit(engine, weights)
    for content, loaded in (("two", 0), ("one", SNAPSHOT)):
        weights.write_text(content)
        engine.connector.weights_changed(weights)
        engine.weights = content.encode()
        assert loaded_tokens(engine, weights) == loaded


def test_control_new_weights_under_the_old_identity_give_a_wrong_answer(engine, weights):
    await_hit(engine, weights)
    weights.write_text("two")
    engine.weights = b"two"
    assert engine.generate(PROMPT)[0] != type(engine)(weights).generate(PROMPT)[0]


def test_the_background_lookup_finds_the_snapshot(engine, weights, toy, monkeypatch):
    await_hit(engine, weights)
    tasks = []

    def load(hashes):
        tasks.append(Task(toy.lookup_steps(engine.connector.store, hashes)))
        return toy.Prefix()

    monkeypatch.setattr(engine.connector, "load", load)
    engine.generate(PROMPT)
    wait_until(tasks[0].done, "the lookup ends")
    assert tasks[0].result == SNAPSHOT
