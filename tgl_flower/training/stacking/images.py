"""Convolutions, pooling and normalisation for stacked leaves.

The leaves lie side by side as the channels of one image, in channels-last memory. So they fill the
vector lanes that one small model cannot, and between these layers no value moves.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tgl_flower.training.stacking.stacked import Stacked


def conv2d(
    x: Stacked,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Any:
    """`functional.conv2d`, with a group for each leaf."""
    if x.ndim != 4:
        return NotImplemented
    kernels = x.beside(weight).flatten(0, 1).contiguous(memory_format=torch.channels_last)
    images = x.tensor[:1] if x.tensor.stride(0) == 0 and groups == 1 else x.tensor
    geometry = stride, padding, dilation, groups * len(images)
    return _by_leaf(x, functional.conv2d(_as_channels(images), kernels, _flat(x, bias), *geometry))


def per_channel(function: Callable[..., Any], x: Stacked, *args: Any, **kwargs: Any) -> Any:
    """A function of images that treats each channel by itself, such as pooling."""
    if x.ndim != 4:
        return NotImplemented
    return _by_leaf(x, function(_as_channels(x.tensor), *args, **kwargs))


def batch_norm(
    x: Stacked,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Stacked:
    """`functional.batch_norm`. It updates each leaf's own statistics."""
    flat = (_flat(x, each) for each in (running_mean, running_var, weight, bias))
    return _by_leaf(x, functional.batch_norm(_as_channels(x.tensor), *flat, *args, **kwargs))


def group_norm(
    x: Stacked, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Stacked:
    """`functional.group_norm`."""
    affine, groups = (_flat(x, weight), _flat(x, bias)), num_groups * len(x.tensor)
    return _by_leaf(x, functional.group_norm(_as_channels(x.tensor), groups, *affine, eps))


def _flat(x: Stacked, per_channel: Any) -> Any:
    return None if per_channel is None else x.beside(per_channel).flatten()


def _as_channels(x: Tensor) -> Tensor:
    if x.ndim != 5:
        return x.transpose(0, 1).flatten(1, 2)
    # By way of (batch, height, width, channels), so that gradients keep that order too.
    return x.permute(1, 3, 4, 0, 2).flatten(3).contiguous().permute(0, 3, 1, 2)


def _by_leaf(x: Stacked, channels: Tensor) -> Stacked:
    if channels.ndim != 4:
        return x.like(channels.unflatten(1, (len(x.tensor), -1)).transpose(0, 1))
    last = channels.permute(0, 2, 3, 1).unflatten(3, (len(x.tensor), -1))
    return x.like(last.permute(3, 0, 4, 1, 2))
