"""The G(n, M) graph of "On Random Graphs I" (Erdos and Renyi, 1959)."""

from dataclasses import dataclass

from numpy.random import Generator

from tgl_flower.errors import require_count
from tgl_flower.protocols.links import require_edges, require_others, undirected, with_own
from tgl_flower.protocols.plan import RoundPlan


@dataclass(frozen=True)
class ErdosRenyi:
    """Fresh random pairs each round, so that a leaf has `degree` neighbours on average."""

    degree: int

    def plan(self, num_leaves: int, round_number: int, rng: Generator) -> RoundPlan:
        """A graph with num_leaves * degree edges, or one fewer if that is odd."""
        require_others(self.degree, num_leaves)
        require_edges(num_leaves * self.degree, "Lower the degree.")
        pairs, links = num_leaves * (num_leaves - 1) // 2, num_leaves * self.degree // 2
        # Numbering the pairs by their distance round a circle, then by leaf, names each once.
        between, first = divmod(rng.choice(pairs, links, replace=False, shuffle=False), num_leaves)
        second = (first + between + 1) % num_leaves
        return RoundPlan.flat(with_own(undirected(num_leaves, first, second)))

    def __post_init__(self) -> None:
        require_count("degree", self.degree)
