"""Labelled examples, held as tensors."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

PADDING = 0  # the token that fills a text up to the length of the longest


@dataclass(frozen=True)
class Examples:
    """Inputs as stored, and how to scale them.

    Images are uint8 (rows, channels, height, width), a quarter of the memory of floats. A table is
    float32 (rows, features). Texts are int32 (rows, length): tokens, and then `PADDING`.
    Labels are int64 classes from 0, or float32 standardised numbers for a regression.
    """

    inputs: Tensor
    labels: Tensor
    mean: tuple[float, ...] = ()  # of each channel of an image; empty leaves inputs as they are
    std: tuple[float, ...] = ()

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The model's inputs and their labels, in the shape of `rows`."""
        inputs = self.inputs.index_select(0, rows.flatten())
        return self.scaled(inputs).unflatten(0, rows.shape), self.labels[rows]

    def scaled(self, stored: Tensor) -> Tensor:
        """Stored inputs as a model takes them."""
        if not self.mean:
            return stored
        mean, std = torch.tensor([self.mean, self.std], device=stored.device)[:, :, None, None]
        return stored.float().sub_(mean).div_(std)

    def to(self, device: torch.device) -> Self:
        """The same examples on a device."""
        return replace(self, inputs=self.inputs.to(device), labels=self.labels.to(device))
