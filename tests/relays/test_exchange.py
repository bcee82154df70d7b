import itertools
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.matrices import consensus_distance, dense
from tgl_flower.protocols import EpidemicLocal, RoundPlan, Tiered, draw_plan, gossip_by_push
from tgl_flower.relays.exchange import Exchange, Observation
from tgl_flower.relays.host import LocalNetwork
from tgl_flower.relays.moments import Moments
from tgl_flower.relays.push import Outbox
from tgl_flower.relays.recipes import blend, keys_of

DEVICES = [
    None,
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


class TwoHops:
    def plan(self, num_leaves, round_number, rng):
        plan = Tiered(5, 4, 1, 2).plan(num_leaves, round_number, rng)
        return RoundPlan(plan.push, [*plan.gossip, gossip_by_push(5, 2, rng)], plan.pull)


def models_of(exchange):
    stored = exchange.network.fetch(keys_of(exchange.leaves))
    return np.array([blend(recipe, stored) for recipe in exchange.leaves])


def push(exchange, sender, errands, models, weights=None, alone=False):
    outbox = Outbox(alone, measured=len(models[0]))
    for errand in errands:
        weight = 1.0 if weights is None else float(weights[errand.leaf])
        outbox.add(errand, models[errand.leaf], weight)
    relays = {relay for errand in errands for relay, _ in errand.targets}
    exchange.network.deliver(exchange.version, sender, relays, outbox)


def run_round(exchange, plan, models, senders=3, silent=(), **options):
    exchange.observation = Observation(measured=len(models[0]))
    cohorts = [part.tolist() for part in np.array_split(np.arange(len(models)), senders)]
    for sender, errands in exchange.open(plan, cohorts).items():
        if sender not in silent:
            push(exchange, sender, errands, models, **options)
    heard = exchange.close()
    return heard, exchange.mix(plan)


@pytest.mark.parametrize("device", DEVICES)
@given(
    st.sampled_from([Tiered(4, 3, 2, 1), Tiered(6, 2, 0, 3), EpidemicLocal(2), TwoHops()]),
    st.integers(1, 3),
    st.integers(1, 12),
    st.integers(0, 99),
)
def test_rounds_equal_the_dense_product(device, protocol, hosts, senders, seed):
    rng = np.random.default_rng(seed)
    exchange = Exchange(LocalNetwork(hosts, device), np.zeros(7), 12)
    expected = np.zeros((12, 7))
    for number in range(1, 4):
        plan = draw_plan(protocol, 12, number, seed)
        step = rng.normal(size=(12, 7)) * (plan.push.sum(axis=0) > 0)[:, None]
        before = expected + step
        expected = dense(plan) @ before

        _, mixed = run_round(exchange, plan, models_of(exchange) + step, senders)

        assert np.allclose(models_of(exchange), expected, rtol=0, atol=1e-12)
        assert np.allclose(mixed.mean, expected.mean(axis=0), rtol=0, atol=1e-12)
        assert mixed.cd_before == pytest.approx(consensus_distance(before))
        assert mixed.cd_after == pytest.approx(consensus_distance(expected))


def test_large_models_mix_to_the_same_bits_in_pieces_and_fetched_one_by_one():
    models, weights = np.random.default_rng(0).random((4, 5_000_000), np.float32), [1, 3, 3, 7]
    plan = draw_plan(EpidemicLocal(2), 4, 1, seed=0)
    together, apart = (Exchange(LocalNetwork(hosts), models[0], 4) for hosts in (1, 2))
    for exchange in (together, apart):
        run_round(exchange, plan, models, weights=weights)
    shares = dense(plan) * weights
    expected = (shares / shares.sum(axis=1, keepdims=True)).astype(np.float32) @ models
    assert abs(models_of(together) - expected).max() < 1e-6
    assert np.array_equal(models_of(together), models_of(apart))


def test_complete_mixing_of_weighted_leaves_is_their_weighted_mean():
    models, weights = np.random.default_rng(0).normal(size=(6, 5)), [1, 9, 2, 40, 3, 7]
    plan = RoundPlan(np.kron(np.eye(3), [1, 1]), [np.ones((3, 3))], np.kron(np.eye(3), [[1], [1]]))
    exchange = Exchange(LocalNetwork(2), np.zeros(5), 6)
    _, mixed = run_round(exchange, plan, models, weights=weights)
    assert np.allclose(models_of(exchange), np.average(models, axis=0, weights=weights))
    assert mixed.cd_after == 0


def test_receivers_divide_by_what_arrived_and_a_leaf_that_hears_nothing_keeps_its_model():
    graph = [[1, 1, 1], [0, 1, 0], [0, 1, 1]]
    exchange = Exchange(LocalNetwork(2), np.array([-1.0]), 3)
    heard, _ = run_round(exchange, RoundPlan.flat(graph), np.array([[2.0], [99], [6]]), silent=[1])
    assert heard == {0, 2}
    assert models_of(exchange).ravel() == pytest.approx([4, -1, 6])


@pytest.mark.parametrize("device", DEVICES)
def test_a_rule_sees_every_leaf_alone_in_push_and_gossip(device):
    network = LocalNetwork(2, device, rule=lambda models, weights: np.median(models, axis=0))
    exchange = Exchange(network, np.zeros(1), 9)
    plan = RoundPlan(np.kron(np.eye(3), np.ones(3)), [np.ones((3, 3))], np.ones((9, 3)))
    models = np.array([1, 2, 900, 3, 4, 5, 700, 800, 6.0])[:, None]
    run_round(exchange, plan, models, senders=2, alone=True)
    assert models_of(exchange) == pytest.approx(4)  # the median of 2, 4 and 700


def test_arrival_order_repeats_and_closed_rounds_change_no_bit():
    models = np.random.default_rng(0).normal(size=(4, 200)).astype(np.float32)
    plan = draw_plan(Tiered(1, 4, 0, 1), 4, 1, 0)
    results = set()
    for order in itertools.permutations(range(4)):
        exchange = Exchange(LocalNetwork(), models[0], 4)
        errands = exchange.open(plan, [[0], [1], [2], [3]])
        exchange.version -= 1
        push(exchange, 0, errands[0], models * 100)
        exchange.version += 1
        for sender in [*order, order[0]]:
            push(exchange, sender, errands[sender], models)
        exchange.close()
        results.add(exchange.mix(plan).mean.tobytes())
    [result] = results
    assert np.allclose(np.frombuffer(result, np.float32), models.mean(axis=0), atol=1e-6)


def test_memory_follows_the_relays_not_the_leaves_or_the_rounds():
    model = np.ones(250_000, np.float32)
    exchange = Exchange(LocalNetwork(2), model, 500)
    tracemalloc.start()
    for number in range(1, 6):
        run_round(exchange, draw_plan(Tiered(4, 5, 1, 1), 500, number, 0), [model] * 500)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 5 * model.nbytes


@pytest.mark.parametrize("gap", [1, 1e-3, 1e-6, 2e-7])
def test_consensus_distance_is_accurate_when_models_are_nearly_equal(gap):
    rng = np.random.default_rng(0)
    models = (rng.uniform(1, 2, 70_000) + gap * rng.normal(size=(30, 70_000))).astype(np.float32)
    whole = Moments()
    for cohort in np.array_split(models, 7):
        part = Moments()
        for model in cohort:
            part.merge(Moments(1, model))
        whole.merge(part)
    assert whole.consensus_distance == pytest.approx(consensus_distance(models), rel=1e-5, abs=0)


@pytest.mark.parametrize("hosts", [1, 2])
def test_models_longer_than_a_block_mix_and_measure_as_dense_ones(hosts):
    models = np.random.default_rng(0).random((6, 150_001), np.float32)
    exchange, plan = (
        Exchange(LocalNetwork(hosts), models[0], 6),
        draw_plan(EpidemicLocal(1), 6, 1, 0),
    )
    exchange.observation = Observation(measured=70_000)
    for sender, errands in exchange.open(plan, [range(6)]).items():
        push(exchange, sender, errands, models)
    exchange.close()
    mixed, expected = exchange.mix(plan), dense(plan) @ models
    assert np.allclose(models_of(exchange), expected)
    assert np.allclose(mixed.mean, expected.mean(axis=0), atol=1e-6)
    assert mixed.cd_after == pytest.approx(consensus_distance(expected[:, :70_000]), rel=1e-5)
