"""From "Collaborative Deep Learning in Fixed Topology Networks" (Jiang et al., 2017)."""

from dataclasses import dataclass

from numpy.random import Generator
from scipy.sparse import csr_array

from tgl_flower.protocols.plan import rows
from tgl_flower.updates.algorithm import Algorithm, Step, require_symmetric


@dataclass(frozen=True)
class CDSGD(Algorithm):
    """x_j <- sum_l W_jl x_l - lr g_j, where g_j is taken before the mixing."""

    def steps(self, graph: csr_array, round_number: int, rng: Generator) -> list[Step]:
        """Every agent steps from the weighted mean of its neighbours and itself."""
        require_symmetric(graph, self)
        mixes = dict(enumerate(rows(graph)))
        return [Step(dict.fromkeys(mixes, ()), before=mixes)]


@dataclass(frozen=True)
class CDMSGD(CDSGD):
    """v_j <- momentum v_j - lr g_j, and x_j <- sum_l W_jl x_l + v_j. Velocities are never sent."""

    momentum: float = 0.9
