"""A node's part of a dataset."""

import pytest
import torch

from tgl_flower.data.cohort import cohort_of, cut_to
from tgl_flower.data.dataset import load_dataset
from tgl_flower.data.source import Source
from tgl_flower.errors import RunError


@pytest.mark.parametrize("num_nodes", [3, 9])
def test_parts_hold_each_row_once_and_in_its_leafs_order(num_nodes):
    whole = load_dataset(Source(held_out=0.2), num_leaves=7, seed=1)
    cohorts = [cohort_of(node, num_nodes, 7) for node in range(num_nodes)]
    parts = [cut_to(whole, cohort) for cohort in cohorts]
    assert sum(len(part.train) for part in parts) == len(whole.train)
    for cohort, part in zip(cohorts, parts, strict=True):
        assert len(part.shards) == 7
        for leaf in cohort:
            for ours, theirs in (part.shards, whole.shards), (part.held_out, whole.held_out):
                assert torch.equal(part.train.inputs[ours[leaf]], whole.train.inputs[theirs[leaf]])
                assert torch.equal(part.train.labels[ours[leaf]], whole.train.labels[theirs[leaf]])
    with pytest.raises(RunError, match="asked for that of leaf 0"):
        parts[-1].shards[0]
