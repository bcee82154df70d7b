"""The two kinds of strategy that an experiment runs, behind the three things it asks of them."""

import typing
from collections import defaultdict
from dataclasses import dataclass, fields
from itertools import chain
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAvg

from tgl_flower.app.memory import relays_fit_on_gpu
from tgl_flower.app.nodes import Nodes, metrics_of
from tgl_flower.app.protocol_settings import GradientSettings, RelaySettings
from tgl_flower.app.scoring import Columns, Evaluation, joined
from tgl_flower.app.settings import Settings
from tgl_flower.app.strategies import gossip_strategy
from tgl_flower.app.workload import Workload
from tgl_flower.protocols.plan import Traffic
from tgl_flower.relays.exchange import Errand, Observation
from tgl_flower.relays.moments import Moments
from tgl_flower.relays.recipes import Recipe
from tgl_flower.strategy.layout import Layout
from tgl_flower.training.gradients import rounds_per_epoch
from tgl_flower.training.hardware import in_groups


@dataclass(frozen=True)
class Mixing:
    """What one round sent, and how far apart the leaves were before and after."""

    traffic: Traffic
    model_bytes: int
    cd_before: float
    cd_after: float
    dropped_gradients: int | None = None  # cross-gradients that were not finite

    @property
    def edges(self) -> int:
        """Model-sized messages."""
        return self.traffic.edges

    @property
    def bytes_sent(self) -> int:
        """What those would put on a network."""
        return self.edges * self.model_bytes


class Method(typing.Protocol):
    """A strategy at work on the built-in nodes."""

    strategy: FedAvg

    def mixing(self, replies: list[Message], metrics: MetricRecord) -> Mixing:
        """The measures of the round that these replies were aggregated in."""

    def evaluate(self, arrays: ArrayRecord, config: ConfigRecord) -> Evaluation:
        """Every leaf's scores and the mean model's. Each distinct model is evaluated once."""

    def close(self) -> None:
        """End whatever the strategy started."""


def start_method(
    settings: Settings, nodes: Nodes, arrays: ArrayRecord, workload: Workload
) -> Method:
    """The method that the settings ask for."""
    measured = workload.state.num_parameters
    if isinstance(settings.protocol, GradientSettings):
        epoch = rounds_per_epoch(workload.sgd)
        return _Decentralised(
            settings, nodes, arrays, measured, rounds_per_epoch=epoch, ask=nodes.ask
        )
    if isinstance(settings.protocol, RelaySettings):
        on_gpu = {"relay_num_gpus": 1.0} if relays_fit_on_gpu(settings, workload) else {}
        return _Decentralised(settings, nodes, arrays, measured, **on_gpu)
    return _Federated(settings.num_leaves, nodes, Layout.of(arrays), measured)


def _evaluate_one(nodes: Nodes, arrays: ArrayRecord, config: ConfigRecord, shared: bool) -> Columns:
    """One model's scores: once, or for every leaf if it is `shared` by them all."""
    content = RecordDict({"arrays": arrays, "config": ConfigRecord({**config, "shared": shared})})
    message = Message(content, next(iter(nodes.cohorts)), MessageType.EVALUATE)
    return joined(map(metrics_of, nodes.ask([message])))


def _first(columns: Columns) -> dict[str, float]:
    return {name: float(values[0]) for name, values in columns.items() if "held_out" not in name}


def _mean_loss(contents: list[RecordDict], key: str) -> MetricRecord:
    # A cohort reports sums over its leaves, which a weighted mean over nodes would garble.
    sums: list[Any] = [content["metrics"] for content in contents]
    return MetricRecord({"loss": sum(s["loss-sum"] for s in sums) / sum(s["leaves"] for s in sums)})


class _Decentralised:
    def __init__(
        self, settings: Settings, nodes: Nodes, arrays: ArrayRecord, measured: int, **keywords: Any
    ) -> None:
        keywords.update(cohorts=nodes.cohorts, train_metrics_aggr_fn=_mean_loss)
        gossip = gossip_strategy(settings, **keywords)
        self.strategy: FedAvg = gossip
        self._nodes = nodes
        self._has_own_data = bool(settings.task.held_out)
        self._session = gossip.open(nodes.grid, arrays)
        self._session.exchange.observation = Observation(measured, settings.train_all)

    def mixing(self, replies: list[Message], metrics: MetricRecord) -> Mixing:
        given: dict[str, Any] = {
            name.removeprefix("tgl-"): value for name, value in metrics.items()
        }
        traffic = Traffic(*(given[each.name] for each in fields(Traffic)))
        measures = given["cd-before"], given["cd-after"], given.get("dropped-gradients")
        return Mixing(traffic, self._session.layout.num_bytes, *measures)

    def evaluate(self, arrays: ArrayRecord, config: ConfigRecord) -> Evaluation:
        holders: dict[Recipe, list[int]] = defaultdict(list)
        for leaf, recipe in enumerate(self._session.exchange.leaves):
            holders[recipe].append(leaf)
        # One leaf stands for all that hold its model, unless each has held-out data of its own.
        asked = [
            [Errand(leaf, recipe, []) for leaf in (leaves if self._has_own_data else leaves[:1])]
            for recipe, leaves in holders.items()
        ]
        shares = in_groups(len(asked), -(-len(asked) // len(self._nodes.cohorts)))
        errands = {node: [*chain(*asked[s.start : s.stop])] for node, s in enumerate(shares)}
        replies = self._nodes.ask(self._session.messages(MessageType.EVALUATE, errands, config))
        copies = 1 if self._has_own_data else [len(leaves) for leaves in holders.values()]
        in_order = np.argsort([*chain(*holders.values())])
        columns = joined(map(metrics_of, replies))
        leaves = {name: values.repeat(copies)[in_order] for name, values in columns.items()}
        if len(holders) > 1:
            columns = _evaluate_one(self._nodes, arrays, config, shared=False)
        return Evaluation(leaves, _first(columns))

    def close(self) -> None:
        self._session.close(keep_models=False)


class _Federated:
    """Flower's own FedAvg, with each node standing for its cohort."""

    def __init__(self, num_leaves: int, nodes: Nodes, layout: Layout, measured: int) -> None:
        self.strategy = FedAvg(
            min_train_nodes=len(nodes.cohorts),
            min_available_nodes=len(nodes.cohorts),
            weighted_by_key="weight",
            train_metrics_aggr_fn=_mean_loss,
        )
        self._num_leaves = num_leaves
        self._nodes = nodes
        self._layout = layout
        self._measured = measured

    def mixing(self, replies: list[Message], metrics: MetricRecord) -> Mixing:
        moments = Moments()
        for reply in replies:
            observed: Any = reply.content.get("observed")
            if observed is None:
                mean = self._layout.pack(reply.content.array_records["arrays"])
            else:
                mean = np.frombuffer(observed["mean"], self._layout.dtype)
            cohort = metrics_of(reply)
            moments.merge(Moments(cohort["leaves"], mean, None, cohort["squares"], self._measured))
        traffic = Traffic(self._num_leaves, 0, self._num_leaves, 2 * self._num_leaves)
        return Mixing(traffic, self._layout.num_bytes, moments.consensus_distance, 0.0)

    def evaluate(self, arrays: ArrayRecord, config: ConfigRecord) -> Evaluation:
        leaves = _evaluate_one(self._nodes, arrays, config, shared=True)
        return Evaluation(leaves, _first(leaves))

    def close(self) -> None:
        pass
