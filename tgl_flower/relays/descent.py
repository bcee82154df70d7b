"""Carries out the steps of LGA and its baselines. Relay j holds agent j's model and velocity."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from tgl_flower.relays.exchange import Exchange, Mixed
from tgl_flower.relays.host import Move
from tgl_flower.relays.network import Network
from tgl_flower.relays.push import Errand
from tgl_flower.relays.recipes import Key, Recipe, recipe_of
from tgl_flower.updates.algorithm import Algorithm, Step
from tgl_flower.vectors import Vector


class Descent(Exchange):
    """A step is `open_step`, the leaves' pushes, `close` and `descend`.

    A leaf pushes each gradient to the relay of the model's owner. With the gradient of its own
    model, it pushes that model as the pass left it, which is how buffers such as BatchNorm's move.
    """

    def __init__(self, network: Network, start: Vector, num_leaves: int, *savings: Any) -> None:
        super().__init__(network, start, num_leaves, *savings)
        self.weights = [1.0] * num_leaves  # push-sum's; only SGP changes them
        self.minibatches = [0] * num_leaves  # how many each leaf has had
        self._cd_before = 0.0

    def open_step(self, step: Step, cohorts: Iterable[Iterable[int]]) -> dict[int, list[Errand]]:
        """Start a step. Return each sender's errands: one for each gradient, with its owner."""
        self.version += 1
        owners = defaultdict(list)
        for agent, others in step.agents.items():
            self.minibatches[agent] += 1
            for leaf in (agent, *others):
                owners[leaf].append(agent)
        errands = {
            sender: [
                Errand(leaf, self.leaves[owner], [(owner, 1.0)], self.minibatches[leaf])
                for leaf in cohort
                for owner in owners[leaf]
            ]
            for sender, cohort in enumerate(cohorts)
        }
        self.network.call_all("open", self.version, ())
        return {sender: its for sender, its in errands.items() if its}

    def descend(self, step: Step, algorithm: Algorithm, lr: float, last: bool = True) -> int:
        """Move and mix the models. Return how many cross-gradients were missing or not finite."""
        for agent, (key, _) in self.holdings.items():
            self.leaves[agent] = recipe_of([(key, 1.0)])
        self.holdings = {}
        self.version += 1
        moves: dict[int, list[Move]] = defaultdict(list)
        for agent in step.agents:
            start = self._mean_of(step.before.get(agent, [(agent, 1.0)]))
            move = Move(Key(self.version, agent), self.leaves[agent], start, self.weights[agent])
            moves[self.network.host_of(agent)].append(move)
        measured = self.observation.measured if last else 0
        work = {host: (its, algorithm, lr, measured) for host, its in moves.items()}
        usable = sum(self.network.call("descend", work))
        if measured:
            self._cd_before = self._distance_before(step.agents)
        for agent in step.agents:
            self.leaves[agent] = recipe_of([(Key(self.version, agent), 1.0)])
        self._push_sum(step)
        if not last:
            self._retain()
        return sum(map(len, step.agents.values())) - usable

    def observed(self) -> Mixed:
        """What can be seen of the round that has just had its last step."""
        return self._observed(self._cd_before)

    def _push_sum(self, step: Step) -> None:
        mixed = {}
        for agent, row in step.after.items():
            shares = [(sender, share * self.weights[sender]) for sender, share in row]
            mixed[agent] = self._mean_of(shares), sum(weight for _, weight in shares)
        for agent, (recipe, weight) in mixed.items():
            self.leaves[agent], self.weights[agent] = recipe, weight

    def _mean_of(self, row: Sequence[tuple[int, float]]) -> Recipe:
        return recipe_of((k, share * w) for leaf, share in row for k, w in self.leaves[leaf])
