"""Losses of many leaves: from outputs (leaves, batch, outputs) and labels to each leaf's mean."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tgl_flower.errors import SettingError
from tgl_flower.imports import import_named

Loss = Callable[[Tensor, Tensor], Tensor]


def cross_entropy(outputs: Tensor, labels: Tensor) -> Tensor:
    """For classes."""
    # Classes go second, where softmax is vectorised over the batch.
    return functional.cross_entropy(outputs.mT, labels, reduction="none").mean(dim=1)


def squared_error(outputs: Tensor, labels: Tensor) -> Tensor:
    """For a regression."""
    return (outputs.squeeze(2) - labels).square().mean(dim=1)


@dataclass(frozen=True)
class _OwnLoss:
    function: Any

    def __call__(self, outputs: Tensor, labels: Tensor) -> Tensor:
        if labels.is_floating_point():
            outputs = outputs.squeeze(2)  # or (batch, 1) would broadcast against (batch,)
        pairs = zip(outputs, labels, strict=True)
        return torch.stack([self.function(*pair).view(()) for pair in pairs])


def loss_named(path: str | None, labels: Tensor, num_outputs: int) -> Loss:
    """The loss at an import path, tried on these few labels. None is the usual one for them."""
    if path is None:
        return squared_error if labels.is_floating_point() else cross_entropy
    found = import_named("loss", path)
    try:
        function = found() if isinstance(found, type) else found
        if isinstance(function, torch.nn.Module):
            function.to(labels.device)
        outputs = torch.zeros(1, len(labels), num_outputs, device=labels.device, requires_grad=True)
        _OwnLoss(function)(outputs, labels[None]).backward()
    except Exception as error:  # the user's own code
        raise SettingError(
            f"loss={path} cannot be used ({type(error).__name__}: {error}). It must take a batch's "
            "outputs and labels, and return their mean loss as a tensor of one number. A class "
            "is made with no arguments. Classes come as int64 labels with an output for each, "
            "also when there are two."
        ) from error
    return _OwnLoss(function)
