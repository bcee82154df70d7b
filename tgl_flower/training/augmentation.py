"""Random crops and flips, for whole batches at once."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad


def margin_of(shape: Sequence[int]) -> int:
    """The black border from which images are cropped: 4 pixels around 32."""
    return max(1, min(shape[-2:]) // 8)


def draw_crops(rng: np.random.Generator, size: Sequence[int], margin: int) -> NDArray[np.int64]:
    """For each image: the top and left of its crop, and whether it is flipped."""
    return rng.integers([2 * margin + 1, 2 * margin + 1, 2], size=(*size, 3))


def crop_and_flip(images: Tensor, crops: Tensor) -> Tensor:
    """Images (count, channels, height, width) after their `draw_crops`."""
    (count, channels, height, width), margin = images.shape, margin_of(images.shape)
    padded = pad(images.permute(0, 2, 3, 1), (0, 0, margin, margin, margin, margin))
    each, ys, xs = (torch.arange(size, device=images.device) for size in (count, height, width))
    top, left, flip = crops.T[:, :, None]
    lines = each[:, None] * padded.shape[1] + top + ys
    columns = left + torch.where(flip == 1, width - 1 - xs, xs)
    pixels = lines[:, :, None] * padded.shape[2] + columns[:, None, :]
    taken = padded.reshape(-1, channels).index_select(0, pixels.flatten())
    return taken.view(count, height, width, channels).permute(0, 3, 1, 2)
