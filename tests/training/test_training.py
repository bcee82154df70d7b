"""Each path against torch.optim on an ordinary module, one leaf at a time."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests import naive
from tgl_flower.relays.memory import to_numpy
from tgl_flower.training.choice import choose_path
from tgl_flower.training.evaluation import Judge
from tgl_flower.training.examples import Examples
from tgl_flower.training.loop import Loop
from tgl_flower.training.losses import loss_named
from tgl_flower.training.models.factory import Problem, start_model
from tgl_flower.training.settings import Training
from tgl_flower.training.sgd import LocalSGD
from tgl_flower.training.stacking.stack import Stack
from tgl_flower.training.state import State

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]
OWN = "tests.training.modules."
GREY, COLOUR = Problem("image", (1, 28, 28), 5), Problem("image", (3, 16, 16), 5)
TEXT, NUMBERS = Problem("text", (24,), 5, vocabulary_size=50), Problem("table", (7,), 1)

# The model, its problem, its settings, and the path that it must get.
CASES = {
    "mlp": ("mlp", GREY, {}, "many"),
    "regression": ("mlp", NUMBERS, {}, "many"),
    "lenet": ("lenet", GREY, {}, "many"),
    "oblong": ("lenet", Problem("image", (3, 20, 14), 5), {"augment": True}, "many"),
    "leaf_cnn": ("leaf_cnn", Problem("image", (1, 8, 8), 5), {}, "many"),
    "batch_norm": ("resnet20", COLOUR, {"lr": 0.002, "local_steps": 1}, "many"),
    "group_norm": ("resnet20", COLOUR, {"lr": 0.002, "local_steps": 1, "norm": "group"}, "many"),
    "transformer": (OWN + "transformer_without_dropout", TEXT, {"batch_size": 40}, "many"),
    "bag": ("bag_of_words", TEXT, {}, "many"),
    "tutorial": (OWN + "Tutorial", COLOUR, {}, "many"),
    "frozen_tied": (OWN + "FrozenAndTied", COLOUR, {}, "many"),
    "buffers": (OWN + "Buffers", COLOUR, {}, "many"),
    "padding_counts": (OWN + "MeanOfAll", TEXT, {}, "many"),
    "branching": (OWN + "Branching", COLOUR, {}, "one"),
    "own_gradient": (OWN + "OwnGradient", COLOUR, {}, "loop"),
    "hidden_gradient": (OWN + "HiddenGradient", COLOUR, {}, "loop"),
    "constrained": (OWN + "Constrained", COLOUR, {}, "loop"),
    "smooth_batch_norm": (OWN + "smooth", COLOUR, {}, "many"),
    "padding_row": (OWN + "Padded", TEXT, {}, "many"),
    "padding_row_momentum": (OWN + "Padded", TEXT, {"momentum": 0.5}, "many"),
    "peeking": (OWN + "Peeking", COLOUR, {}, "many"),
    "lstm": (OWN + "Recurrent", TEXT, {}, None),
    "momentum": ("lenet", GREY, {"momentum": 0.9, "weight_decay": 0.1}, "many"),
    "clipping": (OWN + "FrozenAndTied", COLOUR, {"clip_norm": 0.1}, "many"),
    "adamw": ("bag_of_words", TEXT, {"optimiser": "adamw", "weight_decay": 0.1}, "many"),
    "loop_clipping": (OWN + "OwnGradient", COLOUR, {"clip_norm": 0.1, "momentum": 0.5}, "loop"),
}


def examples_for(problem, rows=300):
    rng = np.random.default_rng(0)
    labels = torch.from_numpy(rng.integers(problem.num_outputs, size=rows))
    if problem.kind == "table":
        return Examples(*(torch.tensor(rng.normal(size=s)).float() for s in [(rows, 7), rows]))
    if problem.kind == "text":
        present = np.arange(24) <= rng.integers(20, size=(rows, 1))
        return Examples(torch.tensor(rng.integers(1, 50, (rows, 24)) * present).int(), labels)
    pixels = torch.from_numpy(rng.integers(256, size=(rows, *problem.shape), dtype=np.uint8))
    channels = problem.shape[0]
    return Examples(pixels, labels, (120.0, 90.0, 30.0)[:channels], (70.0, 50.0, 90.0)[:channels])


def trainer(name, problem, options=None, device="cpu", rows=300):
    training, examples = Training(**{"lr": 0.05, **(options or {})}), examples_for(problem, rows)
    state, device = State(start_model(name, problem, 0, training.norm)), torch.device(device)
    inputs, labels = examples.take(torch.arange(5))
    loss = loss_named(training.loss, labels, problem.num_outputs)
    shards = np.array_split(np.arange(300), [3, *range(20, 300, 15)])  # leaf 0 has three samples
    path = choose_path(state, inputs, device)
    return LocalSGD(path, examples.to(device), shards, training, loss, seed=0, num_rounds=10)


def models_for(sgd, count):
    start, size = sgd.path.state.vector(), sgd.path.state.num_parameters
    models = np.tile(start, (count, 1))
    models[:, :size] += np.random.default_rng(1).normal(0, 0.02, (count, size))
    return models


def assert_trains_as_alone(sgd, count, tolerance=5e-3, **more):
    models = models_for(sgd, count)
    untouched, module = models.copy(), sgd.path.state.model
    trained = list(sgd.train(range(count), models.__getitem__, round_number=4))
    assert [leaf.leaf for leaf in trained] == list(range(count))
    assert np.array_equal(models, untouched)
    for leaf, start in zip(trained, models, strict=True):
        batches, training = naive.batches(sgd, leaf.leaf, 4), more.get("training", sgd.training)
        model, loss = naive.train_leaf(module, start, batches, training, *more.get("loss", []))
        size = sgd.path.state.num_parameters
        gap = np.linalg.norm((to_numpy(leaf.model) - model)[:size])
        assert gap < tolerance * np.linalg.norm((model - start)[:size])
        assert np.allclose(to_numpy(leaf.model)[size:], model[size:], atol=1e-4)
        assert leaf.loss == pytest.approx(loss, rel=1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", CASES)
def test_a_model_trains_and_scores_as_it_does_alone(case, device):
    name, problem, options, expected = CASES[case]
    sgd = trainer(name, problem, options, device)
    path = sgd.path
    taken = "loop" if isinstance(path, Loop) else "many" if path.floats else "one"
    assert taken == (expected or taken)
    assert path.trims == (case in {"transformer", "bag", "adamw"})
    if taken == "many":
        path.floats = 1 << 30  # as on a GPU: every leaf in one stack
    for count in (1, 3):
        # Rounding can flip a ReLU, and one flip moves a deep network's gradient by about 1%.
        assert_trains_as_alone(sgd, count, {"resnet20": 0.05, OWN + "smooth": 1e-4}.get(name, 5e-3))
        models = models_for(sgd, count)
        scores = Judge(path, sgd.examples, sgd.loss).on_all(count, models.__getitem__)
        alone = np.array([naive.scores(path.state.model, m, sgd.examples) for m in models])
        assert scores[:, 0] == pytest.approx(alone[:, 0], rel=1e-4)
        assert scores[:, 1] == pytest.approx(alone[:, 1], abs=1.5 / 300)


@pytest.mark.parametrize("case", ["oblong", "leaf_cnn", "batch_norm", "transformer", "momentum"])
def test_no_step_reads_a_value_back_from_the_device(case):
    """The meta device has no values, so reading one fails where a GPU would make the host wait."""
    name, problem, options, _ = CASES[case]
    sgd, meta, stacked = (
        trainer(name, problem, options | {"local_steps": 2}),
        torch.device("meta"),
        [],
    )
    path = Stack(sgd.path.state, meta, sgd.path.activations, floats=1 << 30)

    def loss(outputs, labels):
        stacked.append(len(outputs))
        return sgd.loss(outputs, labels)

    there = replace(sgd, path=path, examples=sgd.examples.to(meta), loss=loss)
    with pytest.raises(NotImplementedError, match="meta tensor") as raised:
        list(there.train(range(5), lambda _: sgd.path.state.vector(), 1))
    assert stacked == [5, 5]
    assert "losses.tolist()" in str(raised.traceback[-1].statement)


def test_a_hook_on_a_parameter_is_kept():
    sgd = trainer(OWN + "pruned", GREY)
    [leaf] = sgd.train([1], lambda _: sgd.path.state.vector(), 1)
    moved = (leaf.model != sgd.path.state.vector())[: 5 * 784].reshape(5, 784)
    assert (moved == np.triu(np.ones((5, 784)))).all()


def test_bf16_sees_each_step_of_a_large_weight_that_is_also_read():
    sgd = trainer(OWN + "LargeAndRead", GREY, {"local_steps": 2, "lr": 0.3})
    loop = Loop(sgd.path.state, sgd.path.device, sgd.path.activations, concurrent=True)
    sgd.path.bf16 = loop.bf16 = True
    start = sgd.path.state.vector()
    [ours], [plain] = (
        each.train([0], lambda _: start, 1) for each in (sgd, replace(sgd, path=loop))
    )
    assert ours.loss == pytest.approx(plain.loss, rel=0.01)


def test_bf16_stays_close_to_fp32_on_each_path():
    for name, problem in [
        ("leaf_cnn", GREY),
        (OWN + "OwnGradient", GREY),
        CASES["transformer"][:2],
    ]:
        sgd = trainer(name, problem, {"local_steps": 2})
        start, moves = sgd.path.state.vector(), []
        for sgd.path.bf16 in (False, True):
            [leaf] = sgd.train([1], lambda _, start=start: start, 1)
            moves.append(leaf.model - start)
        assert moves[1].dtype == np.float32
        assert 1e-4 < np.linalg.norm(moves[1] - moves[0]) / np.linalg.norm(moves[0]) < 0.15


def test_leaves_in_several_stacks_keep_their_order():
    assert_trains_as_alone(trainer("lenet", GREY), count=17)


@pytest.mark.parametrize("name", ["leaf_cnn", OWN + "LargeAndRead"])
def test_a_large_linear_layer_may_owe_its_steps(name):
    # Enough steps that what is owed is settled once on the way.
    assert_trains_as_alone(trainer(name, GREY, {"local_steps": 7, "lr": 0.01}), count=1)


def test_many_rows_and_own_rows_score_as_they_do_alone():
    sgd = trainer("mlp", GREY, rows=2600)
    models, judge = models_for(sgd, 6), Judge(sgd.path, sgd.examples, sgd.loss)
    for scores, rows in (
        (judge.on_all(6, models.__getitem__), [slice(None)] * 6),
        (judge.on_own(sgd.shards[:6], models.__getitem__), sgd.shards),
    ):
        pairs = zip(models, rows, strict=False)
        alone = [naive.scores(sgd.path.state.model, m, sgd.examples, r) for m, r in pairs]
        assert scores == pytest.approx(np.array(alone), abs=1.5 / 2600)


@pytest.mark.parametrize(
    ("problem", "path", "loss"),
    [
        (GREY, "torch.nn.MultiMarginLoss", torch.nn.MultiMarginLoss()),
        (NUMBERS, "torch.nn.functional.l1_loss", lambda out, y: (out[:, 0] - y).abs().mean()),
    ],
)
def test_a_loss_by_import_path(problem, path, loss):
    assert_trains_as_alone(trainer("mlp", problem, {"loss": path}), count=3, loss=[loss])


@pytest.mark.parametrize(
    ("options", "scheduler"),
    [
        ({"schedule": "cosine"}, lambda o: torch.optim.lr_scheduler.CosineAnnealingLR(o, 10)),
        ({"schedule": "linear"}, lambda o: torch.optim.lr_scheduler.LinearLR(o, 1, 0, 10)),
        ({"lr_decay": 0.9}, lambda o: torch.optim.lr_scheduler.ExponentialLR(o, 0.9)),
    ],
)
def test_the_learning_rate_follows_pytorchs_schedule(options, scheduler):
    optimiser = torch.optim.SGD([torch.zeros(1)], lr=0.05)
    schedule = scheduler(optimiser)
    for _ in range(3):
        optimiser.step()
        schedule.step()
    sgd = trainer("mlp", GREY, options)
    assert_trains_as_alone(sgd, 2, training=Training(lr=schedule.get_last_lr()[0]))


def test_batches_and_crops_are_full_and_depend_on_seed_round_and_leaf():
    sgd = replace(trainer("mlp", COLOUR, {"batch_size": 200}), shards=[np.arange(50)] * 2)
    for draw in (LocalSGD.batches, LocalSGD.crops):
        drawn = draw(sgd, 1, 1)
        assert drawn.shape[:2] == (3, 200)
        assert (drawn == draw(sgd, 1, 1)).all()
        for other in (draw(replace(sgd, seed=1), 1, 1), draw(sgd, 1, 2), draw(sgd, 0, 1)):
            assert (drawn != other).mean() > 0.6
    assert set(sgd.batches(1, 1).ravel()) == set(range(50))
    assert [set(each.ravel()) for each in sgd.crops(1, 1).T] == [set(range(5))] * 2 + [{0, 1}]


@pytest.mark.parametrize(
    ("name", "problem", "kind"),
    [
        (OWN + "Dropping", GREY, Stack),
        (OWN + "Noisy", GREY, Loop),
        (OWN + "NoisyByNumPy", GREY, Loop),
        (OWN + "Checkpointed", GREY, Loop),
        ("transformer", TEXT, Stack),
    ],
)
def test_a_random_model_gives_a_leaf_one_result_whoever_trains_beside_it(name, problem, kind):
    sgd = trainer(name, problem)
    assert isinstance(sgd.path, kind)
    same = replace(sgd, shards=[np.array([7])] * 6)  # so that only the noise can differ
    start = sgd.path.state.vector()
    together = list(sgd.train(range(6), lambda _: start, 1))
    [alone] = sgd.train([4], lambda _: start, 1)
    assert np.allclose(alone.model, together[4].model, atol=1e-5)
    losses = [leaf.loss for r in (1, 2) for leaf in same.train(range(3), lambda _: start, r)]
    assert len(set(losses)) == 6


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["lenet", OWN + "Buffers"])
def test_a_diverged_leaf_does_not_touch_the_leaves_beside_it(name, device):
    sgd = trainer(name, GREY, {"batch_size": 8}, device)
    models = models_for(sgd, 3)
    clean = list(sgd.train(range(3), models.__getitem__, 1))
    models[1, : sgd.path.state.num_parameters] = np.nan
    first, broken, last = sgd.train(range(3), models.__getitem__, 1)
    assert np.isnan(broken.loss)
    for leaf in (first, last):
        assert np.allclose(to_numpy(leaf.model), to_numpy(clean[leaf.leaf].model), atol=1e-6)
