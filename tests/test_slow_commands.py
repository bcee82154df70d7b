"""The docs' commands that start a Ray or a Flower of their own, run for real on a small workload.

They take minutes, so they run only when asked for: make test ARGS='-m slow'
"""

import os
import re
import shlex
import subprocess
import sys
import time
from dataclasses import replace
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from safetensors.numpy import load_file

from benchmarks import scale
from benchmarks.doors import run_through
from tests.conftest import BIN, ROOT
from tests.docs.pages import examples_of
from tests.docs.readme import assert_ends_as_the_readme_shows
from tgl_flower.experiment.cli import main
from tgl_flower.experiment.launcher import free_port

pytestmark = [pytest.mark.slow, pytest.mark.ray]


def printed(line, **variables):
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | variables
    return subprocess.check_output(shlex.split(line), cwd=ROOT, env=environment, text=True)


def test_make_run(tmp_path):
    installed = f"VENV={sys.prefix} --assume-old={sys.prefix}/.installed"
    out = shlex.quote(f"ARGS=--run-config 'out=\"{tmp_path}\"'")
    assert_ends_as_the_readme_shows(printed(f"make run {installed} {out}", MAKEFLAGS=""))


def test_the_benchmarks_time_each_front_door():
    text = printed("python -m benchmarks --only digits num_leaves=10 num_rounds=4")
    assert re.findall(r"(\w+) +[\d.]+ s a round, [\d.]+x plain", text) == ["local", "ray", "flwr"]


def test_drop_in_times_both_clientapps():
    text = printed("python -m benchmarks.drop_in --nodes 4 --megabytes 0.05 --rounds 3 --turns 1")
    assert re.findall(r"(\w+)(?: +[\d.]+){3}x", text) == ["untouched", "relay_mod"]


def test_drop_in_counts_the_serverapps_memory_within_the_runs():
    text = printed("python -m benchmarks.drop_in --nodes 10 --rounds 8 --memory --only tgl")
    _, server, _, whole = map(float, re.search(r"(?m)^tgl (.*)", text)[1].split())
    assert 0 < server < whole


@pytest.mark.skipif(
    sys.platform != "linux" or os.process_cpu_count() < 2, reason="it pins two cores"
)
def test_cluster_times_one_node_and_two():
    text = printed("python -m benchmarks.cluster --rounds 3 task=digits num_leaves=10")
    assert re.findall(r"(\d) node\(s\) +[\d.]+ s a round", text) == ["1", "2"]


def test_scale_compares_few_leaves_with_many(monkeypatch, capsys):
    peaks = {}

    def on_digits(door, overrides, rounds):
        timed = run_through(door, [*overrides, "task=digits", "num_leaves=100"], rounds)
        leaves = int(dict(pair.split("=") for pair in overrides)["num_leaves"])
        peaks[leaves] = timed.peak_bytes * leaves  # so that the two sides differ
        return replace(timed, peak_bytes=peaks[leaves])

    monkeypatch.setattr(scale, "run_through", on_digits)
    monkeypatch.setattr(sys, "argv", ["scale"])
    scale.main()
    text = capsys.readouterr().out
    assert f"peak memory {peaks[50_000] / peaks[1_000]:.2f}x" in text
    assert len(re.findall(r"A million leaves, \w+: [\d,]{9,} edges", text)) == 2


@pytest.fixture
def head(tmp_path):
    """The cluster page's head, and what attaches to it. A Ray kept to loopback lets none join."""
    [line] = (x.text for x in examples_of("docs/cluster.md") if "ray start --head" in x.text)
    port, log = free_port(), tmp_path / "head.log"
    words = shlex.split(line.replace("6379", str(port)), comments=True)
    with TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder, log.open("w") as out:
        variables = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "a-token", "RAY_TMPDIR": folder}
        environment = os.environ | variables | {"PYTHONUNBUFFERED": "1"}
        command = [BIN / "ray", *words[1:], "--block"]
        node = subprocess.Popen(command, env=environment, stdout=out, stderr=out)
        try:
            while "Ray runtime started" not in log.read_text():
                assert node.poll() is None, log.read_text()
                time.sleep(0.2)
            yield f"ray_address=127.0.0.1:{port}", variables
        finally:
            node.terminate()
            node.wait()


def test_a_head_from_ray_start_gives_the_result_in_process(head, tmp_path):
    address, variables = head
    there, here = tmp_path / "there", tmp_path / "here"
    printed(f"tgl run num_rounds=3 engine=ray {address} out={there}", **variables)
    assert main(["run", "num_rounds=3", f"out={here}"]) == 0
    ours, expected = (load_file(run / "model.safetensors") for run in (there, here))
    assert all(np.allclose(ours[name], expected[name], atol=1e-6) for name in expected)
