"""Local SGD for many leaves at once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import cross_entropy

from tgl_flower.randomness import Purpose, stream
from tgl_flower.relays.vectors import Vector
from tgl_flower.training.examples import Examples
from tgl_flower.training.hardware import in_groups, run_jobs
from tgl_flower.training.stack import Stack


@dataclass(frozen=True)
class Trained:
    """A leaf after its local steps."""

    leaf: int
    model: Vector
    loss: float  # the mean over its steps; NaN if the model is no longer finite


@dataclass(frozen=True)
class LocalSGD:
    """Plain SGD on cross-entropy, each leaf on its own shard of `examples`."""

    stack: Stack
    examples: Examples
    shards: Sequence[NDArray[np.int64]]
    lr: float
    local_steps: int
    batch_size: int
    seed: int

    def batches(self, leaf: int, round_number: int) -> NDArray[np.int64]:
        """The rows of a leaf's batches, (steps, batch), drawn with replacement from its shard."""
        shard = self.shards[leaf]
        rng = stream(self.seed, Purpose.BATCHES, round_number, leaf)
        return shard[rng.integers(len(shard), size=(self.local_steps, self.batch_size))]

    def train(
        self, leaves: Sequence[int], model_of: Callable[[int], Vector], round_number: int
    ) -> Iterator[Trained]:
        """Train these leaves, in order. A leaf's start model is asked for when its turn comes."""

        def train_group(group: range) -> list[Trained]:
            its_leaves = leaves[group.start : group.stop]
            return self._train(its_leaves, [model_of(leaf) for leaf in its_leaves], round_number)

        groups = in_groups(len(leaves), self.stack.models_at_once(self.batch_size))
        for trained in run_jobs(train_group, groups, self.stack.device):
            yield from trained

    def _train(
        self, leaves: Sequence[int], models: Sequence[Vector], round_number: int
    ) -> list[Trained]:
        flat, parameters = self.stack.load(models)
        for parameter in parameters:
            parameter.requires_grad_()
        rows = np.stack([self.batches(leaf, round_number) for leaf in leaves], axis=1)
        losses = flat.new_zeros(len(leaves))
        for step_rows in torch.from_numpy(rows).to(flat.device):
            inputs, labels = self.examples.take(step_rows)
            outputs = self.stack.forward(parameters, inputs)
            # Classes go second, where softmax is vectorised over the batch. A leaf's loss depends
            # on its parameters alone, so the gradient of the sum holds each leaf's own.
            loss = cross_entropy(outputs.mT, labels, reduction="none").mean(dim=1)
            gradients = torch.autograd.grad(loss.sum(), parameters)
            with torch.no_grad():
                losses += loss
                for parameter, gradient in zip(parameters, gradients, strict=True):
                    parameter.sub_(gradient, alpha=self.lr)
        losses = torch.where(flat.sum(dim=1).isfinite(), losses / self.local_steps, torch.nan)
        results = zip(leaves, flat.cpu().numpy(), losses.tolist(), strict=True)
        return [Trained(leaf, model.copy(), loss) for leaf, model, loss in results]
