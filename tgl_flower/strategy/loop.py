"""The rounds of a strategy's `start`. Unlike Flower's own, they can resume and can end early."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from logging import getLogger
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from tgl_flower.errors import SettingError
from tgl_flower.strategy.checkpoints import Checkpoints, Snapshot
from tgl_flower.strategy.goal import Goal, Reached
from tgl_flower.strategy.session import cost_metrics
from tgl_flower.strategy.snapshots import Progress

log = getLogger("flwr")

EvaluateFn = Callable[[int, ArrayRecord], MetricRecord | None]

_HISTORIES = "train_metrics_clientapp", "evaluate_metrics_clientapp", "evaluate_metrics_serverapp"


@dataclass
class Loop:
    """Calls a strategy's four hooks, round after round, and gathers Flower's `Result`."""

    strategy: Strategy
    grid: Grid
    timeout: float
    train_config: ConfigRecord
    evaluate_config: ConfigRecord
    evaluate_fn: EvaluateFn | None
    progress: Progress
    goal: Goal
    accuracy_key: str
    total_after: Callable[[int], int]  # the run's bytes, if it ended with this round
    checkpoints: Checkpoints | None
    result: Result = field(default_factory=Result)
    reached: Reached | None = None
    _done: int = 0
    _seconds: float = 0.0

    def take_up(self, snapshot: Snapshot) -> None:
        """Go on from a checkpoint's rounds and metrics."""
        self._done, self._seconds = snapshot.round_number, snapshot.state["seconds"]
        for name in _HISTORIES:
            history = {number: MetricRecord(its) for number, its in snapshot.state[name]}
            setattr(self.result, name, history)
        log.info("Resuming after round %d.", self._done)

    def run(self, arrays: ArrayRecord, num_rounds: int) -> Result:
        """Run the rounds that are left, from this mean model."""
        if self._done > num_rounds:
            raise SettingError(
                f"The checkpoint has done {self._done} rounds, and num_rounds={num_rounds} is "
                "fewer. Raise it, or give another checkpoint_dir for a new run."
            )
        if self._done:
            self.result.arrays = arrays
        else:
            self.goal.require_affordable(self.total_after, 1)
            self._evaluate_here(0, arrays)
        going_on = not self._has_ended(num_rounds)
        while going_on:
            began = time.perf_counter()
            log.info("")
            log.info("[ROUND %d/%d]", self._done + 1, num_rounds)
            arrays = self._round(self._done + 1, arrays)
            self._done, self._seconds = self._done + 1, self._seconds + time.perf_counter() - began
            if not (going_on := not self._has_ended(num_rounds)):
                self._settle()
            self._save(arrays, surely=not going_on)
        self._conclude()
        return self.result

    def _round(self, number: int, arrays: ArrayRecord) -> ArrayRecord:
        strategy, grid, result = self.strategy, self.grid, self.result
        messages = strategy.configure_train(number, arrays, self.train_config, grid)
        replies = grid.send_and_receive(messages, timeout=self.timeout)
        mean, metrics = strategy.aggregate_train(number, replies)
        if mean is not None:
            arrays = result.arrays = mean
        _note("Training", result.train_metrics_clientapp, number, metrics)
        messages = strategy.configure_evaluate(number, arrays, self.evaluate_config, grid)
        replies = grid.send_and_receive(messages, timeout=self.timeout)
        metrics = strategy.aggregate_evaluate(number, replies)
        _note("The leaves' models", result.evaluate_metrics_clientapp, number, metrics)
        self._evaluate_here(number, arrays)
        return arrays

    def _evaluate_here(self, number: int, arrays: ArrayRecord) -> None:
        metrics = self.evaluate_fn(number, arrays) if self.evaluate_fn else None
        _note("The mean model", self.result.evaluate_metrics_serverapp, number, metrics)

    def _has_ended(self, num_rounds: int) -> bool:
        if self._done and self.goal.is_reached(self._accuracy()):
            return True
        return self._done >= num_rounds or not self.goal.affords(self.total_after, self._done + 1)

    def _accuracy(self) -> Any:
        """The latest round's: the leaves' own if they report it, or else the mean model's."""
        reports = [getattr(self.result, name).get(self._done, {}) for name in _HISTORIES[1:]]
        known = {**reports[1], **reports[0]}
        if self.goal.target_accuracy is not None and known and self.accuracy_key not in known:
            raise SettingError(
                f"target_accuracy needs an evaluation metric named {self.accuracy_key!r}, and "
                f"there are only {sorted(known)}. Name one of those as accuracy_key."
            )
        return known.get(self.accuracy_key)

    def _settle(self) -> None:
        """The leaves' last pull belongs to the last round."""
        if len(self.progress.ledger.owed.senders):
            cost = self.progress.ledger.settle()
            if metrics := self.result.train_metrics_clientapp.get(self._done):
                metrics.update(cost_metrics(cost))

    def _save(self, arrays: ArrayRecord, surely: bool) -> None:
        if self.checkpoints and (surely or self.checkpoints.due(self.progress.num_bytes)):
            more: dict[str, Any] = {
                name: [(number, dict(its)) for number, its in getattr(self.result, name).items()]
                for name in _HISTORIES
            }
            self.checkpoints.save(
                self.progress.snapshot(self._done, arrays, seconds=self._seconds, **more)
            )

    def _conclude(self) -> None:
        ledger, target = self.progress.ledger, self.goal.target_accuracy
        spent = f"{self._done} rounds, {ledger.bytes_sent:,} bytes and {self._seconds:.2f} s"
        log.info("")
        if self._done and self.goal.is_reached(self._accuracy()):
            self.reached = Reached(self._done, ledger.bytes_sent, self._seconds, ledger.seconds)
            log.info("Reached target_accuracy=%g after %s.", target, spent)
        elif target is not None:
            log.info("Did not reach target_accuracy=%g in %s.", target, spent)
        else:
            log.info("Finished after %s.", spent)
        for line in str(self.result).splitlines():
            log.info("\t%s", line)


def _note(
    what: str, history: dict[int, MetricRecord], number: int, metrics: MetricRecord | None
) -> None:
    if metrics is not None:
        log.info("\t└──> %s: %s", what, metrics)
        history[number] = metrics
