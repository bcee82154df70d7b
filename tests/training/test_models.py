import pytest
import torch
from safetensors.torch import save_file, save_model

from tests import naive
from tgl_flower.errors import SettingError
from tgl_flower.training.models.factory import Problem, start_model
from tgl_flower.training.models.weights import load_weights
from tgl_flower.training.state import State

MNIST, CIFAR = Problem("image", (1, 28, 28), 10), Problem("image", (3, 32, 32), 10)
TIED = "tests.training.modules.FrozenAndTied"


@pytest.mark.parametrize(
    ("name", "problem", "norm", "count"),
    [
        ("mlp", Problem("image", (1, 8, 8), 10), "batch", 65 * 64 + 65 * 10),
        ("lenet", MNIST, "batch", 61_706),
        ("leaf_cnn", Problem("image", (1, 28, 28), 62), "batch", 6_603_710),
        ("resnet20", CIFAR, "batch", 272_474),
        ("resnet20", CIFAR, "group", 272_474),
        ("vgg11", CIFAR, "batch", 9_231_114),
        ("transformer", Problem("text", (207,), 4, 95_812), "batch", 12_687_492),
    ],
)
def test_the_papers_parameter_counts(name, problem, norm, count):
    state = State(start_model(name, problem, 0, norm))
    assert state.num_parameters == count
    assert (state.size > count) == (name in {"resnet20", "vgg11"} and norm == "batch")


def test_the_start_model_follows_its_seed_and_leaves_pytorchs_generator_alone():
    state = torch.get_rng_state()
    first, again, other = (naive.flat(start_model("mlp", MNIST, seed)) for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()
    assert (torch.get_rng_state() == state).all()


def annotated(in_features, num_classes, note: OnlyForTypeCheckers = None):  # noqa: F821
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(in_features, num_classes))


def test_a_models_annotations_may_name_what_was_never_imported():
    model = start_model("tests.training.test_models.annotated", MNIST, 0)
    assert model(torch.zeros(3, 1, 28, 28)).shape == (3, 10)


def test_a_torchvision_model_is_sized_for_the_task_and_takes_grey_images():
    model = start_model("torchvision.models.squeezenet1_1", MNIST, 0)
    assert model(torch.zeros(3, 1, 28, 28)).shape == (3, 10)


def test_tied_and_frozen_tensors_do_not_travel_but_are_saved():
    model = start_model(TIED, MNIST, 0)
    state = State(model)
    assert not {"frozen.weight", "tied.weight"} & state.arrays().keys()
    saved = state.state_dict({name: array + 1 for name, array in state.arrays().items()})
    assert saved.keys() == model.state_dict().keys()
    assert (saved["tied.weight"] == model.twice.weight.detach().numpy() + 1).all()
    assert (saved["frozen.weight"] == model.frozen.weight.numpy()).all()


@pytest.mark.parametrize(
    ("name", "problem", "words"),
    [
        ("lenet", Problem("image", (1, 8, 8), 10), "Use model=mlp"),
        ("lenet", Problem("table", (4,), 2), "cannot take table inputs. Choose from: mlp"),
        ("resnet", CIFAR, "is unknown. Choose from: mlp, lenet"),
        ("no_such_module.Net", CIFAR, "cannot be imported"),
        ("torch.nn.Conv2d", CIFAR, "could not be made .*out_channels"),
        ("os.getcwd", CIFAR, "gave a str"),
        ("torch.nn.Identity", CIFAR, r"needs a tensor of shape \(2, 10\)"),
        (
            "tests.training.modules.Tutorial",
            CIFAR,
            r"cannot take a batch of shape \(2, 3, 32, 32\)",
        ),
    ],
)
def test_a_model_that_does_not_fit_is_refused(name, problem, words):
    with pytest.raises(SettingError, match=words):
        start_model(name, problem, 0)


def test_start_weights_load_and_a_head_for_other_classes_stays_new(tmp_path):
    given, file = start_model(TIED, MNIST, 1), tmp_path / "w.safetensors"
    save_model(given, file)
    same, other = (start_model(TIED, Problem("image", (1, 28, 28), k), 0) for k in (10, 3))
    assert load_weights(same, file, 10) == []
    assert (naive.flat(same) == naive.flat(given)).all()
    assert load_weights(other, file, 3) == ["head.bias", "head.weight"]
    assert other.frozen.weight.equal(given.frozen.weight)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda weights: weights.pop("1.bias"), "lacks 1.bias"),
        (lambda weights: weights.update(extra=torch.ones(1)), "unknown to the model, extra"),
        (lambda weights: weights.update({"1.bias": torch.ones(10)}), "another shape for 1.bias"),
        (lambda weights: weights["3.bias"].fill_(torch.nan), "NaN or infinity in 3.bias"),
    ],
)
def test_weights_of_another_model_are_refused(edit, words, tmp_path):
    weights = start_model("mlp", MNIST, 0).state_dict()
    edit(weights)
    save_file(weights, tmp_path / "w.safetensors")
    with pytest.raises(SettingError, match=words):
        load_weights(start_model("mlp", MNIST, 0), tmp_path / "w.safetensors", 10)


def test_a_pickle_is_never_loaded(tmp_path):
    model = start_model("mlp", MNIST, 0)
    torch.save(model.state_dict(), tmp_path / "w.pt")
    with pytest.raises(SettingError, match="Pickles"):
        load_weights(model, tmp_path / "w.pt", 10)
