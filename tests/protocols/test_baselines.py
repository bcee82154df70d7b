import subprocess
import sys
import tracemalloc
from collections import Counter
from statistics import fmean
from unittest.mock import patch

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.matrices import dense
from tests.protocols import reference
from tests.relays.test_exchange import models_of, run_round
from tgl_flower.errors import SettingError
from tgl_flower.protocols import (
    BaseGraph,
    Bipartite,
    Budgets,
    Complete,
    EpidemicLocal,
    EpidemicOracle,
    ErdosRenyi,
    Exponential,
    Graph,
    Hierarchical,
    Ring,
    Tiered,
    Torus,
    Traffic,
    draw_plan,
)
from tgl_flower.protocols.relay_gossip import BUDGETED, FIXED
from tgl_flower.relays.exchange import Exchange
from tgl_flower.relays.host import LocalNetwork
from tgl_flower.relays.stages import Stages


def cycle_of(protocol, leaves):
    return [draw_plan(protocol, leaves, r + 1, 0) for r in range(protocol.cycle(leaves))]


def product_of(plans):
    product = np.eye(plans[0].push.shape[1])
    for plan in plans:
        product = plan.gossip[0] @ product
    return product


def links_of(stage):
    links = stage.toarray() > 0
    np.fill_diagonal(links, False)
    return links


def test_edge_counts_are_those_of_table_2():
    for leaves, budgets, edges in reference.TGL_EDGES:
        assert draw_plan(Tiered(*budgets), leaves, 1, 0).edges == edges
    for leaves, degree, edges in reference.ELL_EDGES:
        assert draw_plan(EpidemicLocal(degree), leaves, 1, 0).edges == edges
    for leaves, degree, printed, exact in reference.BASE_EDGES:
        edges = fmean(plan.edges for plan in cycle_of(BaseGraph(degree), leaves))
        assert edges == pytest.approx(exact, abs=0.005)
        assert abs(edges - printed) < 1


@pytest.mark.parametrize(("leaves", "degree", "edges"), reference.BASE_CYCLES)
def test_base_graph_has_the_cycle_of_its_authors(leaves, degree, edges):
    assert [plan.edges for plan in cycle_of(BaseGraph(degree), leaves)] == edges
    assert draw_plan(BaseGraph(degree), leaves, 2 * len(edges) + 1, 0).edges == edges[0]


@pytest.mark.parametrize("degree", [1, 2, 3, 4, 5, 11, 200])
def test_base_graph_averages_exactly_after_one_cycle(degree):
    for leaves in range(1, 131):
        plans = cycle_of(BaseGraph(degree), leaves)
        assert len(plans) <= 2 * np.log(leaves) / np.log(degree + 1) + 2
        assert abs(product_of(plans) - 1 / leaves).max() < 1e-14
        for plan in plans:
            weights = plan.gossip[0].toarray()
            assert abs(weights - weights.T).max() < 1e-14
            assert links_of(plan.gossip[0]).sum(axis=1).max() <= degree


@pytest.mark.parametrize(("leaves", "degree", "edges", "gap", "exact"), reference.EXPONENTIAL)
def test_exponential_graphs(leaves, degree, edges, gap, exact):
    [static], one_peer = cycle_of(Exponential(), leaves), cycle_of(Exponential(True), leaves)
    assert static.edges == edges
    assert [plan.edges for plan in one_peer] == [leaves] * degree
    assert [plan.gossip[0][0, 2**j] for j, plan in enumerate(one_peer)] == [0.5] * degree
    assert np.allclose(product_of(one_peer), 1 / leaves) == exact


@pytest.mark.parametrize(
    ("protocol", "graph", "weight"),
    [
        (Ring(), nx.cycle_graph(7), 1 / 3),
        (Ring(), nx.path_graph(2), 1 / 2),
        (Torus(), nx.grid_2d_graph(3, 4, periodic=True), 1 / 5),
        (Torus(rows=6), nx.grid_2d_graph(6, 2, periodic=True), 1 / 4),
        (Complete(), nx.complete_graph(6), 1 / 6),
        (Bipartite(), nx.complete_bipartite_graph(3, 4), 1 / 5),
        (Bipartite(side=2), nx.complete_bipartite_graph(2, 8), 1 / 9),
    ],
)
def test_static_graphs_are_those_of_networkx(protocol, graph, weight):
    links = weight * nx.to_numpy_array(graph, sorted(graph))
    plan = draw_plan(protocol, len(graph), 3, 0)
    assert np.allclose(plan.gossip[0].toarray(), links + np.diag(1 - links.sum(axis=1)))
    assert plan.edges == 2 * graph.size()


@pytest.mark.parametrize("leaves", [5, 6])
@pytest.mark.parametrize("protocol", [EpidemicOracle(2), EpidemicOracle(4), ErdosRenyi(2)])
def test_random_graphs_are_undirected_and_favour_no_pair(protocol, leaves):
    graphs = [draw_plan(protocol, leaves, r + 1, 0).gossip[0] for r in range(200)]
    for graph in graphs:
        links = links_of(graph)
        assert (links == links.T).all()
        assert links.sum() == leaves * protocol.degree
        assert np.allclose(graph.max(axis=1).toarray().ravel(), 1 / (links.sum(axis=1) + 1))
    shares = np.mean([links_of(graph) for graph in graphs], axis=0)[np.triu_indices(leaves, 1)]
    assert abs(shares - protocol.degree / (leaves - 1)).max() < 4 * 0.5 / np.sqrt(len(graphs))


def test_hierarchical_groups_meet_only_through_the_cloud():
    *apart, together = cycle_of(Hierarchical(num_relays=2, cloud_every=3), 5)
    groups = [[1 / 3] * 3 + [0] * 2] * 3 + [[0] * 3 + [1 / 2] * 2] * 2
    assert all(np.allclose(dense(plan), groups) for plan in apart)
    assert np.allclose(dense(together), 1 / 5)
    assert [plan.traffic for plan in apart] == [Traffic(5, 0, 5, busiest=6)] * 2
    assert together.traffic == Traffic(5, 4, 5, busiest=8)


def draw_flat(draw, nodes, kind):
    """A flat protocol that fits, and the most edges that a node may have in one direction."""
    degree = draw(st.integers(1, max(1, nodes - 1)))
    if kind in ("ell", "ell_pull", "el_oracle", "erdos_renyi") and nodes == 1:
        kind = "base_graph"
    if kind in BUDGETED:
        degree += kind == "el_oracle" and nodes * degree % 2
        return BUDGETED[kind](degree), nodes - 1 if kind == "erdos_renyi" else degree
    if kind == "graph":
        tree = nx.random_labeled_tree(nodes, seed=degree)
        return Graph(tree), max(dict(tree.degree).values())
    if kind == "torus":
        return Torus(draw(st.sampled_from([r for r in range(1, 41) if nodes % r == 0]))), 4
    most = {"exponential": np.ceil(np.log2(nodes)), "one_peer": 1, "ring": 2}
    most |= {"complete": nodes - 1, "bipartite": (nodes + 1) // 2}
    return FIXED[kind], most[kind]


def messages_read(plan, mixing):
    """Each (sender, receiver) whose model a real exchange reads, once it has mixed as planned."""
    leaves = plan.push.shape[1]
    exchange = Exchange(LocalNetwork(2, None), np.zeros(leaves), leaves)
    stages, receivers_of, open_round = [], Stages._receivers, exchange.open

    def opening(*arguments):
        errands = open_round(*arguments)
        sent = [errand for its in errands.values() for errand in its]
        stages.append([(("leaf", e.leaf), relay) for e in sent for relay, _ in e.targets])
        return errands

    def reading(planner, stage):
        pulling = not any(stage is hop for hop in plan.gossip)
        named = Stages({r: (r, weight) for r, (_, weight) in planner.holdings.items()}, 0, None)
        heard = receivers_of(named, plan.pull if pulling else stage)
        stages.append([(r, ("leaf", to) if pulling else to) for to, its in heard for r, _ in its])
        return receivers_of(planner, stage)

    exchange.open = opening
    with patch.object(Stages, "_receivers", reading):
        run_round(exchange, plan, np.eye(leaves))
    assert np.allclose(models_of(exchange), mixing)
    push, *hops, pull = stages
    gossip = [(sender, to) for hop in hops for sender, to in hop if sender != to]
    return (push, gossip, pull) if plan.tiered else ([], gossip, [])


def assert_traffic_is_what_is_read(plan):
    assert np.allclose(dense(plan).sum(axis=1), 1)
    stages = messages_read(plan, dense(plan))
    load = Counter(node for stage in stages for message in stage for node in message)
    assert plan.traffic == Traffic(*map(len, stages), max(load.values(), default=0))
    assert plan.edges == sum(map(len, stages))


FLAT = [*BUDGETED, *FIXED, "graph"]
SIZES = [st.just(1), st.just(2), st.integers(3, 40)]


@pytest.mark.parametrize("sizes", SIZES, ids=["1", "2", "more"])
@pytest.mark.parametrize("kind", FLAT)
@settings(max_examples=10)
@given(data=st.data())
def test_a_flat_graph_keeps_to_its_degree_and_reports_its_edges(kind, sizes, data):
    leaves = data.draw(sizes)
    protocol, degree = draw_flat(data.draw, leaves, kind)
    plan = draw_plan(protocol, leaves, data.draw(st.integers(1, 20)), seed=leaves)
    links = links_of(plan.gossip[0])

    assert_traffic_is_what_is_read(plan)
    assert kind == "ell" or links.sum(axis=1).max() <= degree
    assert kind == "ell_pull" or links.sum(axis=0).max() <= degree
    if kind == "el_oracle" and leaves > 1:
        assert set(links.sum(axis=1)) == {degree}


@pytest.mark.parametrize("sizes", SIZES, ids=["1", "2", "more"])
@given(data=st.data())
def test_tiered_protocols_report_their_edges(sizes, data):
    def up_to(most):
        return data.draw(st.integers(1, most))

    leaves, relays, hops, number = data.draw(sizes), up_to(12), up_to(3), up_to(6)
    graph, _ = draw_flat(data.draw, relays, data.draw(st.sampled_from(FLAT)))
    push, pull = up_to(leaves), up_to(relays)
    for protocol in (
        Tiered(relays, push, up_to(relays) - 1, pull, gossip_hops=hops),
        Tiered(relays, push, 0, pull, graph, hops),
        Hierarchical(up_to(leaves), cloud_every=up_to(3)),
    ):
        assert_traffic_is_what_is_read(draw_plan(protocol, leaves, number, seed=leaves))


def test_a_whole_cycle_of_hops_gives_the_relays_their_exact_mean():
    protocol = Tiered(7, 3, 2, 1, "base_graph", gossip_hops=4)
    plan = draw_plan(protocol, 20, 2, 0)
    assert np.allclose(dense(plan), plan.push.toarray().mean(axis=0))
    assert plan.traffic.gossip == 6 + 12 + 10 + 12


def test_a_relay_graph_goes_on_from_where_the_last_round_left_it():
    protocol = Tiered(8, 1, 0, 1, "one_peer", gossip_hops=2)
    hops = [hop for number in (1, 2) for hop in draw_plan(protocol, 8, number, 0).gossip]
    assert [hop[[0]].indices.tolist() for hop in hops] == [[0, 1], [0, 2], [0, 4], [0, 1]]


def test_each_hop_of_random_gossip_is_drawn_afresh():
    [only] = draw_plan(Tiered(20, 10, 5, 1), 100, 1, 0).gossip
    first, second = draw_plan(Tiered(20, 10, 5, 1, gossip_hops=2), 100, 1, 0).gossip
    assert (links_of(first) == links_of(only)).all()
    assert (links_of(first) != links_of(second)).any()
    assert set(links_of(second).sum(axis=0)) == {5}


def test_open_budgets_fit_the_relays_graph():
    assert Budgets(gossip_graph=nx.petersen_graph()).chosen_for(100).num_relays == 10
    assert Budgets(gossip_graph="ring").chosen_for(100) == Tiered(20, 10, 0, 1, "ring")
    for relays in range(1, 20):
        plan = draw_plan(Budgets(relays, gossip_graph="el_oracle"), 100, 1, 0)
        assert (plan.traffic.gossip > 0) == (relays > 1)


@pytest.mark.parametrize(
    ("protocol", "leaves", "words"),
    [
        (EpidemicOracle(3), 7, "must be even. Use degree 2 or 4"),
        (EpidemicOracle(1), 3, "Use degree 2\\."),
        (EpidemicOracle(7), 7, "Lower it to 6"),
        (ErdosRenyi(1), 1, "more than the 0 other leaves"),
        (Torus(), 13, "Run with 12 or 14"),
        (Torus(rows=7), 100, "The nearest that does is 5"),
        (Bipartite(side=5), 5, "side=5 puts none"),
        (Hierarchical(6), 5, "Lower it to 5"),
        (Tiered(7, 1, 0, 1, "torus"), 9, "num_relays=7.*Run with 6 or 8"),
        (Tiered(7, 1, 0, 1, nx.cycle_graph(6)), 9, "num_relays=7.*has 6 nodes"),
        (Tiered(7, 1, 0, 1, Hierarchical()), 9, "Give a flat graph"),
        (Tiered(500, 1, 0, 1, "complete", 100), 9, "past the limit.*gossip_hops"),
    ],
)
def test_a_graph_that_cannot_be_is_refused_with_the_nearest_that_can(protocol, leaves, words):
    with pytest.raises(SettingError, match=words):
        draw_plan(protocol, leaves, 1, 0)


@pytest.mark.parametrize(
    "protocol",
    [Complete(), Bipartite(), ErdosRenyi(500), EpidemicOracle(500), BaseGraph(10**9)],
)
def test_too_many_edges_are_refused_before_memory_is_spent(protocol):
    tracemalloc.start()
    try:
        with pytest.raises(SettingError, match="past the limit"):
            draw_plan(protocol, 50_000, 1, 0)
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: Tiered(7, 1, 2, 1, "ring"), "gossip_budget=2 has no effect"),
        (lambda: Budgets(gossip_graph="rings"), "Choose from: ell, .*ring"),
        (lambda: Budgets(gossip_graph=Ring), "not a protocol"),
        (lambda: Budgets(gossip_hops=0), "gossip_hops=0 is out of range"),
        (lambda: BaseGraph(0), "degree=0 is out of range"),
        (lambda: Hierarchical(cloud_every=0), "cloud_every=0 is out of range"),
    ],
)
def test_a_setting_that_no_run_could_use_is_refused(build, words):
    with pytest.raises(SettingError, match=words):
        build()


def test_the_protocols_and_the_command_load_nothing_heavy():
    code = (
        "import sys, tgl_flower.protocols.theory, tgl_flower.experiment.cli;"
        "print({'networkx', 'ray', 'torch'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
