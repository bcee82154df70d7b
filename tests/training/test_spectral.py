"""Convolutions through the Fourier transform, against PyTorch's direct ones in float64."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from tgl_flower.training.stacking import layers, spectral
from tgl_flower.training.stacking.stacked import Stacked

layers.register()

SIDES = st.tuples(st.integers(1, 16), st.integers(1, 7), st.integers(0, 8)).filter(
    lambda side: side[0] + 2 * side[2] >= side[1]
)


def drawn(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator, requires_grad=True) for shape in shapes]


def assert_same_with_gradients(ours, expected, inputs):
    errors = torch.arange(ours.numel()).cos().view(ours.shape)
    ours, expected = (
        [y, *torch.autograd.grad((y * errors).sum(), inputs)] for y in (ours, expected)
    )
    for found, truth in zip(ours, expected, strict=True):
        assert found.shape == truth.shape
        assert (found - truth).abs().max() < 1e-5 * (1 + truth.abs().max())


@given(SIDES, SIDES)
def test_it_is_the_direct_convolution_for_any_size_kernel_and_padding(down, across):
    sizes, widths, padding = zip(down, across, strict=True)
    images, kernels = inputs = drawn((2, 3, *sizes), (4, 3, *widths))
    expected = functional.conv2d(images.double(), kernels.double(), padding=padding)
    assert_same_with_gradients(spectral.convolved(images, kernels, padding), expected, inputs)


@pytest.mark.parametrize(
    ("width", "options", "transformed"),
    [
        (5, {}, True),
        (5, {"padding": (0, 1)}, True),
        (3, {}, False),
        (5, {"stride": (2, 2)}, False),
        (5, {"dilation": (1, 2)}, False),
        (5, {"padding": "same"}, False),
    ],
)
def test_a_leafs_layer_takes_it_only_where_it_applies(width, options, transformed, monkeypatch):
    calls, convolved = [], spectral.convolved
    monkeypatch.setattr(spectral, "stops_at_avx2", lambda: True)
    monkeypatch.setattr(spectral, "convolved", lambda *given: calls.append(1) or convolved(*given))
    inputs = drawn((8, 16, 14, 14), (32, 16, width, width), (32,))
    geometry = {"stride": (1, 1), "padding": (2, 2), "dilation": (1, 1)} | options

    def layer(*values):
        return functional.max_pool2d(functional.conv2d(*values, **geometry).relu(), 2)

    ours = layer(*(Stacked(each[None]) for each in inputs)).tensor[0]
    assert_same_with_gradients(ours, layer(*(each.double() for each in inputs)), inputs)
    assert bool(calls) == transformed
