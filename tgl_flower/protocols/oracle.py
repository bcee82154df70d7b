"""EL-Oracle, from "Epidemic Learning: Boosting Decentralized Learning with Randomized
Communication" (de Vos et al., 2023)."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from tgl_flower.errors import SettingError, require_count
from tgl_flower.protocols.links import require_edges, require_others, undirected, with_own
from tgl_flower.protocols.plan import RoundPlan

MAX_ORACLE_EDGES = 4_000_000  # NetworkX takes a few hundred bytes for each


@dataclass(frozen=True)
class EpidemicOracle:
    """A fresh undirected graph each round, in which every leaf has `degree` neighbours."""

    degree: int

    def plan(self, num_leaves: int, round_number: int, rng: Generator) -> RoundPlan:
        """A random regular graph, with num_leaves * degree edges."""
        import networkx as nx

        require_others(self.degree, num_leaves)
        if num_leaves * self.degree % 2:
            nearest = " or ".join(str(d) for d in (self.degree - 1, self.degree + 1) if d)
            raise SettingError(
                f"degree={self.degree} cannot hold for all of {num_leaves} leaves: a link has two "
                f"ends, so one of the two numbers must be even. Use degree {nearest}."
            )
        require_edges(num_leaves * self.degree, "Lower the degree.", MAX_ORACLE_EDGES)
        # NetworkX starts again at each dead end, which in a dense graph is nearly always.
        sparse_degree = min(self.degree, num_leaves - 1 - self.degree)
        graph = nx.random_regular_graph(sparse_degree, num_leaves, int(rng.integers(2**63)))
        if sparse_degree < self.degree:
            graph = nx.complement(graph)
        first, second = np.array(list(graph.edges)).T
        return RoundPlan.flat(with_own(undirected(num_leaves, first, second)))

    def __post_init__(self) -> None:
        require_count("degree", self.degree)
