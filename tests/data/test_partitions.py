import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tgl_flower.data.partitions import partition, set_aside
from tgl_flower.data.source import Source
from tgl_flower.data.splits import hold_out
from tgl_flower.errors import SettingError

seeds = st.integers(0, 99)
columns = st.lists(st.integers(0, 30), min_size=1, max_size=200).map(np.array)


def deal(kind, values, leaves, seed=0, **settings):
    """`values` serves as both the labels and the column."""
    source = Source(partition=kind, column="writer", **settings)
    return partition(source, values, values, leaves, seed)


def assert_is_partition(shards, leaves, rows):
    assert len(shards) == leaves
    assert min(map(len, shards)) >= 1
    assert sorted(np.concatenate(shards)) == list(range(rows))


@given(
    st.sampled_from(["iid", "dirichlet"]),
    st.sampled_from([np.arange(1000) % 7, np.sqrt(np.arange(1000))]),
    st.integers(1, 1000) | st.just(1000),
    st.sampled_from([1e-6, 0.01, 0.1, 100]),
    seeds,
)
def test_every_sample_is_used_once_and_no_leaf_is_empty(kind, labels, leaves, alpha, seed):
    assert_is_partition(deal(kind, labels, leaves, seed, alpha=alpha), leaves, 1000)


@given(st.sampled_from(["column", "classes"]), columns, st.integers(1, 31), seeds)
def test_values_are_dealt_whole_and_evenly(kind, values, leaves, seed):
    leaves = min(leaves, len(set(values)))
    shards = deal(kind, values, leaves, seed)
    assert_is_partition(shards, leaves, len(values))
    counts = [len(set(values[shard])) for shard in shards]
    assert sum(counts) == len(set(values))
    assert max(counts) - min(counts) <= 1


@given(st.integers(1, 3), st.integers(1, 10), seeds)
def test_a_leaf_gets_every_row_of_its_chosen_values(per_leaf, leaves, seed):
    values = np.arange(120) % 30
    shards = deal("column", values, leaves, seed, values_per_leaf=per_leaf)
    assert [(len(set(values[s])), len(s)) for s in shards] == [(per_leaf, 4 * per_leaf)] * leaves
    assert len(set(np.concatenate(shards))) == 4 * per_leaf * leaves


@given(columns, st.integers(1, 50), st.floats(0.3, 0.95), seeds)
def test_a_leaf_holds_out_its_share_and_keeps_a_row(labels, leaves, share, seed):
    labels = np.tile(labels, 200)[:200]
    shards = deal("dirichlet", labels, leaves, seed)
    for shard, kept, held in zip(shards, *set_aside(shards, labels, share, seed), strict=True):
        assert len(kept) >= 1
        assert sorted([*kept, *held]) == sorted(shard)
        assert len(held) == pytest.approx(share * len(shard), abs=1)


def test_rows_are_held_out_of_each_class_of_each_group():
    groups, labels = np.arange(600) % 4, np.arange(600) % 3
    held = hold_out("test_fraction", 0.2, labels, groups, np.random.default_rng(0))
    assert np.bincount((3 * groups + labels)[held]).tolist() == [10] * 12


@pytest.mark.parametrize("alpha", [0.1, 1, 10])
def test_a_leafs_share_of_a_class_has_the_dirichlet_variance(alpha):
    labels, leaves = np.arange(200_000) % 200, 20
    shards = deal("dirichlet", labels, leaves, alpha=alpha)
    shares = np.array([np.bincount(labels[shard], minlength=200) for shard in shards]) / 1000
    variance = (1 / leaves) * (1 - 1 / leaves) / (leaves * alpha + 1)
    assert shares.var() == pytest.approx(variance, rel=0.1)


def test_dirichlet_deals_a_regression_by_tenths_of_its_label():
    labels = np.random.default_rng(0).permutation(1000).astype(np.float32)
    shards = deal("dirichlet", labels, 2, alpha=1e-6)
    for shard in shards:
        assert set(np.bincount(labels[shard].astype(int) // 100)) <= {0, 100}


def test_iid_shards_are_equal_and_mixed():
    labels = np.repeat(np.arange(10), 1000)
    for shard in deal("iid", labels, 5):
        assert len(shard) == 2000
        assert np.bincount(labels[shard]) == pytest.approx(200, abs=60)


@pytest.mark.parametrize(
    ("kind", "values", "settings", "words"),
    [
        ("classes", np.arange(40) % 4, {}, "the 4 classes: .* no other leaf .* num_leaves=4"),
        ("classes", np.arange(40) / 4, {}, "needs classes"),
        ("column", np.arange(9), {"values_per_leaf": 2}, "9 values of writer.* num_leaves=4"),
        ("iid", np.arange(4), {}, "more than the 4 training samples"),
    ],
)
def test_a_partition_that_cannot_be_is_refused(kind, values, settings, words):
    with pytest.raises(SettingError, match=words):
        deal(kind, values, 5, **settings)
