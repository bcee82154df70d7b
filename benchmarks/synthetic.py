"""The paper's workloads on random data, for a GPU machine with only PyTorch, NumPy and SciPy.

python -m benchmarks.synthetic [--device cuda] [--bf16] [WORKLOAD ...]

It times whole rounds of TGL (20, 10, 5, 1) on the package's trainer and relays, without Flower,
beside the plain baseline on the same device.
"""

import argparse
import time
from collections.abc import Iterator
from itertools import count, islice
from statistics import median

import numpy as np
import torch

from benchmarks.plain import Plain
from tgl_flower.protocols import Tiered, draw_plan
from tgl_flower.relays.exchange import Exchange, Observation
from tgl_flower.relays.host import LocalNetwork
from tgl_flower.relays.push import Outbox
from tgl_flower.relays.recipes import blend, keys_of
from tgl_flower.training.choice import choose_path
from tgl_flower.training.examples import Examples
from tgl_flower.training.hardware import exact_float32, find_device
from tgl_flower.training.losses import cross_entropy
from tgl_flower.training.models.factory import Problem, start_model
from tgl_flower.training.settings import Training
from tgl_flower.training.sgd import LocalSGD
from tgl_flower.training.state import State

PROTOCOL = Tiered(20, 10, 5, 1)
WORKLOADS = {
    "lenet": (Problem("image", (1, 28, 28), 10), Training(lr=0.05), 100),
    "leaf_cnn": (Problem("image", (1, 28, 28), 62), Training(lr=0.02), 175),
    "resnet20": (
        Problem("image", (3, 32, 32), 10),
        Training(lr=0.05, batch_size=128, augment=True),
        100,
    ),
    "transformer": (
        Problem("text", (207,), 4, 95_812),
        Training(lr=0.04, local_steps=4, batch_size=64),
        100,
    ),
}


def trainer(name: str, device: torch.device, bf16: bool) -> LocalSGD:
    """Random texts have about the lengths of AG News's."""
    (problem, training, leaves), rng, rows = WORKLOADS[name], np.random.default_rng(0), 20_000
    labels = torch.from_numpy(rng.integers(problem.num_outputs, size=rows))
    if problem.kind == "text":
        present = np.arange(problem.shape[0]) <= rng.lognormal(3.72, 0.28, (rows, 1))
        tokens = rng.integers(1, problem.vocabulary_size, present.shape) * present
        examples = Examples(torch.from_numpy(tokens).int(), labels)
    else:
        pixels = rng.integers(256, size=(rows, *problem.shape), dtype=np.uint8)
        examples = Examples(torch.from_numpy(pixels), labels, (127.5,), (74.0,))
    state, shards = State(start_model(name, problem, 0)), np.array_split(np.arange(rows), leaves)
    path = choose_path(state, examples.take(torch.arange(5))[0], device, bf16)
    return LocalSGD(path, examples.to(device), shards, training, cross_entropy, 0, 1)


def our_rounds(sgd: LocalSGD) -> Iterator[float]:
    """Each round's seconds. Like a real run, it also measures the consensus distance."""
    state, leaves = sgd.path.state, len(sgd.shards)
    exchange = Exchange(
        LocalNetwork(device="cuda" if sgd.path.device.type == "cuda" else None),
        state.vector(),
        leaves,
    )
    exchange.observation = Observation(state.num_parameters)
    for number in count(1):
        began, plan = time.perf_counter(), draw_plan(PROTOCOL, leaves, number, 0)
        errands = {errand.leaf: errand for errand in exchange.open(plan, [range(leaves)])[0]}
        stored = exchange.network.borrow(keys_of(exchange.leaves))
        starts = {leaf: blend(errand.recipe, stored) for leaf, errand in errands.items()}
        outbox = Outbox(measured=state.num_parameters)
        for done in sgd.train(list(errands), starts.__getitem__, number):
            outbox.add(errands[done.leaf], done.model, 1.0)
        exchange.network.deliver(exchange.version, 0, outbox.sums, outbox)
        exchange.close()
        exchange.mix(plan)
        yield time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--bf16", action="store_true")
    given = parser.parse_args()
    for name in given.workloads:
        sgd = trainer(name, find_device(given.device), given.bf16)
        ours = median(islice(our_rounds(sgd), 1, 4))
        with exact_float32():
            plain = median(islice(Plain(sgd.path.state.model, sgd).rounds(PROTOCOL), 1, 4))
        print(f"{name:12} plain {plain:8.3f} s, ours {ours:8.3f} s a round: {plain / ours:.1f}x")


if __name__ == "__main__":
    main()
