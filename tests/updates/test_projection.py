"""The projection, against reference values, closed forms and a search over active sets."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.naive_agents import projected
from tgl_flower.updates.projection import project

# g, G, and z at the margins 0 and 0.5, from an independent solver of the primal problem.
REFERENCE = [
    ([1, 2, 0.5], [[1, 0, 0], [0, 1, 1]], [1, 2, 0.5], [1.5, 2.5, 1]),
    ([1, 2, -1], [[1, -2, 0], [1, 1, 0]], [1.6, 0.8, -1], [2.2, 1.1, -1]),
    (
        [2, -1, 1, 3],
        [[-1, 2, 0, 0], [0, -1, -1, 0.25], [1, 0, 0, 1]],
        [0.93069307, 0.46534653, 0.32673267, 3.16831683],
        [1.30693069, 0.65346535, 0.26732673, 3.68316832],
    ),
    ([3, -1, 2], [[-1, 1, 0], [-2, 2, 0], [1, -1, 0], [0, 0, 0], [0, 0, -1]], [1, 1, 0], [1, 1, 0]),
    ([1, 1], [[-1, 0], [0, -1], [-1, -1]], [0, 0], [0, 0]),
]

whole = st.integers(-4, 4).map(float)
vectors = st.lists(whole, min_size=4, max_size=4).map(np.array)
factors = st.sampled_from([0.0, 1.0, -1.0, 3.0, -0.1])
powers = st.integers(-150, 150).map(lambda power: 10.0**power)


@st.composite
def awkward_rows(draw):
    """Some rows, and multiples of them: zero, parallel and opposed."""
    rows = draw(st.lists(vectors, min_size=1, max_size=4))
    multiples = draw(st.lists(st.tuples(st.sampled_from(rows), factors), max_size=3))
    return draw(st.permutations(rows + [row * factor for row, factor in multiples]))


@pytest.mark.parametrize(
    ("array", "dtype"),
    [(np.array, np.float32), (np.array, np.float64), (torch.tensor, torch.float)],
)
@pytest.mark.parametrize(("own", "cross", "exact", "with_margin"), REFERENCE)
def test_reference_values(own, cross, exact, with_margin, array, dtype):
    own, cross = array(own, dtype=dtype), list(array(cross, dtype=dtype))
    assert project(own, cross).tolist() == pytest.approx(exact, abs=1e-6)
    assert project(own, cross, margin=0.5).tolist() == pytest.approx(with_margin, abs=1e-6)
    assert project(own, cross, margin=0.5).dtype == dtype


@settings(max_examples=150)
@given(vectors, awkward_rows(), st.sampled_from([0, 0.5]))
def test_it_is_the_nearest_direction_that_harms_no_neighbour(own, cross, margin):
    z, shifted = project(own, cross, margin), own + margin * np.sum(cross, axis=0)
    assert (np.array(cross) @ z >= -1e-8).all()
    assert z @ (z - shifted) == pytest.approx(0, abs=1e-8)
    assert z == pytest.approx(projected(shifted, cross), abs=1e-8)


@settings(max_examples=100)
@given(vectors, awkward_rows(), powers, st.lists(powers, min_size=7, max_size=7))
def test_only_the_own_gradients_scale_matters(own, cross, scale, scales):
    scaled = [row * factor for row, factor in zip(cross, scales, strict=False)]
    assert project(own * scale, scaled) / scale == pytest.approx(projected(own, cross), abs=1e-8)


@given(vectors, vectors.filter(np.any))
def test_closed_forms_for_zero_parallel_and_opposed_gradients(own, row):
    assert (project(own, []) == own).all()
    assert (project(own, [0 * row, 2 * own]) == own).all()
    assert not project(0 * own, [row, -row]).any()
    assert project(own, [-3 * own]) == pytest.approx(0, abs=1e-12)
    assert project(own, [row, -2 * row]) == pytest.approx(own - row * (own @ row) / (row @ row))


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_long_float32_gradients_that_are_nearly_opposed(scale):
    own, row, noise = np.random.default_rng(0).normal(size=(3, 50_001)).astype(np.float32)
    own, cross = own - 30 * noise, [scale * row, (1e-3 * noise - row) / scale]
    expected = projected(own.astype(float), np.array(cross, float))
    assert np.linalg.norm(project(own, cross) - expected) < 1e-5 * np.linalg.norm(expected)
