"""A run that is stopped in any way ends as one that never was."""

import errno
import json
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from tgl_flower.experiment.cli import main
from tgl_flower.files import claim

SMALL = "num_leaves=12 eval_every=3 seed=2"
HARD = (
    "protocol=tgl_frugal protocol.push_budget=2 protocol.asynchronous=true faults.stragglers=0.3 "
    "faults.relay_drop=0.3 faults.retry=false faults.join=10-11@4 faults.leave=0@6"
)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tgl(line):
    return main(line.split())


def outcome(folder):
    """All that a run leaves, but for real times."""
    folder = Path(folder)
    lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    summary = json.loads((folder / "summary.json").read_text())
    for each in [*lines, summary]:
        del each["seconds"]
    files = [(folder / name).read_bytes() for name in ("model.safetensors", "leaves.jsonl")]
    return lines, summary, files


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "settings",
    [
        "protocol=tgl protocol.pull_budget=2 protocol.relay_momentum=0.5 wire=bf16",
        "protocol=tgl faults.join=2-11@5",
        "protocol=fedavg",
        "protocol=fedavg faults.relay_drop=0.5",
        "protocol=hierarchical faults.message_loss=0.3",
        "protocol=ell protocol.asynchronous=true faults.stragglers=0.2 faults.leaf_drop=0.2",
        "protocol=lga task.lr_decay=0.9",
        "protocol=sgp protocol.graph=exponential",
        "protocol=swarm_sgd task.momentum=0.5",
        "protocol=tgl_flower.protocols.Ring",
    ],
)
def test_an_extended_run_is_the_longer_run(settings):
    assert tgl(f"run {SMALL} {settings} num_rounds=6 out=whole") == 0
    assert tgl(f"run {SMALL} {settings} num_rounds=3 out=first") == 0
    shutil.move("first", "moved")
    assert tgl("resume moved num_rounds=6") == 0
    assert outcome("moved") == outcome("whole")


@pytest.mark.usefixtures("tensors_as_on_a_gpu")
@pytest.mark.parametrize("settings", ["protocol=lga", "protocol.relay_momentum=0.5 wire=int8"])
def test_so_is_one_whose_models_are_tensors(settings):
    test_an_extended_run_is_the_longer_run(settings)


def _until_killed(line, slow_writes):
    from tgl_flower.strategy import checkpoints

    def slowly(path, data):
        path.write_bytes(data[: len(data) // 2])
        time.sleep(slow_writes * ("checkpoint" in path.parts))
        path.write_bytes(data)

    checkpoints._WORK_PER_SAVE, checkpoints.write_durably = 0.5, slowly
    os._exit(tgl(line))


def test_killed_at_twenty_random_moments_a_run_ends_bit_for_bit_the_same():
    line, rng = f"run {SMALL} {HARD} num_rounds=150", random.Random(0)
    assert tgl(f"{line} out=whole") == 0
    # A fork server has imported everything once, and has never started a thread.
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(
        [__name__, "tgl_flower.experiment.resuming", "sklearn.datasets"]
    )
    metrics, half_written = Path("run/metrics.jsonl"), 0
    for kill in range(20):
        before = metrics.stat().st_mtime_ns if kill else None
        job = "resume run" if kill else f"{line} out=run"
        process = processes.Process(target=_until_killed, args=(job, 0.01))
        process.start()
        while (
            process.is_alive()
            and (metrics.stat().st_mtime_ns if metrics.exists() else None) == before
        ):
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.12))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        half_written += Path("run/checkpoint/partial").exists()
    assert half_written
    assert list(Path("run/checkpoint").glob("round-*"))
    assert tgl("resume run") == 0
    assert outcome("run") == outcome("whole")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_run_and_says_how_to_go_on(number, tmp_path):
    command = [sys.executable, "-m", "tgl_flower.experiment.cli", "run", *SMALL.split()]
    run = subprocess.Popen(
        [*command, "num_rounds=20000", "out=a run"],
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while "round" not in run.stdout.readline() and run.poll() is None:
        pass
    run.send_signal(number)
    assert f"tgl resume '{tmp_path / 'a run'}'" in run.communicate()[0]
    assert run.returncode == 130
    lines, summary, _ = outcome("a run")
    assert (summary["status"], summary["rounds"]) == ("interrupted", len(lines))
    assert (tmp_path / f"a run/checkpoint/round-{len(lines)}").is_dir()

    rounds = f"num_rounds={len(lines) + 2}"
    assert main(["resume", "a run", rounds]) == tgl(f"run {SMALL} {rounds} out=whole") == 0
    assert outcome("a run") == outcome("whole")


@pytest.fixture
def two_checkpoints():
    np.savetxt(
        "data.csv",
        np.random.default_rng(0).integers(3, size=(200, 3)),
        "%d",
        ",",
        header="a,b,label",
        comments="",
    )
    assert tgl(f"run {SMALL} task=custom task.data=data.csv num_rounds=3 out=run") == 0
    assert tgl("resume run num_rounds=6") == 0
    return Path("run/checkpoint/round-3"), Path("run/checkpoint/round-6")


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-9])


def replace_in(path, old, new):
    assert old in Path(path).read_text()
    Path(path).write_text(Path(path).read_text().replace(old, new, 1))


@pytest.mark.parametrize("name", ["state.json", "models-0.safetensors"])
def test_a_truncated_checkpoint_is_named_and_the_one_before_it_serves(
    name, two_checkpoints, caplog
):
    shutil.copytree("run", "whole")
    cut_short(two_checkpoints[1] / name)
    assert tgl("resume run num_rounds=9") == tgl("resume whole num_rounds=9") == 0
    assert "round-6 is damaged" in caplog.text
    assert outcome("run") == outcome("whole")


@pytest.mark.parametrize(
    ("harm", "more", "words"),
    [
        (lambda both: [cut_short(c / "models-0.safetensors") for c in both], "", "is cut short"),
        (lambda _: replace_in("run/config.yaml", "lr: 0.1", "lr: 0.2"), "", "task.lr=0.1, and now"),
        (lambda _: replace_in("run/config.yaml", "lr: 0.1", "rate: 0.2"), "", "task.rate"),
        (lambda _: replace_in("data.csv", "0,1,2", "0,1,1"), "", "data_checksum"),
        (lambda _: replace_in("run/config.yaml", "version: 1", "version: 2"), "", "Upgrade tgl"),
        (
            lambda c: replace_in(c[1] / "state.json", 'version": 1', 'version": 2'),
            "",
            "Upgrade tgl",
        ),
        (lambda _: cut_short(Path("run/metrics.jsonl")), "", "lacks some of the 6 rounds"),
        (lambda _: Path("run/config.yaml").unlink(), "", "holds no run"),
        (lambda _: replace_in("run/summary.json", '"rounds"', '"laps"'), "", "summary.json (Key"),
        (lambda _: replace_in("run/summary.json", '"mean"', '"mid"'), "", "summary.json (Key"),
        (lambda _: cut_short(Path("run/summary.json")), "", "summary.json (JSON"),
        (lambda _: replace_in("run/config.yaml", "lr: 0.1", "lr: [0.1"), "", "config.yaml (Pars"),
        (lambda _: replace_in("run/config.yaml", "lr: 0.1", "lr: ${0.1"), "", "config.yaml (Gram"),
        (lambda _: replace_in("run/metrics.jsonl", '"edges"', '"x"'), "", "metrics.jsonl (Key"),
        (lambda _: replace_in("run/leaves.jsonl", '"round"', '"x"'), "", "leaves.jsonl (Key"),
        (lambda _: None, "num_round=9", "These can: num_rounds"),
        (lambda _: claim(Path("run")), "", "Another run is using"),
        (lambda _: shutil.rmtree("run/checkpoint"), "", "has no checkpoint to go on from"),
        (lambda _: None, "seed=3", "seed cannot change"),
        (lambda _: None, "num_rounds=6", "has done 6 rounds"),
        (lambda _: None, "max_bytes=1000", "too little for round 7"),
    ],
)
def test_what_cannot_be_resumed_is_refused_and_stays_as_it_is(
    harm, more, words, two_checkpoints, capsys
):
    _held = harm(two_checkpoints)
    before = contents("run")
    assert tgl(f"resume run num_rounds=9 {more}") == 2
    assert words in capsys.readouterr().err
    assert contents("run") == before


def test_a_full_disk_spares_the_last_checkpoint(two_checkpoints, monkeypatch, capsys):
    def half(path, data):
        if "checkpoint" not in path.parts:
            return path.write_bytes(data)
        path.write_bytes(data[:10])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = contents("run/checkpoint")
    with monkeypatch.context() as full:
        full.setattr("tgl_flower.strategy.checkpoints.write_durably", half)
        assert tgl("resume run num_rounds=9") == 1
    assert "No space left on device. The earlier ones are intact" in capsys.readouterr().err
    assert contents("run/checkpoint") == before
    assert tgl("resume run num_rounds=12") == 0
    assert [line["round"] for line in outcome("run")[0]] == list(range(1, 13))


def test_a_sweep_resumes_run_by_run_and_a_finished_run_is_left_alone(capsys):
    assert tgl(f"run -m {SMALL} protocol=tgl,ell num_rounds=3 out=sweep") == 0
    before = contents("sweep")
    assert tgl("resume sweep") == 0
    assert capsys.readouterr().out.count("has finished") == 2
    assert contents("sweep") == before
    assert tgl("resume sweep num_rounds=4") == 0
    assert [outcome(run)[1]["rounds"] for run in Path("sweep").iterdir()] == [4, 4]

    shutil.move("sweep/protocol=ell", "ell")  # as if the sweep had been stopped before it
    assert tgl("resume sweep num_rounds=4 eval_every=3") == 1  # the other has no round left
    assert outcome("sweep/protocol=ell") == outcome("ell")


def test_resuming_a_sweep_names_each_job_that_cannot_run(capsys):
    assert tgl("run -m num_leaves=4,few,some num_rounds=1 out=sweep") == 1
    shutil.rmtree("sweep/num_leaves=some")  # as if the sweep had been stopped before it
    capsys.readouterr()
    assert tgl("resume sweep num_rounds=2") == 1
    said = capsys.readouterr().err
    assert "num_leaves=few never started: num_leaves has a bad value: Value 'few'" in said
    assert "had not begun: num_leaves has a bad value: Value 'some'" in said
    assert outcome("sweep/num_leaves=4")[1]["rounds"] == 2


def test_a_run_stops_at_its_target_or_its_bytes_and_can_be_given_more(capsys):
    frugal = "run protocol=tgl_frugal num_rounds=40 eval_every=2"
    assert tgl(f"{frugal} target_accuracy=0.6 out=run") == 0
    lines, summary, _ = outcome("run")
    scores = [line["accuracy"]["mean"] for line in lines if "accuracy" in line]
    assert max(scores[:-1]) < 0.6 <= scores[-1]
    models = 40 + 60 * (len(lines) - 1) + 100  # nobody pulls before round 1, and all at the end
    spent = summary["target"]["rounds"], summary["target"]["bytes_sent"], summary["ended_by"]
    assert spent == (len(lines), models * (4810 + 4 * 39), "target_accuracy")
    assert f"Reached 60.0% after {len(lines)} rounds" in capsys.readouterr().out

    assert tgl("resume run num_rounds=60") == 2
    assert "meets target_accuracy=0.6" in capsys.readouterr().err
    assert outcome("run")[1] == summary
    assert tgl("resume run target_accuracy=0.999 max_bytes=8e6") == 0
    lines, summary, _ = outcome("run")
    assert 8e6 - 60 * 4966 < summary["bytes_sent"] <= 8e6
    assert (summary["ended_by"], summary["target"]["reached"]) == ("max_bytes", False)
    assert "accuracy" in lines[-1]
    assert "99.9% was not reached" in capsys.readouterr().out


def test_rounds_finished_without_checkpoints_are_never_overwritten(capsys):
    assert tgl(f"run {SMALL} num_rounds=1 out=run") == 0
    assert tgl("resume run num_rounds=3 checkpoints=false") == 0
    before = contents("run")
    assert tgl("resume run num_rounds=4") == 2
    assert "finished round 3 with checkpoints=false" in capsys.readouterr().err
    assert contents("run") == before


@pytest.mark.parametrize("change", ["seed=3", "num_rounds=many"])
def test_a_bad_change_to_a_sweep_gets_one_message(change, capsys):
    assert tgl("run -m num_leaves=4,5 num_rounds=1 out=sweep") == 0
    capsys.readouterr()
    assert tgl(f"resume sweep {change}") == 2
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_another_tools_folder_holds_no_run(capsys):
    Path("config.yaml").write_text("epochs: 3")
    assert tgl("resume .") == 2
    assert "holds no run" in capsys.readouterr().err
