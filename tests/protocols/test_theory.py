import json
from dataclasses import astuple

import numpy as np
import pytest

from tests.matrices import dense
from tests.protocols import reference
from tgl_flower.errors import SettingError
from tgl_flower.protocols import (
    Complete,
    EpidemicLocal,
    Exponential,
    Hierarchical,
    Ring,
    Tiered,
    draw_plan,
)
from tgl_flower.protocols.theory import (
    betas,
    describe,
    is_load_balanced,
    mean_spectral_gap,
    spectral_gap,
    step_size,
)


@pytest.mark.parametrize(("leaves", "budgets", "expected", "balanced"), reference.BETAS)
def test_betas_are_those_of_equation_6(leaves, budgets, expected, balanced):
    found = (
        *astuple(betas(Tiered(*budgets), leaves)),
        betas(Tiered(*budgets, "ell_pull"), leaves).rr,
    )
    assert found == pytest.approx(expected, rel=1e-7)
    assert is_load_balanced(Tiered(*budgets), leaves) is balanced


@pytest.mark.parametrize("leaves", [1, 2, 50])
def test_fedavg_leaves_no_distance_and_no_drift(leaves):
    assert describe(Tiered(1, leaves, 0, 1), leaves, 0) == {
        "spectral_gap": 1,
        **{"beta_lr": 0, "beta_rr": 1, "beta_rl": 0, "beta_tgl": 0, "beta_prime": 0},
        "load_balanced": True,
    }


def assert_mean_gap(protocol, leaves, draws, expected, its_draws=1000):
    mean, error = expected
    error = max(error, 5e-5)  # the values are rounded to four decimals
    combined = error * np.sqrt(1 + its_draws / draws)
    assert mean_spectral_gap(protocol, leaves, draws) == pytest.approx(mean, abs=4 * combined)


@pytest.mark.parametrize(("leaves", "budgets", "push", "pull"), reference.TGL_GAPS)
def test_spectral_gaps_of_tgl(leaves, budgets, push, pull):
    assert_mean_gap(Tiered(*budgets), leaves, 30, push)
    assert_mean_gap(Tiered(*budgets, "ell_pull"), leaves, 30, pull)


@pytest.mark.parametrize(("leaves", "degree", "direction", "draws", "gap"), reference.ELL_GAPS)
def test_spectral_gaps_of_el_local(leaves, degree, direction, draws, gap):
    assert_mean_gap(EpidemicLocal(degree, direction), leaves, 2400 // leaves, gap, draws)


def test_spectral_gaps_of_the_exponential_graph():
    for leaves, _, _, gap, _ in reference.EXPONENTIAL:
        assert mean_spectral_gap(Exponential(), leaves) == pytest.approx(gap, abs=1e-6)


def test_spectral_gaps_known_in_closed_form():
    assert mean_spectral_gap(Ring(), 30) == pytest.approx(2 / 3 * (1 - np.cos(2 * np.pi / 30)))
    assert mean_spectral_gap(Complete(), 30) == pytest.approx(1)
    assert mean_spectral_gap(Hierarchical(3, cloud_every=5), 30) == pytest.approx(1 / 5)


@pytest.mark.parametrize("protocol", [Tiered(6, 3, 2, 2, gossip_hops=2), Tiered(25, 2, 1, 2)])
def test_the_small_product_has_the_gap_of_the_whole_matrix(protocol):
    plan = draw_plan(protocol, 20, 1, 0)
    assert spectral_gap(plan) == pytest.approx(1 - np.sort(abs(np.linalg.eigvals(dense(plan))))[-2])


@pytest.mark.parametrize(
    ("leaves", "budgets", "noise", "heterogeneity", "rounds", "expected"),
    [  # by hand, with L = 2, D = 5, and the betas of equation 6
        (100, (20, 10, 5, 1), 1, 3, 10**6, (500 / (4e6 * (1 + 6630 * 0.26734271))) ** (1 / 2)),
        (1000, (1000, 1, 0, 2), 30, 10, 2, (5 / (2e6 * 499 / 999)) ** (1 / 3)),
        (100, (1, 100, 0, 1), 10, 7, 10**4, (500 / 4e6) ** (1 / 2)),
        (100, (20, 10, 5, 1), 0, 0, 100, 1 / 40),
    ],
)
def test_step_size_is_the_least_of_its_three_terms(
    leaves, budgets, noise, heterogeneity, rounds, expected
):
    problem = {"smoothness": 2, "initial_gap": 5, "noise": noise, "heterogeneity": heterogeneity}
    assert step_size(Tiered(*budgets), leaves, rounds=rounds, **problem) == pytest.approx(expected)


def test_a_description_is_json_and_holds_only_what_is_known():
    facts = describe(Tiered(20, 10, 5, 1), 100, seed=3)
    assert facts == json.loads(json.dumps(facts)) == describe(Tiered(20, 10, 5, 1), 100, seed=3)
    assert facts["spectral_gap"] == pytest.approx(0.8814, abs=0.04)
    assert list(describe(Tiered(20, 10, 5, 1, gossip_hops=2), 100, 0)) == ["spectral_gap"]
    assert describe(Ring(), 1_000_000, 0) == {"spectral_gap": None}
    assert describe(Tiered(2000, 1000, 11, 1), 1_000_000, 0)["spectral_gap"] is None


def test_a_description_does_not_mistake_the_settings_of_a_users_class():
    class Mine:
        cycle = num_relays = 3
        plan = Ring().plan

    assert describe(Mine(), 3, 0) == {"spectral_gap": pytest.approx(1)}
    assert describe(Mine(), 3000, 0) == {"spectral_gap": None}


def test_what_the_theory_does_not_cover_is_refused():
    problem = {"noise": 1, "heterogeneity": 1, "initial_gap": 1, "rounds": 1}
    with pytest.raises(SettingError, match="smoothness=0"):
        step_size(Tiered(2, 2, 1, 1), 4, smoothness=0, **problem)
    with pytest.raises(SettingError, match="one hop of random gossip"):
        betas(Tiered(4, 2, 0, 1, "ring"), 8)
    with pytest.raises(SettingError, match="past the limit of 2,000"):
        mean_spectral_gap(Ring(), 2001)
