"""What a release has stored opens in every later one. Never write tests/stored anew: add to it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from safetensors.numpy import load_file

from tests.strategy.apps import expected_models, models_of, start_arrays, stepping_app
from tgl_flower.app.grids import LocalGrid
from tgl_flower.data.images import read_digits
from tgl_flower.errors import SettingError
from tgl_flower.experiment.cli import main
from tgl_flower.experiment.report.runs import read_runs
from tgl_flower.experiment.saved_model import load_model
from tgl_flower.protocols import Tiered
from tgl_flower.strategy import TGL

STORED = Path(__file__).parents[1] / "stored"
# Each has done two rounds. TGL's was stored with a late model still on its way.
RUNS = {
    "format-1/tgl": (
        "num_leaves=6 protocol.num_relays=2 protocol.push_budget=3 protocol.gossip_budget=1 "
        "protocol.relay_momentum=0.5 protocol.pull_on_demand=true protocol.asynchronous=true "
        "faults.stragglers=0.34 faults.slowdown=4"
    ),
    "format-1/lga": "num_leaves=2 protocol=lga",
}


@pytest.fixture(autouse=True)
def beside_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


@pytest.mark.parametrize("run", RUNS)
def test_a_stored_run_goes_on_as_a_new_one_would(run):
    assert main(["resume", run, "num_rounds=5"]) == 0
    assert main(["run", *RUNS[run].split(), "eval_every=1", "num_rounds=5", "out=new"]) == 0
    resumed, new = (load_file(f"{folder}/model.safetensors") for folder in (run, "new"))
    for name in new:
        np.testing.assert_allclose(resumed[name], new[name], atol=1e-4)
    before = (STORED / run / "metrics.jsonl").read_text()
    assert Path(run, "metrics.jsonl").read_text().startswith(before)


@pytest.mark.parametrize("run", RUNS)
def test_a_stored_run_is_reported_and_its_model_scores_as_it_did(run):
    summary = json.loads(Path(run, "summary.json").read_text())
    [read] = read_runs([run])
    assert (read.status, read.scores["mean"][-1]) == ("finished", summary["accuracy"]["mean"])
    pixels, labels = read_digits()[1]
    saved = load_model(run)
    examples = saved.encoding.examples(pixels, labels)
    guesses = saved.module(examples.scaled(examples.inputs)).argmax(dim=1).numpy()
    stored = summary["scores"]["mean_model"]["accuracy"]
    assert (guesses == labels).mean() == pytest.approx(stored, abs=0.01)


def test_a_strategy_goes_on_from_a_stored_checkpoint():
    budgets = {"num_relays": 2, "push_budget": 3, "gossip_budget": 1, "pull_budget": 1}
    strategy, seen = TGL(**budgets, checkpoint_dir="format-1/strategy"), []
    grid = LocalGrid(stepping_app(), 6)
    strategy.start(grid, start_arrays(), 4, evaluate_fn=lambda number, _: seen.append(number))
    assert seen == [3, 4]
    np.testing.assert_allclose(models_of(strategy), expected_models(Tiered(**budgets), 6, 4))


def test_a_later_releases_model_is_refused():
    config = Path("format-1/lga/config.yaml")
    config.write_text(yaml.dump(yaml.safe_load(config.read_text()) | {"format_version": 99}))
    Path("format-1/lga/preprocessing.json").write_text('{"new": 1}')
    with pytest.raises(SettingError, match="Upgrade tgl-flower"):
        load_model("format-1/lga")
