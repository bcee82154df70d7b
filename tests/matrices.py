"""Models as rows, mixed densely. Every node of a test app imports this, so it has no PyTorch."""

import numpy as np


def flat_record(record):
    return np.concatenate([array.ravel() for array in record.to_numpy_ndarrays()])


def dense(plan):
    """W_rl W_rr W_lr."""
    mixing = plan.push.toarray()
    for hop in plan.gossip:
        mixing = hop.toarray() @ mixing
    return plan.pull.toarray() @ mixing


def consensus_distance(models):
    models = np.asarray(models, dtype=np.float64)
    return ((models - models.mean(axis=0)) ** 2).sum(axis=1).mean()
