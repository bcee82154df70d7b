"""A Flower strategy as each relay's aggregation rule."""

import logging
import threading
from collections.abc import Sequence
from dataclasses import dataclass

from flwr.app import MetricRecord, RecordDict
from flwr.serverapp.strategy import Bulyan, FedAvg, Strategy

from tgl_flower.errors import RunError, SettingError
from tgl_flower.strategy.flower_private import detached_reply
from tgl_flower.strategy.layout import Layout
from tgl_flower.vectors import Vector


def require_relay_strategy(strategy: Strategy) -> FedAvg:
    """Refuse a strategy whose `aggregate_train` is not a function of the replies alone."""
    if isinstance(strategy, type):
        raise SettingError(f"relay_strategy needs an instance: {strategy.__name__}().")
    if isinstance(strategy, Bulyan):
        reason = "it needs 4f + 3 models, and a relay may hear only one or two"
    elif not isinstance(strategy, FedAvg):
        reason = "it is not a FedAvg from flwr.serverapp.strategy, nor a subclass of it"
    elif type(strategy).configure_train is not FedAvg.configure_train:
        reason = "it relies on configure_train and one global model, and a relay has neither"
    else:
        return strategy
    raise SettingError(
        f"relay_strategy={type(strategy).__name__} cannot run on a relay: {reason}. "
        "FedMedian, FedTrimmedAvg, Krum and MultiKrum can."
    )


@dataclass(frozen=True)
class StrategyRule:
    """Hands the models that a relay hears to `strategy.aggregate_train`, as replies."""

    strategy: FedAvg
    layout: Layout

    def __call__(self, models: Sequence[Vector], weights: Sequence[float]) -> Vector:
        if len(models) == 1:
            return models[0]
        replies = []
        for sender, (model, weight) in enumerate(zip(models, weights, strict=True)):
            metrics = MetricRecord({self.strategy.weighted_by_key: weight})
            content = RecordDict({"arrays": self.layout.unpack(model), "metrics": metrics})
            replies.append(detached_reply(content, sender))

        # Flower logs a line for each aggregation, which would be dozens a round.
        thread = threading.get_ident()

        def notable(record: logging.LogRecord) -> bool:
            return record.thread != thread or record.levelno > logging.INFO

        logging.getLogger("flwr").addFilter(notable)
        try:
            arrays, _ = self.strategy.aggregate_train(0, replies)
        finally:
            logging.getLogger("flwr").removeFilter(notable)
        if arrays is None:
            raise RunError(
                f"relay_strategy={type(self.strategy).__name__} made nothing of {len(models)} "
                "models. A relay's rule must work for any number."
            )
        return self.layout.pack(arrays)
