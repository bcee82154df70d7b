"""Carries out round plans on a network of relay hosts, without handling their models."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from scipy.sparse import csr_array

from tgl_flower.protocols.plan import RoundPlan, rows
from tgl_flower.relays.network import Network
from tgl_flower.relays.recipes import START, Key, Recipe, keys_of, recipe_of
from tgl_flower.relays.vectors import Vector

# For each relay that has a model at this stage: where it is stored, and the weight behind it.
_Holdings = dict[int, tuple[Key, float]]


@dataclass(frozen=True)
class Errand:
    """One leaf's part in a round: the model it starts from, and the relays that drew it."""

    leaf: int
    recipe: Recipe
    targets: list[tuple[int, float]]
    # If not 0, the leaf does not train: it takes a gradient on this one of its minibatches.
    minibatch: int = 0

    @property
    def owner(self) -> int:
        """The agent whose model a gradient is taken of."""
        return self.targets[0][0]

    @property
    def is_own(self) -> bool:
        """Whether that is the leaf itself. If not, it is a cross-gradient."""
        return self.owner == self.leaf


@dataclass(frozen=True)
class Observation:
    """What to measure of each round. It changes no leaf's model."""

    measured: int = 0  # the leading values in the consensus distance; senders push their moments
    train_all: bool = False  # also train the leaves that no relay drew


@dataclass(frozen=True)
class Mixed:
    """What can be seen of a round from outside. A distance that was not measured is 0."""

    mean: Vector
    cd_before: float
    cd_after: float


class Exchange:
    """Keeps each leaf's recipe, and takes the relays through push, gossip and pull.

    Weights travel with the models, and each receiver divides by the weight that arrived. So a
    missing sender needs no special case, and with equal weights a round is the plan's product.
    """

    def __init__(self, network: Network, start: Vector, num_leaves: int) -> None:
        self.network = network
        self.leaves: list[Recipe] = [recipe_of([(START, 1.0)])] * num_leaves
        self.version = START.version
        self.observation = Observation()
        self._holdings: _Holdings = {}
        self._heard: set[int] = set()
        network.call("store", {network.host_of(START.relay): (START, start)})

    def open(self, plan: RoundPlan, cohorts: Iterable[Iterable[int]]) -> dict[int, list[Errand]]:
        """Start a round. Return the errands of each sender, by its place in `cohorts`.

        A leaf that no relay drew usually has none: the pull would discard its training.
        """
        self.version += 1
        targets = list(rows(plan.push.T.tocsr()))
        errands: dict[int, list[Errand]] = {}
        senders: dict[int, set[int]] = {host: set() for host in range(self.network.num_hosts)}
        for sender, cohort in enumerate(cohorts):
            for leaf in cohort:
                if targets[leaf] or self.observation.train_all:
                    errand = Errand(leaf, self.leaves[leaf], targets[leaf])
                    errands.setdefault(sender, []).append(errand)
                for relay, _ in targets[leaf]:
                    senders[self.network.host_of(relay)].add(sender)
        self.network.call("open", {host: (self.version, its) for host, its in senders.items()})
        return errands

    def close(self) -> set[int]:
        """End the push stage. Return the leaves whose models arrived."""
        self._holdings, self._heard = {}, set()
        for weights, leaves in self.network.call_all("close"):
            self._holdings |= {r: (Key(self.version, r), w) for r, w in weights.items()}
            self._heard |= leaves
        return self._heard

    def mix(self, plan: RoundPlan) -> Mixed:
        """Gossip and pull."""
        cd_before = 0.0
        if self.observation.measured:
            idle = (recipe for leaf, recipe in enumerate(self.leaves) if leaf not in self._heard)
            cd_before, _ = self._survey(idle, with_trained=True)
        hops = [self._plan_hop(hop) for hop in plan.gossip]
        for leaf, recipe, _ in self._receivers(plan.pull):
            self.leaves[leaf] = recipe  # a leaf that hears nothing keeps the one it has
        lasting = keys_of(set(self.leaves))
        for hop in hops:
            work: dict[int, dict[Key, Recipe]] = {h: {} for h in range(self.network.num_hosts)}
            for recipe, key in hop.items():
                work[self.network.host_of(key.relay)][key] = recipe
            needed = lasting | keys_of(hop)
            self.network.call("gossip", {host: (its, needed) for host, its in work.items()})
        self.network.call_all("retain", lasting)
        cd_after, mean = self._survey(self.leaves, with_trained=False)
        return Mixed(mean, cd_before, cd_after)

    def _plan_hop(self, hop: csr_array) -> dict[Recipe, Key]:
        """The models that a hop makes. Relays that hear the same senders share one."""
        self.version += 1
        made: dict[Recipe, Key] = {}
        self._holdings = {
            relay: (made.setdefault(recipe, Key(self.version, relay)), weight)
            for relay, recipe, weight in self._receivers(hop)
        }
        return made

    def _receivers(self, stage: csr_array) -> Iterable[tuple[int, Recipe, float]]:
        """Each receiver that hears anything, with the recipe and the weight of what it hears."""
        held = self._holdings
        for receiver, row in enumerate(rows(stage)):
            if terms := [(held[r][0], share * held[r][1]) for r, share in row if r in held]:
                yield receiver, recipe_of(terms), sum(weight for _, weight in terms)

    def _survey(self, leaves: Iterable[Recipe], with_trained: bool) -> tuple[float, Vector]:
        counts: Mapping[Recipe, int] = Counter(leaves)
        asked = counts, with_trained, self.observation.measured
        [(distance, mean)] = self.network.call("survey", {0: asked})
        return distance, mean
