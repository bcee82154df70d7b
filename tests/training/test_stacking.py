"""Single rules, where a whole model cannot show that they are right."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from tgl_flower.training import torch_private
from tgl_flower.training.stacking import layers, products
from tgl_flower.training.stacking.dropout import Masks
from tgl_flower.training.stacking.stacked import Stacked

layers.register()


def stacked(tensor):
    return Stacked(tensor, Masks(lambda: [np.random.default_rng(n) for n in range(len(tensor))]))


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_drops_its_rate_independently_and_keeps_the_mean(rate):
    first, second = functional.dropout(stacked(torch.ones(2, 500, 401)), rate).tensor
    assert (first == 0).float().mean() == pytest.approx(rate, abs=0.005)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(rate**2, abs=0.005)
    assert first.max() == pytest.approx(1 / (1 - rate), rel=1e-3)


def test_dropout2d_drops_whole_channels():
    dropped = functional.dropout2d(stacked(torch.ones(2, 50, 40, 3, 3)), 0.5).tensor.flatten(3)
    assert (dropped == dropped[..., :1]).all()
    assert dropped.mean() == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"scale": 0.3}])
@pytest.mark.parametrize("mask", [None, torch.eye(5) * -2, torch.eye(5) == 0])
def test_attention_with_dropout_that_drops_nothing_is_pytorchs(options, mask):
    q, k, v = torch.randn(3, 2, 4, 3, 5, 8, generator=torch.Generator().manual_seed(0))
    options = options | ({} if "is_causal" in options else {"attn_mask": mask})
    ours = functional.scaled_dot_product_attention(
        *map(stacked, (q, k, v)), dropout_p=1e-9, **options
    )
    expected = functional.scaled_dot_product_attention(q, k, v, **options)
    assert torch.allclose(ours.tensor, expected, atol=1e-5)


@pytest.mark.skipif(not torch_private.has_onednn(torch.float32), reason="no oneDNN")
def test_onednn_multiplies_matrices_in_any_memory_order():
    x, weight = torch.randn(2, 40, 40, generator=torch.Generator().manual_seed(0))
    for a, b in [(x, weight), (x.T, weight), (x, weight.T), (x[:, ::2], weight[:30, 5:25])]:
        expected = a.double() @ b.double().T + b[:, 0]
        assert torch.allclose(
            torch_private.onednn_linear(a, b, b[:, 0]).double(), expected, atol=1e-4
        )


@pytest.mark.parametrize("avx2", [True, False])
def test_a_large_product_is_added_by_either_cpus_kernel(avx2, monkeypatch):
    monkeypatch.setattr(products, "stops_at_avx2", lambda: avx2)
    generator = torch.Generator().manual_seed(0)
    shapes = (2, 300, 1100), (2, 300, 32), (2, 1100, 32)
    total, a, b = (torch.randn(shape, generator=generator) for shape in shapes)
    expected = total.double() - 0.1 * a.double() @ b.double().mT
    products.add_product(total, a, b, -0.1)
    assert torch.allclose(total.double(), expected, atol=1e-5)
