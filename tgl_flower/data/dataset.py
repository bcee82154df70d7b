"""A task's training and test sets, loaded once in each process."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch

from tgl_flower.data.images import Split, read_digits, read_images
from tgl_flower.training.examples import Examples


@dataclass(frozen=True)
class Dataset:
    """Both splits, standardised by the training set's mean and deviation over all pixels."""

    train: Examples
    test: Examples
    num_classes: int

    @property
    def shape(self) -> tuple[int, ...]:
        """One input's (channels, height, width)."""
        return tuple(self.train.inputs.shape[1:])


@lru_cache(maxsize=2)
def load_dataset(source: str | None, label: str = "label") -> Dataset:
    """The images of a Hub id or a local folder, or scikit-learn's digits for None."""
    train, test = read_digits() if source is None else read_images(source, label)
    counts = torch.bincount(torch.from_numpy(train.pixels).flatten()).numpy()
    mean = float(np.average(np.arange(len(counts)), weights=counts))
    std = float(np.sqrt(np.average((np.arange(len(counts)) - mean) ** 2, weights=counts))) or 1.0

    def examples(split: Split) -> Examples:
        return Examples(
            torch.from_numpy(split.pixels), torch.from_numpy(split.labels), (mean,), (std,)
        )

    num_classes = int(max(train.labels.max(), test.labels.max())) + 1
    return Dataset(examples(train), examples(test), num_classes)
