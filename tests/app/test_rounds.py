"""The built-in app, against Algorithm 1 written plainly and against Flower's FedAvg."""

import numpy as np
import pytest
import torch
from flwr.app import ArrayRecord, ConfigRecord
from flwr.clientapp import ClientApp
from torch import nn

from tests import naive
from tests.matrices import consensus_distance, dense, flat_record
from tgl_flower.app.client import app
from tgl_flower.app.grids import LocalGrid
from tgl_flower.app.nodes import Nodes
from tgl_flower.app.preparing import prepare
from tgl_flower.app.protocol_settings import (
    PROTOCOLS,
    ELLSettings,
    GradientSettings,
    ProtocolSettings,
    TGLSettings,
)
from tgl_flower.app.server import training
from tgl_flower.app.settings import Settings
from tgl_flower.app.strategies import protocol_of
from tgl_flower.app.tasks import Task
from tgl_flower.app.workload import Workload
from tgl_flower.errors import RunError
from tgl_flower.protocols import EpidemicLocal, Tiered, draw_plan
from tgl_flower.strategy import Gossip


def tgl(*budgets, **more):
    return TGLSettings(**vars(Tiered(*budgets)), **more)


def rounds(settings, nodes=1, client_app=app):
    with training(LocalGrid(client_app, nodes), prepare(settings)) as each:
        return list(each)


def plain_rounds(settings, mixing_of):
    """Yields each round's models after local training and after mixing, and the mean loss."""
    workload = Workload.build(Workload.describe(settings))
    sgd = workload.sgd
    models = np.tile(naive.flat(workload.state.model), (settings.num_leaves, 1))
    for number in range(1, settings.num_rounds + 1):
        mixing, losses = mixing_of(number), []
        for leaf in mixing.drawn:
            models[leaf], loss = naive.train_leaf(
                workload.state.model, models[leaf], naive.batches(sgd, leaf, number), sgd.training
            )
            losses.append(loss)
        before, models = models, mixing.matrix @ models
        yield before, models.copy(), np.mean(losses)


class Planned:
    def __init__(self, protocol, settings, number):
        plan = draw_plan(protocol, settings.num_leaves, number, settings.seed)
        self.drawn, self.matrix = np.flatnonzero(plan.push.sum(axis=0)), dense(plan)


class Averaged:
    def __init__(self, weights):
        self.drawn = range(len(weights))
        self.matrix = np.tile(weights / weights.sum(), (len(weights), 1))


def assert_same_rounds(settings, nodes, mixing_of):
    workload = Workload.build(Workload.describe(settings))
    plain = plain_rounds(settings, mixing_of)
    for done, (before, after, loss) in zip(rounds(settings, nodes), plain, strict=True):
        assert np.allclose(flat_record(done.mean_model), after.mean(axis=0), atol=2e-6)
        assert done.train_loss == pytest.approx(loss, rel=1e-5)
        assert done.mixing.cd_before == pytest.approx(consensus_distance(before), rel=1e-4)
        assert done.mixing.cd_after == pytest.approx(consensus_distance(after), rel=1e-4)
        assert done.cost.bytes_sent == done.cost.edges * 4 * after.shape[1]
    scores = [naive.scores(workload.state.model, model, workload.data.test)[1] for model in after]
    expected = [np.mean(scores), *np.percentile(scores, [0, 25, 50, 75, 100])]
    assert done.evaluation.leaves["accuracy"] == pytest.approx(scores, abs=3e-3)
    assert list(done.evaluation.spreads()["accuracy"].values()) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("nodes", [1, 3, 25])
@pytest.mark.parametrize(
    ("setting", "protocol"),
    [
        (tgl(4, 5, 1, 1), Tiered(4, 5, 1, 1)),
        (tgl(5, 3, 2, 2), Tiered(5, 3, 2, 2)),
        (ELLSettings(degree=2), EpidemicLocal(2)),
        (ELLSettings(degree=2, direction="pull"), EpidemicLocal(2, "pull")),
    ],
)
def test_every_measure_equals_the_dense_loops(setting, protocol, nodes):
    settings = Settings(protocol=setting, num_leaves=20, num_rounds=3, seed=5)
    assert_same_rounds(settings, nodes, lambda number: Planned(protocol, settings, number))


@pytest.mark.parametrize("nodes", [1, 3, 25])
@pytest.mark.parametrize("key", [None, "num-examples"])
def test_fedavg_over_cohorts_is_fedavg_over_leaves(key, nodes):
    settings = Settings(protocol=ProtocolSettings(weighted_by_key=key), num_leaves=20, num_rounds=3)
    shards = Workload.build(Workload.describe(settings)).sgd.shards
    weights = np.array([len(shard) if key else 1.0 for shard in shards])
    assert_same_rounds(settings, nodes, lambda number: Averaged(weights))


@pytest.mark.parametrize("protocol", [Tiered(4, 4, 1, 2), EpidemicLocal(2)])
def test_each_leafs_lenet_equals_the_dense_loops(protocol, image_folder):
    task = Task(data=str(image_folder), model="lenet", lr=0.02, batch_size=8)
    settings = Settings(task=task, num_leaves=10, num_rounds=3)
    config = ConfigRecord({"workload": Workload.describe(settings), "weighted": False})
    start = ArrayRecord(Workload.build(config["workload"]).state.model.state_dict())
    grid = LocalGrid(app, 2)
    strategy = Gossip(protocol, cohorts=Nodes.find(grid, config).cohorts, fraction_evaluate=0)

    strategy.start(grid, start, num_rounds=3, train_config=config)

    *_, (_, expected, _) = plain_rounds(settings, lambda r: Planned(protocol, settings, r))
    models = [flat_record(strategy.leaf_arrays(leaf)) for leaf in range(10)]
    assert np.allclose(models, expected, atol=1e-5)
    assert consensus_distance(expected) > 1e-5


@pytest.mark.parametrize("key", [None, "num-examples"])
def test_one_relay_that_samples_every_leaf_is_fedavg(key):
    protocols = tgl(1, 100, 0, 1, weighted_by_key=key), ProtocolSettings(weighted_by_key=key)
    ours, flowers = (rounds(Settings(protocol=p, num_rounds=5), nodes=4)[-1] for p in protocols)
    models = [flat_record(run.mean_model) for run in (ours, flowers)]
    assert np.allclose(*models, atol=1e-6)
    assert (ours.evaluation.leaves["accuracy"] == flowers.evaluation.leaves["accuracy"]).all()
    assert (ours.cost.edges, ours.mixing.cd_after) == (flowers.cost.edges, 0) == (200, 0)


@pytest.mark.parametrize(
    ("protocol", "reference"),
    [  # from an independent implementation
        (ProtocolSettings(), 0.914),
        (tgl(20, 10, 5, 1), 0.912),
        (tgl(20, 15, 10, 2), 0.915),
        (ELLSettings(degree=4), 0.823),
        (ELLSettings(degree=4, direction="pull"), 0.844),
        (ELLSettings(degree=12), 0.892),
    ],
)
def test_accuracy_on_digits(protocol, reference):
    finals = [rounds(Settings(protocol=protocol, seed=seed))[-1] for seed in (1, 2, 3)]
    assert np.mean([final.evaluation.leaves["accuracy"] for final in finals]) == pytest.approx(
        reference, abs=0.02
    )


@pytest.mark.parametrize("protocol", [TGLSettings(), ELLSettings(), ProtocolSettings()])
def test_a_seed_and_a_layout_repeat_bit_for_bit(protocol, image_folder):
    task = Task(data=str(image_folder), model="lenet")
    settings = Settings(task, protocol, num_leaves=30, num_rounds=2)
    first, second = (rounds(settings, nodes=3)[-1] for _ in range(2))
    assert first.mean_model == second.mean_model
    assert (first.train_loss, first.mixing) == (second.train_loss, second.mixing)


def through(mod):
    wrapped = ClientApp(mods=[mod])
    for register in (wrapped.train, wrapped.evaluate, wrapped.query):
        register()(app)
    return wrapped


def test_no_message_holds_a_model_but_the_mean_and_no_work_is_done_twice():
    seen = []

    def listen(message, context, call_next):
        reply = call_next(message, context)
        seen.append(reply.content["metrics"])
        assert not message.content.array_records or "for-cohort" in message.content["config"]
        assert not reply.content.array_records
        return reply

    rounds(Settings(protocol=tgl(6, 4, 1, 1), num_rounds=1), nodes=4, client_app=through(listen))

    plan = draw_plan(Tiered(6, 4, 1, 1), 100, 1, seed=0)
    assert sum(metrics.get("leaves", 0) for metrics in seen) == len(set(plan.push.indices))
    distinct = len(np.unique(dense(plan).round(12), axis=0))
    assert sum(len(metrics.get("accuracy", [])) for metrics in seen) == distinct + 1 <= 7


@pytest.mark.parametrize("protocol", [TGLSettings(), ProtocolSettings()])
def test_a_run_whose_leaves_fail_stops_with_their_error(protocol):
    def fail(message, context, call_next):
        if message.metadata.message_type == "train":
            raise OSError("the disk is on fire")
        return call_next(message, context)

    with pytest.raises(RunError, match="the disk is on fire"):
        rounds(Settings(protocol=protocol), nodes=2, client_app=through(fail))


def test_train_all_changes_the_distance_before_mixing_and_nothing_else():
    settings = Settings(protocol=tgl(2, 2, 1, 1), num_leaves=20, num_rounds=3, train_all=True)

    def everyone(number):
        mixing = Planned(Tiered(2, 2, 1, 1), settings, number)
        mixing.drawn = range(20)
        return mixing

    assert_same_rounds(settings, 10, everyone)


def test_a_flat_graphs_models_may_leave_and_arrive_one_by_one(monkeypatch):
    monkeypatch.setattr("tgl_flower.app.client._HELD_BYTES", 50_000)
    settings = Settings(protocol=ELLSettings(degree=2), num_leaves=20, num_rounds=3)
    assert_same_rounds(settings, 2, lambda number: Planned(EpidemicLocal(2), settings, number))


@pytest.mark.parametrize("protocol", [tgl(4, 3, 1, 1), ProtocolSettings()])
def test_every_score_and_distance_of_a_model_with_buffers(protocol):
    task = Task(model="tests.app.test_rounds.normalised", validation=0.1, held_out=0.2, alpha=1.0)
    settings = Settings(task, protocol, num_leaves=12, num_rounds=2)
    planned = protocol_of(settings)
    *_, (before, after, _) = plain_rounds(settings, lambda r: Planned(planned, settings, r))
    workload, done = Workload.build(Workload.describe(settings)), rounds(settings, nodes=3)[-1]

    module, data = workload.state.model, workload.data
    size = sum(parameter.numel() for parameter in module.parameters())
    assert done.mixing.cd_before == pytest.approx(consensus_distance(before[:, :size]), 1e-4)
    assert done.mixing.cd_after == pytest.approx(consensus_distance(after[:, :size]), 1e-4)
    for split, examples, rows in (
        ("test", data.test, [slice(None)] * 12),
        ("validation", data.validation, [slice(None)] * 12),
        ("held_out", data.train, data.held_out),
    ):
        pairs = zip(after, rows, strict=True)
        losses = [naive.scores(module, model, examples, its)[0] for model, its in pairs]
        assert done.evaluation.leaves[f"{split}_loss"] == pytest.approx(losses, rel=1e-4)
    loss, _ = naive.scores(module, after.mean(axis=0), data.test)
    assert done.evaluation.mean_model["test_loss"] == pytest.approx(loss, rel=1e-4)


def normalised(num_classes):
    return nn.Sequential(nn.Flatten(), nn.BatchNorm1d(64), nn.Linear(64, num_classes))


def test_one_seed_gives_every_protocol_the_same_shards_start_and_batches():
    averaging = [name for name, kind in PROTOCOLS.items() if not issubclass(kind, GradientSettings)]
    names = [name for name in averaging if name != "graph"]
    chosen = (Settings(protocol=PROTOCOLS[n](), num_rounds=1, train_all=True) for n in names)
    firsts = [rounds(settings)[0] for settings in chosen]
    for done in firsts:
        assert done.train_loss == pytest.approx(firsts[0].train_loss, rel=1e-6)
        assert done.mixing.cd_before == pytest.approx(firsts[0].mixing.cd_before, rel=1e-5)


@pytest.mark.usefixtures("tensors_as_on_a_gpu")
@pytest.mark.parametrize("protocol", [tgl(4, 5, 1, 2), ELLSettings(degree=2), ProtocolSettings()])
def test_models_may_stay_tensors_as_on_a_gpu(protocol):
    settings = Settings(protocol=protocol, num_leaves=20, num_rounds=3)
    assert_same_rounds(settings, 2, lambda number: Planned(protocol_of(settings), settings, number))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("protocol", [tgl(4, 5, 1, 2), ELLSettings(degree=2), ProtocolSettings()])
def test_a_run_on_a_gpu_equals_one_on_the_cpu(protocol):
    runs = (
        Settings(protocol=protocol, num_leaves=20, num_rounds=3, device=d) for d in ("cpu", "cuda")
    )
    assert np.allclose(*(flat_record(rounds(run)[-1].mean_model) for run in runs), atol=1e-5)
