"""Layouts, traces and secrets as people save them: the same result, or the line and the cause."""

import gzip
import json
import lzma

import cairnkv
import pytest
from servers import LAYOUTS, Tool

SMALL = LAYOUTS / "trace-small.json"
SECRET = "5EC7e7" * 4
REQUESTS = [
    {"input_length": 512 * len(ids), "hash_ids": ids} for ids in ([1, 2, 3], [1, 2, 3, 4], [5, 6])
]
TRACE = "".join(f"{json.dumps(request)}\n" for request in REQUESTS)

SAVINGS = {
    "mark": lambda text: f"\ufeff{text}",
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n" + text.replace("\n", " \n\t\n"),
    "no line ends": lambda text: text.replace("\n", ""),
    "marks on every line": lambda text: text.replace('\n{"input', '\n\ufeff{"input'),
    "doubles": lambda text: text.replace("512,", "5.12e2,").replace(", 2,", ", 2.0,"),
    "units": lambda text: text.replace(": 4096", ': "4 KiB"', 1).replace(": 4096", ': "4k"'),
}


@pytest.fixture
def save(tmp_path):
    def write(content):
        path = tmp_path / "saved"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def ctl(tmp_path):
    return Tool("cairnctl", f"unix:{tmp_path}/absent")


@pytest.fixture
def bench(tmp_path):
    return Tool("cairn-bench", f"unix:{tmp_path}/absent")


def savings_of(text):
    """Those that change this text."""
    return [name for name, change in SAVINGS.items() if change(text) != text]


def sweep(trace, layout=SMALL):
    return ["sweep", trace, "--layout", layout, "--ram", "1 MiB", "--interval=1"]


@pytest.mark.parametrize("saving", savings_of(SMALL.read_text()))
def test_a_layout_has_one_fingerprint_however_it_is_saved(
    shared_server, connect, ctl, save, saving
):
    client = connect(shared_server)
    clean = client.open(json.loads(SMALL.read_text()))
    text = SAVINGS[saving](SMALL.read_text())
    path = save(text)
    assert client.open(text).layout == client.open(path).layout == clean.layout
    assert ctl.text("fingerprint", path) == f"{clean.name}#{clean.fingerprint}\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (
            b'{"name": "m",\r\n"groups": [\r\n{"kind": "blob",\r\n"shard": 2}]}',
            'line 4: group 0: unknown field "shard" for blob; the nearest is "shards"',
        ),
        (SMALL.read_text().encode("utf-16"), "it is UTF-16; save the file as UTF-8"),
        ('{\n"name": "mödel"}'.encode("latin-1"), "save the file as UTF-8"),
        (b"{\n'name': 'm'}", "line 2, column 1: "),
    ],
    ids=["typo", "utf-16", "latin-1", "python"],
)
def test_every_reader_of_a_layout_gives_the_same_cause(
    shared_server, connect, ctl, bench, save, content, cause
):
    path = save(content)
    with pytest.raises(cairnkv.Error) as raised:
        connect(shared_server).open(path)
    assert cause in str(raised.value)
    assert cause in ctl.error("fingerprint", path)
    assert cause in bench.error(*sweep("-", path), stdin=TRACE.encode())


TRACES = {name: SAVINGS[name](TRACE) for name in savings_of(TRACE)} | {
    "array": json.dumps(REQUESTS),
    "indented": "".join(json.dumps(request, indent=2) for request in REQUESTS),
}


@pytest.mark.parametrize("saving", TRACES)
def test_a_trace_gives_one_hit_rate_however_it_is_saved(bench, save, saving):
    report = bench.json(*sweep(save(TRACES[saving])))
    assert (report["requests"], report["prompt_tokens"]) == (3, 9 * 512)
    assert report["token_hit_rates"][0]["tree"] == pytest.approx(2 / 9, abs=1e-4)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TRACE.encode("utf-16"), "UTF-16"),
        (gzip.compress(TRACE.encode()), "pipe it from zcat"),
        (lzma.compress(TRACE.encode()), "pipe it from xzcat"),
        (f"# a trace\n{TRACE}", "JSON has no comments"),
    ],
    ids=["utf-16", "gzip", "xz", "comment"],
)
def test_a_trace_in_another_form_is_refused_with_the_cure(bench, save, content, cause):
    message = bench.error(*sweep(save(content)))
    assert "saved: line 1: " in message
    assert cause in message


def test_a_secret_may_stand_in_quotes_or_come_from_windows(start_server, tmp_path, save):
    (tmp_path / "auth").write_text(f"[secret a]\rsecret = \"{SECRET}\"\r\nrole = 'read'\n")
    ctl = Tool("cairnctl", start_server(f"--auth-file={tmp_path}/auth").address("unix"))
    for text in (SECRET, f"\ufeff\r\n {SECRET}\r\n\r\n", f"'{SECRET}'\n"):
        assert ctl.json("status", CAIRN_SECRET_FILE=save(text))["role"] == "read"
    assert "UTF-16" in ctl.error("status", CAIRN_SECRET_FILE=save(SECRET.encode("utf-16")))
    # A secret is any text, and not a number, so its case counts.
    assert "the secret is wrong" in ctl.error("status", CAIRN_SECRET=SECRET.lower())
