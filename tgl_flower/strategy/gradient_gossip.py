"""`GradientGossip`: an algorithm that steps with gradients over a graph, as a Flower strategy."""

from collections.abc import Callable, Iterable
from logging import getLogger
from math import inf
from typing import TYPE_CHECKING, Any, cast

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid

from tgl_flower.errors import SettingError, require_choice, require_count, require_number
from tgl_flower.protocols.faults import Outcome
from tgl_flower.protocols.plan import Protocol, RoundPlan
from tgl_flower.protocols.traffic import Flow
from tgl_flower.randomness import Purpose, stream
from tgl_flower.strategy.gossip import Gossip
from tgl_flower.strategy.gradient_replies import GradientReader
from tgl_flower.strategy.gradient_session import GradientSession, Heard
from tgl_flower.strategy.session import Session
from tgl_flower.updates.algorithm import Algorithm, Step
from tgl_flower.updates.graphs import GRAPHS, graph_of, require_connected

if TYPE_CHECKING:
    import networkx as nx

log = getLogger("flwr")

# Keywords of `Gossip` that these algorithms cannot honour: the value they need, and why.
_FIXED = {
    "weighted_by_key": (None, "the graph alone weighs the models"),
    "relay_strategy": (None, "the algorithm is the relays' rule"),
    "relay_momentum": (0, "the agents have a momentum of their own"),
    "pull_on_demand": (False, "every agent needs its neighbours' models in every step"),
    "wire": ("fp32", "gradients have no compressed form"),
    "asynchronous": (False, "the agents step together"),
    "fraction_train": (1, "the algorithm says which agents step"),
}


class GradientGossip(Gossip):
    """Runs an algorithm of `tgl_flower.updates` on Flower nodes, with an agent for each leaf.

    A ClientApp's train handler replies with an ArrayRecord "gradients", or with a trained model,
    whose change stands for the gradient. See docs/lga.md.

    Args:
        algorithm: Such as `CDMSGD()` or `SGP()`.
        graph: A name such as "ring", a NetworkX graph, or a flat protocol.
        lr: The learning rate, or a function from the round's number to it.
        lr_decay: A factor on it after each epoch.
        rounds_per_epoch: How long an epoch is. Only the nodes know their data, so it must be told.
        client_lr: What a trained model's change is divided by. By default lr / (1 - momentum), so
            that at full momentum an agent moves as far as its own training would take it.
            There is no default if `lr` is a function.
        ask: Sends the messages of a round's later steps, in place of the grid.
        **keywords: Any other keyword of `Gossip` or of `FedAvg`.
    """

    session_class = GradientSession

    def __init__(
        self,
        algorithm: Algorithm,
        graph: "str | Protocol | nx.Graph" = "ring",
        *,
        lr: float | Callable[[int], float] = 0.01,
        lr_decay: float = 1.0,
        rounds_per_epoch: int = 1,
        client_lr: float | None = None,
        ask: Callable[[list[Message]], Iterable[Message]] | None = None,
        **keywords: Any,
    ) -> None:
        for name, (needed, reason) in _FIXED.items():
            if keywords.get(name, needed) != needed:
                raise SettingError(
                    f"{name}={keywords[name]} does not apply to LGA and its baselines: {reason}. "
                    "Leave it out."
                )
        if getattr(keywords.get("faults"), "change_plans", False):
            raise SettingError(
                "Simulated faults are for the averaging protocols, not for LGA and its baselines. "
                "Leave them out."
            )
        for name, rate in (("lr", lr), ("client_lr", client_lr)):
            if rate is not None and not callable(rate):
                require_number(name, rate)
        require_number("lr_decay", lr_decay, most=1)
        require_count("rounds_per_epoch", rounds_per_epoch)
        if isinstance(graph, str):
            require_choice("graph", graph, GRAPHS)
        super().__init__(GRAPHS[graph] if isinstance(graph, str) else graph, **keywords)
        self.algorithm = algorithm
        self._lr, self._lr_decay, self._rounds_per_epoch = lr, lr_decay, rounds_per_epoch
        self._client_lr, self._ask = client_lr, ask

    def lr_in(self, server_round: int) -> float:
        """The learning rate of a round, counted from 1."""
        lr = self._lr(server_round) if callable(self._lr) else self._lr
        if not 0 <= lr < inf:
            raise SettingError(
                f"lr gave {lr} for round {server_round}. It must give a number of at least 0."
            )
        return lr * self._lr_decay ** ((server_round - 1) // self._rounds_per_epoch)

    def steps_in(self, plan: RoundPlan, server_round: int) -> list[Step]:
        """The algorithm's steps on a round's graph."""
        rng = stream(self.seed, Purpose.INTERACTIONS, server_round)
        return self.algorithm.steps(graph_of(plan), server_round, rng)

    def require_fit(self, num_leaves: int) -> None:
        """Refuse a graph that is in parts, or directed where the algorithm needs symmetry."""
        self.steps_in(self._outcome(num_leaves, 1).plan, 1)
        require_connected(self.protocol, num_leaves, self.seed)

    def open(self, grid: Grid, arrays: ArrayRecord) -> Session:
        """Begin a run, as `Gossip` does."""
        session = super().open(grid, arrays)
        matching = None if callable(self._lr) else self._lr / (1 - self.algorithm.momentum)
        buffers = session.layout.buffers(self._terms.savings.buffers or ())
        self._reader = GradientReader(session.layout, buffers, self._client_lr or matching)
        return session

    def summary(self) -> None:
        """Log the algorithm, and then what `Gossip` logs."""
        log.info("\t├──> Algorithm: %s, lr %g", self.algorithm, self.lr_in(1))
        super().summary()

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Address a sample of the agents, each with its own model."""
        return _deliverable(super().configure_evaluate(server_round, arrays, config, grid), grid)

    def _flows(self, outcome: Outcome, server_round: int) -> list[Flow]:
        return [flow for step in self.steps_in(outcome.plan, server_round) for flow in step.flows]

    def _identity(self, train_config: ConfigRecord) -> dict[str, Any]:
        own: dict[str, Any] = {
            "algorithm": repr(self.algorithm),
            "agents": len(self.node_ids),
        }
        rates = {"lr": self.lr_in(1), "lr_decay": self._lr_decay, "client_lr": self._client_lr}
        return own | rates | super()._identity(train_config)

    def _begin_round(self, outcome: Outcome, config: ConfigRecord, grid: Grid) -> list[Message]:
        self._steps, self._config = self.steps_in(outcome.plan, self._last_round), config
        session = cast(GradientSession, self._session)
        return _deliverable(session.begin_step(self._steps[0], config), grid)

    def _end_round(
        self, outcome: Outcome, replies: Iterable[Message], grid: Grid
    ) -> tuple[ArrayRecord, MetricRecord]:
        session, lr = cast(GradientSession, self._session), self.lr_in(self._last_round)
        heard, dropped = Heard(), 0
        for step, following in zip(self._steps, [*self._steps[1:], None], strict=True):
            session.end_step(replies, self._reader, heard)
            dropped += session.exchange.descend(step, self.algorithm, lr, last=following is None)
            if following is not None:  # only SwarmSGD has more than one step in a round
                messages = _deliverable(session.begin_step(following, self._config), grid)
                ask = self._ask or (lambda its: grid.send_and_receive(its, timeout=self._timeout))
                replies = ask(messages)
        metrics = self._train_metrics(heard.contents, heard.leaves, heard.problems)
        flows = [flow for step in self._steps for flow in step.flows]
        cost = session.ledger.enter(
            flows, float(self._terms.speeds(len(session.exchange.leaves)).max())
        )
        arrays, measures = session.measured(session.exchange.observed(), cost)
        metrics.update({**measures, "tgl-dropped-gradients": dropped})
        return arrays, metrics


def _deliverable(messages: Iterable[Message], grid: Grid) -> list[Message]:
    nodes = set(grid.get_node_ids())
    return [message for message in messages if message.metadata.dst_node_id in nodes]
