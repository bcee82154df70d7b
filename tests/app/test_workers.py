"""Workers, without Ray: losing them, what they are sent, and settings that none could serve."""

import gc
import pickle
import shutil
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from threading import Barrier

import numpy as np
import pytest
from flwr.app import Error, Message, MessageType, RecordDict

from tgl_flower.app.client import app
from tgl_flower.app.grids import LocalGrid
from tgl_flower.app.memory import require_cluster_room
from tgl_flower.app.nodes import Nodes
from tgl_flower.app.own_modules import OwnModules
from tgl_flower.app.preparing import prepare
from tgl_flower.app.settings import Settings
from tgl_flower.app.workers import LOST
from tgl_flower.app.workload import Workload
from tgl_flower.errors import RunError, SettingError
from tgl_flower.experiment.cli import main
from tgl_flower.experiment.launcher import flwr_run, free_port
from tgl_flower.strategy.flower_private import set_message_id
from tgl_flower.training.models.factory import Problem, start_model
from tgl_flower.training.state import State


class Scripted:
    """Workers of nodes 2 and 3. Node 3 answers with each of `errors` in turn, and then well."""

    def __init__(self, *errors):
        self.errors, self.asked = list(errors), []

    def exchange(self, messages, timeout):
        replies = []
        for message in messages:
            self.asked.append(node := message.metadata.dst_node_id)
            set_message_id(message, str(len(self.asked)))
            body = self.errors.pop(0) if node == 3 and self.errors else RecordDict()
            replies.append(Message(body, reply_to=message))
        return replies

    def mend(self):
        self.asked.append("mend")

    def ask(self):
        nodes = Nodes(LocalGrid(app, 2), dict.fromkeys([3, 2], range(0)), workers=self)
        return nodes.ask(Message(RecordDict(), node, MessageType.TRAIN) for node in (2, 3))


def test_only_a_lost_message_is_sent_again_and_replies_keep_their_order():
    workers = Scripted(Error(LOST, "died"), Error(LOST, "hung"))
    assert [reply.metadata.src_node_id for reply in workers.ask()] == [3, 2]
    assert workers.asked == [2, 3, "mend", 3, "mend", 3]


def test_a_worker_that_keeps_dying_stops_the_run():
    with pytest.raises(RunError, match=r"lost 3 times .* died of it\. .* raise timeout"):
        Scripted(*[Error(LOST, "died of it")] * 3).ask()


def test_an_error_of_the_app_is_not_tried_again():
    workers = Scripted(Error(0, "Training diverged"))
    with pytest.raises(RunError, match="Training diverged"):
        workers.ask()
    assert workers.asked == [2, 3]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("ray_address=auto", "Add engine=ray"),
        ("num_workers=2", "Add engine=ray"),
        ("timeout=0", "timeout=0.0 is out of range"),
        ("timeout=nan", "timeout=nan is out of range"),
        ("engine=ray num_workers=0", "num_workers=0 is out of range"),
        ("engine=ray leaf_num_gpus=1.5", "leaf_num_gpus=1.5 is out of range"),
        ("engine=ray leaf_num_gpus=0 device=cuda", "too little of a GPU"),
        ("engine=ray parallel_jobs=-1 -m seed=1,2", "parallel_jobs=-1 is out of range"),
        ("engine=ray ray_address=ray://127.0.0.1:{port}", "Give HOST:PORT"),
        ("engine=ray ray_address=127.0.0.1", "Give HOST:PORT"),
        ("engine=ray ray_address=127.0.0.1:{port}", "cannot be reached"),
        ("engine=ray ray_address=127.0.0.1:{port} -m seed=1,2", "cannot be reached"),
    ],
)
def test_bad_settings_of_a_cluster_leave_no_folder(line, words, tmp_path, capsys):
    assert main(["run", f"out={tmp_path / 'out'}", *line.format(port=free_port()).split()]) == 2
    assert words in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_the_launcher_refuses_an_unreachable_cluster(monkeypatch, root):
    monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{free_port()}")
    with pytest.raises(SettingError, match=r"RAY_ADDRESS=.* cannot be reached"):
        flwr_run([str(root)])


def test_a_run_on_a_cluster_is_measured_against_its_memory_not_the_drivers(monkeypatch):
    # The model has 4,810 floats, or 19 kB. The 20 relays' 40 copies alone take 770 kB.
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"available": 5e5}))
    with pytest.raises(SettingError, match="40 stored models"):
        prepare(Settings(engine="ray"))
    settings = prepare(Settings(engine="ray", ray_address="auto"))
    require_cluster_room(settings, [10**9, 10**9])
    with pytest.raises(SettingError, match="the 2 Ray node"):
        require_cluster_room(settings, [300_000, 300_000])


def test_a_users_modules_import_where_their_files_are_not(tmp_path, monkeypatch):
    files = {"carried/net.py": "from .parts import width", "carried/parts/__init__.py": "width = 3"}
    for name, code in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    import_module("carried.net")
    parcel = pickle.dumps(OwnModules(tmp_path))
    shutil.rmtree(tmp_path / "carried")
    code = "import pickle, sys; pickle.load(sys.stdin.buffer).install(); import carried.net as net"
    said = subprocess.check_output(
        [sys.executable, "-c", f"{code}; print(net.width)"], input=parcel
    )
    assert said.split() == [b"3"]


def test_jobs_in_threads_get_their_own_start_models_and_keep_them():
    descriptions = [Workload.describe(Settings(seed=seed)) for seed in range(70, 74)]
    in_step = Barrier(len(descriptions), timeout=60)

    def job(description):
        in_step.wait()
        first = weakref.ref(Workload.build(description))
        in_step.wait()
        gc.collect()
        return first() and first().state.vector()

    with ThreadPoolExecutor(len(descriptions)) as threads:
        vectors = list(threads.map(job, descriptions))
    for seed, vector in enumerate(vectors, start=70):
        alone = State(start_model("mlp", Problem("image", (1, 8, 8), 10), seed))
        assert np.array_equal(vector, alone.vector())
