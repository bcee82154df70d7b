"""Labelled examples, held as tensors."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Examples:
    """Inputs as stored (pixels stay bytes, a quarter of the memory), and how to scale them."""

    inputs: Tensor
    labels: Tensor
    mean: float = 0.0
    std: float = 1.0

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Standardised float32 inputs and their labels, in the shape of `rows`."""
        inputs = self.inputs.index_select(0, rows.flatten()).float()
        return inputs.sub_(self.mean).div_(self.std).unflatten(0, rows.shape), self.labels[rows]

    def to(self, device: torch.device) -> Self:
        """The same examples on a device."""
        return replace(self, inputs=self.inputs.to(device), labels=self.labels.to(device))
