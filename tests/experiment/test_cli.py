import json
import os
import re
import subprocess
import sys
import tomllib

import pytest
import torch
from omegaconf import OmegaConf
from safetensors.torch import load_file

import tgl_flower
from tests import naive
from tgl_flower.app.engines import Engines
from tgl_flower.data.dataset import load_dataset
from tgl_flower.data.source import Source
from tgl_flower.errors import RunError
from tgl_flower.experiment.cli import main
from tgl_flower.experiment.jobs import jobs_from_overrides, jobs_from_run_config
from tgl_flower.experiment.keys import RUN_CONFIG_KEYS
from tgl_flower.experiment.launcher import free_port
from tgl_flower.experiment.sweeps import run_jobs
from tgl_flower.training.models.vision import mlp


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tgl_run(line):
    return main(["run", *line.split()])


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


def test_a_run_writes_its_folder_and_shows_it(tmp_path, capsys):
    assert tgl_run("num_rounds=5 eval_every=2 seed=1 out=here") == 0

    folder, shown = tmp_path / "here", capsys.readouterr().out
    lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    summary, config = summary_of(folder), OmegaConf.load(folder / "config.yaml")
    always = {"round", "seconds", "edges", "bytes_sent", "train_loss", "cd_before", "cd_after"}
    always |= {"edges_at", "bytes_at", "cd_ratio", "edges_delivered", "estimated_seconds"}
    always |= {"relay_restarts"}
    assert [set(line) - {"accuracy", "test_loss", "mean_model"} for line in lines] == [always] * 5
    assert [line["round"] for line in lines if "accuracy" in line] == [2, 4, 5]
    assert summary == {
        "format_version": 1,
        "status": "finished",
        "error": None,
        "ended_by": "num_rounds",
        "target": None,
        "rounds": 5,
        "estimated_seconds": pytest.approx(
            sum(sum(x["estimated_seconds"].values()) for x in lines)
        ),
        "edges": 2000,
        "edges_delivered": 2000,
        "seconds": pytest.approx(sum(line["seconds"] for line in lines)),
        "edges_per_round": 400,
        "bytes_sent": 5 * 400 * 4810 * 4,
        "accuracy": lines[-1]["accuracy"],
        "scores": {name: lines[-1][name] for name in ("test_loss", "mean_model")},
        "theory": summary["theory"],
    }
    assert list(summary["accuracy"]) == ["mean", "min", "q25", "median", "q75", "max"]
    assert (config.seed, config.protocol.num_relays, config.protocol.push_budget) == (1, 20, 10)
    assert f"Run folder: {folder}" in shown
    assert all(text in shown for text in ("round 4/5", f"{summary['accuracy']['min']:.1%}", "400"))


def test_the_saved_model_is_the_one_that_was_scored(tmp_path):
    assert tgl_run("protocol=fedavg num_rounds=8") == 0
    [folder] = (tmp_path / "runs").iterdir()
    model = mlp((1, 8, 8), 10)
    model.load_state_dict(load_file(folder / "model.safetensors"))
    accuracy = naive.scores(model, naive.flat(model), load_dataset(Source(), 1, 0).test)[1]
    assert accuracy == pytest.approx(summary_of(folder)["accuracy"]["mean"])


@pytest.mark.parametrize("task", ["mnist", "fashion_mnist"])
def test_an_image_task_learns_from_a_local_folder(task, image_folder, tmp_path):
    line = f"task={task} task.data={image_folder} task.partition=iid num_leaves=8 num_rounds=20"
    assert tgl_run(f"{line} out=run") == 0
    assert summary_of(tmp_path / "run")["accuracy"]["min"] > 0.9


no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("protocol.push_budget=150", "push_budget=150 is more than the 100 leaves"),
        ("protocol.num_relays=4 protocol.gossip_budget=4", "more than the 3 other relays"),
        ("protocol.pull_budget=0", "pull_budget=0 is out of range"),
        ("protocol.num_relays=0", "num_relays=0 is out of range"),
        ("protocol=ell protocol.degree=100", "more than the 99 other leaves"),
        ("protocol=ell protocol.num_relays=3", "not a setting of protocol=ell"),
        ("num_leaves=2000", "more than the 1,437 training samples"),
        ("num_leaves=1000000 protocol=el_oracle", "more than the 1,437 training samples"),
        ("num_leaves=1000000000000", "from 1 to 1,000,000"),
        ("num_leafs=3", "Did you mean num_leaves?"),
        ("+lr=0.1", "Did you mean task.lr?"),
        ("task=cifar", "Choose from: digits, mnist, fashion_mnist"),
        ("protocol=TGL", "Choose from: tgl, tgl_frugal, ell"),
        ("task.model=vgg", "Choose from: mlp, lenet"),
        ("task.partition=even", "Choose from: iid, dirichlet"),
        ("engine=spark", "Choose from: local, ray"),
        ("num_rounds=many", "num_rounds has a bad value"),
        ("task.lr=nan", "lr=nan is out of range"),
        ("seed=-1", "seed=-1 is out of range"),
        ("seed=1,2", "`tgl run -m`"),
        ("-m protocol=tgl,elll", "protocol=elll is unknown"),
        ("-m task=digits,mnsit", "Choose from: digits"),
        ("num_rounds=1.5", "a whole number"),
        ("task.features=[a,b]", "Quote it"),
        ("mine.yaml", "--preset"),
        ("-m max_bytes=1,000,000", "without commas"),
        ("max_bytes=100MB", "with no unit"),
        ("--num-rounds 5", "such as num_rounds=5"),
        ("protocol.wire=int8", "Did you mean wire?"),
        ("resume=runs/first", "tgl resume DIR"),
        ("protocol=fedavg protocol.relay_momentum=0.5", "not a setting of protocol=fedavg"),
        ("faults.slowdown=5", "slowdown is for stragglers"),
        ("digits", "Write key=value"),
        ("task=mnist task.data=nowhere/at/all", "Cannot load the dataset nowhere/at/all"),
        ("task=mnist", "Cannot load the dataset ylecun/mnist"),  # the tests are offline
        ("task=mnist task.data=null", "task=mnist needs data"),
        ("task.data=~nobody-here/x", "not a usable path"),
        ("protocol.relay_actors=0", "relay_actors=0 is out of range"),
        pytest.param("-m seed=1,2 protocol.relay_num_gpus=0.5", "finds none", marks=no_gpu),
        ("-m seed=1,2 num_leaves=2000", "more than the 1,437 training samples"),
        pytest.param("device=cuda", "PyTorch finds none", marks=no_gpu),
        pytest.param("protocol.relay_num_gpus=0.5", "PyTorch finds none", marks=no_gpu),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(line, words, tmp_path, capsys):
    assert tgl_run(f"{line} out=run") == 2
    shown = capsys.readouterr()
    [message] = shown.err.splitlines()
    assert words in message
    assert not shown.out
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("first", ["", "-m seed=1,2"])
def test_a_run_is_never_overwritten(first, tmp_path, capsys):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    assert tgl_run(f"{first} num_rounds=1 out=run") == 0
    before = contents()
    assert tgl_run(f"{first} num_rounds=2 out=run") == 2
    assert tgl_run("-m seed=2,3 num_rounds=2 out=run") == 2
    assert "already holds a run" in capsys.readouterr().err
    assert contents() == before


@pytest.mark.parametrize("protocol", ["tgl", "fedavg"])
@pytest.mark.parametrize("lr", [3, 1e30])
def test_a_run_that_diverges_fails_and_says_why(protocol, lr, tmp_path, capsys):
    assert tgl_run(f"protocol={protocol} task.lr={lr} out=run") == 1
    summary = summary_of(tmp_path / "run")
    assert summary["status"] == "failed"
    assert "diverged" in summary["error"]
    said = capsys.readouterr()
    assert summary["error"] in said.err
    assert "tgl resume" not in said.out


def test_a_sweep_records_failed_jobs_and_goes_on(tmp_path, capsys):
    assert tgl_run("-m task.lr=1e30,-1,0.1 protocol=tgl,ell num_rounds=2 out=sweep") == 1
    statuses = {f.name: summary_of(f)["status"] for f in (tmp_path / "sweep").iterdir()}
    assert sorted(name for name, status in statuses.items() if status == "finished") == [
        "task.lr=0.1,protocol=ell",
        "task.lr=0.1,protocol=tgl",
    ]
    assert list(statuses.values()).count("failed") == 4
    assert "4 of 6 jobs failed" in capsys.readouterr().err


def test_a_sweep_in_which_no_job_can_start_gives_each_reason_once(tmp_path, capsys):
    assert tgl_run("-m task.lr=-1,-2 seed=1,2") == 2
    assert re.findall(r"lr=(\S+) is out of range", capsys.readouterr().err) == ["-1.0", "-2.0"]
    assert tgl_run("-m task.lr=-1 seed=1,2") == 2
    assert capsys.readouterr().err.count("out of range") == 1
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("out", ["2027_01_02", "0.10", "résumé/lr=0.1,(b)"])
def test_out_is_taken_as_typed(out, tmp_path):
    assert tgl_run(f"num_rounds=1 out={out}") == 0
    assert summary_of(tmp_path / out)["rounds"] == 1


def test_a_value_may_hold_the_date_and_other_settings():
    [job] = jobs_from_overrides(["seed=7", "out=${now:%Y}-${seed}"], sweep=False)
    assert re.fullmatch(r"2\d{3}-7", job.settings().out)


def test_workers_that_are_gone_for_good_leave_their_jobs_to_the_others(tmp_path):
    def gone(settings):
        raise RunError("A Ray node is gone.")

    class TwoLanes(Engines):
        def lanes(self, jobs):
            return [gone, self.grid_for]

    run_jobs(jobs_from_overrides(["seed=1,2,3", "num_rounds=1", "out=sweep"], True), TwoLanes())
    assert [summary_of(run)["status"] for run in (tmp_path / "sweep").iterdir()] == ["finished"] * 3


def test_in_a_sweep_each_protocol_takes_the_settings_that_it_has():
    jobs = jobs_from_overrides(["protocol=ell,fedavg", "protocol.degree=2,3"], sweep=True)
    both = jobs_from_overrides(["protocol=ell,fedavg", "protocol.relay_momentum=0.5"], sweep=True)
    assert [job.settings().protocol.keywords().get("relay_momentum") for job in both] == [0.5, None]
    assert [job.name for job in jobs] == [
        "protocol=ell,protocol.degree=2",
        "protocol=ell,protocol.degree=3",
        "protocol=fedavg",
    ]


def test_an_unreachable_hub_gets_one_message():
    environment = os.environ | {
        "HF_HUB_OFFLINE": "0",
        "HF_ENDPOINT": f"http://127.0.0.1:{free_port()}",
    }
    command = [sys.executable, "-m", "tgl_flower.experiment.cli", "run", "task=mnist"]
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    [message] = run.stderr.splitlines()
    assert (run.returncode, run.stdout) == (2, "")
    assert "Cannot load the dataset ylecun/mnist" in message


def test_both_front_doors_reach_the_same_settings(root):
    project = tomllib.loads((root / "pyproject.toml").read_text())
    defaults = project["tool"]["flwr"]["app"]["config"]
    assert defaults.keys() == RUN_CONFIG_KEYS.keys()
    assert project["project"]["version"] == tgl_flower.__version__

    given = {"task": "mnist", "lr": 0.5, "num-relays": 7, "out": "it's (a), b=c"}
    [by_flower] = jobs_from_run_config(defaults | given)
    overrides = ["task=mnist", "task.lr=0.5", "protocol.num_relays=7", 'out="it\'s (a), b=c"']
    [by_hydra] = jobs_from_overrides([*overrides, "engine=ray"], sweep=False)
    assert by_flower.settings() == by_hydra.settings()
    assert by_flower.settings().out == given["out"]


def test_the_installed_package_runs_outside_the_checkout(root, tmp_path):
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
    ]
    subprocess.run([*pip, "--target", "site", root], check=True)
    assert {path.name.partition("-")[0] for path in tmp_path.glob("site/*")} == {
        "bin",
        "tgl_flower",
    }
    assert (tmp_path / "site/tgl_flower/py.typed").exists()
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    subprocess.run(["site/bin/tgl", "run", "num_rounds=2", "out=run"], env=environment, check=True)
    assert summary_of(tmp_path / "run")["status"] == "finished"
