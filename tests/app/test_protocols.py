"""Every protocol through the built-in app, against the dense loop."""

import networkx as nx
import numpy as np
import pytest

from tests.app.test_rounds import Averaged, Planned, assert_same_rounds
from tests.matrices import dense
from tgl_flower import protocols
from tgl_flower.app.protocol_settings import PROTOCOLS
from tgl_flower.app.settings import Settings
from tgl_flower.app.workload import Workload
from tgl_flower.protocols import Graph, Tiered, draw_plan
from tgl_flower.strategy import TGL, Gossip

BUDGETS = {"num_relays": 5, "push_budget": 3, "pull_budget": 1}


@pytest.mark.parametrize(
    ("name", "keywords", "protocol"),
    [
        ("el_oracle", {"degree": 3}, protocols.EpidemicOracle(3)),
        ("erdos_renyi", {"degree": 1}, protocols.ErdosRenyi(1)),
        ("exponential", {}, protocols.Exponential()),
        ("exponential", {"one_peer": True}, protocols.Exponential(one_peer=True)),
        ("base_graph", {"degree": 2}, protocols.BaseGraph(2)),
        ("ring", {}, protocols.Ring()),
        ("torus", {"rows": 7}, protocols.Torus(rows=7)),
        ("bipartite", {"side": 2}, protocols.Bipartite(side=2)),
        ("hierarchical", {"cloud_every": 2}, protocols.Hierarchical(4, 2)),
        ("graph", {"graph": "networkx.wheel_graph"}, Graph(nx.wheel_graph(14))),
        ("tgl", BUDGETS | {"gossip_hops": 2}, Tiered(5, 3, 3, 1, gossip_hops=2)),
        ("tgl", BUDGETS | {"gossip_graph": "ring"}, Tiered(5, 3, 0, 1, nx.cycle_graph(5))),
        (
            "tgl",
            BUDGETS | {"gossip_graph": "networkx.path_graph", "gossip_hops": 3},
            Tiered(5, 3, 0, 1, nx.path_graph(5), 3),
        ),
    ],
)
def test_every_measure_equals_the_dense_loops(name, keywords, protocol):
    settings = Settings(protocol=PROTOCOLS[name](**keywords), num_leaves=14, num_rounds=3, seed=5)
    assert_same_rounds(settings, 3, lambda number: Planned(protocol, settings, number))


@pytest.mark.parametrize("key", [None, "num-examples"])
@pytest.mark.parametrize(
    ("name", "keywords"), [("complete", {}), ("hierarchical", {"num_relays": 4, "cloud_every": 1})]
)
def test_a_protocol_that_averages_every_leaf_is_fedavg(name, keywords, key):
    protocol = PROTOCOLS[name](weighted_by_key=key, **keywords)
    settings = Settings(protocol=protocol, num_leaves=14, num_rounds=2)
    shards = Workload.build(Workload.describe(settings)).sgd.shards
    weights = np.array([len(shard) if key else 1.0 for shard in shards])
    assert_same_rounds(settings, 3, lambda number: Averaged(weights))


def test_the_strategies_take_a_networkx_graph():
    def mixing(protocol):
        return dense(draw_plan(protocol, 12, 1, 0))

    flat = Gossip(nx.cycle_graph(12)).protocol_for(12)
    tiered = TGL(push_budget=3, gossip_graph=nx.cycle_graph(5), gossip_hops=2).protocol_for(12)
    assert np.allclose(mixing(flat), mixing(protocols.Ring()))
    assert np.allclose(mixing(tiered), mixing(Tiered(5, 3, 0, 1, "ring", 2)))
