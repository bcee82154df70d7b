"""LGA and its baselines, written plainly.

Each takes the agents' models as rows, and yields them after each round. `passes(x, leaf, k)` gives
the gradient at x on that leaf's k-th minibatch, and x with the buffers that this pass would leave.
"""

from itertools import combinations, count

import numpy as np


def projected(own, cross):
    """Try each set of constraints as equalities, and keep the nearest result that meets all."""
    rows = [row / np.linalg.norm(row) for row in cross if np.any(row)]
    feasible = []
    for size in range(len(rows) + 1):
        for active in combinations(rows, size):
            basis = np.array(active).reshape(size, len(own)).T
            z = own - basis @ np.linalg.lstsq(basis, own, rcond=1e-10)[0]
            if all(row @ z >= -1e-10 * np.linalg.norm(own) for row in rows):
                feasible.append(z)
    return min(feasible, key=lambda z: np.linalg.norm(z - own))


def consensus(x, passes, weights, lr_in, momentum=0.0, margin=None, unheard=()):
    """CDSGD and CDMSGD, or with a margin, LGA. The `unheard` give no cross-gradients."""
    v = np.zeros_like(x)
    for k in count(1):
        kept = x.copy()
        for j in range(len(x)):
            g, kept[j] = passes(x[j], j, k)
            if margin is not None:
                others = [other for other in np.flatnonzero(weights[j]) if other != j]
                cross = [passes(x[j], other, k)[0] for other in others if other not in unheard]
                g = projected(g + margin * sum(cross), cross)
            v[j] = momentum * v[j] - lr_in(k) * g
        x = weights @ kept + v
        yield x


def push_sum(x, passes, out_neighbours, lr_in, momentum=0.0):
    """SGP. `out_neighbours(j, k)` are those that j sends to in round k."""
    v, w = np.zeros_like(x), np.ones(len(x))
    for k in count(1):
        new_x, new_w = np.zeros_like(x), np.zeros_like(w)
        for j in range(len(x)):
            g, kept = passes(x[j] / w[j], j, k)
            v[j] = momentum * v[j] - lr_in(k) * g
            receivers = [j, *out_neighbours(j, k)]
            for i in receivers:
                new_x[i] += (kept * w[j] + v[j]) / len(receivers)
                new_w[i] += w[j] / len(receivers)
        x, w = new_x, new_w
        yield x / w[:, None]


def swarm(x, passes, links_in, lr_in, momentum=0.0, local_steps=1):
    """SwarmSGD, one interaction after another. `links_in(k)` are those of round k."""
    x, v, taken = x.copy(), np.zeros_like(x), [0] * len(x)
    for k in count(1):
        for link in links_in(k):
            for j in link * local_steps:
                taken[j] += 1
                g, kept = passes(x[j], j, taken[j])
                v[j] = momentum * v[j] - lr_in(k) * g
                x[j] = kept + v[j]
            x[list(link)] = x[list(link)].mean(axis=0)
        yield x.copy()


def metropolis(graph):
    weights = np.zeros((len(graph), len(graph)))
    for i, j in graph.edges:
        weights[i, j] = weights[j, i] = 1 / (1 + max(graph.degree[i], graph.degree[j]))
    return weights + np.diag(1 - weights.sum(axis=1))
