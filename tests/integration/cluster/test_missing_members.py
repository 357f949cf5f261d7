"""Every report on a cluster says which members it lacks."""

import json

import cairnkv
import pytest
from clusters import list_of
from prompts import KIB, Prompt, hybrid, keys
from servers import Tool


@pytest.fixture
def lacking(fleet):
    """Of three members, one has died, and one runs but is not in the list any more."""
    up, dead, unlisted = members = fleet.members(3, disk="32MiB")
    client = fleet.connect(list_of(members))
    client.open(hybrid(KIB))
    ids = {one["addresses"][0]: one["id"] for one in client.members()}
    whole = Tool("cairnctl", list_of(members)).run("--json", "status")
    assert b"missing_members" not in whole.stdout + whole.stderr
    assert client.find_request("nobody") == []
    prompt = Prompt(fleet.connect(up.reachable_address()).open(hybrid(KIB)), 2).store()
    prompt.cache.lookup(prompt.chain, request_id="here")
    dead.kill()
    missing = {(ids[one.reachable_address()], one.reachable_address()) for one in (dead, unlisted)}
    return list_of([up, dead]), prompt, missing


def names(members):
    assert all(member["address"] in member["error"] for member in members)
    return sorted((member["id"], member["address"]) for member in members)


def test_each_command_names_the_members_that_it_lacks(lacking, tmp_path):
    address, prompt, missing = lacking
    ctl = Tool("cairnctl", address)
    (tmp_path / "chain").write_text("\n".join(one.hex() for one in prompt.chain))
    for command in (
        ["status"],
        ["top", "--count=1", "--interval=0.01"],
        ["usage"],
        ["misses"],
        ["misses", "--request=here"],
        ["explain", "--chain", tmp_path / "chain"],
        ["inspect", ctl.json("keys")[0]["key"]],
        ["purge", "--salt=ann", "--dry-run"],
        ["pin", "--layout=test", "--dry-run"],
    ):
        assert names(ctl.json(*command)["missing_members"]) == sorted(missing), command
    for listing in "layouts", "keys", "tree", "pins":
        result = ctl.run("--json", listing)
        assert isinstance(json.loads(result.stdout), list)
        told = [json.loads(line)["missing_members"][0] for line in result.stderr.splitlines()]
        assert names(told) == sorted(missing), listing

    not_found = ctl.error("misses", "--request=elsewhere")
    assert "2 of the members could not be asked" in not_found
    screen = ctl.text("top", "--count=1", "--interval=0.01")
    for member, place in missing:
        assert not_found.count(f"cairnctl: the member {member} is left out: ") == 1
        assert f"Left out  {member} {place}" in screen


def test_each_call_names_the_members_that_it_lacks(fleet, lacking):
    address, _, missing = lacking
    client = fleet.connect(address, tenant="default")
    cache = client.open(hybrid(KIB))
    for call in (
        client.status,
        client.layouts,
        client.tenants,
        lambda **into: client.find_request("here", **into),
        lambda **into: client.purge_salts(["ann"], dry_run=True, **into),
        lambda **into: client.purge_tenant(dry_run=True, **into),
        lambda **into: list(cache.keys(**into)),
        lambda **into: list(cache.pins(**into)),
        lambda **into: cache.stat(keys(1), **into),
    ):
        members = []
        call(missing_members=members)
        assert names(members) == sorted(missing)
    with pytest.raises(cairnkv.Error, match=r"incomplete: no lookup .* could not be asked"):
        client.find_request("elsewhere")
