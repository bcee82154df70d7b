"""An LGA step beside a plain PyTorch loop, and the share of it that the projection takes.

python -m benchmarks.lga_step [key=value ...]

The default is LeNet on MNIST: 10 agents of one class each, the complete graph, and batches of 256.
The loop has the same data, minibatches and start, and all the cores. Its data is standardised
beforehand, and it measures nothing. It is timed twice: as it is, and once more after our run, when
it shares this package's setting of the allocator.
"""

import sys
import time
from collections.abc import Iterator
from itertools import count, islice
from statistics import median
from unittest.mock import patch

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor, nn

from benchmarks.rounds import baseline_of, settings_of
from tgl_flower.app.engines import Engines
from tgl_flower.app.preparing import prepare
from tgl_flower.app.server import training
from tgl_flower.app.settings import Settings
from tgl_flower.app.strategies import protocol_of
from tgl_flower.app.workload import Workload
from tgl_flower.protocols import draw_plan
from tgl_flower.training.gradients import minibatch
from tgl_flower.updates.projection import project

WARM_UP = 1
DEFAULTS = [
    *("task=mnist", "task.partition=classes", "task.batch_size=256", "task.lr=0.001"),
    *("protocol=lga", "protocol.graph=complete", "num_leaves=10", "num_rounds=9", "eval_every=999"),
]


def plain_steps(settings: Settings) -> Iterator[tuple[float, Tensor]]:
    """Each step's seconds, and the agents' parameters after it."""
    plain, task, agents = baseline_of(settings)[0], settings.task, settings.num_leaves
    sgd, device, module = plain.sgd, plain.device, plain.module.train()
    inputs, labels = sgd.examples.take(torch.arange(len(sgd.examples), device=device))
    parameters = list(module.parameters())
    current = nn.utils.parameters_to_vector(parameters).detach()
    nn.utils.vector_to_parameters(current, parameters)  # they become views of `current`
    [graph] = draw_plan(protocol_of(settings), agents, 1, settings.seed).gossip
    mixing = torch.tensor(graph.toarray(), dtype=current.dtype, device=device)
    models = current.repeat(agents, 1)
    velocities = torch.zeros_like(models)

    def gradient(batch: tuple[Tensor, Tensor]) -> Tensor:
        loss = nn.functional.cross_entropy(module(batch[0]), batch[1])
        return torch.cat([each.flatten() for each in torch.autograd.grad(loss, parameters)])

    for number in count(1):
        began = time.perf_counter()
        rows = [minibatch(sgd, agent, number) for agent in range(agents)]
        batches = [(inputs[its], labels[its]) for its in rows]
        for agent in range(agents):
            current.copy_(models[agent])
            others = [other for other in graph[[agent]].indices if other != agent]
            cross = torch.stack([gradient(batches[other]) for other in others])
            direction = plain_projection(gradient(batches[agent]), cross)
            velocities[agent] = task.momentum * velocities[agent] - task.lr * direction
        models = mixing @ models + velocities
        if device.type == "cuda":
            torch.cuda.synchronize()
        yield time.perf_counter() - began, models


def plain_projection(own: Tensor, cross: Tensor) -> Tensor:
    """The dual, through a Cholesky factor of the Gram matrix with a small ridge."""
    rows = nn.functional.normalize(cross.double())
    factor = np.linalg.cholesky((rows @ rows.T).cpu().numpy() + 1e-12 * np.eye(len(rows)))
    dual, _ = nnls(factor.T, -np.linalg.solve(factor, (rows @ own.double()).cpu().numpy()))
    return own + (torch.from_numpy(dual).to(own.device) @ rows).float()


def main() -> None:
    overrides = [*DEFAULTS, *sys.argv[1:]]
    settings = settings_of(overrides)
    steps = settings.num_rounds - 1  # the last round would also evaluate
    plain = list(islice(plain_steps(settings), steps))
    settings, ours, projecting = prepare(settings), [], [0.0]

    def timed(*arguments):
        began = time.perf_counter()
        projected = project(*arguments)
        projecting[-1] += time.perf_counter() - began
        return projected

    with (
        patch("tgl_flower.updates.lga.project", timed),
        Engines() as engines,
        training(engines.grid_for(settings), settings) as rounds,
    ):
        for done in islice(rounds, steps):
            ours.append(done.seconds)
            projecting.append(0.0)
    again = list(islice(plain_steps(settings), steps))

    workload = Workload.build(Workload.describe(settings))
    size, expected = workload.state.num_parameters, plain[-1][1].mean(dim=0).cpu().numpy()
    model = np.concatenate([array.ravel() for array in done.mean_model.to_numpy_ndarrays()])
    moved = np.linalg.norm(expected - workload.state.vector()[:size])
    step = median(ours[WARM_UP:])
    print(" ".join(overrides))
    print(f"ours         {step:.3f} s a step, the median of {steps - WARM_UP}")
    for name, timings in (("plain loop", plain), ("same heap", again)):
        loop = median(seconds for seconds, _ in timings[WARM_UP:])
        print(f"{name:12} {loop:.3f} s a step: {loop / step:.2f}x")
    if settings.engine == "local":  # relay actors project in processes of their own
        share = median(projecting[WARM_UP:-1]) / step
        print(f"projection   {share:.1%} of our step")
    gap = np.linalg.norm(model[:size] - expected) / moved
    print(f"mean models  differ by {gap:.0e} of the distance that they have moved")


if __name__ == "__main__":
    main()
