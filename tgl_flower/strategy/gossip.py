"""`Gossip`: any protocol as a Flower strategy."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from logging import getLogger
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, cast

from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg, Result, Strategy

from tgl_flower.errors import RunError, require_count, require_fraction
from tgl_flower.files import claim
from tgl_flower.protocols.asynchrony import Patience
from tgl_flower.protocols.faults import Faults, Outcome
from tgl_flower.protocols.graph import as_protocol
from tgl_flower.protocols.plan import Protocol
from tgl_flower.protocols.timing import Links
from tgl_flower.protocols.traffic import Flow
from tgl_flower.randomness import Purpose, stream
from tgl_flower.relays.push import Errand
from tgl_flower.strategy.checkpoints import Checkpoints
from tgl_flower.strategy.collector import Conventions
from tgl_flower.strategy.goal import Goal, Reached
from tgl_flower.strategy.hosting import Hosting, wait_for_engine
from tgl_flower.strategy.layout import Layout, UnusableReply
from tgl_flower.strategy.loop import EvaluateFn, Loop
from tgl_flower.strategy.membership import settled_nodes
from tgl_flower.strategy.prompt_grid import PromptGrid
from tgl_flower.strategy.replies import NUM_EXAMPLES, NUMPY_CLIENT_KEYS, content_of, in_node_order
from tgl_flower.strategy.rule import require_relay_strategy
from tgl_flower.strategy.savings import Savings
from tgl_flower.strategy.scores import spreads, weighed, weighted_means
from tgl_flower.strategy.server_fn import refuse_old_keywords, refuse_server_fn
from tgl_flower.strategy.session import Cohorts, Session
from tgl_flower.strategy.terms import Terms

if TYPE_CHECKING:
    import networkx as nx

log = getLogger("flwr")

_FOLDER = "tgl-checkpoints"  # inside the user's, so that old ones can be deleted without harm


class Gossip(FedAvg):
    """Runs a protocol's round plans on Flower nodes, in FedAvg's place.

    Each leaf trains from its own model. The arrays that Flower passes from round to round, and
    the ones in the `Result`, are the mean of the leaves' models.

    Args:
        protocol: Draws each round's plan, such as `EpidemicLocal(degree=4)`. Or a NetworkX graph.
        seed: Fixes the plans, and which leaves are evaluated.
        weighted_by_key: The metric that weighs each model. None gives equal weights.
        relay_strategy: A Flower strategy, such as `FedMedian()`, in place of each relay's mean.
        relay_momentum: mu, where a relay serves z + mu (z - last round's z).
        pull_on_demand: A leaf pulls only when it is about to train, and once after the run.
        wire: "bf16" or "int8" compresses the models that travel.
        buffers: The names of all arrays that are only averaged, and travel as they are. Integer
            arrays and BatchNorm's statistics are known without it.
        network: The `Links` on which each round's time is estimated.
        faults: `Faults` to simulate.
        asynchronous: Go on without slow leaves, and count their models in a later round.
        quorum: The share of its models with which a relay then has enough.
        deadline: The seconds that it waits for them. By default it adapts to the leaves.
        leaf_seconds: Each leaf's training time. With it, asynchronous rounds run in simulated time.
        target_accuracy: Ends `start` once an evaluation reaches it. `reached` then tells the cost.
        accuracy_key: The name of that metric.
        max_bytes: Ends `start` before the round that would send more than this in all.
        checkpoint_dir: A folder in which `start` keeps checkpoints, and from which it resumes.
        relay_actors: Ray actors that the relays share: 2 or one for each Ray node, or 0 for none.
        relay_num_gpus: The GPU fraction of each relay actor.
        relay_timeout: The seconds after which a relay actor that gives no sign is restarted.
        numpy_client: Whether the ClientApp is built from a `client_fn`.
        cohorts: For the built-in ClientApp, the leaves that each node hosts.
        **fedavg_keywords: Any other keyword of `FedAvg`.
    """

    session_class = Session

    def __init__(
        self,
        protocol: "Protocol | nx.Graph",
        *,
        seed: int = 0,
        weighted_by_key: str | None = None,
        relay_strategy: Strategy | None = None,
        relay_momentum: float = 0.0,
        pull_on_demand: bool = False,
        wire: str = "fp32",
        buffers: Collection[str] | None = None,
        network: Links | None = None,
        faults: Faults | None = None,
        asynchronous: bool = False,
        quorum: float = 1.0,
        deadline: float | None = None,
        leaf_seconds: Sequence[float] | None = None,
        target_accuracy: float | None = None,
        accuracy_key: str = "accuracy",
        max_bytes: float | None = None,
        checkpoint_dir: str | PathLike[str] | None = None,
        relay_actors: int | None = None,
        relay_num_gpus: float = 0.0,
        relay_timeout: float = 30.0,
        numpy_client: bool = False,
        cohorts: Cohorts | None = None,
        **fedavg_keywords: Any,
    ) -> None:
        refuse_old_keywords(fedavg_keywords)
        for aggregator in ("train_metrics_aggr_fn", "evaluate_metrics_aggr_fn"):
            fedavg_keywords[aggregator] = fedavg_keywords.get(aggregator) or weighted_means
        # Metrics are weighted as under FedAvg, also when models are not.
        super().__init__(weighted_by_key=weighted_by_key or NUM_EXAMPLES, **fedavg_keywords)
        self.protocol = as_protocol(protocol)
        require_fraction("fraction_train", self.fraction_train)
        require_fraction("fraction_evaluate", self.fraction_evaluate)
        self.seed = seed
        self._terms = Terms(
            seed,
            weighted_by_key,
            require_relay_strategy(relay_strategy) if relay_strategy else None,
            Savings(relay_momentum, pull_on_demand, wire, buffers),
            network or Links(),
            faults or Faults(),
            asynchronous,
            Patience(quorum, deadline),
            leaf_seconds,
            Hosting(relay_actors, relay_num_gpus, relay_timeout),
        )
        self._goal, self._accuracy_key = Goal(target_accuracy, max_bytes), accuracy_key
        self.reached: Reached | None = None
        self._checkpoint_dir = checkpoint_dir
        self._given_protocol = self.protocol
        self._numpy_client = numpy_client
        self._cohorts = cohorts
        self._session: Session | None = None
        self._open_round: tuple[Outcome, Grid] | None = None
        self._last_round = 0
        self._timeout: float | None = None

    def protocol_for(self, num_leaves: int) -> Protocol:
        """The protocol of a round with this many leaves."""
        return self.protocol

    def require_fit(self, num_leaves: int) -> None:
        """Refuse, before any work, a protocol that cannot run with this many leaves."""
        self._terms.speeds(num_leaves)
        for number in self._terms.faults.telling_rounds():
            self._outcome(num_leaves, number)

    def total_after(self, server_round: int) -> int:
        """The most bytes that the open run will have sent, if it ends with this, its next round."""
        session = cast(Session, self._session)
        outcome, flows = self.foreseen(len(session.exchange.leaves), server_round)
        return session.ledger.total_after(flows, outcome.stranded)

    def foreseen(self, num_leaves: int, server_round: int) -> tuple[Outcome, list[Flow]]:
        """A round and its messages, as the seed gives them if no real node fails or is late."""
        outcome = self._outcome(num_leaves, server_round)
        return outcome, self._flows(outcome, server_round)

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int = 3,
        timeout: float = 3600,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: EvaluateFn | None = None,
    ) -> Result:
        """Run the rounds, as `FedAvg.start` does, and end the relays."""
        train_config = ConfigRecord() if train_config is None else train_config
        evaluate_config = ConfigRecord() if evaluate_config is None else evaluate_config
        folder = Path(self._checkpoint_dir, _FOLDER).expanduser() if self._checkpoint_dir else None
        with ExitStack() as ending:
            if folder:
                ending.callback(claim(folder).release)
            ending.push(lambda failure, *_: self.close(keep_models=failure is None))
            session, self._timeout = self.open(grid, initial_arrays), timeout
            # The user's own aggregation code may want to see the arrays in the replies.
            stock = getattr(self.aggregate_train, "__func__", None) is Gossip.aggregate_train
            stock &= self.train_metrics_aggr_fn is weighted_means
            grid = cast(Grid, PromptGrid(grid, session, take_early=stock))
            checkpoints = Checkpoints(folder, self._identity(train_config)) if folder else None
            ends = session.progress, self._goal, self._accuracy_key, self.total_after, checkpoints
            loop = Loop(self, grid, timeout, train_config, evaluate_config, evaluate_fn, *ends)
            log.info("Starting %s for %d rounds:", type(self).__name__, num_rounds)
            self.summary()
            if checkpoints and (snapshot := checkpoints.latest()):
                loop.take_up(snapshot)
                initial_arrays = session.restore(snapshot)
                session.seat(list(session.cohorts), stream(self.seed, Purpose.JOINING))
            result = loop.run(initial_arrays, num_rounds)
            self.reached = loop.reached
            return result

    def open(self, grid: Grid, arrays: ArrayRecord) -> Session:
        """Begin a run: wait for the nodes and start the relays. The first hook does it if due."""
        self.close(keep_models=False)
        layout = Layout.of(arrays)
        wait_for_engine(grid)
        cohorts = self._cohorts or {node: [leaf] for leaf, node in enumerate(self._nodes(grid))}
        self.require_fit(sum(map(len, cohorts.values())))
        own_keys = self.arrayrecord_key, self.configrecord_key
        keys = (
            NUMPY_CLIENT_KEYS if self._numpy_client else dict.fromkeys(NUMPY_CLIENT_KEYS, own_keys)
        )
        conventions = Conventions(
            layout, keys, self._terms.weighted_by_key, self._cohorts is not None
        )
        self._session = self.session_class(arrays, cohorts, conventions, self._terms)
        self._open_round, self._last_round = None, 0
        return self._session

    def close(self, keep_models: bool = True) -> None:
        """End the relays. `start` does it, and so does dropping the strategy."""
        if self._session is not None:
            self._session.close(keep_models)
        if not keep_models:
            self._session = None

    @property
    def node_ids(self) -> list[int]:
        """The nodes of the current or last run, in leaf order."""
        return list(self._session.cohorts) if self._session else []

    def leaf_arrays(self, leaf: int) -> ArrayRecord:
        """A leaf's own model, during or after a run. In a simulation, `leaf` is `partition-id`."""
        if self._session is None:
            raise RunError("No leaf has a model yet. Call start first.")
        require_count("leaf", leaf, 0, len(self._session.exchange.leaves) - 1)
        return self._session.leaf_arrays(leaf)

    def summary(self) -> None:
        """Log the protocol, and then what FedAvg logs."""
        key, strategy = self._terms.weighted_by_key, self._terms.relay_strategy
        weights = f"by '{key}'" if key else "equal (weighted_by_key=None)"
        rule = type(strategy).__name__ if strategy else "the mean"
        log.info("\t├──> Protocol: %s, seed %d", self.protocol, self.seed)
        log.info("\t│\t├── Models' weights: %s", weights)
        log.info("\t│\t└── Relays' rule: %s", rule)
        super().summary()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Draw the round's plan, and address the leaves that a relay drew."""
        if server_round < self._last_round or server_round == self._last_round == 1:
            self.close(keep_models=False)  # a loop of the user's own has begun again
        session = self._session_at(server_round, arrays, grid)
        self._last_round = server_round
        if self.fraction_train == 0:
            return []
        outcome = self._outcome(len(session.exchange.leaves), server_round)
        self._open_round = outcome, grid
        config["server-round"] = server_round
        return self._begin_round(outcome, config, grid)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Push, gossip and pull. Return the mean of the leaves' models, and the metrics."""
        if self._session is None or self._open_round is None:
            if list(replies):
                raise RunError(
                    "These replies answer no round. A subclass's configure_train must return "
                    "super().configure_train(...), which gives each leaf its own model."
                )
            return None, None
        (outcome, grid), self._open_round = self._open_round, None
        return self._end_round(outcome, replies, grid)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Address a sample of the leaves, each with its own model."""
        session = self._session
        # After a run, its leaves can still be evaluated.
        if session is None or not (session.closed and session.has_mean(arrays)):
            session = self._session_at(server_round, arrays, grid)
        if self.fraction_evaluate == 0:
            return []
        recipes = session.exchange.leaves
        count = max(int(len(recipes) * self.fraction_evaluate), self.min_evaluate_nodes)
        sample = stream(self.seed, Purpose.EVALUATION, server_round).permutation(len(recipes))
        away = {*session.exchange.absent, *(session.exchange.trips if session.busy else ())}
        leaves = [leaf for leaf in sample.tolist() if leaf not in away][:count]
        errands = {leaf: [Errand(leaf, recipes[leaf], [])] for leaf in leaves}
        config["server-round"] = server_round
        return session.messages(MessageType.EVALUATE, errands, config)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        """FedAvg's metrics, and beside each its spread over the leaves."""
        contents = []
        for reply in in_node_order(replies, self.node_ids):
            try:
                contents.append(content_of(reply))
            except UnusableReply as problem:
                log.warning(
                    "%s did not evaluate: %s", self._name(reply.metadata.src_node_id), problem
                )
        if not contents:
            return None
        key = self.weighted_by_key
        spread = spreads([weighed(content, key) for content in contents], key)
        metrics = self._aggregate(self.evaluate_metrics_aggr_fn, contents)
        return MetricRecord({**metrics, **{k: v for k, v in spread.items() if k not in metrics}})

    def initialize_parameters(self, *_: Any, **__: Any) -> NoReturn:
        """The first call that the older API's server makes."""
        refuse_server_fn("ServerAppComponents")

    def _begin_round(self, outcome: Outcome, config: ConfigRecord, grid: Grid) -> list[Message]:
        return cast(Session, self._session).begin_round(outcome, config)

    def _end_round(
        self, outcome: Outcome, replies: Iterable[Message], grid: Grid
    ) -> tuple[ArrayRecord, MetricRecord]:
        session = cast(Session, self._session)
        pushes, heard = session.end_pushes(outcome, replies, grid)
        metrics = self._train_metrics(pushes.contents, heard, pushes.problems)
        arrays, measures = session.mix(outcome)
        metrics.update(measures)
        return arrays, metrics

    def _train_metrics(
        self, contents: list[RecordDict], heard: set[int], problems: Mapping[int, str]
    ) -> MetricRecord:
        """The leaves' metrics. Those left out are logged, and the run stops if that is all."""
        for node, problem in problems.items():
            log.warning("Round %d leaves out %s: %s", self._last_round, self._name(node), problem)
        if problems and not (heard or cast(Session, self._session).exchange.trips):
            node, problem = next(iter(problems.items()))
            hint = " For a NumPyClient, pass numpy_client=True." if "fitins." in problem else ""
            raise RunError(
                f"No leaf gave a usable model in round {self._last_round}.{hint} "
                f"The first, {self._name(node)}: {problem}"
            )
        metrics = self._aggregate(self.train_metrics_aggr_fn, contents)
        metrics.update({"tgl-leaves-trained": len(heard), "tgl-leaves-left-out": len(problems)})
        return metrics

    def _session_at(self, server_round: int, arrays: ArrayRecord, grid: Grid) -> Session:
        """The running session, with the nodes that are there now."""
        session = self._session
        if session is None or session.closed:
            return self.open(grid, arrays)
        session.require_unchanged(arrays)
        if self._cohorts is None and set(grid.get_node_ids()) != session.cohorts.keys():
            session.seat(self._nodes(grid), stream(self.seed, Purpose.JOINING, server_round))
        return session

    def _nodes(self, grid: Grid) -> list[int]:
        minimum = max(1, self.min_available_nodes, self.min_train_nodes, self.min_evaluate_nodes)
        return settled_nodes(grid, minimum)

    def _outcome(self, num_leaves: int, server_round: int) -> Outcome:
        return self._terms.faults.outcome(self.protocol_for, num_leaves, server_round, self.seed)

    def _flows(self, outcome: Outcome, server_round: int) -> list[Flow]:
        return outcome.flows

    def _identity(self, train_config: ConfigRecord) -> dict[str, Any]:
        session = cast(Session, self._session)
        first = self._outcome(len(session.exchange.leaves), 1).plan
        facts = self._terms.identity(self._given_protocol, first, session.layout, train_config)
        return {"fraction_train": self.fraction_train, **facts}

    def _aggregate(
        self,
        aggregator: Callable[[list[RecordDict], str], MetricRecord],
        contents: list[RecordDict],
    ) -> MetricRecord:
        if not contents:
            return MetricRecord()
        key = self.weighted_by_key
        return MetricRecord(dict(aggregator([weighed(c, key) for c in contents], key) or {}))

    def _name(self, node: int) -> str:
        leaves = self._session.cohorts.get(node) if self._session else None
        return f"leaf {leaves[0]} (node {node})" if leaves else f"node {node}"
