"""One run of a gossip strategy: its relays, its leaves, and the messages between them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg
from numpy.random import Generator

from tgl_flower.errors import RunError
from tgl_flower.protocols.plan import RoundPlan, Traffic
from tgl_flower.relays.exchange import Errand, Exchange, Mixed
from tgl_flower.relays.push import Outbox
from tgl_flower.relays.recipes import Key, Recipe, blend, keys_of
from tgl_flower.relays.vectors import Vector
from tgl_flower.strategy.collector import Collector, Conventions
from tgl_flower.strategy.hosting import Hosting
from tgl_flower.strategy.mod import RECEIPT
from tgl_flower.strategy.rule import StrategyRule
from tgl_flower.strategy.ticket import Ticket

# The leaves that each node hosts, by node id, in sender order.
Cohorts = Mapping[int, Sequence[int]]


class Session:
    """Turns plans into messages and replies into pushes, by whichever way the models travel.

    A node with `relay_mod` reaches the relays itself. For any other, the models are carried in
    its messages, and this class pulls and pushes for it. The first replies tell which it is.
    """

    exchange_class = Exchange

    def __init__(
        self,
        arrays: ArrayRecord,
        cohorts: Cohorts,
        conventions: Conventions,
        hosting: Hosting,
        relay_strategy: FedAvg | None,
    ) -> None:
        self.layout = conventions.layout
        self.cohorts = cohorts
        self._conventions = conventions
        rule = None if relay_strategy is None else StrategyRule(relay_strategy, self.layout)
        self._alone = rule is not None
        self._network, self._address = hosting.start(rule)
        num_leaves = sum(map(len, cohorts.values()))
        self.exchange = self.exchange_class(self._network, self.layout.pack(arrays), num_leaves)
        # The message types that need no model in them. None until the first replies are in.
        self._direct = set(conventions.record_keys) if conventions.built_in else None
        self.collector: Collector | None = None  # while a push stage is open
        self._carried: dict[Recipe, ArrayRecord] = {}  # shared by messages, as in FedAvg
        self._read: Callable[[Key], Vector] | None = None
        self._mean = _contents(arrays)

    @property
    def closed(self) -> bool:
        """Whether the relays have ended."""
        return self._read is not None

    @property
    def undecided(self) -> bool:
        """Whether a push stage is open, and no reply has yet told how the models travel."""
        return self._direct is None and self.collector is not None

    def has_mean(self, arrays: ArrayRecord) -> bool:
        """Whether these are the arrays that the last round returned."""
        return _contents(arrays) == self._mean

    def require_unchanged(self, arrays: ArrayRecord) -> None:
        """Refuse a mean model that was edited between rounds: no leaf would ever see the edit."""
        if not self.has_mean(arrays):
            raise RunError(
                "The aggregated arrays were changed between rounds, as Flower's central "
                "differential privacy wrappers do. Here they are only the mean of the leaves' "
                "models, which no leaf trains from, so the change would protect nothing. Remove "
                "the wrapper or the edit. For privacy, put LocalDpMod on the ClientApp."
            )

    def seat(self, nodes: Sequence[int], rng: Generator) -> None:
        """Go on with these nodes, one leaf each. A newcomer pulls as some present leaf did."""
        recipes = self.exchange.leaves
        own = {node: recipes[leaf] for node, [leaf] in self.cohorts.items()}
        self.exchange.leaves = [own.get(n) or recipes[rng.integers(len(recipes))] for n in nodes]
        self.cohorts = {node: [leaf] for leaf, node in enumerate(nodes)}

    def begin_round(self, plan: RoundPlan, config: ConfigRecord) -> list[Message]:
        """Open the relays. Return a message for each node that has a leaf to train."""
        errands = self.exchange.open(plan, self.cohorts.values())
        messages = self.messages(MessageType.TRAIN, errands, config)
        sent = {
            message.metadata.dst_node_id: (message, its[0])
            for message, its in zip(messages, errands.values(), strict=True)
        }
        self.collector = Collector(sent, self._conventions, self._alone)
        return messages

    def messages(
        self, kind: str, errands: Mapping[int, list[Errand]], config: ConfigRecord
    ) -> list[Message]:
        """A message for each sender, with a ticket, a model, or (at first) both."""
        arrays_key, config_key = self._conventions.record_keys[kind]
        carried = self._direct is None or kind not in self._direct
        if carried:
            recipes = {its[0].recipe for its in errands.values()}
            self._carried |= self._records(recipes - self._carried.keys())
        nodes, messages = list(self.cohorts), []
        for sender, its in errands.items():
            content = RecordDict({arrays_key: self._carried[its[0].recipe]} if carried else {})
            content[config_key] = config
            ticket = Ticket(
                self._address,
                self.layout,
                arrays_key,
                self._conventions.weight_key,
                self._alone,
                self.exchange.version,
                sender,
                its,
            )
            group_id = ticket.write() if self._direct is None or not carried else None
            messages.append(Message(content, nodes[sender], kind, group_id=group_id))
        return messages

    def lighten(self, messages: Iterable[Message], replies: Iterable[Message]) -> None:
        """Take the model out of unsent messages, if an early reply came through `relay_mod`."""
        if any(reply.has_content() and RECEIPT in reply.content for reply in replies):
            ours = [id(record) for record in self._carried.values()]
            for message in filter(Ticket.read, messages):
                kept = {k: v for k, v in message.content.items() if id(v) not in ours}
                message.content = RecordDict(kept)

    def end_pushes(self, replies: Iterable[Message], grid: Grid) -> tuple[Collector, set[int]]:
        """Push the models that came in replies, and close the relays. Return the leaves heard."""
        collector, self.collector, self._carried = self.collector, None, {}
        assert collector is not None
        collector.take_rest(replies)
        outbox, collector.outbox = collector.outbox, Outbox()
        self._network.deliver(self.exchange.version, -1, outbox.sums, outbox)
        heard = self.exchange.close()
        collector.reconcile(heard, grid)
        if self._direct is None and (receipts := collector.receipts):
            self._direct = set() if None in receipts else {MessageType.TRAIN}
            if all(receipt and receipt["on-every-handler"] for receipt in receipts):
                self._direct.add(MessageType.EVALUATE)
        return collector, heard

    def mix(self, plan: RoundPlan) -> tuple[ArrayRecord, MetricRecord]:
        """Gossip and pull. Return the mean model, and the round's measures."""
        return self.measured(self.exchange.mix(plan), plan.traffic)

    def measured(self, mixed: Mixed, traffic: Traffic) -> tuple[ArrayRecord, MetricRecord]:
        """End a round. Return the mean model, and the round's measures."""
        sent = traffic.edges
        measures = MetricRecord({"tgl-edges": sent, "tgl-bytes-sent": sent * self.layout.num_bytes})
        if self._conventions.built_in:
            measures.update({f"tgl-{name}": edges for name, edges in vars(traffic).items()})
            measures.update({"tgl-cd-before": mixed.cd_before, "tgl-cd-after": mixed.cd_after})
        arrays = self.layout.unpack(mixed.mean)
        self._mean = _contents(arrays)
        return arrays, measures

    def leaf_arrays(self, leaf: int) -> ArrayRecord:
        """A leaf's own model."""
        recipe = self.exchange.leaves[leaf]
        return self._records({recipe})[recipe]

    def close(self, keep_models: bool) -> None:
        """End the relays, if they are still running."""
        if not self.closed:
            self.collector, self._carried, self._direct = None, {}, set()
            self._read = self._network.stop(keys_of(self.exchange.leaves) if keep_models else ())

    def _records(self, recipes: set[Recipe]) -> dict[Recipe, ArrayRecord]:
        return {recipe: self.layout.unpack(model) for recipe, model in self._blended(recipes)}

    def _blended(self, recipes: set[Recipe]) -> Iterator[tuple[Recipe, Vector]]:
        keys = keys_of(recipes)
        stored = {key: self._read(key) for key in keys} if self._read else self._network.fetch(keys)
        return ((recipe, blend(recipe, stored)) for recipe in recipes)


def _contents(arrays: ArrayRecord) -> list[bytes]:
    return [array.data for array in arrays.values()]
