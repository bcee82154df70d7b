"""Local training for many leaves at once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tgl_flower.randomness import Purpose, stream
from tgl_flower.training.augmentation import draw_crops, margin_of
from tgl_flower.training.examples import Examples
from tgl_flower.training.hardware import in_jobs, run_jobs
from tgl_flower.training.losses import Loss
from tgl_flower.training.optimisers import stepper
from tgl_flower.training.path import Group, Path
from tgl_flower.training.settings import Training
from tgl_flower.vectors import Vector

_PART_COST = 300  # of running one more part of a batch of texts, in tokens


@dataclass(frozen=True)
class Trained:
    """A leaf after its local steps."""

    leaf: int
    model: Vector
    loss: float  # the mean over its steps; NaN if the model is no longer finite


@dataclass(frozen=True)
class LocalSGD:
    """Each leaf's steps on its own shard of `examples`."""

    path: Path
    examples: Examples
    shards: Sequence[NDArray[np.int64]]
    training: Training
    loss: Loss
    seed: int
    num_rounds: int  # over which the learning rate's schedule runs

    def batches(self, leaf: int, round_number: int) -> NDArray[np.int64]:
        """The rows of a leaf's batches, (steps, batch), drawn with replacement from its shard."""
        shard, rng = self.shards[leaf], stream(self.seed, Purpose.BATCHES, round_number, leaf)
        return shard[rng.integers(len(shard), size=self._size)]

    def crops(self, leaf: int, round_number: int) -> NDArray[np.int64]:
        """The augmentation of those batches."""
        rng = stream(self.seed, Purpose.AUGMENTATION, round_number, leaf)
        return draw_crops(rng, self._size, margin_of(self.examples.inputs.shape))

    def train(
        self, leaves: Sequence[int], model_of: Callable[[int], Vector], round_number: int
    ) -> Iterator[Trained]:
        """Train these leaves, in order. A leaf's start model is asked for when its turn comes."""

        def train_group(group: range) -> list[Trained]:
            its_leaves = leaves[group.start : group.stop]
            return self._train(its_leaves, [model_of(leaf) for leaf in its_leaves], round_number)

        most = self.path.models_at_once(self.training.batch_size)
        groups = in_jobs(len(leaves), most, self.path.device)
        for trained in run_jobs(train_group, groups, self.path.device, self.path.concurrent):
            yield from trained

    @property
    def _size(self) -> tuple[int, int]:
        return self.training.local_steps, self.training.batch_size

    def _train(
        self, leaves: Sequence[int], models: Sequence[Vector], round_number: int
    ) -> list[Trained]:
        def rngs() -> list[np.random.Generator]:
            return [stream(self.seed, Purpose.DROPOUT, round_number, leaf) for leaf in leaves]

        group = self.path.load(models, rngs, dense=not self.training.is_plain)
        step = stepper(group, self.training, self.training.lr_in(round_number, self.num_rounds))
        losses = torch.zeros(len(leaves), device=self.path.device)
        for inputs, labels, lengths in self._steps(leaves, round_number):
            # A leaf's loss depends on its parameters alone, so the sum's gradient holds each one's.
            loss = self.loss(_outputs(group, inputs, lengths), labels)
            loss.sum().backward()
            step()
            losses += loss.detach()
        flat = group.unload()
        losses = torch.where(flat.sum(dim=1).isfinite(), losses / self._size[0], torch.nan)
        return list(map(Trained, leaves, self.path.as_vectors(flat), losses.tolist(), strict=True))

    def _steps(
        self, leaves: Sequence[int], round_number: int
    ) -> Iterator[tuple[Tensor, Tensor, NDArray[np.int64] | None]]:
        """Each step's inputs and labels. Texts come shortest first, with each place's longest."""
        rows = np.stack([self.batches(leaf, round_number) for leaf in leaves], axis=1)
        lengths = crops = None
        if self.path.trims:
            order = self.examples.lengths[rows].argsort(axis=2, kind="stable")
            rows = np.take_along_axis(rows, order, axis=2)
            lengths = self.examples.lengths[rows].max(axis=1)
        if self.training.augment:
            drawn = np.stack([self.crops(leaf, round_number) for leaf in leaves], axis=1)
            crops = torch.from_numpy(drawn).to(self.path.device)
        for step, its_rows in enumerate(torch.from_numpy(rows).to(self.path.device)):
            inputs, labels = self.examples.take(its_rows, None if crops is None else crops[step])
            yield inputs, labels, None if lengths is None else lengths[step]


def _outputs(group: Group, inputs: Tensor, lengths: NDArray[np.int64] | None) -> Tensor:
    """Texts run in parts of similar length, each without the padding that it does not need."""
    if lengths is None:
        return group.forward(inputs)
    parts = _parts(lengths) if inputs.is_cpu else [len(lengths)]
    widths = lengths[np.cumsum(parts) - 1]
    trimmed = (
        part[..., :width] for part, width in zip(inputs.split(parts, 1), widths, strict=True)
    )
    return torch.cat([group.forward(part) for part in trimmed], dim=1)


def _parts(lengths: NDArray[np.int64]) -> list[int]:
    """How many of these rising lengths go in each part. A cut must save more than it costs."""
    sizes = np.arange(1, len(lengths) + 1)
    # Only round sizes: oneDNN compiles a kernel for each new shape, and keeps a thousand.
    saved = sizes * (lengths[-1] - lengths) * (sizes % 8 == 0)
    cut = int(saved.argmax()) + 1
    if saved[cut - 1] <= _PART_COST:
        return [len(lengths)]
    return _parts(lengths[:cut]) + _parts(lengths[cut:])
