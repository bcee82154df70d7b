"""Scripts of real faults: a relay actor's process is killed or frozen at a chosen moment."""

import os
import signal

import numpy as np
import pytest
import ray
from flwr.app import Array, ArrayRecord

from tests.strategy.apps import expected_models, models_of, start_arrays, stepping_app
from tests.strategy.processes import eventually, relay_processes
from tests.strategy.test_lga import gradient_app
from tgl_flower.app.grids import LocalGrid
from tgl_flower.errors import RunError
from tgl_flower.protocols import Tiered
from tgl_flower.strategy import LGA, TGL, relay_mod
from tgl_flower.strategy.actors import RayNetwork

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("ray_up")]

# Each relay hears every leaf, so whichever relays survive, a round's result is the same.
EVERYONE = {"num_relays": 4, "push_budget": 6, "gossip_budget": 2, "fraction_evaluate": 0}


def pid_of(network, host):
    return ray.get(network.actor(host).__ray_call__.remote(lambda _: os.getpid()))


@pytest.fixture
def script(monkeypatch):
    """Maps (round, a host's method) to the hosts that get a signal just before it is called."""
    events, opened, attempt = {}, [], RayNetwork._attempt

    def scripted(network, method, arguments):
        if method == "open" and arguments[min(arguments)][0] not in opened:
            opened.append(arguments[min(arguments)][0])
        hosts, how = events.pop((len(opened), method), ((), None))
        for pid in [pid_of(network, host) for host in hosts]:
            os.kill(pid, how)
        return attempt(network, method, arguments)

    monkeypatch.setattr(RayNetwork, "_attempt", scripted)
    yield events
    assert not events


def restarts(result):
    return [metrics["tgl-relay-restarts"] for metrics in result.train_metrics_clientapp.values()]


def test_a_kill_in_each_stage_costs_no_round_and_counts_no_model_twice(script):
    script[2, "receive"] = [0], signal.SIGKILL  # push
    script[3, "gossip"] = [1], signal.SIGKILL
    script[4, "retain"] = [0], signal.SIGKILL  # with the mixed models yet to be pulled
    script[5, "fetch"] = [1], signal.SIGKILL
    strategy, means = TGL(**EVERYONE), {}
    grid = LocalGrid(stepping_app([relay_mod]), 6)
    result = strategy.start(grid, start_arrays(), 5, evaluate_fn=means.__setitem__)

    assert restarts(result) == [0, 1, 1, 1, 1]
    pushed_to = result.train_metrics_clientapp[2]
    assert pushed_to["tgl-edges"] - pushed_to["tgl-edges-delivered"] == 2 * 6
    for number in range(1, 6):
        expected = expected_models(Tiered(1, 6, 0, 1), 6, number)
        assert np.allclose(means[number]["w"].numpy(), expected[0])
    assert np.allclose(models_of(strategy), expected)


def test_relays_that_share_one_model_recover_this_rounds_and_not_a_stragglers(script):
    def count(leaf, content):
        content["arrays"] = ArrayRecord({"w": Array(start.pop(leaf) + 1)})

    def note(message, context, call_next):
        start[context.node_config["partition-id"]] = message.content["arrays"]["w"].numpy()
        return call_next(message, context)

    script[5, "retain"], start = ([0], signal.SIGKILL), {}
    slow = {"asynchronous": True, "leaf_seconds": [1, 50, 1, 1, 1, 1]}
    strategy = TGL(**EVERYONE | {"gossip_budget": 3}, **slow)
    result = strategy.start(LocalGrid(stepping_app([note], count), 6), start_arrays(), 7)
    assert sum(restarts(result)) == 1
    assert np.allclose(models_of(strategy), 7)


def test_a_frozen_relay_costs_one_timeout(script):
    script[2, "gossip"] = [1], signal.SIGSTOP
    strategy = TGL(**EVERYONE, relay_timeout=2)
    result = strategy.start(LocalGrid(stepping_app([relay_mod]), 6), start_arrays(), 4)
    assert restarts(result) == [0, 1, 0, 0]
    assert np.allclose(models_of(strategy), expected_models(Tiered(1, 6, 0, 1), 6, 4))
    assert eventually(lambda: not relay_processes())


def test_lga_goes_on_with_its_lost_agents_made_anew(script):
    script[3, "descend"] = [1], signal.SIGKILL
    strategy = LGA("complete", lr=0.1, momentum=0.5, fraction_evaluate=0)
    clean = LGA("complete", lr=0.1, momentum=0.5, fraction_evaluate=0, relay_actors=0)
    results = [
        each.start(LocalGrid(gradient_app(), 4), start_arrays(), 8) for each in (strategy, clean)
    ]
    assert sum(restarts(results[0])) == 1
    assert np.isfinite(models_of(strategy)).all()
    assert np.abs(models_of(strategy) - models_of(clean)).max() < 0.2


@pytest.mark.parametrize(("relays", "hosts"), [(4, [0, 1]), (1, [0])])
def test_losing_every_relay_stops_the_run_and_its_checkpoint_resumes(
    relays, hosts, script, tmp_path
):
    def run(rounds, actors):
        keywords = {"push_budget": 6, "relay_actors": actors, "checkpoint_dir": tmp_path}
        strategy = TGL(num_relays=relays, **keywords)
        strategy.start(LocalGrid(stepping_app([relay_mod]), 6), start_arrays(), rounds)
        return strategy

    run(2, actors=0)
    script[1, "retain"] = hosts, signal.SIGKILL
    with pytest.raises(RunError, match=r"Every relay actor was lost.*checkpoint"):
        run(4, actors=2)
    assert np.allclose(models_of(run(4, actors=0)), expected_models(Tiered(1, 6, 0, 1), 6, 4))
