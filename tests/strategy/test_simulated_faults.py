"""Simulated faults and simulated time, against loops that pass every message by hand."""

import numpy as np
import pytest

from tests.strategy.apps import SIZE, expected_models, models_of, start_arrays, stepping_app, target
from tgl_flower.app.grids import LocalGrid
from tgl_flower.errors import SettingError
from tgl_flower.protocols import EpidemicLocal, Hierarchical, Tiered, draw_plan
from tgl_flower.protocols.traffic import Fate
from tgl_flower.strategy import LGA, Faults, Gossip

LEAVES, ROUNDS = 12, 6


def run(protocol, mods=(), rounds=ROUNDS, **keywords):
    strategy = Gossip(protocol, **keywords)
    return strategy, strategy.start(LocalGrid(stepping_app(mods), LEAVES), start_arrays(), rounds)


def column(result, name):
    return [metrics[name] for metrics in result.train_metrics_clientapp.values()]


def by_messages(protocol, faults):
    """Each node averages what reaches it. A relay that gossips, and a flat leaf, counts itself."""
    nodes = {}
    for number in range(1, ROUNDS + 1):
        went = faults.outcome(lambda _: protocol, LEAVES, number, 0)
        drawn = {s for flow in went.flows if flow.stage == "push" for s in flow.senders}
        trained = (drawn if went.plan.tiered else set(range(LEAVES))) - went.resting
        for leaf in trained:
            nodes[leaf] = (nodes.get(leaf, np.zeros(SIZE)) + target(leaf)) / 2
        for stage in ("push", "gossip", "pull"):
            heard = {}
            for flow in (flow for flow in went.flows if flow.stage == stage):
                for sender, receiver, fate in zip(*list(vars(flow).values())[1:], strict=True):
                    if fate == Fate.DELIVERED:
                        heard.setdefault(receiver, []).append(nodes.get(sender, np.zeros(SIZE)))
            for receiver, models in heard.items():
                is_new = receiver in went.resting
                own = [nodes.get(receiver, np.zeros(SIZE))] * (stage == "gossip" and not is_new)
                heard[receiver] = np.mean(models + own, axis=0)
            nodes |= heard
    return np.array([nodes.get(leaf, np.zeros(SIZE)) for leaf in range(LEAVES)]), went


@pytest.mark.parametrize("protocol", [Tiered(5, 2, 2, 1), Tiered(4, 3, 1, 2), EpidemicLocal(2)])
@pytest.mark.parametrize(
    "faults",
    [
        Faults(relay_drop=0.5),
        Faults(relay_drop=0.5, retry=False),
        Faults(relay_drop=1),
        Faults(leaf_drop=0.4),
        Faults(message_loss=0.5),
        Faults(join="9-11@3", leave="0-1@4"),
        Faults(0.3, 0.2, 0.2, join="11@2 4@5", leave="4@3"),
    ],
)
def test_a_run_with_faults_is_the_messages_that_arrive(protocol, faults, mods):
    strategy, result = run(protocol, mods, faults=faults)
    expected, last = by_messages(protocol, faults)
    assert np.allclose(models_of(strategy), expected)
    present = np.delete(expected, list(last.absent), axis=0)
    assert np.allclose(result.arrays["w"].numpy(), present.mean(axis=0))
    assert result.evaluate_metrics_clientapp[ROUNDS]["w-max"] == pytest.approx(present[:, 0].max())
    fates = np.concatenate([flow.fates for flow in last.flows])
    counts = [len(fates), sum(fates == Fate.DELIVERED), 8 * SIZE * sum(fates != Fate.UNSENT)]
    assert [
        column(result, f"tgl-{n}")[-1] for n in ("edges", "edges-delivered", "bytes-sent")
    ] == counts


def test_without_its_cloud_hierarchical_fl_goes_on_in_groups():
    protocol, faults = Hierarchical(3, cloud_every=1), Faults(relay_drop=0.25)
    down = {s: faults.outcome(lambda _: protocol, LEAVES, 1, s).down for s in range(20)}
    seed = next(seed for seed, relays in down.items() if relays == {3})
    strategy, _ = run(protocol, rounds=1, faults=faults, seed=seed)
    assert np.allclose(models_of(strategy), expected_models(Hierarchical(3, 2), LEAVES, 1))


def test_momentum_stays_stable_when_relays_miss_rounds():
    strategy, _ = run(Tiered(6, 12, 5, 1), rounds=80, relay_momentum=0.9, faults=Faults(0.7))
    assert np.allclose(models_of(strategy), np.mean([target(i) for i in range(12)], 0), atol=1e-3)


@pytest.mark.parametrize("protocol", [Tiered(4, 3, 1, 2), EpidemicLocal(2)])
def test_with_no_stragglers_asynchronous_rounds_are_synchronous_ones(protocol, mods):
    (plain, result), (ours, our_result) = (
        run(protocol, mods, asynchronous=flag, leaf_seconds=[3] * LEAVES) for flag in (False, True)
    )
    assert np.array_equal(models_of(plain), models_of(ours))
    assert column(result, "tgl-estimated-seconds") == column(our_result, "tgl-estimated-seconds")


def test_late_models_count_in_a_later_round_by_their_staleness(mods):
    protocol, seconds = Tiered(3, 5, 1, 1), [1] * 9 + [3, 5, 7]
    models, on_the_way, late = np.zeros((LEAVES, SIZE)), {}, []
    for number in range(1, ROUNDS + 1):
        plan = draw_plan(protocol, LEAVES, number, 0)
        push = plan.push.toarray()
        for leaf in set(plan.push.indices) - on_the_way.keys():
            trained = (models[leaf] + target(leaf)) / 2
            on_the_way[leaf] = [seconds[leaf], number, trained, push[:, leaf]]
        waited = min(2, max(due for due, began, *_ in on_the_way.values() if began == number))
        sums, weights = np.zeros((3, SIZE)), np.zeros(3)
        for leaf, (due, began, trained, shares) in list(on_the_way.items()):
            on_the_way[leaf][0] -= waited
            if due <= waited:
                weights += (weight := shares * (1 + number - began) ** -0.5)
                sums += np.outer(weight, trained)
                del on_the_way[leaf]
        mixing = plan.pull @ plan.gossip[0]
        models = (mixing @ sums) / (mixing @ weights)[:, None]
        late.append(len(on_the_way))

    strategy, result = run(protocol, mods, asynchronous=True, deadline=2, leaf_seconds=seconds)
    assert column(result, "tgl-leaves-late") == late
    assert np.allclose(models_of(strategy), models)
    assert max(column(result, "tgl-estimated-seconds")) < 2.5
    assert max(column(run(protocol, leaf_seconds=seconds)[1], "tgl-estimated-seconds")) > 7


@pytest.mark.parametrize(
    ("down", "delivered"), [([False, False], [22, 24]), ([False, True], [22, 0])]
)
def test_a_late_model_is_delivered_when_it_reaches_a_live_relay(down, delivered):
    protocol, faults = Tiered(1, LEAVES, 0, 1), Faults(relay_drop=0.5)

    def relay_is_down(seed):
        return [bool(faults.outcome(lambda _: protocol, LEAVES, n, seed).down) for n in (1, 2)]

    seed = next(seed for seed in range(100) if relay_is_down(seed) == down)
    pace = {"asynchronous": True, "deadline": 2, "leaf_seconds": [1] * 11 + [2.5]}
    _, result = run(protocol, rounds=2, faults=faults, seed=seed, **pace)
    assert column(result, "tgl-leaves-late") == [1, 0]
    assert column(result, "tgl-edges-delivered") == delivered


def test_in_a_flat_graph_a_late_leaf_gossips_once_it_is_done():
    pace = {"asynchronous": True, "deadline": 2, "leaf_seconds": [1] * 11 + [2.5]}
    _, result = run(EpidemicLocal(11), rounds=2, **pace)
    assert column(result, "tgl-edges-delivered") == [11 * 10, 12 * 11]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: run(EpidemicLocal(2), deadline=3), "Set asynchronous as well"),
        (lambda: run(EpidemicLocal(2), asynchronous=True, quorum=0), "quorum=0 is out of range"),
        (lambda: run(EpidemicLocal(2), leaf_seconds=[1, 2]), "has 2 times, and this run has 12"),
        (lambda: run(Tiered(2, 6, 1, 1), faults=Faults(leave="0-8@4")), "more than the 3 leaves"),
        (lambda: LGA(faults=Faults(relay_drop=0.1)), "for the averaging protocols"),
    ],
)
def test_what_cannot_be_simulated_is_refused(make, words):
    with pytest.raises(SettingError, match=words):
        make()
