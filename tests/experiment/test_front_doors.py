"""`flwr run` and `tgl run`, as real commands."""

import ipaddress
import json
import os
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest
import yaml
from safetensors.numpy import load_file

from tests.conftest import BIN
from tgl_flower.experiment.cli import main

pytestmark = pytest.mark.ray

TGL = [BIN / "tgl", "run"]
FLWR = [sys.executable, "-m", "tgl_flower.experiment.launcher"]
AVERAGING = ["tgl", "ell", "fedavg"]
GRADIENT = ["lga", "cdsgd", "cdmsgd", "sgp", "swarm_sgd"]
PRESET = f"""
seed: 4
num_rounds: 3
cases:
  - protocol: {AVERAGING}
  - protocol: {GRADIENT}
    protocol.graph: bipartite
    protocol.margin: 0.5
    task.partition: classes
    num_leaves: 5
"""


def watched(command, folder):
    """Run a command as a user would, and check that it kept to itself. Return code and output."""
    (home := folder / "home").mkdir()
    ours = ("RAY_", "FLWR_")
    environment = {k: v for k, v in os.environ.items() if not k.startswith(ours)}
    with (folder / "log").open("w") as log:
        run = subprocess.Popen(
            command, cwd=folder, env=environment | {"HOME": str(home)}, stdout=log, stderr=log
        )
    started, addresses = set(), set()
    while run.poll() is None:
        with suppress(psutil.Error):
            started.update(psutil.Process(run.pid).children(recursive=True))
        pids = {run.pid, *(process.pid for process in started)}
        for socket in psutil.net_connections("tcp"):
            if socket.pid in pids:
                addresses.add((socket.raddr or socket.laddr).ip.removeprefix("::ffff:"))
        time.sleep(0.5)

    _, alive = psutil.wait_procs(started, timeout=3)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
    assert [ip for ip in addresses if not ipaddress.ip_address(ip).is_loopback] == []
    assert not (home / ".flwr").exists()
    return run.returncode, (folder / "log").read_text()


def results(sweep):
    runs = {}
    for folder in sweep.iterdir():
        lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
        protocol = yaml.safe_load((folder / "config.yaml").read_text())["protocol"]["name"]
        runs[protocol] = lines, load_file(folder / "model.safetensors")
    return runs


@pytest.fixture(scope="module")
def preset(tmp_path_factory):
    (file := tmp_path_factory.mktemp("preset") / "eight.yaml").write_text(PRESET)
    return file


@pytest.fixture(scope="module")
def in_process(preset):
    assert main(["run", "--preset", str(preset), f"out={preset.parent / 'sweep'}"]) == 0
    return results(preset.parent / "sweep")


every_protocol = pytest.mark.parametrize(
    "names",
    [
        [*AVERAGING, "lga", "swarm_sgd"],
        pytest.param(["cdsgd", "cdmsgd", "sgp"], marks=pytest.mark.slow),
    ],
)


@every_protocol
def test_ray_gives_the_result_in_process(names, preset, in_process, tmp_path):
    chosen = "-m", f"protocol={','.join(names)}"
    assert_succeeds([*TGL, "--preset", preset, *chosen, "out=sweep", "engine=ray"], tmp_path)
    assert_equal_up_to_rounding(tmp_path / "sweep", in_process, names)


@pytest.mark.slow
def test_so_do_a_hundred_flower_nodes(preset, in_process, root, tmp_path):
    config = f'preset="{preset}" protocol="{",".join(AVERAGING)}" out="sweep"'
    nodes = "--federation-config", "num-supernodes=100"
    assert_succeeds([*FLWR, root, "--run-config", config, *nodes], tmp_path)
    assert_equal_up_to_rounding(tmp_path / "sweep", in_process, AVERAGING)


@every_protocol
def test_flwr_run_resumes_what_tgl_run_began(names, preset, in_process, root, tmp_path):
    begun = ["-m", f"protocol={','.join(names)}", "num_rounds=1", f"out={tmp_path / 'sweep'}"]
    assert main(["run", "--preset", str(preset), *begun]) == 0
    code, log = watched([*FLWR, root, "--run-config", 'resume="sweep" num-rounds=3'], tmp_path)
    assert code == 0, log
    assert log.count("after round 1.") == len(names)
    assert_equal_up_to_rounding(tmp_path / "sweep", in_process, names)


def assert_succeeds(command, folder):
    code, log = watched(command, folder)
    assert code == 0, log
    assert f"Run folders: {folder / 'sweep'}" in log
    assert "ERROR" not in log


def assert_equal_up_to_rounding(sweep, in_process, names):
    ours = results(sweep)
    for name in names:
        (lines, model), (expected_lines, expected_model) = ours[name], in_process[name]
        for key, array in expected_model.items():
            assert np.allclose(model[key], array, atol=1e-6)
        for line, expected in zip(lines, expected_lines, strict=True):
            for key in expected.keys() - {"seconds"}:
                assert line[key] == pytest.approx(expected[key], rel=1e-4)


@pytest.mark.parametrize(
    ("run_config", "words"),
    [
        ("lr=1e30", "Training diverged in round 1"),
        ("num-leafs=3", "num-leafs"),
    ],
)
def test_flwr_run_fails_with_a_plain_message(run_config, words, root, tmp_path):
    code, log = watched([*FLWR, root, "--run-config", run_config], tmp_path)
    assert code != 0
    assert words in log
    assert "Traceback" not in log
