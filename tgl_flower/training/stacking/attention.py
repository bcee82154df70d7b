"""Attention for stacked leaves, with its dropout drawn from each leaf's own stream."""

from inspect import signature
from typing import Any

import torch
from torch.nn import functional

from tgl_flower.training.stacking.stacked import Stacked

_MULTI_HEAD = signature(functional.multi_head_attention_forward)
_UNUSUAL = "bias_k", "static_k", "static_v", "attn_mask"


def scaled_dot_product(
    query: Stacked,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """`functional.scaled_dot_product_attention`."""
    if enable_gqa or query.ndim != 4:
        return NotImplemented
    if is_causal:
        attn_mask = torch.ones(query.shape[2], key.shape[2], device=query.device).tril().bool()
    q, k, v = query.tensor, query.beside(key), query.beside(value)
    mask = None
    if attn_mask is not None:
        mask = query.beside(attn_mask)
        mask = mask.view(len(q), *[1] * (5 - mask.ndim), *mask.shape[1:])
    if not dropout_p or query.masks is None:
        folded = None if mask is None else mask.expand(*q.shape[:2], -1, -1, -1).flatten(0, 1)
        heard = functional.scaled_dot_product_attention(
            q.flatten(0, 1), k.flatten(0, 1), v.flatten(0, 1), folded, scale=scale
        )
        return query.like(heard.unflatten(0, q.shape[:2]))
    scores = (q * (q.shape[-1] ** -0.5 if scale is None else scale)) @ k.mT
    if mask is not None:
        # The lowest finite score, so that a query that may attend to nothing gives no NaN.
        lowest = torch.finfo(scores.dtype).min
        scores += ~mask * lowest if mask.dtype == torch.bool else mask.clamp(min=lowest)
    return query.like(query.masks.drop(scores.softmax(dim=-1), dropout_p, scores.shape[1:]) @ v)


def multi_head(*args: Any, **kwargs: Any) -> Any:
    """`functional.multi_head_attention_forward`, as a Transformer's encoder layer calls it."""
    bound = _MULTI_HEAD.bind(*args, **kwargs)
    bound.apply_defaults()
    given = bound.arguments
    x, padding = given["query"], given["key_padding_mask"]
    if (
        not (x is given["key"] is given["value"] and x.ndim == 3)
        or any(given[name] is not None for name in _UNUSUAL)
        or any(
            given[name] for name in ("add_zero_attn", "need_weights", "use_separate_proj_weight")
        )
    ):
        return NotImplemented
    by_row: Any = x.like(x.tensor.transpose(1, 2))
    packed: Any = functional.linear(by_row, given["in_proj_weight"], given["in_proj_bias"])
    heads = packed.tensor.unflatten(3, (3, given["num_heads"], -1)).transpose(2, 4).unbind(3)
    if padding is not None:
        padding = x.beside(padding)[:, :, None, None]
        padding = x.like(~padding if padding.dtype == torch.bool else padding)
    query, key, value = map(x.like, heads)
    rate = given["dropout_p"] if given["training"] else 0.0
    heard = scaled_dot_product(query, key, value, padding, rate).tensor.transpose(2, 3).flatten(3)
    mixed: Any = functional.linear(x.like(heard), given["out_proj_weight"], given["out_proj_bias"])
    return x.like(mixed.tensor.transpose(1, 2)), None
