"""Presets: those of the papers, and a user's own."""

import csv
import json
from itertools import product

import numpy as np
import pytest

from simulations import graphs
from tests.conftest import ROOT
from tests.protocols.reference import BASE_EDGES, ELL_EDGES, TGL_EDGES
from tgl_flower.app.strategies import with_budgets
from tgl_flower.experiment.cli import main
from tgl_flower.experiment.jobs import jobs_from_overrides, jobs_from_run_config

METHODS = "lga", "cdsgd", "cdmsgd", "sgp", "swarm_sgd"
PRESET = f"""
protocol: [{", ".join(METHODS)}]
protocol.graph: bipartite
protocol.margin: 0.5
task.partition: classes
task.clip_norm: null
num_leaves: 5
num_rounds: 100
"""


@pytest.fixture
def preset(tmp_path):
    (tmp_path / "five.yaml").write_text(PRESET)
    return str(tmp_path / "five.yaml")


def jobs_of(name, *overrides):
    return jobs_from_overrides(overrides, True, str(ROOT / f"simulations/{name}.yaml"))


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("simulations/*.yaml")))
def test_every_job_of_a_preset_composes(name):
    for job in jobs_of(name):
        with_budgets(job.settings())
    assert f"{name}.yaml" in (ROOT / "simulations/README.md").read_text()


def test_the_graphs_script_counts_table_2_and_finds_the_known_gaps(tmp_path, monkeypatch):
    monkeypatch.setattr(graphs, "NODES", (16, 32))
    monkeypatch.setattr(graphs, "save", lambda chart, out: charts.append(chart))
    charts = []
    graphs.main(["--draws", "2", "--out", str(tmp_path)])
    with (tmp_path / "table2.csv").open() as file:
        rows = list(csv.DictReader(file))
    for protocol, table in {
        "Tiered": TGL_EDGES,
        "EpidemicLocal": ELL_EDGES,
        "BaseGraph": BASE_EDGES,
    }.items():
        ours = [(int(r["leaves"]), float(r["edges"])) for r in rows if r["protocol"] == protocol]
        assert np.allclose(ours, [(row[0], row[2]) for row in table], rtol=0, atol=1)
    first, sixth = ({block["series"]: block for block in chart.data} for chart in charts)
    assert first["Exponential"]["mean"] == pytest.approx([2 / 5, 2 / 6])  # 2 / (1 + log2 n)
    assert sixth["TGL"]["mean"][sixth["TGL"]["edges"] == 700] == pytest.approx([0.963], abs=0.02)


@pytest.mark.parametrize(
    ("figure", "count"),
    [(1, 6), (2, 4), (3, 10), (4, 30), (5, 30), (6, 10), (7, 10), (8, 30), (9, 30)],
)
def test_an_lga_figure_is_a_part_of_the_papers_grid(figure, count):
    grid = [
        job for task in ("mnist", "cifar10") for n in (5, 10) for job in jobs_of(f"lga_{task}_{n}")
    ]
    jobs = jobs_of(f"lga_figure_{figure}")
    assert len(jobs) == count
    assert all(job.overrides in [each.overrides for each in grid] for job in jobs)


CASES = """
seed: 1
cases:
  - {num_leaves: 10, protocol: tgl, protocol.num_relays: 2, protocol.push_budget: 5}
  - {num_leaves: 20, protocol: tgl, protocol.num_relays: 4, protocol.push_budget: 6}
  - {num_leaves: 20, protocol: ell, protocol.degree: [2, 3]}
"""
TIERED = "protocol=tgl,protocol.num_relays={},protocol.push_budget={}".format


@pytest.mark.parametrize(
    ("given", "names"),
    [
        ("num_leaves=20", [TIERED(4, 6), *(f"protocol=ell,protocol.degree={k}" for k in (2, 3))]),
        ("num_leaves=30 protocol.degree=7", [TIERED(2, 5), TIERED(4, 6), "protocol=ell"]),
        ("protocol=ell", ["protocol.degree=2", "protocol.degree=3"]),
        ("protocol=ring", ["num_leaves=10", "num_leaves=20"]),
    ],
)
def test_cases_tie_settings_together_and_can_be_chosen_or_overridden(given, names, tmp_path):
    (tmp_path / "cases.yaml").write_text(CASES)
    jobs = jobs_from_overrides(given.split(), False, str(tmp_path / "cases.yaml"))
    assert [job.name for job in jobs] == names
    assert {job.settings().seed for job in jobs} == {1}


@pytest.mark.parametrize(
    ("task", "model", "lr"), [("mnist", "lenet", 1e-3), ("cifar10", "vgg11", 0.01)]
)
@pytest.mark.parametrize(("agents", "batch"), [(5, 64), (10, 256)])
def test_the_lga_presets_are_the_papers_settings(task, model, lr, agents, batch):
    jobs = jobs_from_overrides([], False, str(ROOT / f"simulations/lga_{task}_{agents}.yaml"))
    varied = [tuple(job.overrides[key] for key in job.varied) for job in jobs]
    assert varied == [*product(["iid", "classes"], ["complete", "ring", "bipartite"], METHODS)]
    settings = jobs[0].settings()
    assert (settings.task.name, settings.task.model, settings.task.lr) == (task, model, lr)
    assert (settings.num_leaves, settings.task.batch_size) == (agents, batch)
    assert (settings.task.momentum, settings.task.lr_decay) == (0.9, 0.98)


def test_overrides_beat_a_preset_at_both_front_doors(preset):
    [by_hydra] = jobs_from_overrides(["protocol=sgp", "num_rounds=3", "engine=ray"], False, preset)
    [by_flower] = jobs_from_run_config({"preset": preset, "protocol": "sgp", "num-rounds": 3})
    settings = by_hydra.settings()
    assert settings == by_flower.settings()
    assert (settings.num_rounds, settings.num_leaves, settings.protocol.graph) == (
        3,
        5,
        "bipartite",
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (None, "Cannot read the preset"),
        ("seed: [1", "Cannot read the preset"),
        ("task:\n  lr: 0.1", "is nested at task"),
        ("- seed", "is nested at its top level"),
        ("num_leafs: 3", "Did you mean num_leaves?"),
        ("seed: []", "A sweep needs from 1"),
        ("cases: [ell, tgl]", "are not a list of settings"),
        ("cases: []", "are not a list of settings"),
        ("cases: [{seed: 1}, {seed: []}]", "A sweep needs from 1"),
        ("cases: [{task: {lr: 1}}]", "is nested at task"),
    ],
)
def test_a_bad_preset_gets_one_message(text, words, tmp_path, capsys):
    if text:
        (tmp_path / "bad.yaml").write_text(text)
    assert main(["run", "--preset", str(tmp_path / "bad.yaml")]) == 2
    [message] = capsys.readouterr().err.splitlines()
    assert words in message


def test_the_run_folder_counts_cross_gradients(preset, tmp_path):
    assert main(["run", "--preset", preset, "num_rounds=4", f"out={tmp_path / 'out'}"]) == 0
    files = {name: tmp_path / f"out/protocol={name}/metrics.jsonl" for name in METHODS}
    runs = {name: [*map(json.loads, file.read_text().splitlines())] for name, file in files.items()}
    edges = {name: [line["edges"] for line in lines] for name, lines in runs.items()}
    assert edges == dict.fromkeys(METHODS, [12] * 4) | {"lga": [24] * 4, "swarm_sgd": [4, 6, 4, 6]}
    last = runs["lga"][-1]
    assert (last["bytes_sent"], last["dropped_gradients"]) == (24 * 4810 * 4, 0)
    assert last["edges_at"] == {"push": 0, "gossip": 24, "pull": 0, "busiest": 12}
