"""The table of functions that have a rule for stacked leaves. Any other goes through vmap.

A rule is worth adding where vmap is slow, or where the function draws random numbers.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tgl_flower.training.stacking import attention, dense, images, normalisation
from tgl_flower.training.stacking.images import SideBySide
from tgl_flower.training.stacking.stacked import RULES, Stacked

_ELEMENTWISE: list[Any] = [
    *(functional.relu6, functional.leaky_relu, functional.elu, functional.gelu),
    *(functional.silu, functional.hardtanh, functional.hardswish, functional.hardsigmoid),
    *(torch.sigmoid, torch.tanh, Tensor.sigmoid, Tensor.tanh),
    *(Tensor.__add__, Tensor.__sub__, Tensor.__mul__, Tensor.__truediv__),
    *(Tensor.__iadd__, Tensor.add_, Tensor.__eq__, Tensor.__ne__),
]
_PER_CHANNEL: list[Any] = [
    functional.avg_pool2d,
    functional.adaptive_avg_pool2d,
    functional.adaptive_max_pool2d,
]


def _elementwise(function: Callable[..., Any], x: Stacked, *args: Any, **kwargs: Any) -> Any:
    values: list[Any] = [each for each in (x, *args) if isinstance(each, Stacked | Tensor)]
    numbers = args[len(values) - 1 :]
    if any(not isinstance(each, Stacked) or each.ndim != x.ndim for each in values):
        return NotImplemented
    if all(isinstance(each, SideBySide) and each.shape[1] == x.shape[1] for each in values):
        return SideBySide(function(*(each.channels for each in values), *numbers, **kwargs), x)
    return x.like(function(*map(x.beside, values), *numbers, **kwargs))


def _flatten(x: Stacked, start_dim: int = 0, end_dim: int = -1) -> Stacked:
    return x.like(x.tensor.flatten(start_dim + (start_dim >= 0), end_dim + (end_dim >= 0)))


def _reshape(x: Stacked, *shape: Any) -> Any:
    sizes = shape[0] if len(shape) == 1 and not isinstance(shape[0], int) else shape
    if isinstance(sizes, torch.dtype):
        return NotImplemented
    # Not a view: in channels-last memory, `x.view(len(x), -1)` would have none.
    return x.like(x.tensor.reshape(x.leaves, *sizes))


def _dropout(
    x: Stacked, p: float = 0.5, training: bool = True, inplace: bool = False, *, dims: int = 0
) -> Stacked:
    """Drops single values, or whole channels if the mask has only the first `dims` dimensions."""
    if not (training and p and x.masks):
        return x
    shape = [size if not dims or dim < dims else 1 for dim, size in enumerate(x.shape)]
    dropped = x.masks.drop(x.tensor, p, shape)
    return x.like(x.tensor.copy_(dropped) if inplace else dropped)


def register() -> None:
    """Put the rules in force."""
    RULES.update({function: partial(_elementwise, function) for function in _ELEMENTWISE})
    RULES.update({function: partial(images.per_channel, function) for function in _PER_CHANNEL})
    RULES.update(
        {
            functional.linear: dense.linear,
            functional.embedding: dense.embedding,
            functional.relu: images.relu,
            torch.relu: images.relu,
            Tensor.relu: images.relu,
            functional.max_pool2d: images.max_pool2d,
            functional.conv2d: images.conv2d,
            functional.batch_norm: normalisation.batch_norm,
            functional.group_norm: normalisation.group_norm,
            functional.dropout: _dropout,
            functional.dropout2d: partial(_dropout, dims=2),
            functional.scaled_dot_product_attention: attention.scaled_dot_product,
            functional.multi_head_attention_forward: attention.multi_head,
            torch.flatten: _flatten,
            Tensor.flatten: _flatten,
            Tensor.view: _reshape,
            Tensor.reshape: _reshape,
            torch.is_floating_point: lambda x: x.tensor.is_floating_point(),
        }
    )
