"""Small ClientApps that know nothing of TGL, and what they should give."""

import numpy as np
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from tests.matrices import dense, flat_record
from tgl_flower.protocols import draw_plan

SIZE = 6


def start_arrays(size=SIZE):
    return ArrayRecord({"w": Array(np.zeros(size))})


def target(leaf, size=SIZE):
    return np.random.default_rng(leaf).normal(size=size)


def stepping_app(mods=(), edit=lambda leaf, content: None, train_mods=None):
    """Each leaf moves half-way to a target of its own, and has leaf + 1 examples."""
    app = ClientApp(mods=list(mods))

    @app.train(mods=train_mods)
    def train(message, context):
        leaf, w = context.node_config["partition-id"], message.content["arrays"]["w"].numpy()
        arrays = ArrayRecord({"w": Array((w + target(leaf, len(w))) / 2)})
        metrics = MetricRecord({"num-examples": leaf + 1, "leaf": leaf})
        content = RecordDict({"arrays": arrays, "metrics": metrics})
        edit(leaf, content)
        return Message(content, reply_to=message)

    @app.evaluate()
    def evaluate(message, context):
        first = float(message.content["arrays"]["w"].numpy()[0])
        metrics = MetricRecord(
            {"num-examples": context.node_config["partition-id"] + 1, "w": first}
        )
        return Message(RecordDict({"metrics": metrics}), reply_to=message)

    return app


def expected_models(protocol, leaves, rounds, seed=0, size=SIZE):
    """`leaves` is their number, or their partition ids in leaf order."""
    ids = range(leaves) if isinstance(leaves, int) else leaves
    models, targets = np.zeros((len(ids), size)), np.array([target(leaf, size) for leaf in ids])
    for number in range(1, rounds + 1):
        mixing = dense(draw_plan(protocol, len(ids), number, seed))
        models = mixing @ ((models + targets) / 2)
    return models


def models_of(strategy):
    leaves = range(len(strategy.node_ids))
    return np.array([flat_record(strategy.leaf_arrays(leaf)) for leaf in leaves])
