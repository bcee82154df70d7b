from collections import Counter

import networkx as nx
import numpy as np
import pytest
from scipy.stats import chisquare

from tgl_flower.protocols import Graph
from tgl_flower.updates.swarm_sgd import SwarmSGD


@pytest.mark.parametrize("graph", [nx.lollipop_graph(4, 3), nx.complete_bipartite_graph(2, 8)])
def test_links_are_drawn_uniformly_and_an_agent_takes_one_step_a_round_on_average(graph):
    weights, rng = Graph(graph).weights(len(graph)), np.random.default_rng(0)
    drawn = Counter(x for k in range(1, 301) for x in SwarmSGD().interactions(weights, k, rng))
    assert 2 * drawn.total() == 300 * len(graph)
    assert drawn.keys() == set(graph.edges)
    assert chisquare(list(drawn.values())).pvalue > 0.01
