"""A ratio means something only if the baseline does the same work."""

import numpy as np
import pytest

from benchmarks.rounds import baseline_of, settings_of
from tests import generated
from tests.app.test_rounds import rounds
from tests.matrices import flat_record
from tgl_flower.app.strategies import protocol_of


@pytest.mark.parametrize("protocol", ["tgl", "ell", "fedavg"])
def test_the_plain_baseline_ends_where_we_do(protocol, tmp_path):
    task = f"task=cifar10 task.data={generated.write_cifar10(tmp_path)} task.model=lenet"
    line = f"{task} task.batch_size=8 protocol={protocol} num_leaves=9 num_rounds=2"
    settings = settings_of(line.split())
    plain, test = baseline_of(settings)
    for _ in zip(range(2), plain.rounds(protocol_of(settings)), strict=False):
        pass
    ours = rounds(settings)[-1]
    assert np.allclose(flat_record(ours.mean_model), plain.models.mean(dim=0), atol=1e-5)
    assert plain.evaluate(test)[1] == pytest.approx(ours.evaluation.leaves["accuracy"])
