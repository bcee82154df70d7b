"""`flwr run` and `tgl run`, as real commands."""

import ipaddress
import json
import os
import subprocess
import sys
import sysconfig
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file

pytestmark = pytest.mark.ray

TGL = [Path(sysconfig.get_path("scripts"), "tgl"), "run"]
FLWR = [sys.executable, "-m", "tgl_flower.experiment.launcher"]
PROTOCOLS = "tgl", "ell", "fedavg"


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
    for name in PROTOCOLS:
        folder = sweep / f"protocol={name}"
        lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
        runs[name] = lines, load_file(folder / "model.safetensors")
    return runs


SWEEP = ["-m", f"protocol={','.join(PROTOCOLS)}", "num_rounds=3", "seed=4", "out=sweep"]
RUN_CONFIG = f'protocol="{",".join(PROTOCOLS)}" num-rounds=3 seed=4 out="sweep"'


@pytest.fixture(scope="module")
def in_process(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    subprocess.run([*TGL, *SWEEP], cwd=folder, check=True)
    return results(folder / "sweep")


@pytest.mark.parametrize("layout", ["engine=ray", "num-supernodes=100"])
def test_every_layout_gives_one_result(layout, in_process, root, tmp_path):
    by_flower = [*FLWR, root, "--run-config", RUN_CONFIG, "--federation-config", layout]
    code, log = watched([*TGL, *SWEEP, layout] if layout == "engine=ray" else by_flower, tmp_path)

    assert code == 0, log
    assert f"Run folders: {tmp_path / 'sweep'}" in log
    assert "ERROR" not in log
    assert_equal_up_to_rounding(tmp_path / "sweep", in_process)


def test_flwr_run_resumes_what_tgl_run_began(in_process, root, tmp_path):
    subprocess.run([*TGL, *SWEEP, "num_rounds=1"], cwd=tmp_path, check=True)
    code, log = watched([*FLWR, root, "--run-config", 'resume="sweep" num-rounds=3'], tmp_path)
    assert code == 0, log
    assert log.count("after round 1.") == len(PROTOCOLS)
    assert_equal_up_to_rounding(tmp_path / "sweep", in_process)


def assert_equal_up_to_rounding(sweep, in_process):
    for name, (lines, model) in results(sweep).items():
        expected_lines, expected_model = in_process[name]
        for key, array in expected_model.items():
            assert np.allclose(model[key], array, atol=1e-6)
        for line, expected in zip(lines, expected_lines, strict=True):
            for key in expected.keys() - {"seconds"}:
                assert line[key] == pytest.approx(expected[key], rel=1e-4)


@pytest.mark.parametrize(
    ("run_config", "words"),
    [
        ("push-budget=150", "push_budget=150 is more than the 100 leaves"),
        ("lr=1e30", "Training diverged in round 1"),
        ("num-leafs=3", "num-leafs"),
    ],
)
def test_flwr_run_fails_with_a_plain_message(run_config, words, root, tmp_path):
    code, log = watched([*FLWR, root, "--run-config", run_config], tmp_path)
    assert code != 0
    assert words in log
    assert "Traceback" not in log
