"""Bad leaves, hostile leaves, and privacy."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord
from flwr.clientapp import ClientApp
from flwr.clientapp.mod import LocalDpMod, fixedclipping_mod
from flwr.serverapp import strategy as flower

from tests.matrices import flat_record
from tests.strategy.apps import SIZE, models_of, start_arrays, stepping_app, target
from tgl_flower.app import demo
from tgl_flower.app.grids import LocalGrid
from tgl_flower.errors import RunError, SettingError
from tgl_flower.relays.host import RelayHost
from tgl_flower.strategy import TGL, Gossip, relay_mod


def replacing(values, name="w"):
    return lambda content: content.update(arrays=ArrayRecord({name: Array(np.asarray(values))}))


def raising(content):
    raise OSError("the disk is on fire")


FAULTS = {
    "the disk is on fire": raising,
    "NaN or infinity": replacing([np.nan] * SIZE),
    "holds NaN": replacing([0] * (SIZE - 1) + [-np.inf]),
    "has shape": replacing(np.zeros((2, SIZE // 2))),
    "no numbers": replacing(["a"] * SIZE),
    "not the model's": replacing(np.zeros(SIZE), name="v"),
    "0 ArrayRecords": lambda content: content.pop("arrays"),
    "not a positive weight": lambda content: content["metrics"].update({"num-examples": -1}),
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_bad_leaf_is_left_out_named_and_counted(words, mods, caplog):
    app = stepping_app(mods, lambda leaf, content: leaf == 2 and FAULTS[words](content))
    strategy = TGL(num_relays=2, push_budget=4, weighted_by_key="num-examples")
    result = strategy.start(LocalGrid(app, 4), start_arrays(), 2)

    others = np.average([target(leaf) for leaf in (0, 1, 3)], axis=0, weights=[1, 2, 4])
    assert np.allclose(models_of(strategy), others * 3 / 4)
    metrics = result.train_metrics_clientapp[2]
    assert (metrics["tgl-leaves-trained"], metrics["tgl-leaves-left-out"]) == (3, 1)
    assert f"Round 2 leaves out leaf 2 (node {strategy.node_ids[2]})" in caplog.text
    assert words in caplog.text


@pytest.mark.parametrize("words", FAULTS)
def test_a_round_with_no_usable_model_stops_with_the_first_leafs_error(words, mods):
    app = stepping_app(mods, lambda leaf, content: FAULTS[words](content))
    with pytest.raises(RunError, match=f"(?s)No leaf gave a usable model.*leaf 0 .*{words}"):
        TGL(push_budget=3, weighted_by_key="num-examples").start(LocalGrid(app, 3), start_arrays())


def test_one_broken_leaf_cannot_stop_a_run_that_samples_few():
    app = stepping_app(edit=lambda leaf, content: leaf or raising(content))
    result = TGL(fraction_train=0.5, fraction_evaluate=0).start(
        LocalGrid(app, 4), start_arrays(), 40
    )
    assert len(result.train_metrics_clientapp) == 40


def test_a_tiny_weight_overflows_nothing(mods):
    def weigh(leaf, content):
        content["metrics"]["num-examples"] = 1.0 if leaf else 1e-40

    start, strategy = (
        ArrayRecord({"w": Array(np.zeros(SIZE, np.float32))}),
        TGL(weighted_by_key="num-examples"),
    )
    result = strategy.start(LocalGrid(stepping_app(mods, weigh), 2), start, 1)
    assert np.allclose(flat_record(result.arrays), target(1) / 2)


def test_a_value_too_large_for_the_models_dtype_counts_as_infinite(mods):
    app = stepping_app(mods, lambda leaf, content: leaf or replacing([1e6] * SIZE)(content))
    start = ArrayRecord({"w": Array(np.zeros(SIZE, np.float16))})
    result = TGL(push_budget=3).start(LocalGrid(app, 3), start, 1)
    assert np.allclose(flat_record(result.arrays), (target(1) + target(2)) / 4, atol=1e-2)


@pytest.mark.parametrize(
    "arrays",
    [
        ArrayRecord([np.frombuffer(b"", np.uint8)]),  # as Flower's XGBoost apps begin
        ArrayRecord([np.frombuffer(b'{"learner": {}}', np.uint8)]),
        ArrayRecord({"model": Array("bytes", (3,), "xgboost", b"abc")}),
        ArrayRecord([np.array([np.nan])]),
        ArrayRecord(),
    ],
)
def test_arrays_that_cannot_be_averaged_are_refused_at_the_start(arrays):
    with pytest.raises(SettingError, match="cannot be averaged"):
        TGL().start(LocalGrid(ClientApp(), 2), arrays)


def test_something_that_is_no_protocol_is_refused():
    class Forgetful:
        def plan(self, num_leaves, round_number, rng):
            return np.eye(num_leaves)

    with pytest.raises(SettingError, match="Pass an instance"):
        Gossip(Forgetful)
    with pytest.raises(SettingError, match=r"RoundPlan\.flat"):
        Gossip(Forgetful()).start(LocalGrid(ClientApp(), 2), start_arrays())


RULES = [
    flower.FedMedian(),
    flower.FedTrimmedAvg(beta=0.2),
    flower.Krum(num_malicious_nodes=1),
    flower.MultiKrum(num_malicious_nodes=1, num_nodes_to_select=4),
]


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: type(rule).__name__)
def test_one_relay_with_a_flower_rule_is_that_strategy(rule, mods):
    stock = rule.start(LocalGrid(stepping_app(), 8), start_arrays(), 2)
    strategy = TGL(num_relays=1, push_budget=8, relay_strategy=rule, weighted_by_key="num-examples")
    strategy.start(LocalGrid(stepping_app(mods), 8), start_arrays(), 2)
    assert np.allclose(models_of(strategy), flat_record(stock.arrays))


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: type(rule).__name__)
def test_a_rule_works_however_few_models_a_relay_hears(rule):
    strategy = TGL(num_relays=6, push_budget=2, gossip_budget=1, relay_strategy=rule)
    strategy.start(LocalGrid(stepping_app(), 4), start_arrays(), 2)
    targets, models = np.array([target(leaf) for leaf in range(4)]), models_of(strategy)
    assert (models <= targets.max(axis=0) * 3 / 4 + 1e-9).all()
    assert (models >= targets.min(axis=0) * 3 / 4 - 1e-9).all()


@pytest.mark.parametrize(
    "rule",
    [
        flower.FedAdam(),
        flower.FedAvgM(),
        flower.FedProx(proximal_mu=1),
        flower.QFedAvg(client_learning_rate=0.1),
        flower.FedXgbBagging(),
        flower.Bulyan(),
        flower.DifferentialPrivacyServerSideFixedClipping(flower.FedAvg(), 1, 1, 2),
    ],
    ids=lambda rule: type(rule).__name__,
)
def test_a_strategy_that_cannot_be_a_rule_is_refused_by_name(rule):
    with pytest.raises(SettingError, match=f"relay_strategy={type(rule).__name__} cannot run"):
        TGL(relay_strategy=rule)


def digits_accuracy(hostile, rule):
    """The mean over 50 leaves with IID shards. A hostile leaf sends -10 times its model."""

    def attack(message, context, call_next):
        reply = call_next(message, context)
        if context.node_config["partition-id"] < hostile:
            [weights] = reply.content["arrays"].to_numpy_ndarrays()
            reply.content["arrays"] = ArrayRecord([-10 * weights])
        return reply

    app = ClientApp()
    app.train(mods=[attack])(demo.train)
    app.evaluate()(demo.evaluate)
    result = TGL(relay_strategy=rule).start(LocalGrid(app, 50), demo.initial_arrays(), 20)
    return result.evaluate_metrics_clientapp[20]["accuracy"]


def test_median_relays_survive_a_tenth_of_hostile_leaves_and_mean_relays_do_not():
    clean = digits_accuracy(0, flower.FedMedian())
    assert clean > 0.9
    assert digits_accuracy(5, flower.FedMedian()) > clean - 0.03
    assert digits_accuracy(0, None) > 0.9
    assert digits_accuracy(5, None) < 0.6


@pytest.mark.parametrize(
    "wrap",
    [
        lambda tgl: flower.DifferentialPrivacyServerSideFixedClipping(tgl, 0.1, 1, 4),
        lambda tgl: flower.DifferentialPrivacyClientSideFixedClipping(tgl, 0.1, 1, 4),
        lambda tgl: flower.DifferentialPrivacyServerSideAdaptiveClipping(tgl, 0.1, 4),
    ],
)
@pytest.mark.parametrize("fraction_evaluate", [0, 1])
def test_central_privacy_stops_the_run_in_its_first_round(wrap, fraction_evaluate, mods):
    strategy = wrap(TGL(push_budget=4, fraction_evaluate=fraction_evaluate))
    client_side = "ClientSide" in type(strategy).__name__
    app = stepping_app(mods, train_mods=[fixedclipping_mod] if client_side else None)
    with pytest.raises(RunError, match="central differential privacy"):
        strategy.start(LocalGrid(app, 4), start_arrays(), 1)


@pytest.fixture
def pushed(monkeypatch):
    """Every model that reaches a relay."""
    models, receive = [], RelayHost.receive

    def listen(host, push):
        models.extend(part.total.copy() for _, part in push.sums)
        receive(host, push)

    monkeypatch.setattr(RelayHost, "receive", listen)
    return models


LOCAL_DP = LocalDpMod(clipping_norm=1e9, sensitivity=100, epsilon=1, delta=1e-5)


def test_relays_receive_only_noised_models(pushed, mods):
    app = stepping_app(mods, train_mods=[LOCAL_DP])
    TGL(num_relays=4, push_budget=1).start(LocalGrid(app, 4), start_arrays(5000), 1)
    noise = 100 * np.sqrt(2 * np.log(1.25 / 1e-5))
    assert [model.std() for model in pushed] == pytest.approx([noise] * 4, rel=0.1)


def in_a_thread(message, context, call_next):
    with ThreadPoolExecutor() as threads:
        return threads.submit(call_next, message, context).result()


def around(inner):
    outer = ClientApp(mods=[LOCAL_DP])
    outer.train()(inner)
    return outer


@pytest.mark.parametrize(
    "app",
    [
        stepping_app([LOCAL_DP, relay_mod]),
        stepping_app([LOCAL_DP], train_mods=[relay_mod]),
        stepping_app([relay_mod, LOCAL_DP], train_mods=[relay_mod]),
        stepping_app([LOCAL_DP, in_a_thread, relay_mod]),
        around(stepping_app([relay_mod])),
    ],
)
def test_relay_mod_inside_a_privacy_mod_is_refused_before_any_push(app, pushed):
    with pytest.raises(RunError, match="relay_mod must be the first mod"):
        TGL().start(LocalGrid(app, 4), start_arrays())
    assert pushed == []


def test_a_node_with_another_version_is_refused(monkeypatch):
    def other_version(message, context, call_next):
        with monkeypatch.context() as patch:
            patch.setattr("tgl_flower.strategy.ticket.__version__", "9.9")
            return relay_mod(message, context, call_next)

    with pytest.raises(RunError, match=r"This node has tgl-flower 9\.9"):
        TGL().start(LocalGrid(stepping_app([other_version]), 2), start_arrays())
