"""The two kinds of strategy that an experiment runs, behind the three things it asks of them."""

import typing
from collections import Counter
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAvg

from tgl_flower.app.nodes import Nodes, metrics_of
from tgl_flower.app.protocol_settings import RelaySettings
from tgl_flower.app.settings import Settings
from tgl_flower.app.strategies import gossip_strategy
from tgl_flower.relays.exchange import Errand
from tgl_flower.relays.moments import Moments
from tgl_flower.strategy import Gossip
from tgl_flower.strategy.layout import Layout
from tgl_flower.training.hardware import in_groups


@dataclass(frozen=True)
class Mixing:
    """What one round sent, and how far apart the leaves were before and after."""

    edges: int
    bytes_sent: int
    cd_before: float
    cd_after: float


class Method(typing.Protocol):
    """A strategy at work on the built-in nodes."""

    strategy: FedAvg

    def mixing(self, replies: list[Message], metrics: MetricRecord) -> Mixing:
        """The measures of the round that these replies were aggregated in."""

    def accuracies(self, arrays: ArrayRecord, config: ConfigRecord) -> list[float]:
        """Every leaf's test accuracy, in no order. Each distinct model is evaluated once."""

    def close(self) -> None:
        """End whatever the strategy started."""


def start_method(settings: Settings, nodes: Nodes, arrays: ArrayRecord) -> Method:
    """The method that the settings ask for."""
    if isinstance(settings.protocol, RelaySettings):
        gossip = gossip_strategy(settings, cohorts=nodes.cohorts, train_metrics_aggr_fn=_no_metrics)
        return _Decentralised(gossip, nodes, arrays)
    return _Federated(settings.num_leaves, nodes, Layout.of(arrays))


def _no_metrics(contents: list[RecordDict], key: str) -> MetricRecord:
    # A cohort reports sums over its leaves, which a weighted mean over nodes would garble.
    return MetricRecord()


class _Decentralised:
    def __init__(self, strategy: Gossip, nodes: Nodes, arrays: ArrayRecord) -> None:
        self.strategy: FedAvg = strategy
        self._nodes = nodes
        self._session = strategy.open(nodes.grid, arrays)

    def mixing(self, replies: list[Message], metrics: MetricRecord) -> Mixing:
        names = "edges", "bytes-sent", "cd-before", "cd-after"
        measures: list[Any] = [metrics[f"tgl-{name}"] for name in names]
        return Mixing(*measures)

    def accuracies(self, arrays: ArrayRecord, config: ConfigRecord) -> list[float]:
        holders = Counter(self._session.exchange.leaves)
        models = [Errand(-1, recipe, []) for recipe in holders]
        shares = in_groups(len(models), -(-len(models) // len(self._nodes.cohorts)))
        errands = {node: models[share.start : share.stop] for node, share in enumerate(shares)}
        replies = self._nodes.ask(self._session.messages(MessageType.EVALUATE, errands, config))
        scores = chain.from_iterable(metrics_of(reply)["accuracy"] for reply in replies)
        return [s for s, count in zip(scores, holders.values(), strict=True) for _ in range(count)]

    def close(self) -> None:
        self._session.close(keep_models=False)


class _Federated:
    """Flower's own FedAvg, with each node standing for its cohort."""

    def __init__(self, num_leaves: int, nodes: Nodes, layout: Layout) -> None:
        self.strategy = FedAvg(
            min_train_nodes=len(nodes.cohorts),
            min_available_nodes=len(nodes.cohorts),
            weighted_by_key="weight",
            train_metrics_aggr_fn=_no_metrics,
        )
        self._num_leaves = num_leaves
        self._nodes = nodes
        self._layout = layout

    def mixing(self, replies: list[Message], metrics: MetricRecord) -> Mixing:
        moments = Moments()
        for reply in replies:
            observed: Any = reply.content.get("observed")
            if observed is None:
                mean = self._layout.pack(reply.content.array_records["arrays"])
            else:
                mean = np.frombuffer(observed["mean"], self._layout.dtype)
            cohort = metrics_of(reply)
            moments.merge(Moments(cohort["leaves"], mean, squares=cohort["squares"]))
        edges = 2 * self._num_leaves
        return Mixing(edges, edges * self._layout.num_bytes, moments.consensus_distance, 0.0)

    def accuracies(self, arrays: ArrayRecord, config: ConfigRecord) -> list[float]:
        content = RecordDict({"arrays": arrays, "config": config})
        node = next(iter(self._nodes.cohorts))
        [reply] = self._nodes.ask([Message(content, node, MessageType.EVALUATE)])
        return list(metrics_of(reply)["accuracy"]) * self._num_leaves

    def close(self) -> None:
        pass
