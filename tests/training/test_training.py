import numpy as np
import pytest
import torch

from tests import naive
from tgl_flower.errors import SettingError
from tgl_flower.training.evaluation import accuracies
from tgl_flower.training.examples import Examples
from tgl_flower.training.models import start_model
from tgl_flower.training.sgd import LocalSGD
from tgl_flower.training.stack import Stack

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]
CASES = [("mlp", (1, 8, 8)), ("mlp", (1, 28, 28)), ("lenet", (1, 28, 28)), ("lenet", (3, 20, 14))]


def setting(name, shape, device, count, rows=300):
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randint(256, (rows, *shape), generator=generator, dtype=torch.uint8)
    examples = Examples(inputs, torch.randint(5, (rows,), generator=generator), (120.0,), (70.0,))
    module = start_model(name, shape, 5, seed=0)
    models = [naive.flat(start_model(name, shape, 5, seed)) for seed in range(count)]
    device = torch.device(device)
    return module, models, Stack(module, shape, device), examples.to(device)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("count", [1, 17])
@pytest.mark.parametrize(("name", "shape"), CASES)
def test_leaves_trained_together_equal_leaves_trained_alone(name, shape, count, device):
    module, models, stack, examples = setting(name, shape, device, count)
    shards = np.array_split(np.arange(300), [1, *range(20, 300, 15)])  # leaf 0 has one sample
    sgd = LocalSGD(stack, examples, shards, lr=0.05, local_steps=3, batch_size=32, seed=0)
    untouched = [model.copy() for model in models]

    trained = list(sgd.train(range(count), models.__getitem__, round_number=4))

    assert [leaf.leaf for leaf in trained] == list(range(count))
    assert np.array_equal(models, untouched)
    for leaf, start in zip(trained, models, strict=True):
        model, loss = naive.train_leaf(module, start, examples, sgd.batches(leaf.leaf, 4), 0.05)
        assert np.linalg.norm(leaf.model - model) < 5e-3 * np.linalg.norm(model - start)
        assert leaf.loss == pytest.approx(loss, rel=1e-4)


def test_batches_are_full_and_depend_on_seed_round_and_leaf():
    shards = [np.arange(0, 50), np.arange(50, 100)]

    def batches(seed, leaf, round_number):
        return LocalSGD(None, None, shards, 0.1, 3, 64, seed).batches(leaf, round_number)

    assert batches(0, 1, 1).shape == (3, 64)
    assert set(batches(0, 1, 1).ravel()) <= set(shards[1])
    assert (batches(0, 1, 1) == batches(0, 1, 1)).all()
    for other in (batches(1, 1, 1), batches(0, 1, 2), batches(0, 0, 1) + 50):
        assert (batches(0, 1, 1) != other).mean() > 0.9


@pytest.mark.parametrize("device", DEVICES)
def test_a_diverged_leaf_does_not_touch_the_leaves_beside_it(device):
    _, models, stack, examples = setting("lenet", (1, 28, 28), device, 3)
    sgd = LocalSGD(stack, examples, [np.arange(300)] * 3, 0.05, 2, 8, seed=0)
    clean = list(sgd.train(range(3), models.__getitem__, 1))
    models[1] = models[1] * np.nan
    first, broken, last = sgd.train(range(3), models.__getitem__, 1)
    assert np.isnan(broken.loss)
    assert np.allclose([first.model, last.model], [clean[0].model, clean[2].model], atol=1e-6)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("name", "shape"), CASES)
def test_models_evaluated_together_score_as_they_do_alone(name, shape, device):
    module, models, stack, examples = setting(name, shape, device, count=6, rows=2600)
    expected = [naive.accuracy(module, model, examples) for model in models]
    scores = accuracies(stack, examples, len(models), models.__getitem__)
    assert scores == pytest.approx(expected, abs=1.5 / 2600)


def test_model_sizes():
    assert len(naive.flat(start_model("lenet", (1, 28, 28), 10, 0))) == 61_706
    assert len(naive.flat(start_model("mlp", (1, 8, 8), 10, 0))) == 65 * 64 + 65 * 10


def test_the_start_model_follows_its_seed_and_leaves_pytorchs_generator_alone():
    state = torch.get_rng_state()
    first, again, other = (naive.flat(start_model("mlp", (1, 8, 8), 10, s)) for s in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()
    assert (torch.get_rng_state() == state).all()


def test_lenet_refuses_images_that_are_too_small():
    with pytest.raises(SettingError, match="Use model=mlp"):
        start_model("lenet", (1, 8, 8), 10, 0)
