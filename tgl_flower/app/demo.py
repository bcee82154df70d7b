"""An ordinary leaf to try a server side with: softmax regression on an IID share of the digits.

It knows nothing of TGL. Register `train` and `evaluate` on a ClientApp.
"""

from functools import cache
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from numpy.typing import NDArray
from scipy.special import softmax

from tgl_flower.data.images import read_digits


def initial_arrays() -> ArrayRecord:
    """A weight for each pixel and class."""
    return ArrayRecord([np.zeros((64, 10), np.float32)])


def train(message: Message, context: Context) -> Message:
    """Three gradient steps on this node's share."""
    [weights] = message.content.array_records["arrays"].to_numpy_ndarrays()
    node, nodes = (int(context.node_config[key]) for key in ("partition-id", "num-partitions"))
    inputs, labels = (column[node::nodes] for column in _digits()[0])
    for _ in range(3):
        errors = softmax(inputs @ weights, axis=1) - np.eye(10, dtype=np.float32)[labels]
        weights = weights - 0.3 * inputs.T @ errors / len(labels)
    metrics = MetricRecord({"num-examples": len(labels)})
    content = RecordDict({"arrays": ArrayRecord([weights]), "metrics": metrics})
    return Message(content, reply_to=message)


def evaluate(message: Message, context: Context) -> Message:
    """Accuracy on the whole test set."""
    [weights] = message.content.array_records["arrays"].to_numpy_ndarrays()
    inputs, labels = _digits()[1]
    accuracy = float(np.mean((inputs @ weights).argmax(axis=1) == labels))
    metrics = MetricRecord({"accuracy": accuracy, "num-examples": len(labels)})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


@cache
def _digits() -> list[tuple[NDArray[Any], NDArray[Any]]]:
    return [
        ((pixels.reshape(-1, 64).astype(np.float32) - 5) / 6, labels)
        for pixels, labels in read_digits()
    ]
