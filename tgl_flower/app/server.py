"""The built-in round loop. Whatever records or shows a run iterates over it."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from math import isfinite, log, nan
from typing import Any, cast

from flwr.app import Array, ArrayRecord, ConfigRecord
from flwr.serverapp import Grid

from tgl_flower.app.methods import Method, Mixing, start_method
from tgl_flower.app.nodes import Nodes
from tgl_flower.app.scoring import Evaluation
from tgl_flower.app.settings import Settings
from tgl_flower.app.strategies import goal_of
from tgl_flower.app.workload import Workload, workload_here
from tgl_flower.errors import Diverged
from tgl_flower.protocols.ledger import Cost
from tgl_flower.strategy.checkpoints import Snapshot
from tgl_flower.strategy.snapshots import Progress
from tgl_flower.training.models.factory import MODELS

# A round whose cross-entropy is this many times that of blind guessing has blown up, finite or not.
_DIVERGED = 10
_HUGE_LOSS = 1e6  # likewise, for a model or a loss whose usual values are unknown


@dataclass(frozen=True)
class Round:
    """One finished round."""

    number: int
    seconds: float
    train_loss: float  # NaN if faults let no leaf train
    cost: Cost
    mixing: Mixing
    evaluation: Evaluation | None
    mean_model: ArrayRecord
    ends_by: str | None  # the setting that makes this the last round
    progress: Progress  # for a checkpoint, until the next round begins


@contextmanager
def training(
    grid: Grid, settings: Settings, snapshot: Snapshot | None = None
) -> Iterator[Iterator[Round]]:
    """Make the nodes and the relays ready, and give the rounds after any snapshot's."""
    state = workload_here(settings).state
    arrays = ArrayRecord({name: Array(values) for name, values in state.arrays().items()})
    weighted = settings.protocol.weighted_by_key is not None
    config = ConfigRecord({"workload": Workload.describe(settings), "weighted": weighted})
    nodes = Nodes.find(grid, config, settings.timeout)
    with closing(start_method(settings, nodes, arrays, workload_here(settings))) as method:
        first = snapshot.round_number + 1 if snapshot else 1
        arrays = method.restore(snapshot) if snapshot else arrays
        goal_of(settings).require_affordable(method.total_after, first)
        yield _rounds(settings, nodes, method, arrays, config, first)


def _rounds(
    settings: Settings,
    nodes: Nodes,
    method: Method,
    arrays: ArrayRecord,
    config: ConfigRecord,
    first: int,
) -> Iterator[Round]:
    goal, progress = goal_of(settings), method.progress
    for number in range(first, settings.num_rounds + 1):
        began = time.perf_counter()
        replies = nodes.ask(method.strategy.configure_train(number, arrays, config, nodes.grid))
        # Neither result is None, because `ask` got every reply.
        arrays, metrics = cast(Any, method.strategy.aggregate_train(number, replies))
        mixing, loss = method.mixing(replies, metrics), metrics.get("loss", nan)
        _require_converging(settings, number, loss, mixing)
        ends_by = "num_rounds" if number == settings.num_rounds else None
        if not (ends_by or goal.affords(method.total_after, number + 1)):
            ends_by = "max_bytes"
        due = ends_by or number % settings.eval_every == 0
        evaluation = method.evaluate(arrays, config) if due else None
        if evaluation and goal.is_reached(evaluation.spreads().get("accuracy", {}).get("mean")):
            ends_by = "target_accuracy"
        cost = progress.ledger.settle() if ends_by else progress.ledger.last
        seconds = time.perf_counter() - began
        yield Round(number, seconds, loss, cost, mixing, evaluation, arrays, ends_by, progress)
        if ends_by:
            return


def _require_converging(settings: Settings, number: int, loss: float, mixing: Mixing) -> None:
    task, classes = settings.task, workload_here(settings).data.encoding.classes
    limit, beside = _HUGE_LOSS, ""
    if classes and task.model in MODELS and not task.loss and not task.weights:
        guessing = log(max(2, len(classes)))
        limit, beside = _DIVERGED * guessing, f", where guessing gives {guessing:.3g}"
    if loss > limit or not isfinite(mixing.cd_before + mixing.cd_after):
        sign = f"the loss is {loss:.3g}{beside}" if loss > limit else "the models have overflowed"
        raise Diverged.at(number, sign, task.lr)
