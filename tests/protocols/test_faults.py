from collections import Counter

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tgl_flower.errors import SettingError
from tgl_flower.protocols import EpidemicLocal, Graph, Hierarchical, Ring, Tiered, draw_plan
from tgl_flower.protocols.faults import Faults
from tgl_flower.protocols.traffic import Fate, Traffic

PAPER = Tiered(20, 10, 5, 1)


def outcome(protocol, leaves=100, number=1, seed=0, **faults):
    return Faults(**faults).outcome(lambda _: protocol, leaves, number, seed)


def messages(flows, fate=Fate.DELIVERED):
    return Counter(
        (flow.stage, *ends)
        for flow in flows
        for *ends, its in zip(flow.senders, flow.receivers, flow.fates, strict=True)
        if its == fate
    )


@given(
    st.sampled_from([Tiered(6, 4, 2, 1), Tiered(5, 3, 4, 3), EpidemicLocal(3), Hierarchical(3, 1)]),
    st.fixed_dictionaries(
        {name: st.sampled_from([0, 0.3, 1]) for name in ("relay_drop", "leaf_drop", "message_loss")}
    ),
    st.booleans(),
    st.integers(0, 99),
)
def test_the_plan_is_what_is_delivered_and_no_node_that_is_down_is_in_it(
    protocol, faults, retry, seed
):
    went = outcome(protocol, 20, seed=seed, retry=retry, **faults)
    delivered = messages(went.flows)
    assert delivered == messages(went.plan.flows)
    assert max(delivered.values(), default=1) == 1
    down = went.resting | {~relay for relay in went.down if went.plan.tiered}
    sent = delivered + messages(went.flows, Fate.LOST)
    assert not down & {node for _, *ends in sent for node in ends}
    if not retry:
        assert Traffic.of(went.flows) == draw_plan(protocol, 20, 1, seed).traffic


def test_the_share_that_is_down_is_fixed_and_drawn_afresh():
    rounds = [outcome(PAPER, number=n, relay_drop=0.3, leaf_drop=0.1) for n in range(1, 41)]
    assert {(len(each.down), len(each.resting)) for each in rounds} == {(6, 10)}
    assert set().union(*(each.down for each in rounds)) == set(range(20))
    assert rounds[0].down == outcome(PAPER, relay_drop=0.3, leaf_drop=0.1).down


def test_a_lone_server_is_down_in_that_share_of_the_rounds():
    fedavg = Tiered(1, 5, 0, 1)
    down = [len(outcome(fedavg, 5, number, relay_drop=0.3).down) for number in range(1, 301)]
    assert np.mean(down) == pytest.approx(0.3, abs=0.07)


def test_messages_are_lost_at_the_given_rate():
    flows = [f for n in range(1, 11) for f in outcome(PAPER, number=n, message_loss=0.2).flows]
    assert np.concatenate([flow.fates for flow in flows]).mean() == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize(("pulls", "drop", "heard"), [(1, 0.5, 1), (3, 0.5, 3), (3, 0.9, 2)])
def test_with_a_second_try_every_leaf_hears_as_many_relays_as_it_can(pulls, drop, heard):
    went = outcome(Tiered(20, 10, 5, pulls), relay_drop=drop)
    assert set(np.diff(went.plan.pull.indptr)) == {heard}
    assert not went.stranded


def test_a_second_try_counts_as_an_attempt_and_without_it_leaves_are_stranded():
    asked = draw_plan(PAPER, 100, 1, 0)
    paper, ours = (outcome(PAPER, relay_drop=0.5, retry=retry) for retry in (False, True))
    unlucky = {leaf for leaf, relay in enumerate(asked.pull.indices) if relay in paper.down}
    assert Traffic.of(ours.flows).pull == 100 + len(unlucky)
    assert paper.stranded == unlucky & set(asked.push.indices)


def test_a_dead_server_of_hierarchical_fl_strands_its_own_leaves():
    went = outcome(Hierarchical(4), 20, relay_drop=0.4)
    assert went.stranded == {leaf for leaf in range(20) if leaf // 5 in went.down}


@pytest.mark.parametrize("protocol", [Tiered(3, 4, 1, 1), Ring(), Graph(nx.complete_graph(10))])
def test_a_newcomer_only_pulls_and_one_that_has_left_is_gone(protocol):
    churn = {"join": "8-9@3", "leave": "0@2", "leaves": 10}
    seen = {}
    for number in range(1, 12):
        went = outcome(protocol, number=number, **churn)
        pulls = np.diff(went.plan.pull.indptr) > 0
        seen[number] = set(went.plan.push.indices), set(np.flatnonzero(pulls)), went.absent
    assert [seen[n][2] for n in (1, 2, 3)] == [{8, 9}, {0, 8, 9}, {0}]
    assert all(pulling == set(range(10)) - absent for _, pulling, absent in seen.values())
    assert not {8, 9} & (seen[1][0] | seen[2][0] | seen[3][0])
    assert set().union(*(seen[n][0] for n in range(4, 12))) == set(range(1, 10))


@pytest.mark.parametrize(
    ("faults", "words"),
    [
        ({"relay_drop": 30}, "relay_drop=30 is out of range"),
        ({"slowdown": 0}, "slowdown=0 is out of range"),
        ({"join": "5"}, "Write LEAF@ROUND"),
        ({"leave": "9-3@4"}, "cannot be read at '9-3@4'"),
        ({"leave": "3@0"}, "rounds from 1"),
        ({"join": "90-100@4"}, "names leaf 100, and this run has leaves 0 to 99"),
        ({"leave": "0-99@1"}, "no leaf to train in round 1"),
    ],
)
def test_bad_faults_are_refused(faults, words):
    with pytest.raises(SettingError, match=words):
        outcome(PAPER, **faults)
