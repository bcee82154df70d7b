"""Convolutions and pooling for stacked leaves.

The leaves lie side by side as the channels of one image, in channels-last memory. So they fill the
vector lanes that one small model cannot, and between these layers no value moves.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tgl_flower.training.stacking import spectral
from tgl_flower.training.stacking.stacked import Stacked


class SideBySide(Stacked):
    """Values held as (batch, leaves * channels, ...)."""

    def __init__(self, channels: Tensor, of: Stacked) -> None:
        self.channels = channels
        self.leaves, self.masks = of.leaves, of.masks

    @property
    def tensor(self) -> Tensor:  # type: ignore[override]
        if self.channels.requires_grad:
            # Other layers give gradients in the usual order, which would halve the speed of these.
            self.channels.register_hook(_channels_last)
        return torch.unflatten(self.channels, 1, (self.leaves, -1)).transpose(0, 1)

    @property
    def shape(self) -> torch.Size:
        batch, channels, *rest = self.channels.shape
        return torch.Size([batch, channels // self.leaves, *rest])


class _Waiting(SideBySide):
    """A rising function of each value, such as a ReLU, that is applied only when it is needed.

    Max-pooling can go first, which leaves the function a quarter of the values.
    """

    def __init__(self, before: SideBySide, function: Callable[[Tensor], Tensor]) -> None:
        self.before, self._function, self._with_grad = before, function, torch.is_grad_enabled()
        self.leaves, self.masks = before.leaves, before.masks

    @cached_property
    def channels(self) -> Tensor:  # type: ignore[override]
        return self.function(self.before.channels)

    def function(self, channels: Tensor) -> Tensor:
        """As it would have been applied at once, even if it is first needed under `no_grad`."""
        with torch.set_grad_enabled(self._with_grad):
            return self._function(channels)


def relu(x: Stacked, inplace: bool = False) -> Stacked:
    """`functional.relu`."""
    if not isinstance(x, SideBySide):
        return x.like(functional.relu(x.tensor, inplace))
    return SideBySide(x.channels.relu_(), x) if inplace else _Waiting(x, torch.relu)


def max_pool2d(x: Stacked, *args: Any, **kwargs: Any) -> Any:
    """`functional.max_pool2d`."""
    # Once its values exist, they may have been changed in place.
    if isinstance(x, _Waiting) and "channels" not in vars(x):
        pooled = max_pool2d(x.before, *args, **kwargs)
        return pooled if pooled is NotImplemented else SideBySide(x.function(pooled.channels), x)
    return per_channel(functional.max_pool2d, x, *args, **kwargs)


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
    kernels = x.beside(weight).flatten(0, 1)
    if groups == 1 and not isinstance(x, SideBySide) and x.tensor.stride(0) == 0:
        images = channels_of(Stacked(x.tensor[:1]))  # the leaves share them, as in an evaluation
    else:
        images, groups = channels_of(x), groups * x.leaves
    geometry = stride, padding, dilation, groups
    simple = groups == 1 and stride == dilation == (1, 1) and isinstance(padding, tuple)
    if simple and len(padding) == 2 and spectral.is_faster(images, kernels, padding):
        return _with_waiting_bias(spectral.convolved(images, kernels, padding), x, bias)
    kernels = kernels.contiguous(memory_format=torch.channels_last)
    if kernels.shape[1] > 1 or not images.is_cpu:
        return SideBySide(functional.conv2d(images, kernels, per_leaf(x, bias), *geometry), x)
    # With one channel coming in, the bias and its gradient cost about as much as the products.
    return _with_waiting_bias(functional.conv2d(images, kernels, None, *geometry), x, bias)


def _with_waiting_bias(outputs: Tensor, x: Stacked, bias: Any) -> SideBySide:
    if bias is None:
        return SideBySide(outputs, x)
    biases = per_leaf(x, bias).to(outputs.dtype)[:, None, None]
    return _Waiting(SideBySide(outputs, x), partial(torch.add, other=biases))


def per_channel(function: Callable[..., Any], x: Stacked, *args: Any, **kwargs: Any) -> Any:
    """A function of images that treats each channel by itself, such as pooling."""
    if x.ndim != 4:
        return NotImplemented
    images = channels_of(x)
    if images.requires_grad:
        images.register_hook(_channels_last)
    return SideBySide(function(images, *args, **kwargs), x)


def per_leaf(x: Stacked, values: Any) -> Any:
    """A value for each channel of each leaf, or None."""
    return None if values is None else x.beside(values).flatten()


def channels_of(x: Stacked) -> Tensor:
    """The values as (batch, leaves * channels, ...)."""
    if isinstance(x, SideBySide):
        return x.channels
    if x.ndim != 4:
        return x.tensor.transpose(0, 1).flatten(1, 2)
    last = x.tensor.permute(1, 3, 4, 0, 2)
    # By way of a flat view, or a single channel would keep strides that hide the order.
    return last.flatten().view(*last.shape[:3], -1).permute(0, 3, 1, 2)


def _channels_last(gradient: Tensor) -> Tensor:
    return (
        gradient.contiguous(memory_format=torch.channels_last) if gradient.ndim == 4 else gradient
    )
