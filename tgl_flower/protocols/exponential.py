"""From "Exponential Graph is Provably Efficient for Decentralized Deep Training"
(Ying et al., 2021)."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from tgl_flower.protocols.links import require_edges
from tgl_flower.protocols.plan import RoundPlan
from tgl_flower.protocols.sampling import hearing


@dataclass(frozen=True)
class Exponential:
    """Leaf i averages its model with those of leaves i + 1, i + 2, i + 4, ... (mod n).

    With `one_peer`, it takes one of them a round, in turn.
    """

    one_peer: bool = False

    def plan(self, num_leaves: int, round_number: int, rng: Generator) -> RoundPlan:
        """A graph with num_leaves * ceil(log2(num_leaves)) edges, or num_leaves for one peer."""
        steps = _steps(num_leaves)
        if self.one_peer and steps:
            steps = [steps[(round_number - 1) % len(steps)]]
        require_edges(num_leaves * len(steps), "Use one_peer, or fewer leaves.")
        peers = np.add.outer(np.arange(num_leaves), [0, *steps]) % num_leaves
        return RoundPlan.flat(hearing(peers, num_leaves))

    def cycle(self, num_leaves: int) -> int:
        """The rounds after which the plans repeat."""
        return max(1, len(_steps(num_leaves))) if self.one_peer else 1


def _steps(num_leaves: int) -> list[int]:
    return [2**power for power in range(int(num_leaves - 1).bit_length())]
