"""What the server refuses of the requests that erase and pin."""

import struct

import cairnkv
import pytest
from prompts import Prompt, hybrid
from protocol import Code, RawClient

PURGE_TAGS = 37


def test_a_purge_by_no_tags_deletes_nothing(start_server, connect):
    """In the store, no tags mean the whole tenant."""
    server = start_server()
    prompt = Prompt(connect(server).open(hybrid()), 2).store()
    with RawClient(server.address("unix")) as raw:
        raw.ask(PURGE_TAGS, struct.pack("<II", 0, 0), expect=Code.INVALID)
    assert prompt.hit_tokens() == prompt.tokens


def test_a_reader_changes_no_pin_and_a_writer_purges_nothing(start_server, connect, tmp_path):
    roles = "read", "write"
    sections = (f"[secret {one}]\nsecret = {one * 8}\nrole = {one}\ntenant = a\n" for one in roles)
    (tmp_path / "auth.ini").write_text("".join(sections))
    server = start_server(f"--auth-file={tmp_path / 'auth.ini'}")
    for role in roles:
        (tmp_path / role).write_text(role * 8)
    reader, writer = (
        connect(server, secret_file=tmp_path / role, tenant="a").open(hybrid()) for role in roles
    )
    prompt = Prompt(writer, 2).store()
    pin = writer.pin("pin", prompt.chain, 600)
    for role, call in (
        ("write", lambda: reader.pin("other", prompt.chain, 600)),
        ("write", lambda: reader.renew_pin("pin", 1)),
        ("admin", lambda: writer.client.purge_salts(["prompt"])),
        ("admin", writer.client.purge_tenant),
    ):
        with pytest.raises(cairnkv.Error, match=f"needs the role {role}"):
            call()
    assert list(reader.pins()) == [pin]
