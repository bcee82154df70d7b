import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.matrices import consensus_distance, dense
from tgl_flower.errors import SettingError
from tgl_flower.protocols import Budgets, EpidemicLocal, RoundPlan, Tiered, draw_plan


@pytest.mark.parametrize(
    ("leaves", "protocol", "edges"),
    [  # Table 2 of the TGL paper
        (100, Tiered(10, 1, 1, 1), 120),
        (100, Tiered(20, 10, 5, 1), 400),
        (100, Tiered(20, 15, 10, 2), 700),
        (175, Tiered(10, 15, 3, 1), 355),
        (200, Tiered(40, 25, 5, 10), 3200),
        (350, Tiered(50, 45, 25, 10), 7000),
        (100, EpidemicLocal(4), 400),
        (175, EpidemicLocal(12, "pull"), 2100),
    ],
)
def test_edge_counts_are_the_papers(leaves, protocol, edges):
    assert draw_plan(protocol, leaves, 1, seed=0).edges == edges


def senders_per_row(stage):
    return (stage.toarray() > 0).sum(axis=1)


@given(st.data(), st.integers(1, 150), st.integers(1, 80), st.integers(0, 99))
def test_tgl_keeps_to_its_budgets(data, leaves, relays, seed):
    push, pull = data.draw(st.integers(1, leaves)), data.draw(st.integers(1, relays))
    gossip = data.draw(st.integers(0, relays - 1))
    plan = draw_plan(Tiered(relays, push, gossip, pull), leaves, 1, seed)
    [hop] = plan.gossip

    assert plan.edges == relays * push + relays * gossip + leaves * pull
    assert set(senders_per_row(plan.push)) == {push}
    assert set(senders_per_row(hop.T)) == {gossip + 1}
    assert set(senders_per_row(plan.pull)) == {pull}
    assert np.allclose(hop.diagonal(), 1 / senders_per_row(hop))
    assert np.allclose(dense(plan).sum(axis=1), 1)


@given(st.data(), st.integers(2, 120), st.sampled_from(["push", "pull"]))
def test_el_local_fixes_the_out_degree_or_the_in_degree(data, leaves, direction):
    degree = data.draw(st.integers(1, leaves - 1))
    plan = draw_plan(EpidemicLocal(degree, direction), leaves, 1, seed=0)
    [graph] = plan.gossip

    assert plan.edges == leaves * degree
    assert set(senders_per_row(graph.T if direction == "push" else graph)) == {degree + 1}
    assert np.allclose(dense(plan), graph.toarray())
    assert np.allclose(graph.diagonal(), 1 / senders_per_row(graph))


def agrees(samples, expected, its_error=0.0):
    error = np.hypot(np.std(samples) / np.sqrt(len(samples)), its_error)
    return abs(np.mean(samples) - expected) < 4 * error


@pytest.mark.parametrize(
    ("leaves", "budgets", "betas", "whole_round"),
    [  # Equation 6 of the paper, and (mean, standard error) from an independent simulation.
        (100, (10, 1, 1, 1), (1.0, 0.58094274, 1.0), (0.5082, 0.0015)),
        (100, (5, 2, 2, 2), (0.49494949, 0.234375, 0.375), (0.03283, 0.00018)),
        (100, (20, 10, 5, 1), (0.090909091, 0.14692326, 1.0), (0.01247, 3.2e-5)),
        (100, (10, 30, 3, 2), (0.023569024, 0.21644171, 0.44444444), (0.00199, 7.6e-6)),
        (100, (20, 15, 10, 2), (0.057239057, 0.047368389, 0.47368421), (0.001199, 2.7e-6)),
        (175, (10, 15, 3, 1), (0.061302682, 0.21644171, 1.0), (0.01166, 4.2e-5)),
        (200, (20, 40, 4, 3), (0.020100503, 0.19515689, 0.29824561), (0.001099, 2.7e-6)),
        (350, (30, 36, 10, 4), (0.024992041, 0.065516932, 0.22413793), (0.0003536, 5.9e-7)),
    ],
)
def test_each_stage_contracts_by_its_beta(leaves, budgets, betas, whole_round):
    rng = np.random.default_rng(0)
    on_leaves, on_relays = rng.normal(size=(leaves, 16)), rng.normal(size=(budgets[0], 16))
    plans = [draw_plan(Tiered(*budgets), leaves, number, seed=0) for number in range(1, 801)]

    def contraction(stage, models):
        about_old_mean = ((stage @ models - models.mean(axis=0)) ** 2).sum(axis=1).mean()
        return about_old_mean / consensus_distance(models)

    assert agrees([contraction(plan.push, on_leaves) for plan in plans], betas[0])
    assert agrees([contraction(plan.gossip[0], on_relays) for plan in plans], betas[1])
    assert agrees([contraction(plan.pull, on_relays) for plan in plans], betas[2])
    after = [consensus_distance(p.pull @ (p.gossip[0] @ (p.push @ on_leaves))) for p in plans]
    assert agrees(np.array(after) / consensus_distance(on_leaves), *whole_round)


@pytest.mark.parametrize(("nodes", "degree"), [(20, 5), (100, 70)])
def test_pull_gossip_contracts_by_its_own_formula(nodes, degree):
    models = np.random.default_rng(0).normal(size=(nodes, 16))
    models -= models.mean(axis=0)
    graphs = (draw_plan(EpidemicLocal(degree, "pull"), nodes, r, 0).gossip[0] for r in range(400))
    ratios = [((graph @ models) ** 2).sum() / (models**2).sum() for graph in graphs]
    assert agrees(ratios, (1 - degree / (nodes - 1)) / (degree + 1))


def test_a_plan_depends_on_the_seed_and_the_round_alone():
    def mixing(round_number, seed):
        return dense(draw_plan(Tiered(4, 3, 1, 2), 12, round_number, seed))

    assert (mixing(3, 7) == mixing(3, 7)).all()
    assert (mixing(3, 7) != mixing(4, 7)).any()
    assert (mixing(3, 7) != mixing(3, 8)).any()


@given(st.integers(1, 10_000), st.none() | st.integers(1, 50), st.none() | st.integers(1, 50))
def test_chosen_budgets_can_draw_every_leaf(leaves, relays, push):
    push = None if relays or not push else min(push, leaves)
    chosen = Budgets(num_relays=relays, push_budget=push).chosen_for(leaves)
    assert chosen.num_relays * chosen.push_budget >= leaves
    assert chosen.num_relays == (relays or chosen.num_relays)
    assert chosen.push_budget == (push or chosen.push_budget) <= leaves


@pytest.mark.parametrize(("leaves", "wanted"), [(100, 10), (100, 50), (1000, 20), (10_000, 1000)])
def test_chosen_budgets_train_about_as_many_leaves_as_wanted(leaves, wanted):
    protocol = Budgets().chosen_for(leaves, wanted)
    trained = [len(set(draw_plan(protocol, leaves, r, 0).push.indices)) for r in range(20)]
    assert np.mean(trained) == pytest.approx(wanted, rel=0.25)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: Tiered(0, 1, 0, 1), "num_relays=0 is out of range"),
        (lambda: Tiered(2.5, 1, 0, 1), "num_relays=2.5"),
        (lambda: Tiered(True, 1, 0, 1), "num_relays=True"),
        (lambda: Tiered(3, 1, 3, 1), "gossip_budget=3 is more than the 2 other relays"),
        (lambda: Tiered(3, 1, 1, 4), "pull_budget=4 is more than the 3 relays"),
        (lambda: draw_plan(Tiered(3, 11, 1, 1), 10, 1, 0), "more than the 10 leaves"),
        (lambda: draw_plan(Tiered(99_999, 1, 9_999, 1), 10, 1, 0), "past the limit"),
        (lambda: draw_plan(EpidemicLocal(10), 10, 1, 0), "more than the 9 other leaves"),
        (lambda: EpidemicLocal(2, "both"), "Choose from: push, pull"),
        (lambda: RoundPlan.flat([[1, -1], [0, 1]]), "negative"),
        (lambda: RoundPlan(np.ones((2, 3)), [], np.ones((2, 3))), r"pull stage has shape \(2, 3\)"),
    ],
)
def test_an_impossible_protocol_is_refused(build, words):
    with pytest.raises(SettingError, match=words):
        build()
