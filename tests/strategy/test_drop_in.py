"""TGL in FedAvg's place, with ClientApps that were written for FedAvg."""

import inspect
import subprocess
import sys

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg

from tests.matrices import flat_record
from tests.strategy.apps import expected_models, models_of, start_arrays, stepping_app, target
from tgl_flower.app.grids import LocalGrid
from tgl_flower.errors import RunError, SettingError
from tgl_flower.protocols import EpidemicLocal, RoundPlan, Tiered
from tgl_flower.strategy import TGL, Gossip, relay_mod


def carries_a_model(content):
    return any(type(record) is ArrayRecord for record in content.values())


class Ring:
    def plan(self, num_leaves, round_number, rng):
        itself = np.eye(num_leaves)
        return RoundPlan.flat(itself + np.roll(itself, round_number, axis=1))


@pytest.mark.parametrize("protocol", [Tiered(4, 3, 1, 2), EpidemicLocal(2), Ring()])
def test_leaves_and_result_equal_the_dense_loop(protocol, mods):
    strategy, seen = Gossip(protocol, seed=3), {}
    grid = LocalGrid(stepping_app(mods), 9)
    result = strategy.start(grid, start_arrays(), 4, evaluate_fn=seen.__setitem__)

    expected = expected_models(protocol, 9, 4, seed=3)
    assert np.allclose(models_of(strategy), expected)
    assert np.allclose(flat_record(result.arrays), expected.mean(axis=0))
    assert seen[4] == result.arrays
    scores, firsts = result.evaluate_metrics_clientapp[4], expected[:, 0]
    assert scores["w"] == pytest.approx(np.average(firsts, weights=range(1, 10)))
    spread = [scores[f"w-{name}"] for name in ("min", "q25", "median", "q75", "max")]
    assert spread == pytest.approx(np.percentile(firsts, [0, 25, 50, 75, 100]))


@pytest.mark.parametrize("key", [None, "num-examples"])
def test_relay_mod_changes_no_bit_and_takes_the_models_out_of_the_messages(key):
    def run(app):
        carried, grid = [], LocalGrid(app, 12)
        exchange = grid.send_and_receive

        def watched(messages, timeout):
            messages = list(messages)
            replies = exchange(messages)
            carried.append(any(map(carries_a_model, (m.content for m in [*messages, *replies]))))
            return replies

        grid.send_and_receive = watched
        strategy = TGL(pull_budget=2, weighted_by_key=key)
        result = strategy.start(grid, start_arrays(), 3)
        return (models_of(strategy).tobytes(), vars(result)), carried

    plain, carried = run(stepping_app())
    assert carried == [True] * 6
    assert run(stepping_app([relay_mod])) == (plain, [True] + [False] * 5)
    only_on_train = stepping_app(train_mods=[relay_mod])
    assert run(only_on_train) == (plain, [True, True, False, True, False, True])


def test_relay_mod_is_inert_under_fedavg():
    apps = stepping_app(), stepping_app([relay_mod])
    results = [FedAvg().start(LocalGrid(app, 2), start_arrays(), 2).arrays for app in apps]
    assert results[0] == results[1]
    assert np.allclose(flat_record(results[0]), (target(0) + 2 * target(1)) / 4)


class DisjointGroups:
    def plan(self, num_leaves, round_number, rng):
        groups = np.kron(np.eye(3), np.ones(num_leaves // 3))
        return RoundPlan(groups, [np.ones((3, 3))], groups.T)


@pytest.mark.parametrize("protocol", [Tiered(1, 9, 0, 1), Tiered(3, 9, 1, 2), DisjointGroups()])
def test_complete_mixing_with_weights_is_fedavg_on_unequal_shards(protocol, mods):
    fedavg = FedAvg().start(LocalGrid(stepping_app(), 9), start_arrays(), 3)
    strategy = Gossip(protocol, weighted_by_key="num-examples")
    result = strategy.start(LocalGrid(stepping_app(mods), 9), start_arrays(), 3)
    assert np.allclose(models_of(strategy), flat_record(fedavg.arrays))
    for name in ("train_metrics_clientapp", "evaluate_metrics_clientapp"):
        for key, value in getattr(fedavg, name)[3].items():
            assert getattr(result, name)[3][key] == pytest.approx(value)


@pytest.mark.parametrize("extra", [{}, {"f64": np.array([1 + 1e-12]), "id": np.array([2**40 + 1])}])
def test_names_order_shapes_and_dtypes_come_back(extra, mods):
    start = {
        "z.half": np.full((2, 3), 0.5, np.float16),
        "a.scalar": np.array(2.0, np.float32),
        "counter": np.array(7),
        "mask": np.array([True, False]),
        "empty": np.zeros((0, 4), np.float32),
        "fortran": np.asfortranarray(np.arange(6, dtype=np.float32).reshape(2, 3)),
        **extra,
    }
    form = [(name, values.shape, values.dtype) for name, values in start.items()]
    app = ClientApp(mods=mods)

    @app.train()
    def train(message, context):
        arrays = {name: array.numpy() for name, array in message.content["arrays"].items()}
        assert [(name, values.shape, values.dtype) for name, values in arrays.items()] == form
        arrays["counter"] += 3
        backwards = ArrayRecord({name: Array(arrays[name]) for name in reversed(arrays)})
        return Message(RecordDict({"model": backwards}), reply_to=message)

    initial = ArrayRecord({name: Array(values) for name, values in start.items()})
    result = TGL(fraction_evaluate=0).start(LocalGrid(app, 7), initial, 3)

    final = {name: array.numpy() for name, array in result.arrays.items()}
    assert [(name, values.shape, values.dtype) for name, values in final.items()] == form
    assert final.pop("counter") == 16
    for name, values in final.items():
        tolerance = 1e-6 if values.dtype == np.float32 else 1e-14
        assert np.allclose(values, start[name], rtol=tolerance, atol=0)
    assert result.train_metrics_clientapp[3]["tgl-leaves-left-out"] == 0


def test_an_app_sees_what_it_would_see_under_fedavg(mods):
    def run(strategy_type, app_mods, **budgets):
        seen, app = [], ClientApp(mods=app_mods)

        def handle(message, context):
            visits = context.state.setdefault("visits", MetricRecord({"count": 0}))
            visits["count"] += 1
            config = dict(message.content["settings"])
            message.content["settings"]["scribble"] = 1
            seen.append((context.node_id, visits["count"], list(message.content), config))
            metrics = MetricRecord({"n": context.node_id, "history": [1.0, context.node_id * 1.0]})
            reply = {"weights": message.content["weights"], "mine": metrics}
            return Message(RecordDict(reply), reply_to=message)

        app.train()(handle), app.evaluate()(handle)
        strategy = strategy_type(
            weighted_by_key="n",
            arrayrecord_key="weights",
            configrecord_key="settings",
            train_metrics_aggr_fn=lambda contents, key: MetricRecord({key: len(contents)}),
            **budgets,
        )
        configs = {
            "train_config": ConfigRecord({"lr": 0.1}),
            "evaluate_config": ConfigRecord({"k": 2}),
        }
        result = strategy.start(LocalGrid(app, 3), start_arrays(), 2, **configs)
        history = result.evaluate_metrics_clientapp[2]["history"]
        return sorted(seen), result.train_metrics_clientapp[2]["n"], np.round(history, 9).tolist()

    assert run(TGL, mods, push_budget=3) == run(FedAvg, [])


class SteppingClient(NumPyClient):
    def __init__(self, leaf):
        self.leaf = leaf

    def fit(self, parameters, config):
        metrics = {"round": config["server-round"], "note": "fine", "ok": True}
        return [(parameters[0] + target(self.leaf)) / 2], self.leaf + 1, metrics

    def evaluate(self, parameters, config):
        return float(parameters[0][0]), self.leaf + 1, {"leaf": self.leaf, "note": "fine"}


def numpy_app(mods=()):
    def client_fn(context):
        return SteppingClient(context.node_config["partition-id"]).to_client()

    return ClientApp(client_fn=client_fn, mods=list(mods))


def test_a_numpy_client_gives_the_same_models_and_keeps_its_string_metrics(mods):
    notes = []

    def aggregate(contents, key):
        notes.extend(dict(content["other-metrics"]) for content in contents)
        return MetricRecord({"round": contents[0]["metrics"]["round"]})

    strategy = TGL(numpy_client=True, train_metrics_aggr_fn=aggregate)
    result = strategy.start(LocalGrid(numpy_app(mods), 6), start_arrays(), 3)

    expected = expected_models(strategy.protocol, 6, 3)
    assert np.allclose(models_of(strategy), expected)
    assert list(result.arrays) == ["w"]
    assert result.train_metrics_clientapp[3]["round"] == 3
    assert notes[0] == {"note": "fine", "ok": True}
    loss = np.average(expected[:, 0], weights=range(1, 7))
    assert result.evaluate_metrics_clientapp[3]["loss"] == pytest.approx(loss)


def test_a_numpy_client_without_the_keyword_is_pointed_to_it():
    with pytest.raises(RunError, match="numpy_client=True"):
        TGL().start(LocalGrid(numpy_app(), 2), start_arrays())


@pytest.mark.parametrize("nodes", [2, 3, 10, 100])
def test_no_arguments_choose_budgets_and_log_them(nodes, caplog):
    strategy = TGL()
    strategy.start(LocalGrid(stepping_app(), nodes), start_arrays(), 1)
    assert strategy.protocol.num_relays * strategy.protocol.push_budget >= nodes
    assert f"TGL on {nodes} leaves: {strategy.protocol}" in caplog.text
    assert "equal (weighted_by_key=None)" in caplog.text


def test_every_fedavg_keyword_is_accepted_and_the_fractions_sample():
    keywords = {k: p.default for k, p in inspect.signature(FedAvg).parameters.items()}
    evaluated = []
    keywords.update(
        fraction_train=0.1,
        fraction_evaluate=0.25,
        evaluate_metrics_aggr_fn=lambda contents, key: evaluated.append(len(contents)),
    )
    result = TGL(**keywords).start(LocalGrid(stepping_app(), 200), start_arrays(), 3)
    trained = [metrics["tgl-leaves-trained"] for metrics in result.train_metrics_clientapp.values()]
    assert np.mean(trained) == pytest.approx(20, abs=4)
    assert evaluated == [50] * 3


def test_nodes_may_join_and_leave_between_rounds(mods):
    grid, strategy = LocalGrid(stepping_app(mods), 9), TGL()
    everyone = list(grid.get_node_ids())
    present = {0: everyone[:2], 1: everyone[:2], 2: everyone, 3: everyone[4:], 4: everyone[4:]}
    seen = {}

    def between_rounds(number, arrays):
        seen[number] = strategy.node_ids
        grid.get_node_ids = lambda: present[number + 1 if number < 4 else 4]

    grid.get_node_ids = lambda: present[0]
    result = strategy.start(grid, start_arrays(), 4, evaluate_fn=between_rounds)
    assert seen == present
    assert [m["tgl-leaves-left-out"] for m in result.train_metrics_clientapp.values()] == [0] * 4
    assert result.train_metrics_clientapp[2]["tgl-leaves-trained"] > 2


def test_the_first_round_waits_for_nodes_that_are_still_registering():
    grid, strategy = LocalGrid(stepping_app(), 8), TGL()
    everyone, counts = list(grid.get_node_ids()), iter([0, 0, 1, 1, 3, 5, 7])
    grid.get_node_ids = lambda: everyone[: next(counts, 8)]
    strategy.open(grid, start_arrays())
    assert strategy.node_ids == everyone


def test_a_subclass_may_edit_the_config(mods):
    class Decaying(TGL):
        def configure_train(self, server_round, arrays, config, grid):
            config["lr"] = 1 / server_round
            return super().configure_train(server_round, arrays, config, grid)

    rates = set()

    def listen(message, context, call_next):
        rates.add(message.content["config"].get("lr"))
        return call_next(message, context)

    Decaying(fraction_evaluate=0).start(
        LocalGrid(stepping_app([*mods, listen]), 4), start_arrays(), 2
    )
    assert rates == {1, 0.5}


def test_a_subclass_may_filter_replies_unless_the_models_are_already_pushed():
    class EvenOnly(TGL):
        def aggregate_train(self, server_round, replies):
            even = (reply for reply in replies if reply.content["metrics"]["leaf"] % 2 == 0)
            return super().aggregate_train(server_round, even)

    strategy = EvenOnly(num_relays=1, push_budget=4)
    result = strategy.start(LocalGrid(stepping_app(), 4), start_arrays(), 1)
    assert np.allclose(flat_record(result.arrays), (target(0) + target(2)) / 4)
    with pytest.raises(RunError, match="Remove relay_mod to filter"):
        strategy.start(LocalGrid(stepping_app([relay_mod]), 4), start_arrays(), 1)


def scale_arrays(content):
    for key, record in content.array_records.items():
        content[key] = ArrayRecord([0 * array for array in record.to_numpy_ndarrays()])


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (scale_arrays, 0 * target(0)),
        (lambda content: content.update(arrays=start_arrays()), 0 * target(0)),
        (
            lambda content: content["metrics"].update({"num-examples": 5}),
            (target(0) + target(1)) / 4,
        ),
    ],
)
def test_a_subclasss_edit_to_the_replies_counts_or_is_refused(edit, expected):
    class Editing(TGL):
        def aggregate_train(self, server_round, replies):
            for reply in replies:
                edit(reply.content)
            return super().aggregate_train(server_round, replies)

    strategy = Editing(weighted_by_key="num-examples")
    result = strategy.start(LocalGrid(stepping_app(), 2), start_arrays(), 1)
    assert np.allclose(flat_record(result.arrays), expected)
    with pytest.raises(RunError, match="Remove relay_mod"):
        strategy.start(LocalGrid(stepping_app([relay_mod]), 2), start_arrays(), 1)


def test_a_subclass_that_sends_every_leaf_one_model_is_refused():
    class OwnMessages(TGL):
        configure_train = FedAvg.configure_train

    with pytest.raises(RunError, match=r"super\(\).configure_train"):
        OwnMessages().start(LocalGrid(stepping_app(), 2), start_arrays())


def test_the_leaves_can_be_evaluated_again_after_the_run(mods):
    grid, strategy = LocalGrid(stepping_app(mods), 8), TGL()
    result = strategy.start(grid, start_arrays(), 2)
    messages = strategy.configure_evaluate(3, result.arrays, ConfigRecord(), grid)
    scores = strategy.aggregate_evaluate(3, grid.send_and_receive(messages))
    assert scores == result.evaluate_metrics_clientapp[2]
    assert scores["w-min"] < scores["w-max"]


@pytest.mark.parametrize(
    "odd", [{}, {"num-examples": 0, "auc": 0.0}, {"num-examples": [1], "auc": 0}]
)
def test_a_metric_is_averaged_over_the_leaves_that_have_it(odd):
    def report(leaf, content):
        content["metrics"].update({"auc": 0.9, "list": [1] * leaf} if leaf else odd)

    result = TGL(push_budget=4).start(LocalGrid(stepping_app(edit=report), 4), start_arrays(), 1)
    assert result.train_metrics_clientapp[1]["auc"] == pytest.approx(0.9)


def test_the_four_hooks_may_be_driven_by_hand_and_again(mods):
    grid, strategy = LocalGrid(stepping_app(mods), 8), TGL()
    for _ in range(2):
        arrays = start_arrays()
        for number in (1, 2, 3):
            messages = strategy.configure_train(number, arrays, ConfigRecord(), grid)
            arrays, _ = strategy.aggregate_train(number, grid.send_and_receive(messages))
            messages = strategy.configure_evaluate(number, arrays, ConfigRecord(), grid)
            scores = strategy.aggregate_evaluate(number, grid.send_and_receive(messages))
        expected = expected_models(strategy.protocol, 8, 3)
        assert np.allclose(models_of(strategy), expected)
        assert scores["w-max"] == pytest.approx(expected[:, 0].max())


def test_the_older_api_is_pointed_to_the_guide(root):
    from flwr.server import Server, SimpleClientManager

    with pytest.raises(SettingError, match=r"fraction_fit .* 'From server_fn' .*from-fedavg\.md"):
        TGL(fraction_fit=0.5)
    with pytest.raises(SettingError, match="From server_fn"):
        Server(client_manager=SimpleClientManager(), strategy=TGL()).fit(1, None)
    assert "## From server_fn" in (root / "docs/from-fedavg.md").read_text()


def test_the_strategy_loads_neither_pytorch_nor_ray():
    check = "import sys, tgl_flower.strategy; sys.exit(bool({'torch', 'ray'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
