"""What a real run adds to its folder for reports, and for TensorBoard."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.experiment.report.test_comparing import Page
from tgl_flower.data.dataset import load_dataset
from tgl_flower.data.source import Source
from tgl_flower.experiment.cli import main
from tgl_flower.experiment.jobs import jobs_from_overrides
from tgl_flower.experiment.report import at_end, structure

TIERED = "protocol.num_relays=4 protocol.push_budget=3 protocol.gossip_budget=1"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tgl_run(line):
    return main(["run", "num_leaves=9", "num_rounds=2", "out=run", *line.split()])


def lines():
    return [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]


def recorded():
    return json.loads(Path("run/structure.json").read_text())


def settings_of(line):
    return jobs_from_overrides(line.split(), sweep=False)[0].settings()


@pytest.mark.parametrize(
    "line",
    [
        f"{TIERED} faults.relay_drop=0.3 faults.message_loss=0.2 faults.join=7-8@9",
        "protocol=fedavg",
        "protocol=hierarchical",
        "protocol=ell faults.leaf_drop=1",
        "protocol=lga",
        "protocol=swarm_sgd",
    ],
)
def test_the_recorded_loads_and_links_are_those_that_the_run_counted(line, caplog):
    assert tgl_run(line) == 0
    load, stages = recorded()["load"], recorded()["first_round"]["stages"]
    edges = sum(each["edges"] for each in lines())
    assert sum(load["leaves"] + load["relays"]) == pytest.approx(2 * edges / len(lines()))
    assert sum(len(stage["senders"]) for stage in stages.values()) == lines()[0]["edges_delivered"]
    assert "Load on the leaves" in Page("run/report.html").text
    assert "report" not in caplog.text


def test_a_round_and_the_class_mix_are_those_of_the_protocol_and_the_data():
    assert tgl_run(TIERED) == 0
    push, gossip, pull = recorded()["first_round"]["stages"].values()
    assert sorted(push["receivers"]) == sorted([0, 1, 2, 3] * 3)
    assert sorted(gossip["senders"]) == [0, 1, 2, 3]
    assert sorted(pull["receivers"]) == list(range(9))
    data = load_dataset(Source(), 9, 0)
    labels = [data.train.labels[shard].tolist() for shard in data.shards]
    assert recorded()["class_mix"]["counts"] == [
        [its.count(c) for c in range(10)] for its in labels
    ]


def test_the_record_stays_small_for_many_leaves_and_classes():
    rows = np.column_stack([np.arange(3000), np.arange(3000) % 150])
    Path("many.csv").write_text("x,label\n" + "".join(f"{x},class {y}\n" for x, y in rows))
    settings = settings_of("task.data=many.csv task.partition=iid num_leaves=2400 protocol=ell")
    found = structure.structure_of(settings, num_rounds=3)
    assert len(json.dumps(found)) < 50_000
    assert found["first_round"]["stages"]["gossip"]["edges"] == 2400 * 4
    assert np.sum(found["class_mix"]["counts"], axis=1).tolist() == [1] * 100


def test_a_failed_run_has_a_page_that_says_why():
    assert tgl_run("task.lr=1e30") == 1
    text = Page("run/report.html").text
    assert "failed before its first round" in text
    assert "diverged" in text


def test_a_failure_to_draw_is_logged_and_the_run_finishes(monkeypatch, caplog):
    monkeypatch.setattr(at_end, "page_of", lambda *_: 1 / 0)
    assert tgl_run("") == 0
    assert "has no report.html (ZeroDivisionError" in caplog.text
    assert json.loads(Path("run/summary.json").read_text())["status"] == "finished"


def test_jobs_in_threads_draw_the_pages_that_they_draw_alone():
    assert tgl_run("-m protocol=ring,ell,fedavg") == 0
    alone = {page: page.read_bytes() for page in Path("run").glob("*/report.html")}
    jobs = [
        (page.parent, settings_of(f"num_leaves=9 num_rounds=2 {page.parent.name}"))
        for page in alone
    ]
    for page in alone:
        page.unlink()
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(at_end.write_run_report, *zip(*jobs, strict=True)))
    assert len(alone) == 3
    assert {page: page.read_bytes() for page in alone} == alone


def test_tensorboard_has_each_round_once_after_a_resumption():
    assert tgl_run("tensorboard=true") == main(["resume", "run", "num_rounds=4"]) == 0
    events = EventAccumulator("run/tensorboard").Reload()
    assert [event.step for event in events.Scalars("train_loss")] == [1, 2, 3, 4]
    accuracies = [line["accuracy"]["min"] for line in lines() if "accuracy" in line]
    assert [event.value for event in events.Scalars("accuracy/min")] == pytest.approx(accuracies)
    assert recorded()["load"]["rounds"] == 4


def test_without_the_extra_tensorboard_is_refused_before_any_work(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    assert tgl_run("tensorboard=true") == 2
    assert "tgl-flower[tensorboard]" in capsys.readouterr().err
    assert not Path("run").exists()
