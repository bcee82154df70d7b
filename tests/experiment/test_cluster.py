"""Both front doors on one Ray cluster of several nodes, which asks for a token.

The tests share the cluster, and run in order: the later ones take its nodes away.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file

from tgl_flower.experiment.cli import main

pytestmark = pytest.mark.ray

TGL = [sys.executable, "-m", "tgl_flower.experiment.cli", "run"]
FLWR = [sys.executable, "-m", "tgl_flower.experiment.launcher"]

# Ray reads its authentication mode once, so the cluster gets a process of its own.
CLUSTER = """
import json, os, sys
from ray.cluster_utils import Cluster

quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 300}
cluster, nodes = Cluster(), {}
cluster.add_node(num_cpus=0, include_dashboard=False, _system_config=quick)
print("done", cluster.address, flush=True)
for name, options in map(json.loads, sys.stdin):
    if options is None:
        cluster.remove_node(nodes.pop(name), allow_graceful=False)
    else:
        os.environ.update(options.pop("environment"), NODE_NAME=name)
        os.environ["RAY_OVERRIDE_NODE_ID_FOR_TESTING"] = name * 56  # which fixes their order
        nodes[name] = cluster.add_node(**options)
    print("done", flush=True)
"""

# A module of the user's own. In training, its loss tells where it runs and does what a note asks.
OWN = """
import json, os, time
from pathlib import Path
from torch import nn

def model(in_features, num_classes):
    return nn.Sequential(nn.Flatten(), nn.Dropout(0.1), nn.Linear(in_features, num_classes))

def loss(outputs, labels):
    if (node := os.environ.get("NODE_NAME")) and len(labels) == 7 and outputs.requires_grad:
        notes = Path(os.environ["NOTES"])
        (notes / f"trained-on-{node}").touch()
        for note in sorted(notes.glob(f"harm-{node}-*")):
            metrics, rounds, harm = json.loads(note.read_text())
            if len(Path(metrics).read_text().splitlines()) >= rounds:
                note.unlink()
                os._exit(1) if harm == "die" else time.sleep(600)
    return nn.functional.cross_entropy(outputs, labels)
"""

# Without PyTorch, it starts in a second.
DRIVER = """
import sys
from tgl_flower.app.cluster import connected
from tgl_flower.errors import SettingError

try:
    with connected(sys.argv[1]):
        exec(sys.argv[2])
except SettingError as error:
    print(error)
"""


class Cluster:
    def __init__(self, folder):
        self.folder, self.notes = folder, folder / "notes"
        self.notes.mkdir()
        self.environment = os.environ | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "a-token"}
        # No node can reach the driver's data cache.
        on_nodes = {"NOTES": str(self.notes), "HF_HOME": "/dev/null/none", "RAY_TMPDIR": folder}
        self.process = subprocess.Popen(
            [sys.executable, "-c", CLUSTER],
            env=self.environment | on_nodes,
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.address = self._answer()[1]
        self.attach = ["engine=ray", f"ray_address={self.address}"]

    def add(self, name, environment=(), **options):
        self._tell(name, {"environment": dict(environment), **options})

    def remove(self, name):
        self._tell(name, None)

    def _tell(self, *request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        self._answer()

    def _answer(self):
        return next(line for line in self.process.stdout if line.startswith("done")).split()

    @contextmanager
    def running(self, command, folder, **environment):
        with (folder / "log").open("w") as log:
            environment = self.environment | environment
            run = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        try:
            yield run
            run.wait(200)
        finally:
            run.terminate()
            print((folder / "log").read_text())
            for note in self.notes.glob("harm-*"):
                note.unlink()

    def drive(self, code="", **environment):
        command = [sys.executable, "-c", DRIVER, self.address, code]
        environment = self.environment | environment
        return subprocess.check_output(command, env=environment, cwd=self.folder, text=True)

    def harm(self, node, out, after_round, harm):
        note = self.notes / f"harm-{node}-{after_round}"
        note.write_text(json.dumps([str(out / "metrics.jsonl"), after_round, harm]))
        return note

    def relays_on(self):
        nodes = []
        for process in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(psutil.Error):
                if "RelayActor" in " ".join(process.cmdline()):
                    nodes.append(process.parent().environ().get("NODE_NAME", "head"))
        return sorted(nodes)

    def trained_on(self):
        notes = [*self.notes.glob("trained-on-*")]
        return {note.unlink() or note.name[-1] for note in notes}


@pytest.fixture(scope="module")
def cluster():
    with TemporaryDirectory(prefix="tgl-", dir="/tmp", ignore_cleanup_errors=True) as folder:
        cluster = Cluster(Path(folder))
        try:
            cluster.add("a", num_gpus=1)
            cluster.add("b", num_gpus=1)
            yield cluster
        finally:
            cluster.process.communicate()


@pytest.fixture
def here(tmp_path, monkeypatch):
    (tmp_path / "cluster_own.py").write_text(OWN)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delitem(sys.modules, "cluster_own", raising=False)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    return tmp_path


def wait_for(run, condition):
    while not condition():
        assert run.poll() is None
        time.sleep(0.02)


def rounds_in(folder):
    metrics = folder / "metrics.jsonl"
    return metrics.read_text().count("\n") if metrics.exists() else 0


def rounds_of(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def assert_equal_rounds(ours, expected):
    for line, wanted in zip(ours, expected, strict=True):
        for key in wanted.keys() - {"seconds"}:
            assert line[key] == pytest.approx(wanted[key], rel=1e-3, abs=1e-9)


def assert_equal_runs(ours, expected):
    model = load_file(ours / "model.safetensors")
    for name, array in load_file(expected / "model.safetensors").items():
        assert np.allclose(model[name], array, atol=1e-5)
    assert_equal_rounds(rounds_of(ours), rounds_of(expected))


def test_a_sweep_runs_side_by_side_until_it_is_interrupted(cluster, here):
    rounds = "num_rounds=3,0,100000,100001,100002"
    sweep = ["-m", rounds, "out=sweep", "protocol=lga", "num_leaves=6", "leaf_num_gpus=0.6"]
    short, bad, *long, never = (here / "sweep" / f"num_rounds={n}" for n in rounds[11:].split(","))
    with cluster.running([*TGL, *cluster.attach, *sweep], here) as run:
        wait_for(run, lambda: all(map(rounds_in, long)))
        assert cluster.relays_on() == ["a", "a", "b", "b"]  # each job has one on either node
        run.send_signal(signal.SIGTERM)  # a shell's `&` would leave Ctrl-C ignored

    assert run.returncode == 130
    summaries = [json.loads((job / "summary.json").read_text()) for job in (short, bad, *long)]
    assert [s["status"] for s in summaries] == ["finished", "failed", "interrupted", "interrupted"]
    assert not never.exists()
    assert main(["run", "protocol=lga", "num_leaves=6", "num_rounds=3", "out=local"]) == 0
    assert_equal_runs(short, here / "local")


def test_a_wrong_token_is_refused(cluster):
    assert "RAY_AUTH_MODE=token" in cluster.drive(RAY_AUTH_TOKEN="another")


PIECES = """
import ray
from tgl_flower.app.seats import Seat, free_nodes, require_gpus_for, seated_again
from tgl_flower.errors import TGLError
from tgl_flower.strategy.placement import relay_options

others = [ray.remote(num_cpus=0, num_gpus=0.6)(type("Other", (), {})).remote() for _ in "ab"]
ray.get([other.__ray_ready__.remote() for other in others])
for place in (
    lambda: relay_options(1, 0.5),
    lambda: require_gpus_for([Seat("a" * 56, 1, 0.3)] * 2),
    lambda: seated_again([Seat("gone", 1, 0.3)] * 3, [0, 1, 2]),
    lambda: seated_again([Seat("gone", 1, 0.3)] * 2, [0, 1]),
    lambda: [(node.cpus, node.gpus) for node in free_nodes() if node.cpus],
):
    try:
        print(place())
    except TGLError as error:
        print(error)
"""


def test_gpus_that_are_free_only_in_pieces_are_refused_and_never_waited_for(cluster):
    quick = "from tgl_flower.strategy import placement; placement._PLACING_SECONDS = 1.5"
    relays, workers, three, two, free = cluster.drive(quick + PIECES).splitlines()[-5:]
    assert "0.8 GPUs are free, but in pieces" in relays
    assert "2 worker(s) at leaf_num_gpus=0.3 do not fit" in workers
    assert "Its 3 worker(s) need 0.3 of a GPU each" in three
    assert two.count("Seat(node=None, cpus=0, gpus=0.3)") == 2
    assert free == "[(1, 0), (1, 0)]"


def test_a_run_needs_no_files_on_the_nodes_and_outlives_workers_and_a_node(
    cluster, here, image_folder
):
    job = ["task=custom", f"task.data={image_folder}", "num_leaves=6", "task.batch_size=7"]
    job += ["task.model=cluster_own.model", "task.held_out=0.2", "task.lr=0.01"]
    assert main(["run", *job, "num_rounds=1", "out=start"]) == 0
    job += ["task.weights=start/model.safetensors", "task.loss=cluster_own.loss", "num_rounds=5"]
    job += ["protocol.relay_actors=1"]  # on node a
    assert main(["run", *job, "out=local"]) == 0
    out = here / "cluster"
    harms = [cluster.harm("a", out, 1, "die"), cluster.harm("b", out, 1, "hang")]
    stuck = cluster.harm("b", out, 3, "hang")
    with cluster.running([*TGL, *cluster.attach, *job, "timeout=3", f"out={out}"], here) as run:
        wait_for(run, lambda: rounds_in(out))
        assert cluster.trained_on() == {"a", "b"}
        for folder in "start", "__pycache__":
            shutil.rmtree(here / folder, ignore_errors=True)
        (here / "cluster_own.py").unlink()
        wait_for(run, lambda: not any(harm.exists() for harm in [*harms, stuck]))
        cluster.remove("b")

    assert run.returncode == 0
    assert_equal_runs(out, here / "local")


def test_flwr_run_attaches_and_outlives_workers_and_a_node_with_relays(cluster, here, root):
    cluster.add("c")
    config = 'loss="cluster_own.loss" batch-size=7 num-rounds=5 timeout=3 out="flower"'
    command = [*FLWR, root, "--run-config", config]
    command += ["--federation-config", "client-resources-num-cpus=1"]
    out, expected = here / "flower", here / "local"
    harms = [cluster.harm("a", out, 1, "die"), cluster.harm("c", out, 1, "hang")]
    stuck = cluster.harm("c", out, 3, "hang")
    with cluster.running(command, here, RAY_ADDRESS=cluster.address) as run:
        wait_for(run, lambda: rounds_in(out))
        assert cluster.relays_on() == ["a", "c"]
        wait_for(run, lambda: not any(harm.exists() for harm in [*harms, stuck]))
        cluster.remove("c")

    assert run.returncode == 0
    assert main(["run", "task.batch_size=7", "num_rounds=5", f"out={expected}"]) == 0
    assert_equal_rounds(rounds_of(out)[:3], rounds_of(expected)[:3])
    # Half the relays' models went with the node, and others stood in for them.
    accuracies = [rounds_of(run)[4]["mean_model"]["accuracy"] for run in (out, expected)]
    assert accuracies[0] > accuracies[1] - 0.1


def test_nodes_without_this_version_of_the_package_are_named(cluster, tmp_path):
    for name, code in ("d", "__version__ = '0.0.1'"), ("e", "raise ModuleNotFoundError"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "tgl_flower.py").write_text(code)
        cluster.add(name, {"PYTHONPATH": str(tmp_path / name)})
    said = cluster.drive()
    assert "(node dddddddd) has tgl-flower 0.0.1" in said
    assert "(node eeeeeeee) has no tgl-flower" in said
    assert "aaaaaaaa" not in said
