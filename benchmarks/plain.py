"""The baseline: Algorithm 1 written plainly, on the same data, batches and graphs.

Every leaf trains in turn on one reused module with `torch.optim.SGD`, and dense matrices mix the
models. The data is standardised beforehand and stays on the device, and nothing is measured.
"""

import time
from collections.abc import Iterator
from copy import deepcopy

import torch
from torch import Tensor, nn

from tgl_flower.protocols import Protocol, draw_plan
from tgl_flower.training.sgd import LocalSGD


def plain_rounds(
    start: nn.Module, sgd: LocalSGD, protocol: Protocol
) -> Iterator[tuple[float, Tensor]]:
    """Each round's seconds and the leaves' models after it. `sgd` only supplies the setting."""
    device, leaves = sgd.examples.labels.device, len(sgd.shards)
    inputs, labels = sgd.examples.take(torch.arange(len(sgd.examples), device=device))
    module = deepcopy(start).to(device)
    optimiser = torch.optim.SGD(module.parameters(), lr=sgd.lr)
    current = nn.utils.parameters_to_vector(module.parameters()).detach()
    nn.utils.vector_to_parameters(current, module.parameters())  # they become views of `current`
    models = current.repeat(leaves, 1)

    for number in range(1, 1_000_000):
        began = time.perf_counter()
        for leaf in range(leaves):
            current.copy_(models[leaf])
            for rows in torch.from_numpy(sgd.batches(leaf, number)).to(device):
                optimiser.zero_grad()
                nn.functional.cross_entropy(module(inputs[rows]), labels[rows]).backward()
                optimiser.step()
            models[leaf] = current
        plan = draw_plan(protocol, leaves, number, sgd.seed)
        for stage in [plan.push, *plan.gossip, plan.pull] if plan.tiered else plan.gossip:
            models = torch.tensor(stage.toarray(), dtype=models.dtype, device=device) @ models
        if device.type == "cuda":
            torch.cuda.synchronize()
        yield time.perf_counter() - began, models
