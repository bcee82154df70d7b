"""A task with a user's own model and protocol, through `flwr run`."""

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


def test_workers_find_the_data_and_the_code_in_the_working_directory(root, tmp_path):
    (tmp_path / "mine.py").write_text(OWN_CODE)
    generated.write_ag_news(tmp_path / "data")
    config = (
        'task="ag_news" data="data" partition="iid" model="mine.tiny" lr=20 num-leaves=3 '
        'protocol="mine.Everyone" arguments="own=2" num-rounds=4 out="run"'
    )
    subprocess.run([*FLWR, root, "--run-config", config], cwd=tmp_path, check=True)
    assert json.loads((tmp_path / "run/summary.json").read_text())["accuracy"]["min"] > 0.9
