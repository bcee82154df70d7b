import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tgl_flower.relays.wire import Wire

FORMATS = ["bf16", "int8"]


def rounded(wire, model, version=1, node=0):
    return wire.compress(model, version, node).expanded()


@pytest.mark.parametrize("name", FORMATS)
def test_a_float64_model_keeps_its_dtype_and_rounds_as_its_float32_form(name):
    wire, model = Wire(name, [(0, 300)], 0), np.random.default_rng(0).normal(size=300)
    assert rounded(wire, model).dtype == np.float64
    assert rounded(wire, model) == pytest.approx(rounded(wire, model.astype("f")), rel=1e-6)


def test_bf16_gives_one_of_the_two_neighbours_that_pytorch_knows():
    model = (
        np.random.default_rng(0).normal(size=70_001)
        * 10.0 ** np.arange(70_001 // 7001 + 1).repeat(7001)[:70_001]
    ).astype(np.float32)
    got = torch.from_numpy(rounded(Wire("bf16", [(0, len(model))], 0), model))
    nearest, exact = torch.from_numpy(model).bfloat16(), torch.from_numpy(model)
    other = torch.nextafter(nearest, torch.where(exact > nearest, torch.inf, -torch.inf).bfloat16())
    assert ((got == nearest) | (got == other)).all()
    assert 0.7 < (got == nearest).float().mean() < 0.8  # on average, the nearer has 3 chances in 4


@given(st.lists(st.integers(1, 400), min_size=1, max_size=4), st.integers(0, 99))
def test_int8_is_within_a_step_of_its_own_block_and_never_of_a_neighbouring_array(sizes, seed):
    rng, stops = np.random.default_rng(seed), np.cumsum(sizes).tolist()
    arrays = [rng.normal(size=size) * 100.0 ** rng.integers(-3, 3) for size in sizes]
    wire = Wire("int8", list(zip([0, *stops], stops, strict=False)), seed)
    got = np.split(rounded(wire, np.concatenate(arrays, dtype=np.float32)), stops[:-1])
    for array, its in zip(arrays, got, strict=True):
        for start in range(0, len(array), 128):
            block = slice(start, start + 128)
            assert abs(its[block] - array[block]).max() <= abs(array[block]).max() / 126.9


@pytest.mark.parametrize("name", FORMATS)
def test_an_update_far_below_one_step_is_not_rounded_away(name):
    wire, model = Wire(name, [(0, 100_000)], 0), np.full(100_000, 0.5, np.float32)
    model[::128] = 1.0  # each block's scale
    start = moving = rounded(wire, model)
    for version in range(2, 52):
        moving = rounded(wire, np.where(model == 1, model, moving + np.float32(1e-4)), version)
    assert (moving - start)[model != 1].mean() == pytest.approx(50e-4, rel=0.02)


@pytest.mark.parametrize("name", FORMATS)
def test_equal_values_far_apart_in_a_large_array_round_independently(name):
    apart = 1 << 16
    model = np.full(3 * apart, 0.5 + (2**-9 if name == "bf16" else 0), np.float32)  # half-way
    model[::128] = 1.0
    wire, places = Wire(name, [(0, len(model))], 0), 5 + apart * np.arange(3)
    ups = np.array([rounded(wire, model, version)[places] > model[5] for version in range(400)])
    assert ups.mean(axis=0) == pytest.approx(0.5, abs=0.1)
    assert np.corrcoef(ups.T) == pytest.approx(np.eye(3), abs=0.2)


@pytest.mark.parametrize("name", FORMATS)
def test_the_rounding_depends_on_the_seed_the_version_and_the_node_alone(name):
    model = np.random.default_rng(0).normal(size=300).astype(np.float32)
    keys = [(0, 1, 0), (0, 1, 0), (1, 1, 0), (0, 2, 0), (0, 1, 1)]
    results = [
        rounded(Wire(name, [(0, 300)], seed), model, *rest).tobytes() for seed, *rest in keys
    ]
    assert results[0] == results[1]
    assert len(set(results)) == 4


@pytest.mark.parametrize(("name", "size"), [("bf16", 400_000), ("int8", 200_000 + 4 * 1563)])
def test_the_counted_size_is_the_real_one_and_the_rest_is_exact(name, size):
    model, wire = np.random.default_rng(0).normal(size=200_010), Wire(name, [(7, 200_007)], 0)
    compressed = wire.compress(model, 1, 0)
    assert wire.num_bytes == size == compressed.nbytes - 10 * 8
    assert len(pickle.dumps(compressed)) < 1.01 * size
    assert (np.delete(compressed.expanded() - model, slice(7, 200_007)) == 0).all()


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("value", [0.0, np.inf, np.nan])
def test_zeros_stay_zeros_and_a_diverged_model_does_not_come_out_finite(name, value):
    got = rounded(Wire(name, [(0, 5)], 0), np.array([0, 0, value, 0, 0], np.float32))
    assert (got == 0).all() if value == 0 else not np.isfinite(got).all()
