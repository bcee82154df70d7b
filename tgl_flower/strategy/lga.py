"""`LGA`: Local Gradient Aggregation as a Flower strategy."""

from typing import TYPE_CHECKING, Any

from tgl_flower.protocols.plan import Protocol
from tgl_flower.strategy.gradient_gossip import GradientGossip
from tgl_flower.updates.lga import LocalGradientAggregation

if TYPE_CHECKING:
    import networkx as nx


class LGA(GradientGossip):
    """Each agent steps in a direction that also suits its neighbours' data. A round is a minibatch.

        strategy = LGA("ring", lr=0.01)
        result = strategy.start(grid=grid, initial_arrays=arrays, num_rounds=500)

    Args:
        graph: A name such as "ring", an undirected NetworkX graph, or a flat protocol.
        momentum: The paper's mu.
        margin: The least share of each cross-gradient in the direction. 0 is the exact projection.
        **keywords: Any keyword of `GradientGossip`, such as `lr`, `lr_decay` and `seed`.
    """

    def __init__(
        self,
        graph: "str | Protocol | nx.Graph" = "ring",
        *,
        momentum: float = 0.9,
        margin: float = 0.0,
        **keywords: Any,
    ) -> None:
        super().__init__(LocalGradientAggregation(momentum, margin), graph, **keywords)
