"""BatchNorm and GroupNorm for stacked leaves."""

from math import gcd
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tgl_flower.training.stacking.images import SideBySide, channels_of, per_leaf
from tgl_flower.training.stacking.stacked import Stacked
from tgl_flower.training.torch_private import column_moments, column_sums

_ROW = 1024  # values that a kernel should find in a row, to use whole vectors


def batch_norm(
    x: Stacked,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Stacked:
    """`functional.batch_norm`. It updates each leaf's own statistics."""
    mean, var, weight, bias = (
        per_leaf(x, each) for each in (running_mean, running_var, weight, bias)
    )
    channels = channels_of(x)
    count = channels.numel() // channels.shape[1]
    float32_on_cpu = channels.is_cpu and channels.dtype == torch.float32
    if not (training and float32_on_cpu and x.ndim == 4 and count > _ROW and bias is not None):
        normalised = functional.batch_norm(
            channels, mean, var, weight, bias, training, momentum, eps
        )
        return SideBySide(normalised, x)
    normalised, its_mean, its_var = _BatchNorm.apply(channels, weight, bias, eps)
    if mean is not None:
        mean.lerp_(its_mean, momentum)
        var.lerp_(its_var * (count / (count - 1)), momentum)
    return SideBySide(normalised, x)


def group_norm(
    x: Stacked, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Stacked:
    """`functional.group_norm`."""
    affine = per_leaf(x, weight), per_leaf(x, bias)
    return SideBySide(functional.group_norm(channels_of(x), num_groups * x.leaves, *affine, eps), x)


class _BatchNorm(torch.autograd.Function):
    """PyTorch's channels-last kernel for CPUs adds pixel after pixel in float32. That is slow for
    few channels, and loses a digit or two. Here each sum has many short parts."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Any:
        x = _rows(images)
        means, variances = (part.view(-1, len(bias)) for part in column_moments(x))
        mean = means.mean(dim=0)
        var = (variances + (means - mean).square()).mean(dim=0)
        inverse = (var + eps).rsqrt()
        scale = weight * inverse
        result = torch.empty_like(images, memory_format=torch.channels_last)
        torch.addcmul(_wide(bias - mean * scale, x), x, _wide(scale, x), out=_rows(result))
        ctx.save_for_backward(x, mean, inverse, scale)
        ctx.mark_non_differentiable(mean, var)
        return result, mean, var

    @staticmethod
    def backward(ctx: Any, errors: Tensor, *_: Tensor) -> Any:
        x, mean, inverse, scale = ctx.saved_tensors
        rows, count = _rows(errors), x.numel() // len(mean)
        sums = column_sums(rows, x, _wide(mean, x))
        along, total = (part.view(-1, len(mean)).sum(dim=0) for part in sums)
        slope = -scale * along * inverse.square() / count
        shift = -scale * total / count - slope * mean
        result = torch.empty_like(errors, memory_format=torch.channels_last)
        torch.addcmul(_wide(shift, x), x, _wide(slope, x), out=_rows(result))
        _rows(result).addcmul_(rows, _wide(scale, x))
        return result, along * inverse, total, None


def _rows(images: Tensor) -> Tensor:
    """A view of channels-last images, with several pixels in each row."""
    channels = images.shape[1]
    pixels = gcd(images.numel() // channels, 1 << (_ROW // channels).bit_length())
    return images.permute(0, 2, 3, 1).reshape(-1, pixels * channels)


def _wide(per_channel: Tensor, rows: Tensor) -> Tensor:
    return per_channel.expand(rows.shape[1] // per_channel.shape[0], -1).flatten()
