from dataclasses import dataclass

import numpy as np
from scipy.sparse import eye_array

from tgl_flower.protocols import RoundPlan


@dataclass(frozen=True)
class RandomPairs:
    """Each round the leaves pair up at random, and each pair averages. An odd one sits out."""

    def plan(self, num_leaves: int, round_number: int, rng: np.random.Generator) -> RoundPlan:
        order = rng.permutation(num_leaves)
        weights = eye_array(num_leaves, format="lil")
        for first, second in zip(order[::2], order[1::2], strict=False):
            weights[first, second] = weights[second, first] = 1
        return RoundPlan.flat(weights)  # each row is scaled to sum to 1
