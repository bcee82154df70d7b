"""Every task from the command line, and the model that it saves."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from tests import generated
from tgl_flower.experiment.cli import main
from tgl_flower.experiment.saved_model import load_model

OWN_CODE = """
import torch
from torch import nn

def tiny(in_features, num_classes):
    return nn.Sequential(nn.Linear(in_features, 8), nn.BatchNorm1d(8), nn.Linear(8, num_classes))

class Projected(nn.Module):
    def __init__(self, in_features, num_classes):
        super().__init__()
        self.register_buffer("random", torch.randn(in_features, 32), persistent=False)
        self.head = nn.Linear(32, num_classes)

    def forward(self, x):
        return self.head((x @ self.random).tanh()).squeeze()

def half(outputs, labels):
    return nn.functional.cross_entropy(outputs, labels) / 2
"""


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line, out="run"):
    assert main(["run", *line.split(), f"out={out}"]) == 0
    return json.loads(Path(out, "summary.json").read_text())


def lines_of(name):
    return [json.loads(line) for line in Path("run", name).read_text().splitlines()]


def test_cifar10_learns_and_its_model_names_a_picture(tmp_path):
    data = generated.write_cifar10(tmp_path / "data")
    line = "task.partition=iid task.batch_size=16 task.local_steps=8 num_leaves=2 num_rounds=5"
    assert run(f"task=cifar10 task.data={data} {line}")["accuracy"]["min"] > 0.9
    saved = load_model("run")
    green = Image.new("RGB", (50, 40), (30, 210, 30))
    assert saved.predict([green]) == ["automobile"]
    assert saved.module[0][1].num_batches_tracked == 40
    assert saved.encoding.encode([green])[0, 1, 0, 0] == pytest.approx(
        (210 / 255 - 0.4822) / 0.1994
    )


def test_femnist_learns_with_a_writer_on_each_leaf(tmp_path):
    data = generated.write_femnist(tmp_path / "data")
    summary = run(f"task=femnist task.data={data} num_leaves=3 num_rounds=4 task.batch_size=16")
    assert summary["accuracy"]["min"] > 0.9
    assert summary["bytes_sent"] == 4 * summary["edges_per_round"] * 4 * 6_603_710


def test_ag_news_learns_and_its_model_names_a_text(tmp_path):
    data = generated.write_ag_news(tmp_path / "data")
    line = f"task=ag_news task.data={data} task.partition=iid num_leaves=2 num_rounds=4"
    assert run(line)["accuracy"]["min"] > 0.9
    texts = ["Goal for the coach!", "merger, profit and shares"]
    assert load_model("run").predict(texts) == ["Sports", "Business"]


def test_custom_texts_and_images_get_a_model_that_learns(tmp_path, image_folder, capsys):
    texts = generated.write_ag_news(tmp_path / "data")
    for data, model in ((texts, "bag_of_words"), (image_folder, "lenet")):
        line = f"task=custom task.data={data} task.partition=iid num_leaves=4 num_rounds=20"
        assert run(line, out=model)["accuracy"]["min"] > 0.9
        assert model in capsys.readouterr().out


def test_a_table_with_names_for_labels(tmp_path):
    data, frame = generated.write_table(tmp_path / "t.csv"), generated.table()
    assert run(f"task=custom task.data={data} task.alpha=10 num_leaves=8")["accuracy"]["min"] > 0.85
    assert np.mean(load_model("run").predict(frame) == frame["label"]) > 0.9


def test_a_continuous_label_is_a_regression_in_its_own_unit(tmp_path, capsys):
    data, frame = generated.write_table(tmp_path / "t.parquet", True), generated.table(True)
    summary = run(f"task=custom task.data={data} task.partition=iid num_leaves=8 num_rounds=60")
    errors = load_model("run").predict(frame.to_dict("records")) - frame["label"]
    assert summary["accuracy"] is None
    assert summary["scores"]["mean_model"]["rmse"] == pytest.approx(errors.std(), rel=0.3)
    assert errors.std() < frame["label"].std() / 4
    assert "RMSE" in capsys.readouterr().out


def test_a_model_and_a_loss_from_the_working_directory_and_its_weights_as_a_start(tmp_path):
    Path("mine.py").write_text(OWN_CODE)
    data = generated.write_table(tmp_path / "t.jsonl")
    line = f"task=custom task.data={data} task.model=mine.tiny task.partition=iid num_leaves=4"
    trained = run(f"{line} protocol=fedavg")
    again = f"{line} task.weights=run/model.safetensors task.lr=1e-9 num_rounds=1"
    halved = run(f"{again} task.loss=mine:half", out="again")
    losses = [each["scores"]["mean_model"]["test_loss"] for each in (trained, halved)]
    assert losses[1] == pytest.approx(losses[0] / 2, rel=0.1)
    first, second = (load_file(f"{out}/model.safetensors") for out in ("run", "again"))
    assert torch.allclose(first["0.weight"], second["0.weight"])


def test_a_saved_model_has_its_seeds_unsaved_buffers(tmp_path):
    Path("mine.py").write_text(OWN_CODE)
    data, frame = generated.write_table(tmp_path / "t.csv"), generated.table()
    run(f"task=custom task.data={data} task.model=mine.Projected task.alpha=10 num_leaves=8 seed=3")
    saved = load_model("run")
    assert np.mean(saved.predict(frame) == frame["label"]) > 0.9
    assert saved.predict(frame[:1]) == saved.predict(frame)[:1]


def test_a_runs_weights_carry_over_only_where_they_mean_the_same(capsys):
    frame, line = generated.table(), "task=custom num_leaves=2 num_rounds=1 task.data="
    frame.to_csv("first.csv", index=False)
    frame.replace({"large": "z"}).to_csv("renamed.csv", index=False)
    frame.iloc[:, ::-1].to_csv("reversed.csv", index=False)
    run(f"{line}first.csv")
    run(f"{line}renamed.csv task.weights=run/model.safetensors", out="renamed")
    assert "3.bias, 3.weight start afresh" in capsys.readouterr().out
    assert main(["run", *f"{line}reversed.csv task.weights=run/model.safetensors".split()]) == 2
    assert "another order" in capsys.readouterr().err


def test_the_measures_of_a_round_add_up():
    summary = run("num_rounds=2 task.validation=0.1 task.held_out=0.3 theory.noise=30")
    line, [leaves] = lines_of("metrics.jsonl")[-1], lines_of("leaves.jsonl")
    assert [line["edges_at"][stage] for stage in ("push", "gossip", "pull")] == [200, 100, 100]
    assert line["bytes_at"]["busiest"] == line["edges_at"]["busiest"] * 4 * 4810
    assert line["cd_ratio"] == line["cd_after"] / line["cd_before"]
    for name in leaves.keys() - {"round"}:
        assert len(leaves[name]) == 100
        assert np.nanmean(np.array(leaves[name], float)) == pytest.approx(line[name]["mean"])
    assert None in leaves["held_out_accuracy"]  # a leaf with one sample has none to spare
    assert {"validation_accuracy", "validation_loss", "test_loss"} <= leaves.keys()
    facts, drift = summary["theory"], 663 * 0.26734271
    assert facts["beta_tgl"] == pytest.approx(0.01335666)
    assert facts["spectral_gap"] == pytest.approx(0.8814, abs=0.04)
    assert facts["step_size"] == pytest.approx((100 / (4 * ((1 + drift) * 900 + drift))) ** 0.5)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("task=custom", "task=custom needs data"),
        ("task.optimiser=adamw task.momentum=0.9", "momentum is for optimiser=sgd"),
        ("task.schedule=step", "Choose from: constant, linear, cosine"),
        ("task.loss=torch.nn.MSELoss", "loss=torch.nn.MSELoss cannot be used"),
        ("task.weights=missing.safetensors", "cannot be read as safetensors"),
        ("task.model=tests.app.test_rounds.normalised task.batch_size=1", "batch_size of at least"),
        ("theory.smoothness=0", "smoothness=0.0 is out of range"),
    ],
)
def test_bad_input_is_refused_before_there_is_a_folder(line, words, capsys, tmp_path):
    assert main(["run", *line.split()]) == 2
    assert words in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_run_that_cannot_fit_is_refused_with_the_estimate(image_folder, capsys):
    line = f"task=custom task.data={image_folder} task.model=leaf_cnn protocol.num_relays=100000"
    assert main(["run", *line.split(), "protocol.gossip_budget=1"]) == 2
    message = capsys.readouterr().err
    assert "200,000 stored models of 25.9 MB" in message
    assert "about 5,18" in message
    assert "Lower num_relays" in message
