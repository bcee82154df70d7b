"""Layers that run many leaves' copies of themselves in one kernel.

Activations and parameters have the leaves as a first dimension: (leaves, batch, ...) and
(leaves, ...). To support another type of layer, add its function to `STACKED`.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def _linear(layer: nn.Linear, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    # This way round, the weight's gradient comes out in the weight's own memory order.
    return torch.baddbmm(bias.unsqueeze(2), weight, x.mT).mT


def _conv(layer: nn.Conv2d, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    kernels = weight.flatten(0, 1).contiguous(memory_format=torch.channels_last)
    geometry: Any = layer.stride, layer.padding, layer.dilation, layer.groups * len(x)
    return _by_leaf(functional.conv2d(_as_channels(x), kernels, bias.flatten(), *geometry), len(x))


def _per_channel(layer: nn.Module, x: Tensor) -> Tensor:
    return _by_leaf(layer(_as_channels(x)), len(x))


def _as_channels(x: Tensor) -> Tensor:
    # Side by side as channels, the leaves fill the vector lanes that one small model cannot.
    # Between image layers this is a view: `_by_leaf` leaves the memory as it is.
    return x.transpose(0, 1).flatten(1, 2).contiguous(memory_format=torch.channels_last)


def _by_leaf(images: Tensor, leaves: int) -> Tensor:
    return images.view(len(images), leaves, -1, *images.shape[2:]).transpose(0, 1)


STACKED: dict[type[nn.Module], Callable[..., Tensor]] = {
    nn.Linear: _linear,
    nn.Conv2d: _conv,
    nn.MaxPool2d: _per_channel,
    nn.ReLU: lambda layer, x: x.relu(),
    nn.Flatten: lambda layer, x: x.flatten(2),
}


def in_running_order(model: nn.Sequential) -> list[Any]:
    """The model's layers, pooling before each ReLU: the same function on a quarter of the data."""
    layers = list(model)
    for at in range(len(layers) - 1):
        if isinstance(layers[at], nn.ReLU) and isinstance(layers[at + 1], nn.MaxPool2d):
            layers[at], layers[at + 1] = layers[at + 1], layers[at]
    return layers
