"""Each leaf's matrix products, by the fastest kernel for their size."""

import torch
from torch import Tensor

from tgl_flower.training.hardware import stops_at_avx2
from tgl_flower.training.torch_private import has_onednn, onednn_linear

_LARGE = 1 << 22  # multiplications from which oneDNN's cost per call is worth paying
_CACHED_FLOATS = 1 << 17


def product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """`a @ b.mT + bias`, with the leaves first in each."""
    if not _is_large(a, b):
        return torch.bmm(a, b.mT) if bias is None else torch.baddbmm(bias.unsqueeze(1), a, b.mT)
    if len(a) > 1 and a.stride(0) == 0:  # the leaves share their input, as in an evaluation
        wide = onednn_linear(a[0], b.flatten(0, 1), None if bias is None else bias.flatten())
        return wide.view(-1, *b.shape[:2]).transpose(0, 1)
    if len(a) > 1:
        biases = [None] * len(a) if bias is None else bias
        return torch.stack([onednn_linear(*each) for each in zip(a, b, biases, strict=True)])
    if b.is_contiguous() and b.shape[1] > 8 * a.shape[1]:  # oneDNN repacks its second argument
        result = onednn_linear(b[0], a[0]).T.contiguous()
        return (result if bias is None else result.add_(bias))[None]
    return onednn_linear(a[0], b[0], None if bias is None else bias[0])[None]


def add_product(total: Tensor, a: Tensor, b: Tensor, scale: float) -> None:
    """`total += scale * a @ b.mT`, with no temporary that would leave the cache."""
    if _is_large(a, b) and not stops_at_avx2():
        rows = max(_CACHED_FLOATS // b.shape[1], -(-_LARGE // b[0].numel()), 128)
        for block, its_a in zip(total.split(rows, 1), a.split(rows, 1), strict=True):
            block.add_(product(its_a, b), alpha=scale)
    elif a.dtype == total.dtype:
        total.baddbmm_(a, b.mT, alpha=scale)
    else:
        total.add_(product(a, b), alpha=scale)


def _is_large(a: Tensor, b: Tensor) -> bool:
    return a.is_cpu and a.shape[1] * b.shape[1] * b.shape[2] >= _LARGE and has_onednn(a.dtype)
