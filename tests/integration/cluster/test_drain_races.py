"""A copy undoes no delete, wherever between its steps the delete reaches each server."""

import itertools
import os
import struct

import pytest
from clusters import list_of
from drains import Background
from gates import Gate
from prompts import KIB, Prompt, hybrid
from protocol import Op
from servers import EXIT_FAILURE, Tool, wait_until

PURGE_SCOPE, PURGE_TAGS, PURGE_TENANT, DRY_RUN = 30, 37, 38, 4
UNPIN, PIN_AT_END = 32, 51
MOMENTS = ["before the fence", "before the read", "read", "granted", "published", "retired"]


def is_real(flags_at):
    return lambda body: not struct.unpack_from("<I", body, flags_at)[0] & DRY_RUN


def removal(kind, prompt):
    """The command, and the request in which it reaches a member."""
    if kind == "key":
        return ["delete", *(one["key"] for one in prompt.tool.json("keys"))], (Op.DELETE,)
    options, request = {
        "scope": (["--layout=test", "--from", prompt.chain[0].hex()], (PURGE_SCOPE, is_real(16))),
        "layout": (["--layout=test"], (PURGE_SCOPE, is_real(16))),
        "salt": (["--salt=prompt", "--one-server"], (PURGE_TAGS, is_real(0))),
        "tenant": (["--tenant=default", "--one-server"], (PURGE_TENANT, is_real(0))),
    }[kind]
    return ["purge", "--yes", *options], request


def hold_steps(source, target):
    """The requests before which a copy is at each of the MOMENTS."""
    steps = (target, Op.EXISTS), (source, Op.GET), (target, Op.PUT), (target, Op.FINISH)
    return [gate.hold(op) for gate, op in (*steps, (target, Op.FLUSH))]


def step_through(copier, steps, visits):
    """Runs the functions in `visits[moment]` at that moment, or at the next that the copy has."""
    for moment in range(len(MOMENTS)):
        wait_until(
            lambda later=steps[moment:]: copier.has_ended() or any(one.is_holding for one in later),
            f"the copy is at {MOMENTS[moment]}",
        )
        for visit in visits.get(moment, ()):
            visit()
        for step in steps[moment : moment + 1]:
            step.release()


def objects_on(fleet, server):
    return fleet.connect(server.reachable_address()).status()["objects"]


def stored_on(fleet, server):
    prompt = Prompt(fleet.connect(server.reachable_address()).open(hybrid(KIB)), 3).store()
    prompt.tool = Tool("cairnctl", server.reachable_address())
    return prompt


# The moments at which a removal reaches the target and the source.
ALL_ORDERS = list(itertools.product(range(len(MOMENTS)), repeat=2))
TELLING_ORDERS = [(0, 5), (2, 2), (3, 3)]


@pytest.mark.parametrize("kind", ["key", "scope", "layout", "salt", "tenant"])
def test_a_drain_undoes_no_removal(fleet, kind):
    servers = fleet.members(2, ram="8MiB")
    gates = source, target = [fleet.own(Gate(server)) for server in servers]
    address = list_of(gates)
    for order in ALL_ORDERS if os.environ.get("CAIRN_TEST_FULL") else TELLING_ORDERS:
        command, request = removal(kind, stored_on(fleet, servers[0]))
        arrivals = [target.hold(*request), source.hold(*request)]
        remover = fleet.own(Background(address, *command))
        wait_until(lambda held=arrivals: all(one.is_holding for one in held), "it is on its way")
        steps, visits = hold_steps(source, target), {}
        for moment, arrival in zip(order, arrivals, strict=True):
            visits.setdefault(moment, []).append(arrival.release_and_await_reply)
        visits[max(order)].append(remover.finish)
        drain = fleet.own(Background(address, "drain", source.address))
        step_through(drain, steps, visits)
        drain.finish()
        moments = [MOMENTS[moment] for moment in order]
        assert [objects_on(fleet, server) for server in servers] == [0, 0], moments
        servers[0].crash_and_restart()


def test_a_drain_copies_again_what_the_purge_of_another_prompt_has_voided(fleet):
    servers = fleet.members(2, ram="8MiB")
    gates = source, target = [fleet.own(Gate(server)) for server in servers]
    prompt = stored_on(fleet, servers[0])
    other = Prompt(fleet.connect(servers[1].reachable_address()).open(hybrid(KIB)), 1, "other")
    other.store()
    finish = target.hold(Op.FINISH)
    drain = fleet.own(Background(list_of(gates), "drain", source.address))
    wait_until(lambda: finish.is_holding, "the copy is granted")
    Tool("cairnctl", list_of(gates)).run(
        "purge", "--yes", "--layout=test", "--from", other.chain[0].hex()
    )
    finish.release()
    drain.finish()
    assert other.cache.client.status()["counters"]["puts_voided"] == 4
    assert (Prompt(other.cache, 3).restore(), other.hit_tokens()) == (prompt.tokens, 0)


def test_a_target_that_restarts_after_the_fence_takes_nothing_that_was_read_before(fleet):
    servers = fleet.members(2, ram="8MiB", disk="32MiB")
    gates = source, _ = [fleet.own(Gate(server)) for server in servers]
    stored_on(fleet, servers[0])
    read = source.hold(Op.GET, reply=True)
    drain = fleet.own(Background(list_of(gates), "drain", source.address))
    wait_until(lambda: read.is_holding, "the objects are read")
    assert fleet.connect(list_of(gates)).open(hybrid(KIB)).purge() == 4
    servers[1].crash_and_restart()
    read.release()
    drain.finish()
    assert objects_on(fleet, servers[1]) == 0


def test_a_drain_sets_no_pin_that_was_undone_while_it_copied_the_prefix(fleet):
    servers = fleet.members(2, ram="8MiB")
    gates = source, target = [fleet.own(Gate(server)) for server in servers]
    end = stored_on(fleet, servers[0]).chain[-1].hex()
    tool = Tool("cairnctl", list_of(gates))
    tool.run("pin", "--layout=test", "--to", end)
    finish = target.hold(Op.FINISH)
    drain = fleet.own(Background(list_of(gates), "drain", source.address))
    wait_until(lambda: finish.is_holding, "the copy is granted")
    tool.run("unpin", "--layout=test", "--to", end)
    finish.release()
    drain.finish()
    status = fleet.connect(servers[1].reachable_address()).status()
    assert (status["objects"], status["pinned_objects"]) == (4, 0)


def pinned_behind_gates(fleet):
    """Two members and their gates, and the options that name a pin on the first."""
    servers = fleet.members(2, ram="8MiB")
    gates = [fleet.own(Gate(server)) for server in servers]
    scope = "--layout=test", "--to", stored_on(fleet, servers[0]).chain[-1].hex()
    Tool("cairnctl", list_of(gates)).run("pin", *scope)
    return servers, gates, scope


def objects_and_pinned(fleet, server):
    status = fleet.connect(server.reachable_address()).status()
    return status["objects"], status["pinned_objects"]


def test_an_unpin_voids_its_pin_on_the_way_to_the_target(fleet):
    servers, gates, scope = pinned_behind_gates(fleet)
    pin = gates[1].hold(PIN_AT_END)
    drain = fleet.own(Background(list_of(gates), "drain", gates[0].address))
    wait_until(lambda: pin.is_holding, "the pin is on its way")
    Tool("cairnctl", list_of(gates)).run("unpin", *scope)
    pin.release()
    drain.finish()
    assert objects_and_pinned(fleet, servers[1]) == (4, 0)


@pytest.mark.parametrize("is_draining", [True, False])
def test_an_unpin_that_is_slow_to_reach_the_source_undoes_the_pin_or_says_so(fleet, is_draining):
    servers, gates, scope = pinned_behind_gates(fleet)
    finish, at_source = gates[1].hold(Op.FINISH), gates[0].hold(UNPIN, is_real(16))
    command = list_of(gates), "drain", gates[0].address
    if is_draining:
        drain = fleet.own(Background(*command))
        wait_until(lambda: finish.is_holding, "the copy is granted")
    unpin = fleet.own(Background(list_of(gates), "unpin", *scope))
    wait_until(lambda: at_source.is_holding, "the unpin is on its way")
    finish.release()
    (drain if is_draining else fleet.own(Background(*command))).finish()
    at_source.release()
    if is_draining:
        unpin.finish()
    else:
        assert "may have moved the pin; repeat this" in unpin.finish(EXIT_FAILURE)[1]
        Tool("cairnctl", list_of(gates)).run("unpin", *scope)
    assert objects_and_pinned(fleet, servers[1]) == (4, 0)


@pytest.mark.parametrize("moment", range(4), ids=MOMENTS[:4])
def test_a_copy_undoes_no_purge_of_its_destination(fleet, moment):
    servers = fleet.members(2, ram="8MiB")
    source, target = (fleet.own(Gate(server)) for server in servers)
    stored_on(fleet, servers[0])
    destination = fleet.connect(servers[1].reachable_address()).open(hybrid(KIB))
    steps = hold_steps(source, target)
    copy = fleet.own(Background(source.address, "copy", "--to", target.address))
    step_through(copy, steps, {moment: [destination.purge]})
    assert "purge in the destination has overtaken the copy" in copy.finish(EXIT_FAILURE)[1]
    assert [objects_on(fleet, server) for server in servers] == [4, 0]
