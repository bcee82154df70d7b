import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tgl_flower.data.partitions import partition


@given(
    st.sampled_from(["iid", "dirichlet"]),
    st.integers(1, 1000),
    st.sampled_from([1e-6, 0.01, 0.1, 100]),
    st.integers(0, 99),
)
def test_every_sample_is_used_once_and_no_leaf_is_empty(kind, leaves, alpha, seed):
    shards = partition(kind, np.arange(1000) % 7, leaves, alpha, seed)
    assert len(shards) == leaves
    assert min(map(len, shards)) >= 1
    assert sorted(np.concatenate(shards)) == list(range(1000))


@pytest.mark.parametrize("alpha", [0.1, 1, 10])
def test_a_leafs_share_of_a_class_has_the_dirichlet_variance(alpha):
    labels, leaves = np.arange(200_000) % 200, 20
    shards = partition("dirichlet", labels, leaves, alpha, seed=0)
    shares = np.array([np.bincount(labels[shard], minlength=200) for shard in shards]) / 1000
    variance = (1 / leaves) * (1 - 1 / leaves) / (leaves * alpha + 1)
    assert shares.var() == pytest.approx(variance, rel=0.1)


def test_iid_shards_are_equal_and_mixed():
    labels = np.repeat(np.arange(10), 1000)
    for shard in partition("iid", labels, 5, 0.1, seed=0):
        assert len(shard) == 2000
        assert np.bincount(labels[shard]) == pytest.approx(200, abs=60)
