"""A group's steps. PyTorch's optimisers treat each value alone, so they serve a stack as it is."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from tgl_flower.training.path import Group
from tgl_flower.training.settings import Training


def stepper(group: Group, training: Training, lr: float) -> Callable[[], None]:
    """A function that takes a step after each backward pass. Its state ends with it."""
    if training.is_plain:
        return partial(group.descend, lr)
    parameters, decay = group.parameters, training.weight_decay
    optimiser: torch.optim.Optimizer
    if training.optimiser == "adamw":
        optimiser = torch.optim.AdamW(parameters, lr, weight_decay=decay)
    else:
        optimiser = torch.optim.SGD(parameters, lr, training.momentum, weight_decay=decay)

    def step() -> None:
        if training.clip_norm:
            gradients = [each.grad for each in parameters if each.grad is not None]
            clip(gradients, len(group), training.clip_norm)
        optimiser.step()
        optimiser.zero_grad()

    return step


def clip(gradients: Sequence[Tensor], leaves: int, longest: float) -> None:
    """`clip_grad_norm_`, for each leaf by itself."""
    norms = torch.stack([each.reshape(leaves, -1).norm(dim=1) for each in gradients]).norm(dim=0)
    factors = (longest / (norms + 1e-6)).clamp(max=1)
    for each in gradients:
        each.mul_(factors.view(-1, *[1] * (each.ndim - 1)) if leaves > 1 else factors[0])
