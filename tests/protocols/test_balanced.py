import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.app.test_rounds import rounds
from tests.matrices import consensus_distance, dense, flat_record
from tgl_flower.app.protocol_settings import ProtocolSettings, TGLSettings
from tgl_flower.app.settings import Settings
from tgl_flower.errors import SettingError
from tgl_flower.protocols import Budgets, Tiered, best_configurations, draw_plan
from tgl_flower.protocols.theory import betas


def balanced(*budgets, **more):
    return Tiered(*budgets, sampling="balanced", **more)


def links(stage):
    return stage.toarray() > 0


@settings(max_examples=50)
@given(st.data(), st.integers(1, 60), st.integers(1, 25), st.integers(1, 50))
def test_loads_differ_by_at_most_one(data, leaves, relays, number):
    push, pull = data.draw(st.integers(1, leaves)), data.draw(st.integers(1, relays))
    gossip = data.draw(st.integers(0, relays - 1))
    plan, following = (
        draw_plan(balanced(relays, push, gossip, pull), leaves, number + ahead, 5)
        for ahead in (0, 1)
    )
    [hop] = map(links, plan.gossip)

    assert plan.edges == relays * push + relays * gossip + leaves * pull
    assert set(links(plan.push).sum(axis=1)) == {push}
    assert set(hop.sum(axis=0)) == set(hop.sum(axis=1)) == {gossip + 1}
    assert hop.diagonal().all()
    assert set(links(plan.pull).sum(axis=1)) == {pull}
    assert np.ptp(links(plan.push).sum(axis=0)) <= 1
    assert np.ptp(links(plan.pull).sum(axis=0)) <= 1
    assert np.ptp(links(plan.pull)[links(following.push).any(axis=0)].sum(axis=0)) <= 1


@pytest.mark.parametrize(("leaves", "relays", "push"), [(23, 3, 2), (10, 3, 3), (7, 4, 5)])
def test_no_leaf_is_ever_two_turns_ahead_of_another(leaves, relays, push):
    turns = np.zeros(leaves)
    for number in range(1, 2 * leaves + 1):
        turns += links(draw_plan(balanced(relays, push, 1, 1), leaves, number, 3).push).sum(axis=0)
        assert np.ptp(turns) <= 1
    assert set(turns) == {2 * relays * push}


@pytest.mark.parametrize("budgets", [(3, 1, 1, 1), (4, 3, 0, 2)])
def test_a_round_is_unbiased_when_the_sizes_do_not_divide(budgets):
    mixings = np.array([dense(draw_plan(balanced(*budgets), 7, 2, seed)) for seed in range(300)])
    error = mixings.std(axis=0) / np.sqrt(len(mixings))
    assert (abs(mixings.mean(axis=0) - 1 / 7) < 4 * error).all()


def test_every_hop_has_a_fresh_ring_unless_a_graph_is_named():
    first, second = draw_plan(balanced(9, 2, 2, 1, gossip_hops=2), 18, 1, 0).gossip
    assert np.allclose(first.sum(axis=0), 1)
    assert (first != second).nnz
    whole = draw_plan(balanced(9, 2, 2, 1, "base_graph", 2), 18, 1, 0)
    assert np.allclose(dense(whole), 1 / 18)


@pytest.mark.parametrize("kind", [Tiered, Budgets])
def test_an_unknown_sampling_is_refused(kind):
    with pytest.raises(SettingError, match=r"sampling=even is unknown.*random, balanced"):
        kind(2, 2, 1, 1, sampling="even")


@pytest.mark.parametrize(
    ("leaves", "protocol"),
    [
        (30, balanced(4, 2, 1, 1)),  # a few leaves train
        (17, balanced(6, 4, 2, 2)),  # some train for two relays
        (9, balanced(6, 3, 1, 1)),  # only the pull is uneven
        (12, balanced(6, 2, 2, 1, "ell_pull")),
        (20, balanced(7, 2, 2, 1, "ell")),
    ],
)
def test_betas_bound_the_contraction_and_give_the_drift(leaves, protocol):
    # With these models, a squared distance is its own expectation over all models.
    models, beta = np.eye(leaves) - 1 / leaves, betas(protocol, leaves)
    plans = [draw_plan(protocol, leaves, 2, seed) for seed in range(400)]
    after = np.array([dense(plan) @ models for plan in plans]) / np.sqrt(1 - 1 / leaves)
    left = np.mean([consensus_distance(each) for each in after])
    moved = (after.mean(axis=1) ** 2).sum(axis=1)

    assert 0.7 * beta.tgl < left < 1.02 * beta.tgl
    excess, error = moved.mean() - 2 * beta.prime / leaves, moved.std() / np.sqrt(len(moved))
    assert (excess if protocol.gossip_graph else abs(excess)) < 4 * error + 1e-12  # exact on a ring


def test_ten_relays_of_ten_leaves_train_exactly_like_fedavg():
    protocols = TGLSettings(**vars(balanced(10, 10, 9, 1))), ProtocolSettings()
    ours, flowers = (rounds(Settings(protocol=p, num_rounds=5))[-1] for p in protocols)
    assert np.allclose(flat_record(ours.mean_model), flat_record(flowers.mean_model), atol=1e-6)
    assert (ours.evaluation.leaves["accuracy"] == flowers.evaluation.leaves["accuracy"]).all()
    assert ours.cost.edges == 290
    assert ours.mixing.cd_after < 1e-9 * ours.mixing.cd_before


@pytest.mark.parametrize("sampling", [None, "random"])
def test_the_planners_contraction_bounds_what_training_measures(sampling):
    [chosen] = best_configurations(40, max_relay_load=18, max_edges=90, sampling=sampling, top=1)
    protocol = TGLSettings(**vars(chosen.protocol))
    done = rounds(Settings(protocol=protocol, num_leaves=40, num_rounds=60, train_all=True))
    shares = [each.mixing.cd_after / each.mixing.cd_before / chosen.contraction for each in done]
    assert 0.6 < np.mean(shares) < 1 + 2 * np.std(shares) / np.sqrt(len(shares))
