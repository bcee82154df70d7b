"""The Flower app of benchmarks/drop_in.py."""

import json
import os
import resource
import time
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from tgl_flower.strategy import TGL, relay_mod

client = ClientApp(mods=[relay_mod] if os.environ.get("BENCHMARK_RELAY_MOD") else [])
server = ServerApp()


@client.train()
def train(message: Message, context: Context) -> Message:
    step = np.float32(int(context.node_config["partition-id"]) / 1000)
    arrays = ArrayRecord([array + step for array in message.content["arrays"].to_numpy_ndarrays()])
    metrics = MetricRecord({"num-examples": 1})
    return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)


@client.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    first = float(message.content["arrays"].to_numpy_ndarrays()[0][0])
    metrics = MetricRecord({"num-examples": 1, "first": first})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    config, rng = context.run_config, np.random.default_rng(0)
    size = int(float(config["megabytes"]) * 1e6 / 4 / 8)
    arrays = ArrayRecord([rng.random(size, np.float32) for _ in range(8)])

    def note(number: int, _: ArrayRecord) -> None:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        line = {"strategy": name, "round": number, "time": time.time(), "server": peak}
        with Path(str(config["log"])).open("a") as log:
            log.write(json.dumps(line) + "\n")

    for name in str(config["strategies"]).split(","):
        strategy = {"fedavg": FedAvg, "tgl": TGL}[name](min_available_nodes=config["nodes"])
        strategy.start(grid, arrays, int(config["rounds"]), evaluate_fn=note)
