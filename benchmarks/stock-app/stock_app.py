"""The Flower app of benchmarks/stock.py. It takes only the data and the model from tgl-flower."""

import time
from functools import cache
from pathlib import Path

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from tgl_flower.data.dataset import load_dataset
from tgl_flower.data.source import Source
from tgl_flower.training.models.vision import lenet

LEAVES = 100

client = ClientApp()
server = ServerApp()


@cache
def prepared(source: str) -> tuple:
    """Once in each worker, so that a round pays for no loading."""
    data = load_dataset(Source(source), LEAVES, seed=0)
    inputs = data.train.scaled(data.train.inputs)
    return inputs, data.train.labels, data.shards, lenet((1, 28, 28), 10)


@client.train()
def train(message: Message, context: Context) -> Message:
    inputs, labels, shards, model = prepared(context.run_config["data"])
    shard = torch.from_numpy(shards[context.node_config["partition-id"]])
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    optimiser = torch.optim.SGD(model.parameters(), lr=0.05)
    for rows in shard[torch.randint(len(shard), (3, 32))]:
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(inputs[rows]), labels[rows]).backward()
        optimiser.step()
    records = {
        "arrays": ArrayRecord(model.state_dict()),
        "metrics": MetricRecord({"num-examples": 1}),
    }
    return Message(RecordDict(records), reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    def note(number: int, _: ArrayRecord) -> None:
        with Path(context.run_config["log"]).open("a") as log:
            print(time.time(), file=log)

    strategy = FedAvg(fraction_evaluate=0, min_available_nodes=LEAVES, min_train_nodes=LEAVES)
    arrays = ArrayRecord(lenet((1, 28, 28), 10).state_dict())
    strategy.start(grid, arrays, context.run_config["rounds"], evaluate_fn=note)
