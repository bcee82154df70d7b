import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.naive import dense
from tgl_flower.errors import SettingError
from tgl_flower.protocols import Budgets, Tiered, draw_plan


def balanced(*budgets, **more):
    return Tiered(*budgets, sampling="balanced", **more)


def links(stage):
    return stage.toarray() > 0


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
    mixings = np.array([dense(draw_plan(balanced(*budgets), 7, 2, seed)) for seed in range(600)])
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
