"""An LGA step beside a plain PyTorch loop, and the share of it that the projection takes.

python -m benchmarks.lga_step [key=value ...]

The default is LeNet on MNIST: 10 agents of one class each, the complete graph, and batches of 256.
The loop has the same data, minibatches and start, and all the cores. Its data is standardised
beforehand, and it measures nothing. The two take their steps in turn, so that both meet the same
load on the machine.
"""

import logging
import sys
import time
from collections.abc import Iterator
from copy import deepcopy
from itertools import count
from statistics import median
from unittest.mock import patch

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor, nn

from tgl_flower.app.engines import Engines
from tgl_flower.app.server import prepare, training
from tgl_flower.app.settings import Settings
from tgl_flower.app.strategies import protocol_of
from tgl_flower.app.workload import Workload
from tgl_flower.experiment.config import jobs_from_overrides
from tgl_flower.protocols import draw_plan
from tgl_flower.training.gradients import minibatch
from tgl_flower.updates.projection import project

WARM_UP = 1
DEFAULTS = [
    *("task=mnist", "task.partition=classes", "task.batch_size=256", "task.lr=0.001"),
    *("protocol=lga", "protocol.graph=complete", "num_leaves=10", "num_rounds=9", "eval_every=999"),
]


def plain_steps(settings: Settings, workload: Workload) -> Iterator[tuple[float, Tensor]]:
    """Each step's seconds, and the agents' parameters after it."""
    sgd, task, agents = workload.sgd, settings.task, settings.num_leaves
    device = sgd.path.device
    inputs, labels = sgd.examples.take(torch.arange(len(sgd.examples), device=device))
    module = deepcopy(workload.state.model).to(device).train()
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
    logging.getLogger("flwr").setLevel(logging.WARNING)
    settings = prepare(jobs_from_overrides(overrides, sweep=False)[0].settings())
    workload = Workload.build(Workload.describe(settings))
    ours, plain, projecting = [], [], [0.0]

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
        steps = plain_steps(settings, workload)
        for _ in range(settings.num_rounds - 1):  # the last round would also evaluate
            done, (seconds, models) = next(rounds), next(steps)
            ours.append(done.seconds)
            plain.append(seconds)
            projecting.append(0.0)

    size, expected = workload.state.num_parameters, models.mean(dim=0).cpu().numpy()
    model = np.concatenate([array.ravel() for array in done.mean_model.to_numpy_ndarrays()])
    moved = np.linalg.norm(expected - workload.state.vector()[:size])
    step, loop = median(ours[WARM_UP:]), median(plain[WARM_UP:])
    print(" ".join(overrides))
    print(f"plain loop   {loop:.3f} s a step, the median of {len(plain) - WARM_UP}")
    print(f"ours         {step:.3f} s a step: {loop / step:.2f}x (the target is at least 2x)")
    if settings.engine == "local":  # relay actors project in processes of their own
        share = median(projecting[WARM_UP:-1]) / step
        print(f"projection   {share:.1%} of our step (the target is under 10%)")
    gap = np.linalg.norm(model[:size] - expected) / moved
    print(f"mean models  differ by {gap:.0e} of the distance that they have moved")


if __name__ == "__main__":
    main()
