"""The paper's tasks, and a user's own code, through `flwr run`."""

import json
import subprocess
import sys

import pytest

from tests import generated

pytestmark = pytest.mark.ray

FLWR = [sys.executable, "-m", "tgl_flower.experiment.launcher"]
OWN_CODE = """
import numpy as np
from torch import nn
from tgl_flower.protocols import RoundPlan

def tiny(vocabulary_size, num_classes):
    return nn.EmbeddingBag(vocabulary_size, num_classes, padding_idx=0)

class Everyone:
    def __init__(self, own):
        self.own = own

    def plan(self, num_leaves, round_number, rng):
        return RoundPlan.flat(1 + self.own * np.eye(num_leaves))
"""


@pytest.mark.parametrize(
    ("write", "config"),
    [
        (generated.write_cifar10, 'task="cifar10" partition="iid" batch-size=16 local-steps=12'),
        (generated.write_femnist, 'task="femnist" batch-size=16 protocol="fedavg"'),
        (
            generated.write_ag_news,
            'task="ag_news" partition="iid" model="mine.tiny" lr=20 protocol="mine.Everyone" '
            'arguments="own=2"',
        ),
    ],
    ids=["cifar10", "femnist", "ag_news"],
)
def test_a_task_learns(write, config, root, tmp_path):
    (tmp_path / "mine.py").write_text(OWN_CODE)
    write(tmp_path / "data")
    config += ' data="data" num-leaves=3 num-rounds=4 out="run"'
    subprocess.run([*FLWR, root, "--run-config", config], cwd=tmp_path, check=True)
    assert json.loads((tmp_path / "run/summary.json").read_text())["accuracy"]["min"] > 0.9
