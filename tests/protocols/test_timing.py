import numpy as np
import pytest

from tgl_flower.protocols import EpidemicLocal, Hierarchical, Ring, Tiered, draw_plan
from tgl_flower.protocols.asynchrony import Patience, Wait
from tgl_flower.protocols.timing import Links

LINKS = Links(leaf_mbps=8, relay_mbps=40, leaf_latency_ms=100, relay_latency_ms=10)


def seconds(protocol, number=1):
    """With these links, a model of 1 MB takes a leaf 1 s and a relay 0.2 s."""
    return list(LINKS.seconds(draw_plan(protocol, 100, number, 0).flows, 10**6).values())


def test_each_stage_takes_a_latency_and_its_fullest_link():
    assert seconds(Tiered(1, 100, 0, 1)) == pytest.approx([20.1, 0, 20.1])
    assert seconds(Tiered(10, 10, 9, 1, sampling="balanced")) == pytest.approx([2.1, 1.81, 2.1])
    assert seconds(Tiered(50, 2, 1, 1, sampling="balanced")) == pytest.approx([1.1, 0.21, 1.1])
    assert seconds(Ring()) == pytest.approx([0, 2.1, 0])
    assert seconds(Hierarchical(10), number=2) == pytest.approx([2.1, 2 * 2.01, 2.1])


def test_a_random_graph_waits_for_the_leaf_that_hears_the_most():
    [hop] = draw_plan(EpidemicLocal(4), 100, 1, 0).gossip
    assert seconds(EpidemicLocal(4))[1] == pytest.approx(0.1 + (np.diff(hop.indptr).max() - 1))


@pytest.mark.parametrize(
    ("patience", "due", "end"),
    [
        (Patience(), [1, 1, 1, 1], 1),
        (Patience(), [1, 1, 1, 10], 2),
        (Patience(), [1, 2, 3, 4], 4),  # as one worker would answer
        (Patience(deadline=5), [1, 1, 1, 10], 5),
        (Patience(deadline=5), [1, 1, 1, 3], 3),
        (Patience(deadline=5), [7, 8, 9, 10], 7),  # a round needs one model
        (Patience(quorum=0.5), [1, 2, 2.5, 10], 2.5),  # each relay needs one of its two
    ],
)
def test_the_wait_ends_with_enough_models_or_at_the_deadline(patience, due, end):
    asked = {0: [0], 1: [0], 2: [1], 3: [1]}
    assert Wait(patience, asked).simulate(dict(enumerate(due))) == end
