"""The calls past PyTorch's public API."""

import platform
from functools import cache
from typing import Any

import torch
from torch import Tensor


@cache
def has_onednn(dtype: torch.dtype) -> bool:
    """Whether `onednn_linear` takes this dtype on this CPU."""
    if not torch.backends.mkldnn.is_available() or platform.machine() not in {"x86_64", "AMD64"}:
        return False
    low = dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return dtype == torch.float32 or bool(low)


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias` by oneDNN, without a gradient.

    `torch.mm` goes to MKL, which leaves half of an AMD core's vector width unused.
    """
    bias = None if bias is None else bias.contiguous()  # its stride would be ignored
    result: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return result


def gradient_hooks(tensor: Tensor) -> list[Any]:
    """What was given to a parameter's `register_hook`. A copy of the parameter has lost it."""
    return list((tensor._backward_hooks or {}).values())


def column_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's mean and biased variance, with no temporary, several times as fast as `var`."""
    return torch.batch_norm_update_stats(x, None, None, 0.0)


def column_sums(errors: Tensor, x: Tensor, mean: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's sums of `errors * (x - mean)` and of `errors`, in one pass."""
    ones, wanted = torch.ones_like(mean), [False, True, True]
    backward = torch.ops.aten.native_batch_norm_backward
    _, along, total = backward(errors, x, ones, None, None, mean, ones, True, 0.0, wanted)
    return along, total
