"""EL-Local, from "Epidemic Learning: Boosting Decentralized Learning with Randomized
Communication" (de Vos et al., 2023)."""

from dataclasses import dataclass

from numpy.random import Generator

from tgl_flower.errors import require_choice, require_count
from tgl_flower.protocols.links import require_others
from tgl_flower.protocols.plan import RoundPlan
from tgl_flower.protocols.sampling import gossip_by_pull, gossip_by_push

_GOSSIP = {"push": gossip_by_push, "pull": gossip_by_pull}


@dataclass(frozen=True)
class EpidemicLocal:
    """Each leaf sends to `degree` random others, and averages what it receives with its own.

    With `direction="pull"` it asks `degree` others instead, so that every leaf hears as many.
    """

    degree: int
    direction: str = "push"

    def plan(self, num_leaves: int, round_number: int, rng: Generator) -> RoundPlan:
        """A fresh random graph, with num_leaves * degree edges."""
        require_others(self.degree, num_leaves)
        return RoundPlan.flat(_GOSSIP[self.direction](num_leaves, self.degree, rng))

    def __post_init__(self) -> None:
        require_count("degree", self.degree)
        require_choice("direction", self.direction, _GOSSIP)
