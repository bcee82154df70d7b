"""Relay momentum, pull on demand, the wire, and stopping, against plain loops."""

import numpy as np
import pytest
import torch
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from tests.strategy.apps import (
    SIZE,
    expected_models,
    models_of,
    start_arrays,
    stepping_app,
    target,
)
from tgl_flower.app.grids import LocalGrid
from tgl_flower.errors import SettingError
from tgl_flower.protocols import EpidemicLocal, Tiered, draw_plan
from tgl_flower.relays.host import RelayHost
from tgl_flower.strategy import LGA, TGL, Faults, Gossip, relay_mod

BUDGETS = Tiered(4, 3, 1, 2)


def run(protocol=BUDGETS, mods=(), rounds=5, size=SIZE, leaves=12, evaluate_fn=None, **keywords):
    strategy = Gossip(protocol, **keywords)
    grid = LocalGrid(stepping_app(mods), leaves)
    return strategy, strategy.start(grid, start_arrays(size), rounds, evaluate_fn=evaluate_fn)


def sent(result):
    return [metrics["tgl-bytes-sent"] for metrics in result.train_metrics_clientapp.values()]


@pytest.mark.parametrize(
    "protocol", [BUDGETS, Tiered(3, 4, 2, 1), Tiered(1, 5, 0, 1), EpidemicLocal(2)]
)
def test_momentum_serves_z_plus_mu_times_its_last_step(protocol, mods):
    models, targets = np.zeros((12, SIZE)), np.array([target(leaf) for leaf in range(12)])
    last = 0
    for number in range(1, 6):
        plan = draw_plan(protocol, 12, number, 0)
        z = plan.gossip[0] @ plan.push @ ((models + targets) / 2)
        models, last = plan.pull @ (z + 0.6 * (z - last)), z
    strategy, result = run(protocol, mods, relay_momentum=0.6, buffers=[])
    assert np.allclose(models_of(strategy), models)
    assert sent(result) == sent(run(protocol)[1])


def shrinking_app(numbered, mods):
    """BatchNorm's variance falls so fast that momentum would take it below zero."""
    app = ClientApp(mods=mods)

    def network():
        torch.manual_seed(0)
        return torch.nn.Sequential(torch.nn.Linear(200, 3), torch.nn.BatchNorm1d(3, momentum=0.9))

    def record(model):
        state = model.state_dict()
        return ArrayRecord([v.numpy() for v in state.values()] if numbered else state)

    @app.train()
    def train(message, context):
        model, arrays = network(), message.content["arrays"].to_numpy_ndarrays()
        model.load_state_dict(dict(zip(model.state_dict(), map(torch.tensor, arrays), strict=True)))
        model(torch.randn(16, 200) / 100)
        with torch.no_grad():
            model[1].bias -= 1
        return Message(RecordDict({"arrays": record(model)}), reply_to=message)

    return app, record(network())


@pytest.mark.parametrize("numbered", [False, True])
def test_batchnorms_statistics_get_no_momentum_and_no_rounding(numbered, mods):
    def arrays(**savings):
        app, start = shrinking_app(numbered, mods)
        strategy = TGL(num_relays=2, push_budget=3, fraction_evaluate=0, **savings)
        return strategy.start(LocalGrid(app, 3), start, 1).arrays.to_numpy_ndarrays()

    plain, frugal = arrays(), arrays(relay_momentum=0.9, wire="int8")
    assert frugal[3] == pytest.approx(1.9 * plain[3], rel=0.01)
    assert not np.array_equal(frugal[0], plain[0])
    for ours, theirs in zip(frugal[4:], plain[4:], strict=True):
        assert np.array_equal(ours, theirs)


def test_a_variance_under_any_name_stays_positive(mods):
    app = ClientApp(mods=mods)

    @app.train()
    def train(message, context):
        spread = message.content["arrays"]["spread"].numpy()
        assert (spread > 0).all()
        arrays = ArrayRecord({"spread": Array(spread * [0.1, 0.9])})
        return Message(RecordDict({"arrays": arrays}), reply_to=message)

    def spread(**keywords):
        strategy = TGL(relay_momentum=0.5, fraction_evaluate=0, **keywords)
        start = ArrayRecord({"spread": Array(np.ones(2))})
        return strategy.start(LocalGrid(app, 2), start, 1).arrays["spread"].numpy()

    assert spread() == pytest.approx([0.1, 0.85])
    assert spread(buffers=["spread"]) == pytest.approx([0.1, 0.9])


def test_on_demand_changes_no_model_and_counts_the_pulls_that_are_needed(mods):
    eager, lazy = run(mods=mods), run(mods=mods, pull_on_demand=True)
    assert np.array_equal(models_of(eager[0]), models_of(lazy[0]))
    assert eager[1].evaluate_metrics_clientapp == lazy[1].evaluate_metrics_clientapp

    training = [len(set(draw_plan(BUDGETS, 12, n, 0).push.indices)) for n in range(1, 6)]
    pulling = np.array([0, *training[1:]]) + np.array([0, 0, 0, 0, 12])
    assert sent(lazy[1]) == list((12 + 4 + 2 * pulling) * 8 * SIZE)
    assert {m["tgl-edges"] for m in lazy[1].train_metrics_clientapp.values()} == {12 + 4 + 24}


def test_on_demand_a_leaf_that_was_offline_still_pulls_before_it_trains():
    protocol, faults = Tiered(1, 12, 0, 1), Faults(leaf_drop=0.5)
    _, result = run(protocol, rounds=10, faults=faults, pull_on_demand=True)
    online = [
        set(range(12)) - faults.outcome(lambda _: protocol, 12, n, 0).resting for n in range(1, 11)
    ]
    # Each time that a leaf is online it pushes once, and is given one model to pull.
    assert sum(sent(result)) == 2 * sum(map(len, online)) * 8 * SIZE


@pytest.mark.parametrize("protocol", [BUDGETS, EpidemicLocal(2)])
@pytest.mark.parametrize(("wire", "size"), [("bf16", 2048), ("int8", 1024 + 8 * 4)])
def test_a_wire_is_unbiased_and_the_same_by_either_way(protocol, wire, size):
    carried, result = run(protocol, size=1024, wire=wire)
    direct, _ = run(protocol, [relay_mod], size=1024, wire=wire)
    assert np.array_equal(models_of(carried), models_of(direct))
    errors = models_of(direct) - expected_models(protocol, 12, 5, size=1024)
    assert 1e-4 < errors.std() < 1e-2
    assert abs(errors.mean()) < errors.std() / 10
    assert sent(result) == [draw_plan(protocol, 12, 1, 0).edges * size] * 5


def test_with_relay_mod_only_compressed_models_enter_and_leave_the_relays(monkeypatch):
    sizes, receive, fetch = [], RelayHost.receive, RelayHost.fetch

    def receiving(host, push):
        sizes.extend(part.total.nbytes for _, part in push.sums)
        receive(host, push)

    def fetching(host, keys):
        found = fetch(host, keys)
        sizes.extend(model.nbytes for key, model in found.items() if key.version)
        return found

    monkeypatch.setattr(RelayHost, "receive", receiving)
    monkeypatch.setattr(RelayHost, "fetch", fetching)
    run(mods=[relay_mod], size=1024, wire="int8", relay_momentum=0.5)
    assert set(sizes) == {1024 + 8 * 4}


def climbing(number, arrays):
    return MetricRecord({"accuracy": number / 10})


def test_a_run_stops_at_its_target_and_tells_what_that_took():
    strategy, result = run(rounds=9, evaluate_fn=climbing, target_accuracy=0.3, pull_on_demand=True)
    _, three_rounds = run(rounds=3, pull_on_demand=True)
    assert result.arrays == three_rounds.arrays
    assert (strategy.reached.rounds, strategy.reached.bytes_sent) == (3, sum(sent(three_rounds)))
    assert run(rounds=2, evaluate_fn=climbing, target_accuracy=0.3)[0].reached is None


@pytest.mark.parametrize("on_demand", [False, True])
def test_a_run_goes_as_far_as_its_bytes_allow_and_no_further(on_demand):
    four = sum(sent(run(rounds=4, pull_on_demand=on_demand)[1]))
    for budget, rounds in [(four, 4), (four - 1, 3)]:
        spent = sent(run(rounds=9, max_bytes=budget, pull_on_demand=on_demand)[1])
        assert len(spent) == rounds
        assert sum(spent) <= budget


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"relay_momentum": 1}, "relay_momentum=1 is out of range"),
        ({"wire": "int4"}, "Choose from: fp32, bf16, int8"),
        ({"buffers": ["v"]}, "buffers names 'v'"),
        ({"target_accuracy": 79}, "from 0 to 1"),
        ({"target_accuracy": 0.5}, r"named 'accuracy', and there are only \['w'"),
        ({"max_bytes": 100}, "too little for round 1, which takes the run to 1,920 bytes"),
    ],
)
def test_bad_savings_are_refused(keywords, words):
    with pytest.raises(SettingError, match=words):
        run(**keywords)


@pytest.mark.parametrize("keyword", [{"wire": "int8"}, {"relay_momentum": 0.5}])
def test_lga_refuses_them_by_name(keyword):
    with pytest.raises(SettingError, match=f"{next(iter(keyword))}=.* does not apply to LGA"):
        LGA(**keyword)
