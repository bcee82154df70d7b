"""The two kinds of strategy that an experiment runs, behind the few things it asks of them."""

import typing
from dataclasses import dataclass
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAvg

from tgl_flower.app.evaluating import evaluate_leaves, evaluate_shared
from tgl_flower.app.memory import relays_fit_on_gpu
from tgl_flower.app.nodes import Nodes, metrics_of
from tgl_flower.app.protocol_settings import GradientSettings
from tgl_flower.app.scoring import Evaluation
from tgl_flower.app.settings import Settings
from tgl_flower.app.strategies import first_plan, gossip_strategy, runs_on_relays
from tgl_flower.app.workload import Workload
from tgl_flower.protocols.ledger import Ledger
from tgl_flower.relays.exchange import Observation
from tgl_flower.relays.moments import Moments
from tgl_flower.strategy.checkpoints import Snapshot
from tgl_flower.strategy.layout import Layout
from tgl_flower.strategy.pace import LeafSpeeds
from tgl_flower.strategy.snapshots import Progress
from tgl_flower.training.gradients import rounds_per_epoch

# Counts that only some runs have, by the strategy's name for them.
_COUNTS = {
    "tgl-dropped-gradients": "dropped_gradients",
    "tgl-leaves-late": "leaves_late",
    "tgl-relay-restarts": "relay_restarts",
}


@dataclass(frozen=True)
class Mixing:
    """How far apart the leaves were before and after a round's exchange, and what befell it."""

    cd_before: float
    cd_after: float
    counts: dict[str, int]


class Method(typing.Protocol):
    """A strategy at work on the built-in nodes."""

    strategy: FedAvg
    progress: Progress

    def mixing(self, replies: list[Message], metrics: MetricRecord) -> Mixing:
        """The measures of the round that these replies were aggregated in."""

    def total_after(self, round_number: int) -> int:
        """The most bytes that the run will have sent, if it ends with this, its next round."""

    def evaluate(self, arrays: ArrayRecord, config: ConfigRecord) -> Evaluation:
        """Every leaf's scores and the mean model's. Each distinct model is evaluated once."""

    def restore(self, snapshot: Snapshot) -> ArrayRecord:
        """Go back to a snapshot. Return its mean model."""

    def close(self) -> None:
        """End whatever the strategy started."""


def start_method(
    settings: Settings, nodes: Nodes, arrays: ArrayRecord, workload: Workload
) -> Method:
    """The method that the settings ask for."""
    measured = workload.state.num_parameters
    if not runs_on_relays(settings):
        return _Federated(settings, nodes, Layout.of(arrays), measured)
    more: dict[str, Any] = {"buffers": list(arrays)[len(workload.state.parameter_sizes) :]}
    if isinstance(settings.protocol, GradientSettings):
        more.update(rounds_per_epoch=rounds_per_epoch(workload.sgd), ask=nodes.ask)
    if relays_fit_on_gpu(settings, workload):
        more.update(relay_num_gpus=1.0)
    return _Decentralised(settings, nodes, arrays, measured, **more)


def _mean_loss(contents: list[RecordDict], key: str) -> MetricRecord:
    # A cohort reports sums over its leaves, which a weighted mean over nodes would garble.
    sums: list[Any] = [content["metrics"] for content in contents]
    return MetricRecord({"loss": sum(s["loss-sum"] for s in sums) / sum(s["leaves"] for s in sums)})


class _Decentralised:
    def __init__(
        self, settings: Settings, nodes: Nodes, arrays: ArrayRecord, measured: int, **keywords: Any
    ) -> None:
        keywords.update(cohorts=nodes.cohorts, train_metrics_aggr_fn=_mean_loss)
        self._gossip = gossip_strategy(settings, **keywords)
        self._nodes = nodes
        self._held_out = bool(settings.task.held_out)
        self._session = self._gossip.open(nodes.grid, arrays)
        self._session.exchange.observation = Observation(measured, settings.train_all)
        self.strategy: FedAvg = self._gossip
        self.progress = self._session.progress

    def mixing(self, replies: list[Message], metrics: MetricRecord) -> Mixing:
        given: Any = metrics
        counts = {name: given[key] for key, name in _COUNTS.items() if key in given}
        return Mixing(given["tgl-cd-before"], given["tgl-cd-after"], counts)

    def total_after(self, round_number: int) -> int:
        return self._gossip.total_after(round_number)

    def evaluate(self, arrays: ArrayRecord, config: ConfigRecord) -> Evaluation:
        return evaluate_leaves(self._nodes, self._session, arrays, config, self._held_out)

    def restore(self, snapshot: Snapshot) -> ArrayRecord:
        return self._session.restore(snapshot)

    def close(self) -> None:
        self._session.close(keep_models=False)


class _Federated:
    """Flower's own FedAvg, with each node standing for its cohort."""

    def __init__(self, settings: Settings, nodes: Nodes, layout: Layout, measured: int) -> None:
        self.strategy = FedAvg(
            min_train_nodes=len(nodes.cohorts),
            min_available_nodes=len(nodes.cohorts),
            weighted_by_key="weight",
            train_metrics_aggr_fn=_mean_loss,
        )
        self.progress = Progress(layout, Ledger(layout.num_bytes, settings.network), None)
        speeds = LeafSpeeds(None, settings.network, settings.faults, settings.seed)
        self._slowest = float(speeds(settings.num_leaves).max())
        self._flows = first_plan(settings).flows
        self._nodes = nodes
        self._held_out = bool(settings.task.held_out)
        self._measured = measured

    def mixing(self, replies: list[Message], metrics: MetricRecord) -> Mixing:
        moments, layout = Moments(), self.progress.layout
        for reply in replies:
            observed: Any = reply.content.get("observed")
            if observed is None:
                mean = layout.pack(reply.content.array_records["arrays"])
            else:
                mean = np.frombuffer(observed["mean"], layout.dtype)
            cohort = metrics_of(reply)
            moments.merge(Moments(cohort["leaves"], mean, None, cohort["squares"], self._measured))
        self.progress.ledger.enter(self._flows, self._slowest)
        return Mixing(moments.consensus_distance, 0.0, {})

    def total_after(self, round_number: int) -> int:
        return self.progress.ledger.total_after(self._flows)

    def evaluate(self, arrays: ArrayRecord, config: ConfigRecord) -> Evaluation:
        return evaluate_shared(self._nodes, arrays, config, self._held_out)

    def restore(self, snapshot: Snapshot) -> ArrayRecord:
        return self.progress.restore(snapshot)

    def close(self) -> None:
        pass
