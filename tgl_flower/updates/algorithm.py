"""What an algorithm says: whose gradients move an agent, and whom it averages with."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from numpy.random import Generator
from scipy.sparse import csr_array

from tgl_flower.errors import SettingError, require_number
from tgl_flower.protocols.traffic import Flow
from tgl_flower.vectors import Vector

# Each receiver's (sender, weight) pairs. An agent that is left out keeps its own model.
Mixes = Mapping[int, Sequence[tuple[int, float]]]


@dataclass(frozen=True)
class Step:
    """One minibatch for some agents: X' = after @ (before @ X + V), where V is their velocities.

    Where the rows of `after` do not sum to 1, each agent divides by the weight that it gathered.
    """

    agents: Mapping[int, Sequence[int]]  # each that steps, and those that give it cross-gradients
    before: Mixes = field(default_factory=dict)
    after: Mixes = field(default_factory=dict)

    @property
    def flows(self) -> list[Flow]:
        """The models, and after them the cross-gradients."""
        mixes = [*self.before.items(), *self.after.items()]
        models = [(sender, agent) for agent, row in mixes for sender, _ in row]
        gradients = [(other, agent) for agent, its in self.agents.items() for other in its]
        return [Flow.of("gossip", *zip(*sent, strict=True)) for sent in (models, gradients) if sent]


@dataclass(frozen=True)
class Algorithm(ABC):
    """An update rule. It keeps no state: an agent's velocity goes in and comes out."""

    momentum: float = 0.0

    def __post_init__(self) -> None:
        require_number("momentum", self.momentum, zero=True, below=1)

    @abstractmethod
    def steps(self, graph: csr_array, round_number: int, rng: Generator) -> list[Step]:
        """A round's steps, in order. Row i of `graph` holds the weights that i gives to others."""

    def direction(self, own: Vector, cross: Sequence[Vector]) -> Vector:
        """The uphill direction that an agent makes of its own gradient and its cross-gradients."""
        return own

    def velocity(
        self, last: Vector | None, own: Vector, cross: Sequence[Vector], lr: float
    ) -> Vector:
        """v <- momentum v - lr direction, from v = 0."""
        velocity = self.direction(own, cross) * -float(lr)
        if last is not None:
            velocity += last * self.momentum
        return velocity


def require_symmetric(graph: csr_array, algorithm: Algorithm) -> None:
    """Refuse a graph in which two agents do not treat each other alike."""
    excess = (graph - graph.T).tocoo()
    if excess.nnz and excess.data.max() > 1e-9:
        first, second = (int(ends[excess.data.argmax()]) for ends in (excess.row, excess.col))
        raise SettingError(
            f"{type(algorithm).__name__} needs an undirected graph, and in this one leaf {first} "
            f"gives leaf {second} the weight {graph[first, second]:.3g} but gets "
            f"{graph[second, first]:.3g} from it. Give an undirected graph, such as a "
            "networkx.Graph, or use SGP (protocol=sgp), which takes directed graphs."
        )
