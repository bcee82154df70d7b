"""Linear layers and embeddings for stacked leaves: the layers that hold most parameters.

Under plain SGD their gradients are never built. A linear layer's step is added to its weights
straight from its inputs and errors, and an embedding's touches only the rows that were used.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from tgl_flower.training.stacking.stacked import Stacked
from tgl_flower.training.torch_private import has_onednn, onednn_linear

_LARGE_PRODUCT = 1 << 22  # multiplications from which oneDNN's cost per call is worth paying
_LARGE_WEIGHT = 1 << 14  # weights from which a step without a gradient saves more than it costs
_CACHED_FLOATS = 1 << 19


def linear(x: Stacked, weight: Any, bias: Any = None) -> Any:
    """`functional.linear`."""
    if weight.ndim != 2:
        return NotImplemented
    rows = _low(x.tensor.reshape(x.leaves, -1, x.shape[-1]))
    weights, biases = x.beside(weight), None if bias is None else x.beside(bias)
    if weight.numel() < _LARGE_WEIGHT:
        # This way round, the weight's gradient comes out in the weight's own memory order.
        start = rows.new_zeros(()) if biases is None else biases.unsqueeze(2)
        outputs = torch.baddbmm(start, weights, rows.mT).mT
    else:
        outputs = _Linear.apply(rows, weights, biases, getattr(weight, "steps", None))
    return x.like(outputs.view(*x.tensor.shape[:-1], -1))


def embedding(
    tokens: Stacked,
    weight: Any,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Any:
    """`functional.embedding`."""
    if getattr(weight, "steps", None) is None or max_norm is not None or scale_grad_by_freq:
        return NotImplemented
    return tokens.like(_Embedding.apply(tokens.tensor, weight.tensor, padding_idx, weight.steps))


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, steps: Any) -> Tensor:
        ctx.steps, ctx.weight, weight = steps, weight, weight.to(x.dtype)
        ctx.save_for_backward(x, weight)
        return _product(x, weight, None if bias is None else bias.to(x.dtype)).detach()

    @staticmethod
    def backward(ctx: Any, errors: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        for_x, for_weight, for_bias, _ = ctx.needs_input_grad
        if ctx.steps is not None:
            ctx.steps.append(partial(_add_product, ctx.weight, errors, x))
        return (
            _product(errors, weight.mT) if for_x else None,
            _product(errors.mT, x.mT) if for_weight and ctx.steps is None else None,
            errors.sum(dim=1) if for_bias else None,
            None,
        )


class _Embedding(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tokens: Tensor, weight: Tensor, padding: Any, steps: Any) -> Tensor:
        table, rows = _as_one_table(weight, tokens)
        ctx.kept = (
            table,
            rows,
            tokens,
            None if padding is None else padding % weight.shape[1],
            steps,
        )
        return table.index_select(0, rows).view(*tokens.shape, -1).detach()

    @staticmethod
    def backward(ctx: Any, errors: Tensor) -> tuple[None, ...]:
        table, rows, tokens, padding, steps = ctx.kept
        if padding is not None:
            errors = errors * (tokens != padding).unsqueeze(-1)
        steps.append(lambda lr: table.index_add_(0, rows, errors.flatten(0, -2), alpha=-lr))
        return None, None, None, None


def _as_one_table(weight: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """Every leaf's embeddings as the rows of one table, and the tokens' rows in it."""
    first_rows = torch.arange(len(weight), device=weight.device)[:, None] * weight.shape[1]
    return weight.view(-1, weight.shape[2]), (tokens.flatten(1) + first_rows).flatten()


def _low(x: Tensor) -> Tensor:
    kind = x.device.type
    return x.to(torch.get_autocast_dtype(kind)) if torch.is_autocast_enabled(kind) else x


def _is_large(a: Tensor, b: Tensor) -> bool:
    return (
        a.is_cpu and has_onednn(a.dtype) and a.shape[1] * b.shape[1] * b.shape[2] >= _LARGE_PRODUCT
    )


def _product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """Each leaf's `a @ b.T + bias`."""
    if not _is_large(a, b):
        return torch.bmm(a, b.mT) if bias is None else torch.baddbmm(bias.unsqueeze(1), a, b.mT)
    if len(a) > 1 and a.stride(0) == 0:  # the leaves share their input, as in an evaluation
        wide = onednn_linear(a[0], b.flatten(0, 1), None if bias is None else bias.flatten())
        return wide.view(-1, *b.shape[:2]).transpose(0, 1)
    if len(a) > 1:
        biases = [None] * len(a) if bias is None else bias
        return torch.stack([onednn_linear(*each) for each in zip(a, b, biases, strict=True)])
    if b.is_contiguous() and b.shape[1] > 8 * a.shape[1]:  # oneDNN repacks its second argument
        product = onednn_linear(b[0], a[0]).T.contiguous()
        return (product if bias is None else product.add_(bias))[None]
    return onednn_linear(a[0], b[0], None if bias is None else bias[0])[None]


def _add_product(weight: Tensor, errors: Tensor, x: Tensor, lr: float) -> None:
    """weight -= lr * errors.T @ x."""
    if _is_large(errors.mT, x.mT):
        step = max(1, _CACHED_FLOATS // weight.shape[2])
        for block, its_errors in zip(weight.split(step, 1), errors.split(step, 2), strict=True):
            block.sub_(_product(its_errors.mT, x.mT), alpha=lr)
    elif x.dtype == weight.dtype:
        weight.baddbmm_(errors.mT, x, alpha=-lr)
    else:
        weight.sub_(errors.mT @ x, alpha=lr)
