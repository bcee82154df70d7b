"""`TGL`: Tiered Gossip Learning as a Flower strategy."""

from dataclasses import replace
from logging import getLogger
from typing import TYPE_CHECKING, Any

from tgl_flower.protocols.budgets import Budgets
from tgl_flower.protocols.plan import Protocol
from tgl_flower.protocols.tiered import Tiered
from tgl_flower.strategy.gossip import Gossip

if TYPE_CHECKING:
    import networkx as nx

log = getLogger("flwr")


class TGL(Gossip):
    """Leaves push to a few relays, relays gossip, leaves pull. Use it where `FedAvg` stood.

        strategy = TGL(num_relays=20, push_budget=10, gossip_budget=5, pull_budget=1)
        result = strategy.start(grid=grid, initial_arrays=arrays, num_rounds=100)

    Budgets left out are chosen from the number of leaves, and logged. `fraction_train` and
    `min_train_nodes` set how many leaves the chosen ones draw.

    Args:
        num_relays: The paper's n_r.
        push_budget: b_lr, the leaves that each relay draws.
        gossip_budget: b_rr, the other relays that each relay sends to.
        pull_budget: b_rl, the relays that each leaf draws.
        gossip_graph: A flat graph for the relays, in place of the paper's random gossip: a name
            such as "ring", a flat protocol, or a NetworkX graph.
        gossip_hops: How many times the relays gossip in a round.
        sampling: "random", the paper's, or "balanced": every node has the same load, and the
            leaves take turns to train.
        **keywords: Any keyword of `Gossip` or of `FedAvg`.
    """

    def __init__(
        self,
        *,
        num_relays: int | None = None,
        push_budget: int | None = None,
        gossip_budget: int | None = None,
        pull_budget: int | None = None,
        gossip_graph: "str | Protocol | nx.Graph | None" = None,
        gossip_hops: int = 1,
        sampling: str = "random",
        **keywords: Any,
    ) -> None:
        self._budgets = Budgets(
            num_relays, push_budget, gossip_budget, pull_budget, gossip_graph, gossip_hops, sampling
        )
        super().__init__(self._budgets, **keywords)

    def protocol_for(self, num_leaves: int) -> Tiered:
        """The budgets for this many leaves. `self.protocol` keeps the latest."""
        num_training = max(int(num_leaves * self.fraction_train), self.min_train_nodes, 1)
        chosen = self._chosen(num_leaves, num_training)
        if self._session and chosen.push_budget > num_leaves:  # nodes have left since the start
            chosen = replace(chosen, push_budget=num_leaves)
        if chosen != self.protocol:
            log.info("TGL on %d leaves: %s", num_leaves, chosen)
            self.protocol = chosen
        return chosen

    def _chosen(self, num_leaves: int, num_training: int) -> Tiered:
        return self._budgets.chosen_for(num_leaves, num_training)
