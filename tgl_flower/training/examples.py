"""Labelled examples, held as tensors."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tgl_flower.training.augmentation import crop_and_flip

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

    @cached_property
    def lengths(self) -> NDArray[np.int64]:
        """Each text's tokens, rounded up so that kernels meet few different shapes."""
        tokens = (self.inputs != PADDING).sum(dim=1).cpu().numpy()
        return np.asarray(np.minimum(-(-tokens // 8) * 8, self.inputs.shape[1]))

    def take(self, rows: Tensor, crops: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The model's inputs and their labels, in the shape of `rows`."""
        inputs = self.inputs.index_select(0, rows.flatten())
        if crops is not None:
            inputs = crop_and_flip(inputs, crops.flatten(0, -2))
        return self.scaled(inputs).unflatten(0, rows.shape), self.labels[rows]

    def scaled(self, stored: Tensor) -> Tensor:
        """Stored inputs as a model takes them."""
        if not self.mean:
            return stored
        mean, std = self._scaling
        return stored.float().sub_(mean).div_(std)

    @cached_property
    def _scaling(self) -> Tensor:
        return torch.tensor([self.mean, self.std], device=self.inputs.device)[:, :, None, None]

    def only(self, rows: NDArray[np.int64]) -> Self:
        """A copy of these rows."""
        return replace(self, inputs=self.inputs[rows], labels=self.labels[rows])

    def to(self, device: torch.device) -> Self:
        """The same examples on a device."""
        return replace(self, inputs=self.inputs.to(device), labels=self.labels.to(device))
