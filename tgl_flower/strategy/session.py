"""One run of a gossip strategy: its relays, its leaves, and the messages between them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg
from numpy.random import Generator

from tgl_flower.errors import RunError
from tgl_flower.protocols.plan import RoundPlan
from tgl_flower.relays.exchange import Errand, Exchange
from tgl_flower.relays.push import Outbox
from tgl_flower.relays.recipes import Key, Recipe, blend, keys_of
from tgl_flower.relays.vectors import Vector
from tgl_flower.strategy.hosting import Hosting
from tgl_flower.strategy.layout import Layout, UnusableReply
from tgl_flower.strategy.mod import RECEIPT
from tgl_flower.strategy.replies import content_of, model_of
from tgl_flower.strategy.rule import StrategyRule
from tgl_flower.strategy.ticket import Ticket

# The leaves that each node hosts, by node id, in sender order.
Cohorts = Mapping[int, Sequence[int]]


@dataclass(frozen=True)
class Conventions:
    """What the ClientApp and the ServerApp have agreed on."""

    layout: Layout
    record_keys: Mapping[str, tuple[str, str]]  # by message type: the arrays' and the config's
    weight_key: str | None
    built_in: bool  # the nodes reach the relays by themselves, and report their moments


@dataclass
class Pushes:
    """How a round's push stage went."""

    heard: set[int] = field(default_factory=set)  # leaves
    contents: list[RecordDict] = field(default_factory=list)  # usable replies, in sender order
    problems: dict[int, str] = field(default_factory=dict)  # by node id


class Session:
    """Turns plans into messages and replies into pushes, by whichever way the models travel.

    A node with `relay_mod` reaches the relays itself. For any other, the models are carried in
    its messages, and this class pulls and pushes for it. The first replies tell which it is.
    """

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
        self.exchange = Exchange(self._network, self.layout.pack(arrays), num_leaves)
        # The message types that need no model in them. None until the first replies are in.
        self._direct = set(conventions.record_keys) if conventions.built_in else None
        self._sent: dict[int, tuple[Message, list[Errand]]] = {}
        self._read: Callable[[Key], Vector] | None = None
        self._mean = _contents(arrays)

    @property
    def closed(self) -> bool:
        """Whether the relays have ended."""
        return self._read is not None

    def require_unchanged(self, arrays: ArrayRecord) -> None:
        """Refuse a mean model that was edited between rounds: no leaf would ever see the edit."""
        if _contents(arrays) != self._mean:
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
        self._sent = {
            message.metadata.dst_node_id: (message, its_errands)
            for message, its_errands in zip(messages, errands.values(), strict=True)
        }
        return messages

    def messages(
        self, kind: str, errands: Mapping[int, list[Errand]], config: ConfigRecord
    ) -> list[Message]:
        """A message for each sender, with a ticket, a model, or (at first) both."""
        arrays_key, config_key = self._conventions.record_keys[kind]
        carried = self._direct is None or kind not in self._direct
        record_of = self._records(e.recipe for its in errands.values() for e in its if carried)
        nodes, messages = list(self.cohorts), []
        for sender, its in errands.items():
            content = RecordDict({arrays_key: record_of(its[0].recipe)} if carried else {})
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

    def end_pushes(self, replies: Iterable[Message], grid: Grid) -> Pushes:
        """Push the models that came in replies, and close the relays."""
        sent, self._sent = self._sent, {}
        by_node = {reply.metadata.src_node_id: reply for reply in replies}
        pushes, outbox, receipts = Pushes(), Outbox(self._alone), []
        for node, (_, [errand, *_]) in sent.items():
            try:
                content = content_of(by_node.get(node))
                if (receipt := content.get(RECEIPT)) is not None:
                    content = RecordDict({k: v for k, v in content.items() if k != RECEIPT})
                elif not self._conventions.built_in:
                    model, weight = model_of(content, self.layout, self._conventions.weight_key)
                    outbox.add(errand.leaf, model, weight, errand.targets)
                receipts.append(receipt)
                pushes.contents.append(content)
            except UnusableReply as problem:
                pushes.problems[node] = str(problem)
        self._network.deliver(self.exchange.version, -1, outbox.sums, outbox)
        pushes.heard = self.exchange.close()

        pushed_anyway = [node for node in pushes.problems if sent[node][1][0].leaf in pushes.heard]
        _refuse_filtering([sent[node][0] for node in pushed_anyway if node not in by_node], grid)
        for node in pushed_anyway:
            del pushes.problems[node]
        if self._direct is None and receipts:
            self._direct = set() if None in receipts else {MessageType.TRAIN}
            if all(receipt and receipt["on-every-handler"] for receipt in receipts):
                self._direct.add(MessageType.EVALUATE)
        return pushes

    def mix(self, plan: RoundPlan) -> tuple[ArrayRecord, MetricRecord]:
        """Gossip and pull. Return the mean model, and the round's measures."""
        mixed = self.exchange.mix(plan, measure=self._conventions.built_in)
        measures = MetricRecord(
            {"tgl-edges": plan.edges, "tgl-bytes-sent": plan.edges * self.layout.num_bytes}
        )
        if mixed.cd_before is not None:
            measures.update({"tgl-cd-before": mixed.cd_before, "tgl-cd-after": mixed.cd_after})
        arrays = self.layout.unpack(mixed.mean)
        self._mean = _contents(arrays)
        return arrays, measures

    def leaf_arrays(self, leaf: int) -> ArrayRecord:
        """A leaf's own model."""
        recipe = self.exchange.leaves[leaf]
        return self._records([recipe])(recipe)

    def close(self, keep_models: bool) -> None:
        """End the relays, if they are still running."""
        if not self.closed:
            self._sent = {}
            self._read = self._network.stop(keys_of(self.exchange.leaves) if keep_models else ())

    def _records(self, recipes: Iterable[Recipe]) -> Callable[[Recipe], ArrayRecord]:
        """The records of these recipes. Leaves with one recipe share one record, as in FedAvg."""
        keys = keys_of(recipes)
        stored = {key: self._read(key) for key in keys} if self._read else self._network.fetch(keys)
        return cache(lambda recipe: self.layout.unpack(blend(recipe, stored)))


def _contents(arrays: ArrayRecord) -> list[bytes]:
    return [array.data for array in arrays.values()]


def _refuse_filtering(unanswered: list[Message], grid: Grid) -> None:
    """These nodes pushed, yet their replies are missing: were they late, or dropped on purpose?"""
    # The grid still has, or still awaits, a late reply. For one that it has handed out already,
    # it answers with an error.
    ids = [message.metadata.message_id for message in unanswered]
    if ids and any(reply.has_error() for reply in grid.pull_messages(ids)):
        raise RunError(
            "Some replies were filtered out before aggregate_train, but with relay_mod their "
            "models have already reached the relays. Remove relay_mod to filter replies, or "
            "use relay_strategy."
        )
