"""Placing workers and relay actors, against arithmetic done by hand."""

import pytest

from tgl_flower.app.flower_pool import require_placeable
from tgl_flower.app.seats import Demand, seat_jobs
from tgl_flower.errors import SettingError
from tgl_flower.strategy.placement import RayNode


def nodes(*sizes):
    """Nodes named a, b, ... from their (CPUs, GPUs)."""
    return [RayNode(name, name, *size) for name, size in zip("abcd", sizes, strict=False)]


@pytest.mark.parametrize(
    ("sizes", "asked", "jobs", "places", "cpus", "gpus"),
    [
        ([(1, 0), (1, 0)], {}, 1, ["ab"], 1, 0),
        ([(0, 0), (2, 0), (1, 0)], {}, 1, ["bbc"], 1, 0),
        ([(12, 0)], {}, 1, ["aaaaaa"], 2, 0),
        ([(8, 0), (8, 0)], {"num_workers": 2}, 1, ["ab"], 8, 0),
        ([(8, 0)], {"num_leaves": 2}, 1, ["aa"], 4, 0),
        ([(2, 0), (2, 0)], {}, 2, ["aa", "bb"], 1, 0),
        ([(2, 0), (2, 0)], {}, 9, ["a", "a", "b", "b"], 1, 0),
        ([(2, 0), (2, 0)], {"parallel_jobs": 1}, 9, ["aabb"], 1, 0),
        ([(2, 0), (2, 0)], {"num_workers": 3}, 9, ["aab"], 1, 0),
        ([(8, 0), (8, 2)], {"device": "cuda"}, 1, ["bb"], 4, 1),
        ([(8, 1)], {"device": "cuda", "num_workers": 3}, 1, ["aaa"], 2, 0.33),
        ([(8, 2)], {"device": "cuda", "leaf_num_gpus": 0.6}, 1, ["aa"], 4, 0.6),
        ([(8, 1)], {"device": "cuda", "relay_num_gpus": 0.1}, 1, ["a"], 8, 0.8),
        ([(8, 1)], {"leaf_num_gpus": 0.25, "relay_num_gpus": 0.25}, 1, ["aa"], 4, 0.25),
        ([(8, 2)], {"leaf_num_gpus": 0.5, "relay_num_gpus": 0.25}, 5, ["a", "a"], 4, 0.5),
    ],
)
def test_workers_fill_the_nodes_evenly(sizes, asked, jobs, places, cpus, gpus):
    lanes = seat_jobs(Demand(**{"num_leaves": 100, **asked}), nodes(*sizes), jobs)
    assert ["".join(seat.node for seat in lane) for lane in lanes] == places
    assert {(seat.cpus, seat.gpus) for lane in lanes for seat in lane} == {(cpus, gpus)}


@pytest.mark.parametrize(
    ("sizes", "asked", "words"),
    [
        ([(2, 0)], {"num_workers": 3}, "needs 3 CPU.* has 2 free"),
        ([(2, 0)], {"parallel_jobs": 3}, "parallel_jobs=3 needs 3 CPU"),
        ([], {}, "Wait for its other jobs"),
        ([(2, 0)], {"device": "cuda"}, "device=cuda asks for a GPU, and Ray has none"),
        ([(8, 2)], {"num_workers": 3, "leaf_num_gpus": 0.6}, "A GPU holds 1 .* 2 of the 3"),
        ([(8, 0), (1, 4)], {"num_workers": 2, "leaf_num_gpus": 1}, r"1 CPU\(s\) hold 1 each"),
        ([(8, 0)], {"relay_num_gpus": 0.1}, r"GPUs \(none\) hold 0"),
        (
            [(8, 2)],
            {"num_workers": 2, "leaf_num_gpus": 0.6, "relay_num_gpus": 0.5, "relay_actors": 1},
            r"\(2 with 0.4 left\) hold 0",
        ),
    ],
)
def test_what_cannot_be_placed_gets_the_arithmetic(sizes, asked, words):
    with pytest.raises(SettingError, match=words):
        seat_jobs(Demand(100, **asked), nodes(*sizes), num_jobs=4)


def test_flowers_pool_is_refused_if_it_counts_on_pieces_of_two_gpus():
    require_placeable(nodes((8, 2), (8, 0)), cpus=1, gpus=0.5)
    require_placeable(nodes((2, 2)), cpus=1, gpus=0.6)
    with pytest.raises(SettingError, match=r"makes 3 workers for the 2 GPUs .* only 2 can start"):
        require_placeable(nodes((8, 2)), cpus=1, gpus=0.6)
