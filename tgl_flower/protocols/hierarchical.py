"""HierFAVG, from "Client-Edge-Cloud Hierarchical Federated Learning" (Liu et al., 2020)."""

from dataclasses import dataclass
from math import sqrt

import numpy as np
from numpy.random import Generator
from scipy.sparse import csr_array

from tgl_flower.errors import SettingError, require_count
from tgl_flower.protocols.plan import RoundPlan
from tgl_flower.protocols.tiered import MAX_RELAYS


@dataclass(frozen=True)
class Hierarchical:
    """Each relay averages its own fixed group of leaves. Now and then a cloud averages them all.

    In the plan, the cloud is one more relay, the last, with no leaves of its own.
    """

    num_relays: int | None = None  # the paper's edge servers; None is about sqrt(num_leaves)
    cloud_every: int = 2  # kappa_2

    def plan(self, num_leaves: int, round_number: int, rng: Generator) -> RoundPlan:
        """2 * num_leaves edges, and 2 * num_relays more in a round with the cloud."""
        cloud = self.relays_for(num_leaves)
        leaves = np.arange(num_leaves)
        groups = leaves * cloud // num_leaves
        push = csr_array((np.ones(num_leaves), (groups, leaves)), shape=(cloud + 1, num_leaves))
        if round_number % self.cloud_every:
            return RoundPlan(push, [], push.T)
        # A relay passes on the mean of its leaves' weights, so its group's size restores the sum.
        to_cloud = np.bincount(groups), (np.full(cloud, cloud), np.arange(cloud))
        up = csr_array(to_cloud, shape=(cloud + 1, cloud + 1))
        return RoundPlan(push, [up, up.T], push.T)

    def relays_for(self, num_leaves: int) -> int:
        """The number of groups that this many leaves form."""
        relays = self.num_relays or round(sqrt(num_leaves))
        if relays > num_leaves:
            raise SettingError(
                f"num_relays={relays} is more than the {num_leaves} leaves in this run, so a "
                f"relay would have none. Lower it to {num_leaves}, or run with more leaves."
            )
        return relays

    def cycle(self, num_leaves: int) -> int:
        """The rounds after which the plans repeat."""
        return self.cloud_every

    def __post_init__(self) -> None:
        if self.num_relays is not None:
            require_count("num_relays", self.num_relays, most=MAX_RELAYS)
        require_count("cloud_every", self.cloud_every)
