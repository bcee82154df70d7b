"""The strategy under `flwr run`: the simulation engine, and a deployment."""

import json
import subprocess
import time

import numpy as np
import pytest
from flwr.app import ConfigRecord
from flwr.serverapp import ServerApp
from flwr.simulation import run_simulation

from tests.conftest import ROOT
from tests.strategy.apps import expected_models, models_of, start_arrays, stepping_app, target
from tgl_flower.errors import RunError
from tgl_flower.experiment.launcher import flwr_run, free_port, private_superlink, stream_run
from tgl_flower.protocols import Tiered
from tgl_flower.strategy import TGL

pytestmark = pytest.mark.ray

PROJECT = """
[project]
name = "stepping"
version = "1.0.0"
[tool.flwr.app]
publisher = "tests"
[tool.flwr.app.components]
serverapp = "stepping:server"
clientapp = "stepping:client"
"""

APP = """
import json, pathlib, sys
from flwr.serverapp import ServerApp
from tests.strategy.apps import models_of, start_arrays, stepping_app
from tgl_flower.strategy import TGL, relay_mod

client = stepping_app([relay_mod])
server = ServerApp()

@server.main()
def main(grid, context):
    seen = {{"carried": []}}

    def note_training(contents, key):
        seen["carried"].append(any(content.array_records for content in contents))

    def note_evaluation(contents, key):
        seen["order"] = [content["metrics"][key] - 1 for content in contents]
        ray = sys.modules.get("ray")
        seen["actors"] = len(ray.util.list_named_actors()) if ray else 0

    strategy = TGL(
        num_relays=3, push_budget=2, gossip_budget=1, pull_budget=2, **{keywords},
        train_metrics_aggr_fn=note_training, evaluate_metrics_aggr_fn=note_evaluation,
    )
    strategy.start(grid, start_arrays(), 2)
    seen["models"] = models_of(strategy).tolist()
    pathlib.Path({result!r}).write_text(json.dumps(seen))
"""


def stepping_project(folder, monkeypatch, **keywords):
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    result = folder / "result.txt"
    (folder / "pyproject.toml").write_text(PROJECT)
    (folder / "stepping.py").write_text(APP.format(keywords=keywords, result=str(result)))
    return lambda: json.loads(result.read_text())


def test_in_a_simulation_leaves_follow_partition_ids_and_push_to_actors(tmp_path, monkeypatch):
    result = stepping_project(tmp_path, monkeypatch)
    assert flwr_run([".", "--federation-config", "num-supernodes=300"])
    seen = result()
    assert seen["order"] == list(range(300))
    assert (seen["actors"], seen["carried"]) == (2, [False, False])
    assert np.allclose(seen["models"], expected_models(Tiered(3, 2, 1, 2), 300, 2))


def test_a_superlink_and_four_supernodes(tmp_path, monkeypatch):
    result = stepping_project(tmp_path, monkeypatch, min_available_nodes=4)
    with private_superlink() as address:
        supernodes = [
            subprocess.Popen(
                [
                    *("flower-supernode", "--insecure", "--superlink", address),
                    *("--host", "127.0.0.1", "--port", str(free_port())),
                    *("--node-config", f"partition-id={partition}"),
                ]
            )
            for partition in range(4)
        ]
        assert stream_run(["."])
    for supernode in supernodes:
        supernode.wait()
    seen = result()
    assert sorted(seen["order"]) == [0, 1, 2, 3]
    assert (seen["actors"], seen["carried"]) == (0, [True, True])
    assert np.allclose(seen["models"], expected_models(Tiered(3, 2, 1, 2), seen["order"], 2))


def simulate(client_app, nodes, main):
    server_app, results = ServerApp(), []
    server_app.main()(lambda grid, context: results.append(main(grid)))
    resources = {"num_cpus": 1, "num_gpus": 0}
    backend = {"client_resources": resources, "init_args": {"num_cpus": 3, "address": "local"}}
    run_simulation(server_app, client_app, nodes, backend_config=backend)
    return results[0]


class NotLeafOne(TGL):
    def aggregate_train(self, server_round, replies):
        kept = [r for r in replies if r.has_content() and r.content["metrics"]["leaf"] != 1]
        return super().aggregate_train(server_round, kept)


@pytest.mark.parametrize(
    "mods", [pytest.param("carried", marks=pytest.mark.slow), "direct"], indirect=True
)
def test_the_simulation_engine_with_failing_slow_and_filtered_leaves(mods, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))

    def trouble(message, context, call_next):
        leaf, config = context.node_config["partition-id"], message.content["config"]
        if config.get("trouble") and leaf == 0:
            raise OSError("the disk is on fire")
        if config.get("trouble") and leaf == 2:
            time.sleep(6)
        if config.get("slow") and leaf == 59:
            time.sleep(4)
        return call_next(message, context)

    def main(grid):
        clean = TGL(num_relays=6, push_budget=20, pull_budget=2)
        clean.start(grid, start_arrays(), 2)
        assert np.allclose(models_of(clean), expected_models(clean.protocol, 60, 2))

        brisk = TGL(num_relays=1, push_budget=60, asynchronous=True, fraction_evaluate=0)
        slow = ConfigRecord({"slow": True})

        def pause(number, arrays):
            slow["slow"] = not number
            time.sleep(4 * (number == 1))

        result = brisk.start(grid, start_arrays(), 2, train_config=slow, evaluate_fn=pause)
        assert [m["tgl-leaves-late"] for m in result.train_metrics_clientapp.values()] == [1, 0]
        targets = np.array([target(leaf) for leaf in range(60)])
        trained = [*(targets[:59].mean(axis=0) / 2 + targets[:59]) / 2, targets[59] / 2]
        assert np.allclose(models_of(brisk), np.average(trained, 0, [1] * 59 + [2**-0.5]))

        def one_relay(kind, left_out, **options):
            strategy = kind(num_relays=1, push_budget=60, fraction_evaluate=0)
            result = strategy.start(grid, start_arrays(), 1, **options)
            mean = np.mean([target(leaf) for leaf in range(60) if leaf not in left_out], axis=0)
            assert np.allclose(models_of(strategy), mean / 2)
            assert result.train_metrics_clientapp[1]["tgl-leaves-left-out"] == len(left_out)

        if mods:
            with pytest.raises(RunError, match="Remove relay_mod to filter"):
                one_relay(NotLeafOne, {1})
        else:
            one_relay(NotLeafOne, {1})
        one_relay(TGL, {0, 2}, timeout=4, train_config=ConfigRecord({"trouble": True}))
        return "checked"

    assert simulate(stepping_app([*mods, trouble]), 60, main) == "checked"
