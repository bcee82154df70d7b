"""Linear layers and embeddings for stacked leaves: the layers that hold most parameters.

Under plain SGD their gradients are never built. A linear layer's step is added to its weights
straight from its inputs and errors, and an embedding's touches only the rows that were used.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from tgl_flower.training.stacking.products import product
from tgl_flower.training.stacking.stacked import Stacked
from tgl_flower.training.stacking.weight import Weight, through

_LARGE_WEIGHT = 1 << 14  # weights from which a step without a gradient saves more than it costs


def linear(x: Stacked, weight: Any, bias: Any = None) -> Any:
    """`functional.linear`."""
    # A frozen weight is the same for every leaf, so vmap makes it one product.
    if weight.ndim != 2 or not isinstance(weight, Stacked):
        return NotImplemented
    rows = _low(x.tensor.reshape(x.leaves, -1, x.shape[-1]))
    biases = None if bias is None else x.beside(bias)
    if isinstance(weight, Weight) and weight.numel() >= _LARGE_WEIGHT:
        outputs = _Linear.apply(rows, weight.stored, biases, weight)
    else:
        # This way round, the weight's gradient comes out in the weight's own memory order.
        start = rows.new_zeros(()) if biases is None else biases.unsqueeze(2)
        outputs = torch.baddbmm(start, x.beside(weight), rows.mT).mT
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
    if not isinstance(weight, Stacked):
        return NotImplemented
    if max_norm or scale_grad_by_freq:
        raise NotImplementedError("an embedding with max_norm or scale_grad_by_freq")
    padding = None if padding_idx is None else padding_idx % len(weight)
    if isinstance(weight, Weight) and weight.steps is not None:
        return tokens.like(_Embedding.apply(tokens.tensor, weight.tensor, padding, weight.steps))
    # vmap would keep the gradient from only the first leaf's padding row.
    table, rows = _as_one_table(weight.tensor, tokens.tensor)
    found = table.index_select(0, rows).view(*tokens.tensor.shape, -1)
    if padding is not None:
        found = torch.where((tokens.tensor == padding).unsqueeze(-1), found.detach(), found)
    return tokens.like(found)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, stored: Tensor, bias: Tensor | None, weight: Weight) -> Tensor:
        ctx.weight, matrix = weight, weight.stored_as(x.dtype)
        ctx.save_for_backward(x, matrix)
        outputs = product(x, matrix, None if bias is None else bias.to(x.dtype)).detach()
        if weight.owed is not None:
            outputs += through(x, weight.owed[1], weight.owed[0])
        return outputs

    @staticmethod
    def backward(ctx: Any, errors: Tensor) -> tuple[Tensor | None, ...]:
        (x, matrix), weight = ctx.saved_tensors, ctx.weight
        for_x = for_weight = None
        if ctx.needs_input_grad[0]:
            for_x = product(errors, matrix.mT)
            if weight.owed is not None:
                for_x += through(errors, *weight.owed)
        if weight.steps is not None:
            weight.steps.append(partial(weight.linear_step, errors, x))
        elif ctx.needs_input_grad[1]:
            for_weight = product(errors.mT, x.mT)
        return for_x, for_weight, errors.sum(dim=1) if ctx.needs_input_grad[2] else None, None


class _Embedding(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tokens: Tensor, weight: Tensor, padding: Any, steps: Any) -> Tensor:
        table, rows = _as_one_table(weight, tokens)
        ctx.kept = table, rows, tokens, padding, steps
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
    return weight.flatten(0, 1), (tokens.flatten(1) + first_rows).flatten()


def _low(x: Tensor) -> Tensor:
    kind = "cuda" if x.is_cuda else "cpu"
    return x.to(torch.get_autocast_dtype(kind)) if torch.is_autocast_enabled(kind) else x
