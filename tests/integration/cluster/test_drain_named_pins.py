"""A gateway's change of a named pin holds, wherever between a drain's steps it reaches a member."""

import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from clusters import list_of
from drains import SET_PIN, SMALL, Background, alone
from gates import Gate
from prompts import Prompt
from protocol import Op
from servers import wait_until

RENEW_PIN, RELEASE_PIN, FIND_PIN, MOVE_PIN = 46, 47, 52, 55
MOMENTS = ["before the fence", "before the read", "read", "moved", "retired"]
RETIRED = len(MOMENTS) - 1
# The moments at which a change reaches the target and the source.
ALL_ORDERS = list(itertools.product(range(len(MOMENTS)), repeat=2))
TELLING_ORDERS = [(0, 2), (0, 4), (2, 2)]
IS_FULL = os.environ.get("CAIRN_TEST_FULL")
LONG_S, SHORT_S = 3600, 1200


class Scene:
    """A source with a pin of three blocks, and a target, each behind a gate."""

    def __init__(self, fleet, **options):
        self.fleet, self.servers = fleet, fleet.members(2, ram="8MiB", **options)
        self.gates = self.source, self.target = [fleet.own(Gate(one)) for one in self.servers]

    def open(self, index):
        return alone(self.fleet, self.servers[index]).open(SMALL)

    def begin(self, name):
        self.name = name
        self.gateway = self.fleet.connect(list_of(self.gates)).open(SMALL)
        self.open(0).pin(name, Prompt(self.open(0), 3, name).store().chain, LONG_S)

    def hold_steps(self):
        """The requests before which a drain is at each of the MOMENTS."""
        fence, read = self.target.hold(FIND_PIN), self.source.hold(FIND_PIN)
        return [fence, read, self.target.hold(MOVE_PIN), self.target.hold(Op.FLUSH)]

    def drain(self):
        return self.fleet.own(Background(list_of(self.gates), "drain", self.source.address))

    def pins_on_target(self):
        """Each one's blocks, and whether it lasts long."""
        pins = [pin for pin in self.open(1).pins() if pin.name == self.name]
        return [(pin.objects - 1, pin.expires_at_s > time.time() + 2 * SHORT_S) for pin in pins]


def await_moment(drain, steps, moment):
    wait_until(
        lambda: drain.has_ended() or any(step.is_holding for step in steps[moment:]),
        f"the drain is at {MOMENTS[moment]}",
    )


def await_hold(hold):
    wait_until(lambda: hold.is_holding, "the request is on its way")


def make_change(scene, kind):
    """The call, its requests to the target and the source, and the pins after it."""
    gateway, name = scene.gateway, scene.name
    if kind == "release":
        return lambda: gateway.release_pin(name), (RELEASE_PIN, RELEASE_PIN), []
    if kind == "shorten":
        return lambda: gateway.renew_pin(name, SHORT_S), (RENEW_PIN, RENEW_PIN), [(3, False)]
    is_on_target = kind == "set on the target"
    chain = Prompt(scene.open(int(is_on_target)), 2, f"other than {name}").store().chain
    ops = (SET_PIN, RELEASE_PIN) if is_on_target else (RELEASE_PIN, SET_PIN)
    return lambda: gateway.pin(name, chain, SHORT_S), ops, [(2, False)]


def orders_of(kind):
    """A set reaches the member with its hit first, and a retired member takes none."""
    orders = ALL_ORDERS if IS_FULL else TELLING_ORDERS
    if kind == "set on the source":
        return [(late, early) for early, late in orders if early <= late and early < RETIRED]
    return [order for order in orders if kind != "set on the target" or order[0] <= order[1]]


KINDS = ["release", "shorten", "set on the target", "set on the source"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_change_holds_wherever_it_meets_the_move(fleet, kind):
    scene = Scene(fleet)
    for order in orders_of(kind):
        scene.begin(f"pin {order}")
        change, ops, expected = make_change(scene, kind)
        arrivals = [scene.target.hold(ops[0]), scene.source.hold(ops[1])]
        visits = sorted(zip(order, arrivals, strict=True), key=lambda one: one[0])
        if kind == "set on the source" and order[0] == order[1]:
            visits.reverse()
        steps, drain = scene.hold_steps(), scene.drain()
        await_moment(drain, steps, 0)
        pool = ThreadPoolExecutor(1)
        call = pool.submit(change)
        await_hold(visits[0][1])
        for moment in range(len(MOMENTS)):
            await_moment(drain, steps, moment)
            for arrival in (arrival for due, arrival in visits if due == moment):
                await_hold(arrival)
                arrival.release_and_await_reply()
            if moment == max(order):
                assert call.result(), order
            for step in steps[moment : moment + 1]:
                step.release()
        pool.shutdown()
        drain.finish()
        assert scene.pins_on_target() == expected, [MOMENTS[moment] for moment in order]
        scene.open(1).release_pin(scene.name)
        scene.servers[0].crash_and_restart()


@pytest.mark.parametrize("kind", KINDS if IS_FULL else ["shorten"])
def test_a_change_holds_if_the_drain_is_killed_and_repeated(fleet, kind):
    """The killed drain's last request arrives after the change."""
    scene = Scene(fleet)
    for moment in range(4) if IS_FULL else (2, 3):
        scene.begin(f"pin {moment}")
        change, _, expected = make_change(scene, kind)
        steps, drain = scene.hold_steps(), scene.drain()
        for step in steps[:moment] + steps[moment + 1 :]:
            step.release()
        await_hold(steps[moment])
        drain.process.kill()
        assert change()
        steps[moment].release()
        scene.drain().finish()
        assert scene.pins_on_target() == expected, MOMENTS[moment]
        scene.open(1).release_pin(scene.name)
        scene.servers[0].crash_and_restart()


def test_a_target_that_restarts_after_the_fence_takes_no_pin_that_was_read_before(fleet):
    scene = Scene(fleet, disk="32MiB")
    scene.begin("pin")
    read, drain = scene.source.hold(FIND_PIN, reply=True), scene.drain()
    await_hold(read)
    scene.open(1).flush()
    assert scene.gateway.release_pin("pin")
    scene.servers[1].crash_and_restart()
    read.release()
    drain.finish()
    assert scene.pins_on_target() == []


def test_a_moved_pin_gets_the_renewal_that_its_target_has_missed(fleet):
    scene = Scene(fleet)
    scene.begin("pin")
    scene.open(1).pin("pin", Prompt(scene.open(1), 3, "pin").store().chain, SHORT_S)
    scene.drain().finish()
    assert scene.pins_on_target() == [(3, True)]
