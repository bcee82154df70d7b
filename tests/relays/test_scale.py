import tracemalloc

import numpy as np
import pytest

from tests.relays.test_exchange import run_round
from tgl_flower.protocols import Budgets, Hierarchical
from tgl_flower.protocols.faults import Faults
from tgl_flower.protocols.relay_gossip import BUDGETED, FIXED
from tgl_flower.relays.exchange import Exchange
from tgl_flower.relays.host import LocalNetwork

LEAVES = 4_000
# Those two have edges in proportion to the square of the leaves.
SPARSE = {name: graph for name, graph in FIXED.items() if name not in {"complete", "bipartite"}}
SPARSE |= {name: kind(2) for name, kind in BUDGETED.items()}
SPARSE |= {"tgl": Budgets(), "balanced": Budgets(sampling="balanced"), "tiers": Hierarchical()}


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", SPARSE)
def test_no_plan_takes_a_byte_for_each_pair_of_leaves(name):
    faults = Faults(0.1, 0.1, 0.1, join="0-9@2")
    faults.outcome(lambda _: SPARSE[name], 64, 2, 0)  # or a first import would count too
    assert peak_bytes(lambda: faults.outcome(lambda _: SPARSE[name], LEAVES, 2, 0)) < LEAVES**2


@pytest.mark.parametrize("name", ["tgl", "one_peer"])
def test_nor_does_carrying_one_out(name):
    plan = Faults().outcome(lambda _: SPARSE[name], LEAVES, 1, 0).plan
    exchange = Exchange(LocalNetwork(), np.zeros(1), LEAVES)
    assert peak_bytes(lambda: run_round(exchange, plan, np.ones((LEAVES, 1)))) < LEAVES**2
