"""LGA and its baselines with a user's own ClientApp, against their plain forms."""

from itertools import islice

import networkx as nx
import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedMedian
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import naive_agents
from tests.strategy.apps import SIZE, models_of, start_arrays, stepping_app, target
from tgl_flower.app.grids import LocalGrid
from tgl_flower.errors import RunError, SettingError
from tgl_flower.protocols import Exponential, RoundPlan, Tiered
from tgl_flower.strategy import LGA, GradientGossip
from tgl_flower.updates.cdsgd import CDSGD
from tgl_flower.updates.sgp import SGP
from tgl_flower.updates.swarm_sgd import SwarmSGD

GRAPH = nx.lollipop_graph(3, 2)
WEIGHTS = naive_agents.metropolis(GRAPH)


def bowl(w, leaf, minibatch):
    return w - target(leaf + 100 * minibatch), w


def gradient_app(passes=bowl, mods=()):
    app = ClientApp(mods=list(mods))

    @app.train()
    def train(message, context):
        leaf, w = context.node_config["partition-id"], message.content["arrays"]["w"].numpy()
        gradient, _ = passes(w, leaf, message.content["config"]["minibatch"])
        content = {"gradients": ArrayRecord({"w": Array(gradient)})}
        content["metrics"] = MetricRecord({"loss": float(w[0])})
        return Message(RecordDict(content), reply_to=message)

    return app


def plain_lga(passes, rounds, lr_in=lambda _: 0.1, margin=0, size=SIZE, unheard=()):
    each = naive_agents.consensus(np.zeros((5, size)), passes, WEIGHTS, lr_in, 0.9, margin, unheard)
    return [*islice(each, rounds)]


def by_hand(strategy, grid, arrays, rounds):
    """Yields each round's metrics, from a loop of the user's own."""
    for number in range(1, rounds + 1):
        messages = strategy.configure_train(number, arrays, ConfigRecord(), grid)
        arrays, metrics = strategy.aggregate_train(number, grid.send_and_receive(messages))
        yield metrics


@pytest.mark.parametrize("margin", [0, 0.5])
def test_a_gradient_handler_gives_the_papers_algorithm(margin, mods):
    options = {"lr": 0.1, "lr_decay": 0.5, "rounds_per_epoch": 2, "fraction_evaluate": 0}
    strategy = LGA(GRAPH, margin=margin, **options)
    result = strategy.start(LocalGrid(gradient_app(mods=mods), 5), start_arrays(), 5)

    rates = {1: 0.1, 2: 0.1, 3: 0.05, 4: 0.05, 5: 0.025}
    *_, before, expected = plain_lga(bowl, 5, rates.get, margin=margin)
    assert np.allclose(models_of(strategy), expected)
    assert np.allclose(result.arrays["w"].numpy(), expected.mean(axis=0))
    assert dict(result.train_metrics_clientapp[5]) == {
        "tgl-edges-delivered": 4 * GRAPH.size(),
        "tgl-estimated-seconds": pytest.approx(1 + 2 * (0.03 + 3 * SIZE * 64 / 50e6)),
        "tgl-relay-restarts": 0,
        "loss": pytest.approx(before[:, 0].mean()),  # of the agents' own passes alone
        "tgl-edges": 4 * GRAPH.size(),
        "tgl-bytes-sent": 4 * GRAPH.size() * SIZE * 8,
        "tgl-leaves-trained": 5,
        "tgl-leaves-left-out": 0,
        "tgl-dropped-gradients": 0,
    }


@pytest.mark.parametrize(("client_lr", "scale"), [(0.5, 1), (None, 0.5)])
def test_an_untouched_app_gives_the_change_of_its_training_step(client_lr, scale, mods):
    strategy = LGA(GRAPH, lr=0.1, client_lr=client_lr)
    result = strategy.start(LocalGrid(stepping_app(mods), 5), start_arrays(), 4)
    expected = plain_lga(lambda w, leaf, _: (scale * (w - target(leaf)), w), 4)[-1]
    assert np.allclose(models_of(strategy), expected)
    assert result.evaluate_metrics_clientapp[4]["w-max"] == pytest.approx(expected[:, 0].max())


def test_a_numpy_client_takes_part():
    class Client(NumPyClient):
        def __init__(self, context):
            self.leaf = context.node_config["partition-id"]

        def fit(self, parameters, config):
            return [parameters[0] - bowl(parameters[0], self.leaf, config["minibatch"])[0]], 1, {}

    app = ClientApp(client_fn=lambda context: Client(context).to_client())
    strategy = LGA(GRAPH, lr=0.1, client_lr=1, numpy_client=True, fraction_evaluate=0)
    strategy.start(LocalGrid(app, 5), start_arrays(), 3)
    assert np.allclose(models_of(strategy), plain_lga(bowl, 3)[-1])


@pytest.mark.parametrize(
    ("name", "buffers", "handler"),
    [("norm.running_mean", [], False), ("seen", ["seen"], False), ("seen", [], True)],
)
def test_buffers_follow_own_passes_and_are_only_averaged(name, buffers, handler):
    def passes(x, leaf, minibatch):
        gradient = np.append(0, bowl(x[1:], leaf, minibatch)[0])
        return gradient, np.append(0.9 * x[0] + leaf, x[1:])

    app = ClientApp()

    @app.train()
    def train(message, context):
        x = np.concatenate(message.content["arrays"].to_numpy_ndarrays())
        leaf, config = context.node_config["partition-id"], message.content["config"]
        gradient, kept = passes(x, leaf, config["minibatch"])
        assert config["cross-gradient"] == (config["model-owner"] != leaf)
        records = {"arrays": {name: kept[:1], "w": (x - gradient)[1:]}}
        if handler:
            records = {"gradients": {"w": gradient[1:]}, "buffers": {name: kept[:1]}}
        content = {k: ArrayRecord({n: Array(a) for n, a in v.items()}) for k, v in records.items()}
        return Message(RecordDict(content), reply_to=message)

    strategy = LGA(GRAPH, lr=0.1, client_lr=1, buffers=buffers, fraction_evaluate=0)
    strategy.start(LocalGrid(app, 5), ArrayRecord({name: Array(np.zeros(1)), **start_arrays()}), 4)
    assert np.allclose(models_of(strategy), plain_lga(passes, 4, size=SIZE + 1)[-1])


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_cross_gradient_that_is_not_finite_is_dropped_and_counted(value):
    def spoil(message, context, call_next):
        reply = call_next(message, context)
        if context.node_config["partition-id"] == 2 and message.content["config"]["cross-gradient"]:
            reply.content["gradients"]["w"] = Array(np.append(np.ones(SIZE - 1), value))
        return reply

    strategy = LGA(GRAPH, lr=0.1, fraction_evaluate=0)
    result = strategy.start(LocalGrid(gradient_app(mods=[spoil]), 5), start_arrays(), 3)

    assert np.allclose(models_of(strategy), plain_lga(bowl, 3, unheard=[2])[-1])
    assert [m["tgl-dropped-gradients"] for m in result.train_metrics_clientapp.values()] == [3] * 3


def test_an_agent_that_fails_or_leaves_only_mixes_and_a_run_of_such_stops():
    def passes(w, leaf, minibatch):
        if minibatch == 4 or (leaf, minibatch) == (4, 2):
            raise OSError("the disk is on fire")
        return bowl(w, leaf, minibatch)

    strategy, grid = LGA(GRAPH, lr=0.1), LocalGrid(gradient_app(passes), 5)
    rounds, nodes = by_hand(strategy, grid, start_arrays(), 4), list(grid.get_node_ids())
    next(rounds)
    for present in (nodes, nodes[:4]):
        grid.get_node_ids = present.copy
        before, metrics = models_of(strategy), next(rounds)
        assert np.allclose(models_of(strategy)[4], WEIGHTS[4] @ before)
        assert (metrics["tgl-leaves-left-out"], metrics["tgl-dropped-gradients"]) == (1, 1)
    with pytest.raises(RunError, match="the disk is on fire"):
        next(rounds)


@settings(max_examples=10)
@given(st.sets(st.tuples(st.integers(0, 4), st.integers(0, 4))))
def test_sgp_is_push_sum_on_any_directed_graph_and_its_weights_sum_to_n(more_links):
    graph = nx.cycle_graph(5, nx.DiGraph)
    graph.add_edges_from(link for link in more_links if link[0] != link[1])
    strategy, grid = GradientGossip(SGP(), graph, lr=0.1), LocalGrid(gradient_app(), 5)
    exchange = strategy.open(grid, start_arrays()).exchange
    plain = naive_agents.push_sum(np.zeros((5, SIZE)), bowl, lambda j, _: graph[j], lambda _: 0.1)
    for metrics, expected in zip(by_hand(strategy, grid, start_arrays(), 4), plain, strict=False):
        assert np.allclose(models_of(strategy), expected)
        assert sum(exchange.weights) == pytest.approx(5, rel=1e-12)
        assert metrics["tgl-edges"] == graph.size()


def test_sgp_reaches_the_true_mean_on_an_unbalanced_directed_graph():
    def once(w, leaf, minibatch):
        return -target(leaf) * (minibatch == 1), w

    graph = nx.DiGraph([(0, 1), (1, 2), (2, 3), (3, 0), (1, 0), (2, 0)])
    strategy, grid = GradientGossip(SGP(), graph, lr=1), LocalGrid(gradient_app(once), 4)
    exchange = strategy.open(grid, start_arrays()).exchange
    list(by_hand(strategy, grid, start_arrays(), 30))
    assert np.allclose(models_of(strategy), np.mean([target(j) for j in range(4)], axis=0))
    assert exchange.weights == pytest.approx(4 * np.array([12, 9, 4.5, 3]) / 28.5)


class Pairs:
    def plan(self, num_leaves, round_number, rng):
        return RoundPlan.flat(np.kron(np.eye(num_leaves // 2), np.ones((2, 2))))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: LGA(nx.Graph([(0, 1), (2, 3)])), "falls into 2 parts"),
        (lambda: GradientGossip(SGP(), Pairs()), "falls into 2 parts"),
        (lambda: GradientGossip(SGP(), nx.path_graph(4, nx.DiGraph)), "no round trip"),
        (lambda: LGA(nx.cycle_graph(4, nx.DiGraph)), "needs an undirected graph"),
        (lambda: GradientGossip(CDSGD(), Exponential()), "CDSGD needs an undirected graph"),
        (lambda: GradientGossip(SwarmSGD(), "one_peer"), "SwarmSGD needs an undirected graph"),
        (lambda: LGA(Tiered(2, 2, 1, 1)), "Give a flat graph"),
        (lambda: LGA("star"), "graph=star is unknown"),
        (lambda: LGA(momentum=1), "momentum=1 is out of range"),
        (lambda: LGA(margin=-1), "margin=-1 is out of range"),
        (lambda: LGA(lr=0), "lr=0 is out of range"),
        (lambda: LGA(lr_decay=2), "lr_decay=2 is out of range"),
        (lambda: LGA(fraction_train=0.5), "fraction_train=0.5 does not apply"),
        (lambda: LGA(relay_strategy=FedMedian()), "the algorithm is the relays' rule"),
        (lambda: LGA(buffers=["v"]), "buffers names 'v'"),
    ],
)
def test_what_cannot_run_is_refused_before_any_message(make, words):
    with pytest.raises(SettingError, match=words):
        make().start(LocalGrid(ClientApp(), 4), start_arrays(), 1)


@pytest.mark.parametrize(
    ("app", "lr", "words"),
    [
        (stepping_app, lambda r: r / 100, "Give it as client_lr"),
        (gradient_app, lambda r: -1, "gave -1"),
    ],
)
def test_a_schedule_that_cannot_be_followed_is_refused(app, lr, words):
    with pytest.raises(SettingError, match=words):
        LGA(GRAPH, lr=lr, fraction_evaluate=0).start(LocalGrid(app(), 5), start_arrays(), 1)
