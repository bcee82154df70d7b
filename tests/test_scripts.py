"""The scripts behind the docs' figures run to their end, on digits and for a few rounds."""

import re
import sys
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest

from benchmarks import features, lga_step, rounds, synthetic
from simulations import faults, lga_mnist, planner_ranking, runs, traffic
from tgl_flower.experiment.cli import main

DIGITS = "task=digits", "task.data=null"
MODEL_BYTES = 4 * (64 * 64 + 64 + 64 * 10 + 10)


@pytest.fixture
def printed(tmp_path, monkeypatch, capsys):
    """Runs a script, whose runs take these further settings, and gives what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(script, line="", *settings):
        monkeypatch.setattr(sys, "argv", [script.__name__, *line.split()])
        if settings:
            caller = script if hasattr(script, "tgl") else runs
            monkeypatch.setattr(caller, "tgl", lambda words: main([*words, *settings]))
        script.main()
        return capsys.readouterr().out

    return run


def rows_of(text):
    return [line.strip("| ").split(" | ") for line in text.splitlines() if line.startswith("|")]


def test_faults_waits_ten_times_as_long_for_stragglers_unless_asynchronous(printed, monkeypatch):
    for name, value in {"SEEDS": [1], "DROPS": [0.5], "TARGET": 0.01}.items():
        monkeypatch.setattr(faults, name, value)
    rows = rows_of(printed(faults, "", *DIGITS, "num_rounds=1"))
    plain, _, slow, hurried = (int(row[-1]) for row in rows[1:5])
    assert (plain, slow, hurried) == (1, 10, 2)
    assert [row[0] for row in rows[5:]] == ["Relays down", "50%"]


def test_traffic_counts_the_bytes_of_each_variant(printed, monkeypatch):
    rates = dict.fromkeys(traffic.VARIANTS, (0.1,)) | {"paper": (0.1, 0.2)}
    monkeypatch.setattr(traffic, "STUDIES", {"digits": traffic.Study(0.01, 3, 3, rates)})
    monkeypatch.setattr(traffic, "SEEDS", [1])
    sent = {row[0]: row[3] for row in rows_of(printed(traffic, "digits"))[1:]}
    assert list(sent) == list(traffic.VARIANTS)
    for variant, edges in {"paper": 400, "balanced": 290, "fedavg": 200}.items():
        assert int(sent[variant]) == round(3 * edges * MODEL_BYTES / 1e6)


def test_planner_ranking_finds_the_trap_in_perfect_agreement(printed):
    text = printed(planner_ranking, "--rounds 2 --seeds 1 --drawn 1")
    [trap] = (row for row in rows_of(text) if re.findall(r"\d+", row[0]) == list("3121"))
    assert (int(trap[2]), float(trap[4])) == (109, pytest.approx(0, abs=1e-9))
    assert len(re.findall(r"by \w+: -?\d", text)) == 4


def test_lga_mnist_fills_both_tables(printed, monkeypatch):
    monkeypatch.setattr(lga_mnist, "ROWS", [(5, "ring")])
    here = nullcontext(SimpleNamespace(map=map))  # each worker would take seconds to start
    monkeypatch.setattr(lga_mnist, "ProcessPoolExecutor", lambda *_: here)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # so that the script's setting is undone
    text = printed(lga_mnist, "--steps 2 --sent 4 --rates 0.1", *DIGITS)
    steps, sent = (row[2:] for row in rows_of(text) if row[:2] == ["5", "ring"])
    # On a ring CDSGD, CDMSGD and SGP send two models in a step, so those runs are the same.
    assert steps[1:4] == sent[1:4]
    assert all(re.fullmatch(r"[\d.]+† / [\d.]+†", cell) for cell in steps + sent)


def test_lga_step_times_a_loop_that_does_the_same_work(printed):
    text = printed(lga_step, "task=digits task.batch_size=8 num_leaves=5 num_rounds=4")
    assert float(re.search(r"differ by (\S+)", text)[1]) < 1e-3


def test_rounds_times_the_real_command(printed, monkeypatch):
    monkeypatch.setattr(rounds, "BASELINE_SECONDS", 0.01)
    monkeypatch.setattr(rounds, "best_flops_per_second", lambda _: 1e11)  # it takes seconds
    text = printed(rounds, "--doors local --evaluation task=digits num_leaves=10 num_rounds=6")
    assert re.search(r"local +[\d.]+ s a round, [\d.]+x plain, [\d.]+ times the limit", text)


def test_features_times_each_option(printed):
    text = printed(features, "", *DIGITS, "num_leaves=8", "num_rounds=3")
    assert re.findall(r"^(\S+) +[\d.]+x +[\d.]+x$", text, re.MULTILINE) == features.OPTIONS
    assert text.count("Checkpoints, ") == 4


def test_synthetic_runs_on_a_cpu(printed, monkeypatch):
    problem, training, _ = synthetic.WORKLOADS["lenet"]
    small = problem, replace(training, batch_size=2, local_steps=1), 10
    monkeypatch.setattr(synthetic, "WORKLOADS", {"lenet": small})
    assert re.fullmatch(r"lenet +plain .* a round: [\d.]+x\n", printed(synthetic, "--device cpu"))
