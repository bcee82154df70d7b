"""Convolutions by way of the Fourier transform, which spares a wide kernel most multiplications.

Along one side, a convolution is a sum over frequencies of cos(a + b + c), for the phases of the
input, the kernel and the output. That is 4/3 of the sum of cos(a + t) cos(b + t) cos(c + t) over
the three thirds t of a turn. So each step is a real matrix product, which autograd can follow.
"""

from collections.abc import Sequence
from functools import cache
from math import pi, prod

import torch
from torch import Tensor

from tgl_flower.training.hardware import stops_at_avx2

# With AVX2, five shapes within these bounds were 1.3 to 2.6 times as fast. AVX-512 is unmeasured.
_LEAST_BATCH, _LEAST_CHANNELS, _LEAST_PAIRS, _MOST_SIDE = 8, 16, 512, 16
_LEAST_SAVING = 5  # in multiplications, which no 3x3 kernel reaches


def is_faster(images: Tensor, kernels: Tensor, padding: Sequence[int]) -> bool:
    """Whether the transforms cost less than they save."""
    (batch, _, *sizes), (outputs, channels, *widths) = images.shape, kernels.shape
    if (
        not (images.is_cpu and stops_at_avx2())
        or (images.dtype != torch.float32 or torch.is_autocast_enabled("cpu"))
        or (batch < _LEAST_BATCH or max(sizes) > _MOST_SIDE)
        or (min(outputs, channels) < _LEAST_CHANNELS or outputs * channels < _LEAST_PAIRS)
    ):
        return False
    back = [_waves(*side)[2] for side in zip(sizes, widths, padding, strict=True)]
    places, terms = (prod(each.shape[axis] for each in back) for axis in (0, 1))
    return places * prod(widths) >= _LEAST_SAVING * terms


def convolved(images: Tensor, kernels: Tensor, padding: Sequence[int]) -> Tensor:
    """`functional.conv2d` with no stride, dilation, groups or bias, in channels-last memory."""
    sides = zip(images.shape[2:], kernels.shape[2:], padding, strict=True)
    for_images, for_kernels, back = zip(*(_waves(*side) for side in sides), strict=True)
    x = _transformed(images.permute(2, 3, 0, 1), *for_images)
    w = _transformed(kernels.permute(2, 3, 1, 0), *for_kernels)
    y = _transformed(x @ w, *back)
    return y.permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)


def _transformed(values: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """A matrix applied along each of the first two axes. The larger form is taken row by row."""
    (height, width), rest = values.shape[:2], values.shape[2:]
    if len(down) > height:
        rows = (down @ values.reshape(height, -1)).view(len(down), width, -1)
        both = torch.bmm(across.expand(len(rows), -1, -1), rows)
    else:
        rows = torch.bmm(across.expand(height, -1, -1), values.reshape(height, width, -1))
        both = down @ rows.flatten(1)
    return both.view(len(down), len(across), *rest)


@cache
def _waves(size: int, kernel: int, padding: int) -> tuple[Tensor, Tensor, Tensor]:
    """The transforms of an input and of a kernel along one side, and the one back."""
    period = size + padding  # the padding of the two ends may overlap
    terms = [
        (2 * pi * wave / period, 2 * pi * third / 3, (1 if real else 8 / 3) / period)
        for wave in range(period // 2 + 1)
        for real in [2 * wave % period == 0]
        for third in range(1 if real else 3)
    ]
    step, turn, scale = torch.tensor(terms, dtype=torch.float64).T[..., None]
    places = (
        -torch.arange(size),
        torch.arange(kernel),
        torch.arange(-padding, max(-padding, period - kernel + 1)),
    )
    image, weight, output = (torch.cos(step * place + turn) for place in places)
    return image.float(), weight.float(), (scale * output).T.float().contiguous()
