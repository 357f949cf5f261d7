"""cairnctl copy."""

import time

import cairnkv
from clusters import list_of
from drains import KEYS, SMALL, alone, chats, described, objects_on, restorable, states
from prompts import (
    ATTENTION,
    BLOBS,
    KIB,
    Prompt,
    get_keys,
    hybrid,
    put_keys,
)
from servers import (
    EXIT_USAGE,
    Tool,
)


def test_a_layout_is_copied_from_one_cluster_to_another_with_its_own_secret(fleet, secrets):
    old, new = fleet.members(2), fleet.members(2, f"--auth-file={secrets / 'auth.ini'}")
    source = fleet.connect(list_of(old))
    prompts = chats(source.open(SMALL), 12)
    Prompt(source.open(SMALL), 2, "a user's salt").store(stored_at_s=int(time.time()) - 1000)
    assert put_keys(source.open(SMALL), KEYS, KIB).ok
    assert put_keys(source.open({**BLOBS, "name": "other"}), KEYS, 100).ok
    before = described(source.open(SMALL))
    tool, command = Tool("cairnctl", list_of(old)), ("copy", "--layout=test", "--to", list_of(new))
    assert "the destination: " in tool.error(*command)
    command += "--to-secret-file", secrets / "operator", "--to-tenant", "red"
    assert tool.json(*command)["left_objects"] == 0
    assert tool.json(*command)["copied_objects"] == 0
    destination = fleet.connect(list_of(new), secret_file=secrets / "red")
    assert [one["name"] for one in destination.layouts()] == ["test"]
    assert described(destination.open(SMALL)) == described(source.open(SMALL)) == before
    assert all(restorable(destination.open(SMALL), prompts))
    assert get_keys(destination.open(SMALL), KEYS, KIB).ok
    assert states(source) == ["up", "up"]


def test_an_untagged_object_is_still_found_by_the_salt_of_the_prompts_beside_it(fleet):
    source, target = fleet.members(2)
    cache = alone(fleet, source).open(SMALL)
    prompt = Prompt(cache, 3, "user")
    prompt.store(prompt.positions(ATTENTION, 1))
    rest = [(*position, prompt.content(position)) for position in prompt.whole()]
    assert cache.put(list(prompt.chain), rest).ok
    assert {tag for _, _, tag, _ in described(cache).values()} == {None, cairnkv.salt_tag("user")}
    Tool("cairnctl", source.reachable_address()).run("copy", "--to", target.reachable_address())
    copies = described(alone(fleet, target).open(SMALL))
    assert {tag for _, _, tag, _ in copies.values()} == {prompt.chain.tag}


def test_what_is_too_old_for_its_target_is_left_out(fleet):
    source, target = fleet.member(), fleet.member("--max-age=1h")
    cache = alone(fleet, source).open(SMALL)
    Prompt(cache, 3, "old").store(stored_at_s=int(time.time()) - 7200)
    Prompt(cache, 2, "new").store()
    tool = Tool("cairnctl", source.reachable_address())
    result = tool.json("copy", "--to", target.reachable_address())
    assert (result["copied_objects"], result["left_objects"], objects_on(fleet, target)) == (
        3,
        0,
        3,
    )


def test_a_copy_to_one_small_server_takes_what_fits(fleet):
    source, target = fleet.member(), fleet.member(ram="2MiB")
    prompts = chats(alone(fleet, source).open(hybrid(64 * KIB)), 20)
    tool = Tool("cairnctl", source.reachable_address())
    assert "--to is missing" in tool.error("copy", status=EXIT_USAGE)
    assert "the destination lacks room" in tool.error("copy", "--to", target.reachable_address())
    assert sum(restorable(alone(fleet, target).open(hybrid(64 * KIB)), prompts)) >= 6
    assert alone(fleet, target).status()["counters"]["ram_evictions"] == 0
