"""Reading a leaf's reply, whether a message handler or a `NumPyClient` wrote it."""

from collections.abc import Iterable
from math import isfinite

from flwr.app import ConfigRecord, Message, MessageType, MetricRecord, RecordDict

from tgl_flower.strategy.layout import Layout, UnusableReply
from tgl_flower.vectors import Vector

NUM_EXAMPLES = "num-examples"

# Where a NumPyClient looks for its arrays and its config.
NUMPY_CLIENT_KEYS = {
    MessageType.TRAIN: ("fitins.parameters", "fitins.config"),
    MessageType.EVALUATE: ("evaluateins.parameters", "evaluateins.config"),
}


def in_node_order(replies: Iterable[Message], nodes: Iterable[int]) -> list[Message]:
    """Replies in the order of `nodes`, so that sums over them repeat bit for bit."""
    place = {node: index for index, node in enumerate(nodes)}
    return sorted(replies, key=lambda reply: place.get(reply.metadata.src_node_id, -1))


def content_of(reply: Message | None) -> RecordDict:
    """A reply's records, laid out as a message handler would have."""
    if reply is None:
        raise UnusableReply("no reply came (it timed out, or was filtered out)")
    if reply.has_error():
        raise UnusableReply(str(reply.error.reason))
    for prefix in ("fitres", "evaluateres"):
        if f"{prefix}.status" in reply.content:
            return _from_numpy_client(reply.content, prefix)
    return reply.content


def model_of(content: RecordDict, layout: Layout, weight_key: str | None) -> tuple[Vector, float]:
    """The trained model in a reply, and its weight in the average."""
    records = list(content.array_records.values())
    if len(records) != 1:
        raise UnusableReply(f"its reply holds {len(records)} ArrayRecords instead of one")
    return layout.pack(records[0]), weight_of(content, weight_key)


def weight_of(content: RecordDict, weight_key: str | None) -> float:
    """The weight of a reply's model."""
    if weight_key is None:
        return 1.0
    weight = next(iter(content.metric_records.values()), MetricRecord()).get(weight_key)
    if not isinstance(weight, int | float) or not isfinite(weight) or weight <= 0:
        raise UnusableReply(f"its metric {weight_key!r} is {weight}, not a positive weight")
    return float(weight)


def _from_numpy_client(content: RecordDict, prefix: str) -> RecordDict:
    records = RecordDict(dict(content))
    status = records.pop(f"{prefix}.status")
    if status["code"] != 0:
        raise UnusableReply(str(status["message"]))
    metrics, others = MetricRecord(), ConfigRecord()
    for key, value in content.config_records[f"{prefix}.metrics"].items():
        if isinstance(value, int | float) and not isinstance(value, bool):
            metrics[key] = value
        else:
            others[key] = value
    metrics.update(content.metric_records.get(f"{prefix}.loss", {}))
    metrics[NUM_EXAMPLES] = content.metric_records[f"{prefix}.num_examples"]["num_examples"]
    for name in ("metrics", "loss", "num_examples"):
        records.pop(f"{prefix}.{name}", None)
    records.update({"metrics": metrics, "other-metrics": others})
    return records
