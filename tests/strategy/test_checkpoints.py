"""`checkpoint_dir`, for users of the strategies."""

import networkx as nx
import numpy as np
import pytest
from flwr.app import ConfigRecord, MetricRecord

from tests.strategy.apps import models_of, start_arrays, stepping_app
from tests.strategy.test_lga import gradient_app
from tgl_flower.app.grids import LocalGrid
from tgl_flower.errors import SettingError
from tgl_flower.files import claim
from tgl_flower.strategy import LGA, TGL, Faults, FrugalTGL, Gossip
from tgl_flower.strategy.checkpoints import Checkpoints, Snapshot

MAKERS = {
    "tgl": lambda **more: TGL(weighted_by_key="num-examples", **more),
    "frugal": lambda **more: FrugalTGL(
        push_budget=2, asynchronous=True, faults=Faults(0.3, stragglers=0.3), **more
    ),
    "lga": lambda **more: LGA(lr=0.1, fraction_evaluate=0, **more),
}


def first_value(number, arrays):
    return MetricRecord({"w": float(arrays["w"].numpy()[0])})


@pytest.mark.parametrize("name", MAKERS)
def test_a_start_after_a_crash_goes_on_and_returns_the_whole_result(
    name, mods, tmp_path, monkeypatch
):
    monkeypatch.setattr("tgl_flower.strategy.checkpoints._WORK_PER_SAVE", 0)
    app, seen = (gradient_app if name == "lga" else stepping_app)(mods=mods), []

    def start(evaluate_fn, **keywords):
        strategy = MAKERS[name](**keywords)
        result = strategy.start(LocalGrid(app, 9), start_arrays(), 6, evaluate_fn=evaluate_fn)
        return models_of(strategy).tobytes(), vars(result)

    def crashing(number, arrays):
        return first_value(number, arrays) if number < 4 else 1 / 0

    def watching(number, arrays):
        seen.append(number)
        return first_value(number, arrays)

    with pytest.raises(ZeroDivisionError):
        start(crashing, checkpoint_dir=tmp_path)
    assert start(watching, checkpoint_dir=tmp_path) == start(first_value)
    assert start(watching, checkpoint_dir=tmp_path) == start(first_value)
    assert seen == [4, 5, 6]
    assert sorted(path.name for path in tmp_path.glob("*/[!.]*")) == ["round-5", "round-6"]


@pytest.mark.parametrize("nodes", [5, 8])
def test_a_run_resumes_with_the_nodes_that_are_there(nodes, tmp_path):
    TGL(checkpoint_dir=tmp_path).start(LocalGrid(stepping_app(), 6), start_arrays(), 2)
    strategy = TGL(checkpoint_dir=tmp_path)
    result = strategy.start(LocalGrid(stepping_app(), nodes), start_arrays(), 3)
    assert list(result.train_metrics_clientapp) == [1, 2, 3]
    assert len(models_of(strategy)) == nodes


@pytest.mark.parametrize(
    ("keywords", "size", "words"),
    [
        ({"seed": 1}, 6, "seed=0, and now has seed=1"),
        ({"num_relays": 3}, 6, "num_relays=3"),
        ({"wire": "int8"}, 6, "wire=fp32, and now"),
        ({"fraction_train": 0.5}, 6, "fraction_train=1.0, and now"),
        ({"asynchronous": True}, 6, "asynchronous=False, and now"),
        ({}, 7, r"array 0=\['w', \[6\]"),
    ],
)
def test_another_strategy_or_model_is_refused(keywords, size, words, tmp_path):
    grid = LocalGrid(stepping_app(), 4)
    TGL(checkpoint_dir=tmp_path).start(grid, start_arrays(), 1)
    with pytest.raises(SettingError, match=words):
        TGL(checkpoint_dir=tmp_path, **keywords).start(grid, start_arrays(size), 2)


def test_another_graph_another_train_config_and_fewer_rounds_are_refused(tmp_path):
    def start(graph=nx.cycle_graph, lr=0.1, rounds=2):
        strategy = Gossip(graph(4), seed=np.int64(1), checkpoint_dir=tmp_path)
        config = ConfigRecord({"lr": lr})
        strategy.start(LocalGrid(stepping_app(), 4), start_arrays(), rounds, train_config=config)

    start()
    for change, words in [
        ({"graph": nx.path_graph}, "plan_checksum"),
        ({"lr": 0.2}, r"train_config\['lr'\]=0.1"),
        ({"rounds": 1}, "has done 2 rounds"),
    ]:
        with pytest.raises(SettingError, match=words):
            start(**change)


def test_the_users_own_files_in_the_folder_are_left_alone(tmp_path):
    files = [tmp_path / name / "mine.txt" for name in ("old", "partial", "round-1", "round-9")]
    for file in files:
        file.parent.mkdir()
        file.touch()
    TGL(checkpoint_dir=tmp_path).start(LocalGrid(stepping_app(), 4), start_arrays(), 2)
    assert all(file.exists() for file in files)


def test_a_folder_in_use_is_refused(tmp_path):
    with (
        claim(tmp_path / "tgl-checkpoints"),
        pytest.raises(SettingError, match="Another run is using"),
    ):
        TGL(checkpoint_dir=tmp_path).start(LocalGrid(stepping_app(), 4), start_arrays(), 1)


def test_large_models_are_written_and_read_one_file_at_a_time(tmp_path):
    vectors = {f"model-{i}": np.full(3_000_000, i, np.float32) for i in range(5)}
    Checkpoints(tmp_path, {}).save(Snapshot(7, {"a": [0.1]}, vectors.items))
    snapshot = Checkpoints(tmp_path, {}).latest()
    assert (snapshot.round_number, snapshot.state) == (7, {"a": [0.1]})
    assert {name: its.mean() for name, its in snapshot.vectors()} == {
        n: int(n[-1]) for n in vectors
    }
    assert len(list(tmp_path.glob("round-7/*.safetensors"))) == 3
