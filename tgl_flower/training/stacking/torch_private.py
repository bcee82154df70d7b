"""The one call past PyTorch's public API."""

import platform

import torch
from torch import Tensor

HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() in {"x86_64", "AMD64"}


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias` by oneDNN, without a gradient.

    `torch.mm` goes to MKL, which leaves half of an AMD core's vector width unused.
    """
    bias = None if bias is None else bias.contiguous()  # its stride would be ignored
    result: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return result
