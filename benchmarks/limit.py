"""The least time that a round's multiplications could take on this CPU."""

import time
from copy import deepcopy

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from tgl_flower.training.examples import PADDING
from tgl_flower.training.sgd import LocalSGD
from tgl_flower.training.torch_private import has_onednn, onednn_linear


def flops_of_a_leaf(model: nn.Module, sgd: LocalSGD) -> int:
    """In the products and convolutions of its steps. Texts count at their mean length."""
    inputs, labels = sgd.examples.take(torch.from_numpy(sgd.batches(0, 1)[0]))
    if not inputs.is_floating_point():
        inputs = inputs[
            :, : round((sgd.examples.inputs != PADDING).sum().item() / len(sgd.examples))
        ]
    with FlopCounterMode(display=False) as counter:
        nn.functional.cross_entropy(deepcopy(model).train()(inputs), labels).backward()
    return counter.get_total_flops() * sgd.training.local_steps


def best_flops_per_second(dtype: torch.dtype) -> float:
    """Of a large matrix product on all cores, by the fastest library."""
    a, rates = torch.randn(2048, 2048).to(dtype), []
    for product in [nn.functional.linear, *([onednn_linear] if has_onednn(dtype) else [])] * 5:
        began = time.perf_counter()
        product(a, a)
        rates.append(2 * len(a) ** 3 / (time.perf_counter() - began))
    return max(rates)
