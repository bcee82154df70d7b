"""Dropout masks from each leaf's own stream. PyTorch's generator is shared by all threads."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from tgl_flower.training.path import Streams

_LEVELS = 1 << 16


class Masks:
    """Draws the masks of some leaves, each from its own generator."""

    def __init__(self, streams: Streams) -> None:
        self.drawn = 0
        self._streams = streams

    def drop(self, x: Tensor, rate: float, shape: Sequence[int]) -> Tensor:
        """`x` after dropout. Each leaf's mask has `shape`, which broadcasts to its values."""
        self.drawn += 1
        dropped = min(round(rate * _LEVELS), _LEVELS - 1)
        scale = np.float32(_LEVELS / (_LEVELS - dropped) if rate < 1 else 0)
        mask = torch.empty(len(x), *shape, device=x.device)
        if x.is_cpu:
            # Sixteen raw bits for each value: several times as fast as `bernoulli_`.
            for row, rng in zip(mask.numpy().reshape(len(x), -1), self._rngs, strict=True):
                bits = rng.bit_generator.random_raw(-(-len(row) // 4)).view(np.uint16)
                np.multiply((bits[: len(row)] >= dropped).view(np.uint8), scale, out=row)
        else:
            for its_mask, generator in zip(mask, self._on_gpu, strict=True):
                its_mask.bernoulli_(1 - dropped / _LEVELS, generator=generator)
            mask *= float(scale)
        return (x * mask).to(x.dtype)

    @cached_property
    def _rngs(self) -> Sequence[np.random.Generator]:
        return self._streams()

    @cached_property
    def _on_gpu(self) -> list[torch.Generator]:
        return [torch.Generator("cuda").manual_seed(int(rng.integers(2**63))) for rng in self._rngs]
