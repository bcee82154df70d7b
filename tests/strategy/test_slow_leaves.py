"""Leaves that really are slow, hung or gone, each in a thread of its own."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from copy import deepcopy

import numpy as np
import pytest

from tests.strategy.apps import expected_models, models_of, start_arrays, stepping_app, target
from tgl_flower.app.grids import LocalGrid
from tgl_flower.errors import RunError
from tgl_flower.protocols import RoundPlan, Tiered
from tgl_flower.strategy import TGL, Gossip

EVERYONE = {"num_relays": 1, "push_budget": 4}
TARGETS = np.array([target(leaf) for leaf in range(4)])


class ThreadGrid(LocalGrid):
    def __init__(self, app, num_nodes):
        super().__init__(app, num_nodes)
        self._threads = ThreadPoolExecutor(4 * num_nodes)

    def _send(self, partition_id, message):
        return self._threads.submit(self._nodes[partition_id].answer, deepcopy(message))

    def _ready(self, pending, timeout):
        wait(pending.values(), timeout)
        return {name: call.result() for name, call in pending.items() if call.done()}


class Gate:
    """A mod that holds leaf 3's first training until it is opened, and counts every leaf's."""

    def __init__(self):
        self.opened, self.trainings = threading.Event(), Counter()

    def __call__(self, message, context, call_next):
        leaf = context.node_config["partition-id"]
        if message.metadata.message_type == "train":
            self.trainings[leaf] += 1
            if leaf == 3:
                assert self.opened.wait(30)
        return call_next(message, context)

    def open_after(self, last):
        def evaluate_fn(number, arrays):
            if number == last:
                self.opened.set()
                time.sleep(0.3)

        return evaluate_fn


def column(result, name):
    return [metrics[name] for metrics in result.train_metrics_clientapp.values()]


@pytest.mark.parametrize("patience", [{"deadline": 0.5}, {}])
def test_rounds_go_on_without_a_slow_leaf_and_its_model_counts_when_it_comes(patience, mods):
    gate, strategy = Gate(), TGL(**EVERYONE, asynchronous=True, **patience)
    grid = ThreadGrid(stepping_app([*mods, gate]), 4)
    result = strategy.start(grid, start_arrays(), 3, evaluate_fn=gate.open_after(2))

    assert column(result, "tgl-leaves-late") == [1, 1, 0]
    assert column(result, "tgl-leaves-left-out") == [0, 0, 0]
    assert gate.trainings == {0: 3, 1: 3, 2: 3, 3: 1}
    model = TARGETS[:3].mean(axis=0) * 3 / 4
    trained = np.array([*((model + TARGETS[:3]) / 2), TARGETS[3] / 2])
    assert np.allclose(models_of(strategy), np.average(trained, 0, [1, 1, 1, 3**-0.5]))


def test_with_no_slow_leaf_real_asynchronous_rounds_are_synchronous_ones(mods):
    budgets = Tiered(3, 3, 1, 2)
    strategy = TGL(**vars(budgets), asynchronous=True, deadline=20)
    strategy.start(ThreadGrid(stepping_app(mods), 8), start_arrays(), 3)
    assert np.allclose(models_of(strategy), expected_models(budgets, 8, 3))


def test_a_hung_leaf_costs_one_timeout_and_takes_part_again_once_it_answers(mods):
    gate, strategy, timeouts = Gate(), TGL(**EVERYONE), []
    grid = ThreadGrid(stepping_app([*mods, gate]), 4)
    exchange = grid.send_and_receive

    def watched(messages, timeout):
        replies = exchange(messages, timeout=timeout)
        timeouts.append(len(replies) < len(messages))
        return replies

    grid.send_and_receive = watched
    result = strategy.start(grid, start_arrays(), 4, timeout=1, evaluate_fn=gate.open_after(3))
    assert sum(timeouts) == 1
    assert column(result, "tgl-leaves-left-out") == [1, 1, 1, 0]
    assert column(result, "tgl-edges-delivered") == [7, 7, 7, 8]
    before = TARGETS[:3].mean(axis=0) * 7 / 8
    assert np.allclose(models_of(strategy), (before + TARGETS.mean(axis=0)) / 2)


def test_an_asynchronous_run_stops_when_every_leaf_hangs():
    over = threading.Event()

    def hang(message, context, call_next):
        over.wait(30 * (message.content["config"]["server-round"] > 1))
        return call_next(message, context)

    with pytest.raises(RunError, match="No leaf gave a usable model in round 2"):
        TGL(asynchronous=True).start(ThreadGrid(stepping_app([hang]), 4), start_arrays(), 5, 1)
    over.set()


def test_in_a_flat_graph_a_leafs_momentum_moves_with_it_when_a_node_leaves():
    class Apart:
        def plan(self, num_leaves, round_number, rng):
            return RoundPlan.flat(np.eye(num_leaves))

    def models(first):
        grid, strategy = LocalGrid(stepping_app(), 4), Gossip(Apart(), relay_momentum=0.5)
        nodes = list(grid.get_node_ids())

        def leaving(number, arrays):
            grid.get_node_ids = lambda: nodes[first if number else 0 :]

        strategy.start(grid, start_arrays(), 3, evaluate_fn=leaving)
        return models_of(strategy)

    assert np.array_equal(models(first=1), models(first=0)[1:])


def test_a_run_goes_on_when_fewer_nodes_are_left_than_its_push_budget(mods):
    grid, strategy = LocalGrid(stepping_app(mods), 4), TGL(**EVERYONE)

    def one_leaves(number, arrays):
        grid._num_nodes = 3 if number else 4

    strategy.start(grid, start_arrays(), 2, evaluate_fn=one_leaves)
    expected = (TARGETS.mean(axis=0) / 2 + TARGETS[:3].mean(axis=0)) / 2
    assert np.allclose(models_of(strategy), expected)
