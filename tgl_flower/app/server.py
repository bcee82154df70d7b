"""The built-in round loop. Whatever records or shows a run iterates over it."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from math import isfinite, log
from pathlib import Path
from typing import Any, cast

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord
from flwr.serverapp import Grid

from tgl_flower.app.methods import Method, Mixing, start_method
from tgl_flower.app.nodes import Nodes, metrics_of
from tgl_flower.app.settings import Settings
from tgl_flower.app.strategies import with_budgets
from tgl_flower.app.workload import Workload
from tgl_flower.errors import RunError, SettingError
from tgl_flower.strategy.scores import quantiles

# A round whose loss is this many times that of blind guessing has blown up, finite or not.
_DIVERGED = 10


@dataclass(frozen=True)
class Round:
    """One finished round."""

    number: int
    seconds: float
    train_loss: float
    mixing: Mixing
    accuracy: dict[str, float] | None  # over the leaves' own models, where evaluated
    mean_model: ArrayRecord


def absolute(setting: str, path: str) -> Path:
    """The full path that a setting names."""
    try:
        full = Path(path).expanduser().resolve()
        full.exists()  # raises for a name that no file can have
    except (OSError, RuntimeError) as error:
        raise SettingError(f"{setting}={path} is not a usable path ({error}). Change it.") from None
    return full


def prepare(settings: Settings) -> Settings:
    """Check the settings against the data, and fill in those left open. Nothing is trained."""
    settings = with_budgets(settings)
    if settings.task.data and (folder := absolute("data", settings.task.data)).exists():
        # Workers have working directories of their own.
        settings = replace(settings, task=replace(settings.task, data=str(folder)))
    _workload_here(settings)
    return settings


@contextmanager
def training(grid: Grid, settings: Settings) -> Iterator[Iterator[Round]]:
    """Make the grid's nodes and the relays ready, and give the rounds to iterate over."""
    arrays = ArrayRecord(_workload_here(settings).start.state_dict())
    weighted = settings.protocol.weighted_by_key is not None
    config = ConfigRecord({"workload": Workload.describe(settings), "weighted": weighted})
    nodes = Nodes.find(grid, config)
    with closing(start_method(settings, nodes, arrays)) as method:
        yield _rounds(settings, nodes, method, arrays, config)


def _rounds(
    settings: Settings, nodes: Nodes, method: Method, arrays: ArrayRecord, config: ConfigRecord
) -> Iterator[Round]:
    for number in range(1, settings.num_rounds + 1):
        began = time.perf_counter()
        replies = nodes.ask(method.strategy.configure_train(number, arrays, config, nodes.grid))
        # Neither result is None, because `ask` got every reply.
        arrays, metrics = cast(Any, method.strategy.aggregate_train(number, replies))
        mixing = method.mixing(replies, metrics)
        cohorts = [metrics_of(reply) for reply in replies]
        loss = sum(c["loss-sum"] for c in cohorts) / sum(c["leaves"] for c in cohorts)
        _require_converging(settings, number, loss, mixing)
        accuracy = None
        if number % settings.eval_every == 0 or number == settings.num_rounds:
            accuracy = _summarise(method.accuracies(arrays, config))
        yield Round(number, time.perf_counter() - began, loss, mixing, accuracy, arrays)


def _require_converging(settings: Settings, number: int, loss: float, mixing: Mixing) -> None:
    guessing = log(max(2, _workload_here(settings).num_classes))
    if loss > _DIVERGED * guessing or not isfinite(mixing.cd_before + mixing.cd_after):
        raise RunError(
            f"Training diverged in round {number}: the loss is {loss:.3g}, where guessing gives "
            f"{guessing:.3g}. Lower lr from {settings.task.lr:g}."
        )


def _workload_here(settings: Settings) -> Workload:
    # The nodes may have a GPU where the server has none.
    return Workload.build(Workload.describe(settings, device="cpu"))


def _summarise(scores: list[float]) -> dict[str, float]:
    cuts = quantiles(scores)
    # Rounding could otherwise put the mean of equal scores just outside their range.
    mean = min(max(float(np.mean(scores)), cuts["min"]), cuts["max"])
    return {"mean": mean, **cuts}
