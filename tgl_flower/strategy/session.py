"""One run of a gossip strategy: its relays, its leaves, and the messages between them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from logging import getLogger
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp import Grid
from numpy.random import Generator

from tgl_flower.errors import RunError
from tgl_flower.protocols.asynchrony import Patience, Wait
from tgl_flower.protocols.faults import Outcome
from tgl_flower.protocols.ledger import Cost
from tgl_flower.relays.exchange import Exchange, Mixed
from tgl_flower.relays.push import Errand, Outbox
from tgl_flower.relays.recipes import Key, Recipe, blend, keys_of
from tgl_flower.relays.wire import Wire
from tgl_flower.strategy.checkpoints import Snapshot
from tgl_flower.strategy.collector import Collector, Conventions
from tgl_flower.strategy.mod import RECEIPT
from tgl_flower.strategy.rule import StrategyRule
from tgl_flower.strategy.snapshots import Progress
from tgl_flower.strategy.terms import Terms
from tgl_flower.strategy.ticket import Ticket
from tgl_flower.vectors import Vector

log = getLogger("flwr")

_LEAST_GRACE = 0.5  # seconds; any less, and a grid's own delays would make leaves late

# The leaves that each node hosts, by node id, in sender order.
Cohorts = Mapping[int, Sequence[int]]


class Session:
    """Turns plans into messages and replies into pushes, by whichever way the models travel.

    A node with `relay_mod` reaches the relays itself. For any other, the models are carried in
    its messages, and this class pulls and pushes for it. The first replies tell which it is.
    """

    exchange_class: Callable[..., Exchange] = Exchange

    def __init__(
        self,
        arrays: ArrayRecord,
        cohorts: Cohorts,
        conventions: Conventions,
        terms: Terms,
    ) -> None:
        self.layout, self.cohorts, savings = conventions.layout, cohorts, terms.savings
        self.pace = terms.pace(conventions.built_in)
        self.ledger = savings.ledger_for(self.layout, terms.network)
        self.busy: Collection[int] = ()  # nodes that a grid still awaits, in asynchronous rounds
        self._conventions = conventions
        self._wire = savings.wire_for(self.layout, terms.seed)
        momentum = savings.momentum_for(self.layout)
        self._leaves_wire: Wire | None = None  # in a flat graph, the push crosses no network
        rule = StrategyRule(terms.relay_strategy, self.layout) if terms.relay_strategy else None
        self._alone = rule is not None
        self._network, self._address = terms.hosting.start(rule)
        start, num_leaves = self.layout.pack(arrays), sum(map(len, cohorts.values()))
        self.exchange = self.exchange_class(self._network, start, num_leaves, self._wire, momentum)
        self.progress = Progress(self.layout, self.ledger, self.exchange)
        self._away: dict[int, tuple[Message, Errand]] = {}  # sent in earlier rounds, by node
        self._silent: set[int] = set()  # leaves that send nothing in this round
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

    def restore(self, snapshot: Snapshot) -> ArrayRecord:
        """Go back to a snapshot. Return its mean model."""
        arrays = self.progress.restore(snapshot)
        self._mean = _contents(arrays)
        return arrays

    def seat(self, nodes: Sequence[int], rng: Generator) -> None:
        """Go on with these nodes, one leaf each. A newcomer pulls as some present leaf did."""
        count = len(self.exchange.leaves)
        was = {node: leaf for node, [leaf] in self.cohorts.items() if leaf < count}
        guides = rng.integers(count, size=len(nodes)).tolist()
        self.exchange.renumber([was.get(node) for node in nodes], guides)
        self.cohorts = {node: [leaf] for leaf, node in enumerate(nodes)}
        self._away = {node: sent for node, sent in self._away.items() if node in self.cohorts}

    def begin_round(self, outcome: Outcome, config: ConfigRecord) -> list[Message]:
        """Open the relays. Return a message for each node that has a leaf to train."""
        exchange = self.exchange
        for leaf in outcome.absent & exchange.trips.keys():
            del exchange.trips[leaf]
        exchange.absent, self._silent = outcome.absent, {*exchange.trips, *outcome.resting}
        roles = self.pace.begin(outcome, exchange.trips)
        errands = exchange.open(outcome.plan, self.cohorts.values(), roles)
        self._leaves_wire = self._wire if outcome.plan.tiered else None
        messages = self.messages(MessageType.TRAIN, errands, config)
        sent = {
            message.metadata.dst_node_id: (message, its[0])
            for message, its in zip(messages, errands.values(), strict=True)
        }
        outbox = Outbox(self._alone, wire=self._leaves_wire, version=exchange.version)
        self.collector = Collector(self._away | sent, self._conventions, outbox)
        return messages

    def awaits(self, reply: Message) -> bool:
        """Whether a reply brings a model that an asynchronous round can still use."""
        out = self.collector.sent if self.collector else self._away
        sent, answered = out.get(reply.metadata.src_node_id), reply.metadata.reply_to_message_id
        return self.pace.in_real_time and bool(sent and sent[0].metadata.message_id == answered)

    def wait_for(self, nodes: Collection[int]) -> Wait:
        """An asynchronous round's wait for these nodes. An evaluation's is as for one relay."""
        bound = self.pace.asked if self.collector else {}
        asked = {node: bound.get(self.cohorts[node][0], [-1]) for node in nodes}
        return Wait(self.pace.patience or Patience(), asked, _LEAST_GRACE)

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
                self._leaves_wire,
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

    def end_pushes(
        self, outcome: Outcome, replies: Iterable[Message], grid: Grid
    ) -> tuple[Collector, set[int]]:
        """Push the models that came in replies, and close the relays. Return the leaves heard."""
        collector, self.collector, self._carried = self.collector, None, {}
        assert collector is not None
        collector.take_rest(replies, self.busy)
        outbox, collector.outbox = collector.outbox, Outbox()
        self._network.deliver(self.exchange.version, -1, outbox.sums, outbox)
        heard = self.exchange.close(self._arrivals(collector), outcome.down)
        collector.reconcile(heard, grid)
        self._away = collector.away
        if not outcome.plan.tiered:  # a late leaf gossips in the round in which it is done
            self._silent = (self._silent - heard) | self.exchange.trips.keys()
        self._silent.update(leaf for node in collector.problems for leaf in self.cohorts[node])
        if self._direct is None and collector.receipts:
            self._decide(collector.receipts)
        return collector, heard

    def mix(self, outcome: Outcome) -> tuple[ArrayRecord, MetricRecord]:
        """Gossip and pull. Return the mean model, and the round's measures."""
        exchange, flows = self.exchange, outcome.flows
        if self._silent or exchange.trips:
            flows = [flow.without(self._silent, away=exchange.trips) for flow in flows]
        push, *others = flows
        if emptied := list(exchange.emptied):
            hosts = [self._network.host_of(~node) for node in push.receivers.tolist()]
            push = push.losing(np.isin(hosts, emptied))
        if late := list(exchange.trips):  # delivered only once they land, if their relay is up
            push = push.losing(np.isin(push.senders, late))
        flows = [push, *others]
        mixed = exchange.mix(outcome.plan)
        cost = self.ledger.enter(flows, self.pace.waited, outcome.stranded, exchange.landed)
        return self.measured(mixed, cost)

    def measured(self, mixed: Mixed, cost: Cost) -> tuple[ArrayRecord, MetricRecord]:
        """End a round. Return the mean model, and the round's measures."""
        measures = MetricRecord(cost_metrics(cost))
        measures["tgl-relay-restarts"], self.exchange.restarts = self.exchange.restarts, 0
        if measures["tgl-relay-restarts"]:
            log.warning("A relay actor died and was restarted. Its peers have made up for it.")
        if self.pace.patience:
            measures["tgl-leaves-late"] = len(self.exchange.trips)
        if self._conventions.built_in:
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

    def _arrivals(self, collector: Collector) -> list[int]:
        """The leaves whose trips end in this round."""
        trips = self.exchange.trips
        due = self.pace.end(trips)
        if not self.pace.in_real_time:
            return due
        for node in collector.problems:
            trips.pop(self.cohorts[node][0], None)
        return list(trips.keys() - {self.cohorts[node][0] for node in collector.away})

    def _decide(self, receipts: list[Any]) -> None:
        self._direct = set() if None in receipts else {MessageType.TRAIN}
        if all(receipt and receipt["on-every-handler"] for receipt in receipts):
            self._direct.add(MessageType.EVALUATE)
        if self._wire and not self._direct:
            log.warning(
                "Models are rounded to %s and counted so, but Flower's messages carry them at "
                "full size. Only relay_mod, in a simulation, sends them compressed.",
                self._wire.format,
            )

    def _records(self, recipes: set[Recipe]) -> dict[Recipe, ArrayRecord]:
        return {recipe: self.layout.unpack(model) for recipe, model in self._blended(recipes)}

    def _blended(self, recipes: set[Recipe]) -> Iterator[tuple[Recipe, Vector]]:
        keys = keys_of(recipes)
        stored = {key: self._read(key) for key in keys} if self._read else self._network.pull(keys)
        return ((recipe, blend(recipe, stored)) for recipe in recipes)


def cost_metrics(cost: Cost) -> dict[str, Any]:
    """What a round's training metrics say of its cost."""
    return {
        "tgl-edges": cost.edges,
        "tgl-edges-delivered": cost.delivered,
        "tgl-bytes-sent": cost.bytes_sent,
        "tgl-estimated-seconds": sum(cost.seconds.values()),
    }


def _contents(arrays: ArrayRecord) -> list[bytes]:
    return [array.data for array in arrays.values()]
