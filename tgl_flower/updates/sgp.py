"""From "Stochastic Gradient Push for Distributed Deep Learning" (Assran et al., 2019)."""

from dataclasses import dataclass

from numpy.random import Generator
from scipy.sparse import csr_array

from tgl_flower.protocols.links import with_own
from tgl_flower.protocols.plan import rows
from tgl_flower.updates.algorithm import Algorithm, Step


@dataclass(frozen=True)
class SGP(Algorithm):
    """Push-sum. An agent has a numerator x_j and a weight w_j, and its model is x_j / w_j.

    It steps x_j, splits both equally among itself and those it sends to, and sums what it gets.
    """

    def steps(self, graph: csr_array, round_number: int, rng: Generator) -> list[Step]:
        """The shares form columns that sum to 1, so the weights always sum to n."""
        shares = with_own(graph).sign()
        shares.data /= shares.sum(axis=0)[shares.indices]
        mixes = dict(enumerate(rows(shares)))
        return [Step(dict.fromkeys(mixes, ()), after=mixes)]
