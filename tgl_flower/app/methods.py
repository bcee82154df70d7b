"""The two kinds of strategy that an experiment runs, behind the three things it asks of them."""

import typing
from collections import Counter
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAvg

from tgl_flower.app.nodes import Nodes, metrics_of
from tgl_flower.app.settings import ELLSettings, RelaySettings, Settings, TGLSettings
from tgl_flower.errors import require_count
from tgl_flower.protocols import EpidemicLocal, Protocol, Tiered, draw_plan
from tgl_flower.relays.exchange import Errand
from tgl_flower.relays.moments import Moments
from tgl_flower.strategy import TGL, Gossip
from tgl_flower.strategy.hosting import MAX_ACTORS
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
        return _Decentralised(_gossip(settings, cohorts=nodes.cohorts), nodes, arrays)
    return _Federated(settings.num_leaves, nodes, Layout.of(arrays))


def protocol_of(settings: Settings) -> Protocol:
    """The protocol that the settings describe. FedAvg's is one relay that draws every leaf."""
    if isinstance(settings.protocol, RelaySettings):
        return _gossip(settings).protocol_for(settings.num_leaves)
    return Tiered(1, settings.num_leaves, 0, 1)


def with_budgets(settings: Settings) -> Settings:
    """The settings with TGL's open budgets filled in. Refuses a protocol that cannot run."""
    if not isinstance(settings.protocol, RelaySettings):
        return settings
    protocol = protocol_of(settings)
    draw_plan(protocol, settings.num_leaves, 1, settings.seed)
    return replace(settings, protocol=replace(settings.protocol, **vars(protocol)))


def _gossip(settings: Settings, **more: Any) -> Gossip:
    keywords = settings.protocol.keywords() | more
    keywords.update(seed=settings.seed, train_metrics_aggr_fn=_no_metrics)
    if keywords["relay_actors"] is not None:
        require_count("relay_actors", keywords["relay_actors"], most=MAX_ACTORS)
    if settings.engine == "local":
        keywords["relay_actors"] = 0  # even if an earlier job of the sweep started Ray
    if isinstance(settings.protocol, TGLSettings):
        return TGL(**keywords)
    assert isinstance(settings.protocol, ELLSettings)
    return Gossip(EpidemicLocal(keywords.pop("degree"), keywords.pop("direction")), **keywords)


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
