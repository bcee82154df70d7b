"""A user's own class or edge list, from the command line."""

import json
import sys
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from tgl_flower.app.protocol_settings import settings_class
from tgl_flower.app.settings import Settings
from tgl_flower.app.strategies import protocol_of
from tgl_flower.experiment.cli import main
from tgl_flower.experiment.jobs import jobs_from_overrides, jobs_from_run_config
from tgl_flower.protocols import draw_plan

MODULE = """
from dataclasses import dataclass
import numpy as np
from tgl_flower.protocols import RoundPlan

@dataclass
class Star:
    spokes: int
    hub: int = 0
    note: object = None

    def plan(self, num_leaves, round_number, rng):
        weights = np.eye(num_leaves)
        others = rng.choice(np.delete(range(num_leaves), self.hub), self.spokes, replace=False)
        weights[self.hub, others] = weights[others, self.hub] = 1
        return RoundPlan.flat(weights)

class Late:
    def plan(self, num_leaves, round_number, rng):
        return RoundPlan.flat([np.eye(num_leaves), np.eye(num_leaves)][round_number])

class Planless:
    pass
"""


@pytest.fixture(autouse=True)
def in_a_users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my_protocols.py").write_text(MODULE)
    Path("my ring.csv").write_text("from,to\n" + "".join(f"{i},{(i + 1) % 8}\n" for i in range(8)))
    yield
    sys.modules.pop("my_protocols", None)


def tgl_run(line, *more):
    return main(["run", *line.split(), *more, "num_leaves=8", "num_rounds=2", "out=run"])


def summary_of(folder):
    return json.loads(Path(folder, "summary.json").read_text())


def recorded_plan():
    config = OmegaConf.to_container(OmegaConf.load("run/config.yaml"))["protocol"]
    settings = Settings(protocol=settings_class(config["name"])(**config), num_leaves=8)
    return config, draw_plan(protocol_of(settings), 8, 1, 0)


def test_a_class_runs_with_its_arguments_and_can_be_rebuilt_from_the_folder():
    assert tgl_run("protocol=my_protocols.Star protocol.spokes=3 protocol.note=[a,'1',2.5]") == 0
    config, plan = recorded_plan()
    assert config["arguments"] == {"spokes": 3, "note": ["a", "1", 2.5]}
    assert summary_of("run")["edges_per_round"] == plan.edges == 6


def test_in_a_sweep_a_class_takes_the_arguments_that_it_has():
    assert tgl_run("-m protocol=ell,my_protocols.Star protocol.spokes=2,3 protocol.degree=1") == 0
    assert {run.name: summary_of(run)["edges_per_round"] for run in Path("run").iterdir()} == {
        "protocol=ell": 8,
        "protocol=my_protocols.Star,protocol.spokes=2": 4,
        "protocol=my_protocols.Star,protocol.spokes=3": 6,
    }


def test_flwr_run_carries_the_arguments_in_one_key():
    config = {"protocol": "my_protocols:Star", "weighted-by-key": "num-examples"}
    [by_flower] = jobs_from_run_config(config | {"arguments": "spokes=3, hub=1 note='a b'"})
    overrides = ["protocol=my_protocols:Star", "protocol.weighted_by_key=num-examples"]
    overrides += ["protocol.spokes=3", "protocol.hub=1", "protocol.note='a b'", "engine=ray"]
    [by_hydra] = jobs_from_overrides(overrides, sweep=False)
    assert by_flower.settings() == by_hydra.settings()
    assert by_flower.settings().protocol.arguments == {"spokes": 3, "hub": 1, "note": "a b"}


@pytest.mark.parametrize(("name", "key"), [("graph", "graph"), ("tgl", "gossip_graph")])
def test_an_edge_list_is_recorded_by_its_full_path(name, key, tmp_path):
    assert tgl_run(f"protocol={name}", f"protocol.{key}=my ring.csv") == 0
    config, plan = recorded_plan()
    assert config[key] == str(tmp_path / "my ring.csv")
    assert plan.traffic.gossip == 16
    assert summary_of("run")["edges_per_round"] == plan.edges


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("protocol=my_protocols.Star protocol.spoke=3", "Its arguments are: spokes, hub, note"),
        ("protocol=my_protocols.Star", "missing 1 required positional argument: 'spokes'"),
        ("protocol=my_protocols.Star protocol.spokes=9", "my_protocols.py:14 (ValueError"),
        ("protocol=my_protocols.Sun protocol.spokes=3", "cannot be imported"),
        ("protocol=my_protocols.Planless", "is not a protocol"),
        ("protocol=Star", "as module.Class"),
        ("protocol=ring protocol.spokes=3", "protocol.spokes is not a setting"),
        ("protocol=ring protocol.degree=3", "not a setting of protocol=ring"),
        ("protocol=graph", "graph=null names no graph"),
        ("protocol=graph protocol.graph=missing.txt", "missing.txt: No such file"),
        ("protocol=graph protocol.graph=networkx.star_graph", "9 nodes"),
        ("protocol.gossip_graph=rings", "Give ell, ell_pull"),
        ("protocol=torus protocol.rows=3", "The nearest that does is 2"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(line, words, capsys):
    assert tgl_run(line) == 2
    [message] = capsys.readouterr().err.splitlines()
    assert words in message
    assert not Path("run").exists()


def test_a_plan_that_fails_later_ends_the_run_with_its_line():
    assert tgl_run("protocol=my_protocols.Late") != 0
    summary = summary_of("run")
    assert (summary["status"], summary["rounds"]) == ("failed", 1)
    assert "in round 2" in summary["error"]
    assert "my_protocols.py:20 (IndexError" in summary["error"]
