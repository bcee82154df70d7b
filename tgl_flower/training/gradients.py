"""Gradients of many models at once, each on some leaf's minibatch, for LGA and its baselines."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tgl_flower.randomness import Purpose, stream
from tgl_flower.training.hardware import in_groups, run_jobs
from tgl_flower.training.optimisers import clip
from tgl_flower.training.path import Group
from tgl_flower.training.sgd import LocalSGD
from tgl_flower.vectors import Vector

_BEYOND_CACHE = 8


@dataclass(frozen=True)
class Pass:
    """A model, and the minibatch to take its gradient on."""

    model: Vector
    leaf: int
    minibatch: int  # which of the leaf's, from 1
    own: bool  # whether the model is this leaf's


@dataclass(frozen=True)
class Passed:
    """What a pass gives."""

    gradient: Vector  # as long as the model, with zeros for its buffers
    loss: float
    model: Vector  # with its buffers updated, after a leaf's own pass; otherwise None


def minibatch(sgd: LocalSGD, leaf: int, number: int) -> NDArray[np.int64]:
    """The rows of a leaf's minibatch. Each epoch is a fresh shuffle, and runs on into the next."""
    shard, size = sgd.shards[leaf], sgd.training.batch_size
    first, start = divmod((number - 1) * size, len(shard))
    epochs = range(first, -(-number * size // len(shard)))
    order = np.concatenate([_shuffle(sgd.seed, epoch, leaf, len(shard)) for epoch in epochs])
    return np.asarray(shard[order[start : start + size]])


def rounds_per_epoch(sgd: LocalSGD) -> int:
    """The rounds in which the leaves together draw as many samples as they have."""
    drawn = len(sgd.shards) * sgd.training.batch_size * sgd.training.local_steps
    return -(-sum(map(len, sgd.shards)) // drawn)


def gradients(sgd: LocalSGD, passes: Sequence[Pass]) -> Iterator[Passed]:
    """Each pass's result, in order. Those of one leaf should be next to each other."""
    jobs = _jobs(sgd, passes)
    for done in run_jobs(lambda job: _run(sgd, job), jobs, sgd.path.device, sgd.path.concurrent):
        yield from done


def _jobs(sgd: LocalSGD, passes: Sequence[Pass]) -> list[Sequence[Pass]]:
    batch, runs = sgd.training.batch_size, [passes]
    most = sgd.path.models_at_once(batch)
    by_leaf: list[Sequence[Pass]] = [list(its) for _, its in groupby(passes, lambda p: p.leaf)]
    if most * len(by_leaf) < len(passes) and sgd.path.device.type == "cpu":
        # Models that share their inputs fill more vector lanes, which is worth leaving the cache.
        runs, most = by_leaf, sgd.path.models_at_once(-(-batch // _BEYOND_CACHE))
    return [run[part.start : part.stop] for run in runs for part in in_groups(len(run), most)]


@lru_cache(maxsize=256)
def _shuffle(seed: int, epoch: int, leaf: int, count: int) -> NDArray[np.int64]:
    return stream(seed, Purpose.SHUFFLE, epoch, leaf).permutation(count)


def _run(sgd: LocalSGD, passes: Sequence[Pass]) -> list[Passed]:
    def rngs() -> list[np.random.Generator]:
        return [stream(sgd.seed, Purpose.DROPOUT, each.minibatch, each.leaf) for each in passes]

    def beside_the_models(rows: Tensor) -> Sequence[Vector]:
        # Relays that keep NumPy arrays may have been denied the GPU because they would fill it.
        return sgd.path.as_vectors(rows.cpu() if isinstance(passes[0].model, np.ndarray) else rows)

    group = sgd.path.load([each.model for each in passes], rngs)
    inputs, labels = _batches(sgd, passes)
    losses = sgd.loss(group.forward(inputs), labels)
    losses.sum().backward()
    flat = beside_the_models(_flat_gradients(sgd, group))
    models = [each.model if each.own else None for each in passes]
    if sgd.path.state.size > sgd.path.state.num_parameters and any(each.own for each in passes):
        after = zip(passes, beside_the_models(group.unload()), strict=True)
        # A copy, since a view would keep all the passes' models.
        models = [model * 1 if each.own else None for each, model in after]
    return list(map(Passed, flat, losses.tolist(), models, strict=True))


def _batches(sgd: LocalSGD, passes: Sequence[Pass]) -> tuple[Tensor, Tensor]:
    """Each pass's inputs and labels. Where all have one leaf's, they share its memory."""
    drawn = [(each.leaf, each.minibatch) for each in passes]
    drawn = drawn[:1] if len(set(drawn)) == 1 else drawn
    rows, crops = np.stack([minibatch(sgd, *each) for each in drawn]), None
    if sgd.training.augment:
        crops = torch.from_numpy(np.stack([sgd.crops(*each)[0] for each in drawn]))
        crops = crops.to(sgd.path.device)
    inputs, labels = sgd.examples.take(torch.from_numpy(rows).to(sgd.path.device), crops)
    if sgd.path.trims:
        inputs = inputs[:, :, : sgd.examples.lengths[rows].max()]
    return inputs.expand(len(passes), *inputs.shape[1:]), labels.expand(len(passes), -1)


@torch.no_grad()
def _flat_gradients(sgd: LocalSGD, group: Group) -> Tensor:
    """A row for each model, clipped and then decayed, as PyTorch's SGD would have it."""
    state, training = sgd.path.state, sgd.training
    flat = torch.zeros(len(group), state.size, device=sgd.path.device)
    slots = zip(flat.split(state.sizes, dim=1), group.parameters, strict=False)
    used = [(slot, each, each.grad) for slot, each in slots if each.grad is not None]
    for slot, _, gradient in used:
        slot.copy_(gradient.reshape_as(slot))
    if training.clip_norm:
        clip([flat], len(group), training.clip_norm)
    for slot, parameter, _ in used if training.weight_decay else ():
        slot.add_(parameter.reshape_as(slot), alpha=training.weight_decay)
    return flat
