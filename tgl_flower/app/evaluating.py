"""Which node scores which model."""

from collections import defaultdict
from itertools import chain

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, RecordDict

from tgl_flower.app.nodes import Nodes, metrics_of
from tgl_flower.app.scoring import Columns, Evaluation, joined
from tgl_flower.relays.push import Errand
from tgl_flower.relays.recipes import Recipe
from tgl_flower.strategy.session import Session


def evaluate_shared(
    nodes: Nodes, arrays: ArrayRecord, config: ConfigRecord, held_out: bool
) -> Evaluation:
    """The scores of one model that every leaf has."""
    columns = _score_one(nodes, arrays, config, for_cohorts=held_out)
    copies = 1 if held_out else sum(map(len, nodes.cohorts.values()))
    return Evaluation({name: its.repeat(copies) for name, its in columns.items()}, _first(columns))


def evaluate_leaves(
    nodes: Nodes, session: Session, mean: ArrayRecord, config: ConfigRecord, held_out: bool
) -> Evaluation:
    """The scores of each leaf's own model, which are NaN if it is not in the run."""
    recipes, absent = session.exchange.leaves, session.exchange.absent
    holders: dict[Recipe, list[int]] = defaultdict(list)
    for leaf, recipe in enumerate(recipes):
        if leaf not in absent:
            holders[recipe].append(leaf)
    if held_out:  # only a leaf's own node has that data
        shares = [[[i] for i in cohort if i not in absent] for cohort in nodes.cohorts.values()]
    else:  # one leaf stands for all that hold its model
        groups, count = list(holders.values()), len(nodes.cohorts)
        shares = [groups[node::count] for node in range(count)]
    errands = {
        node: [Errand(first, recipes[first], []) for first, *_ in share]
        for node, share in enumerate(shares)
        if share
    }
    replies = nodes.ask(session.messages(MessageType.EVALUATE, errands, config))
    columns, groups = joined(map(metrics_of, replies)), [*chain(*shares)]
    leaves = {name: np.full(len(recipes), np.nan) for name in columns}
    for name, values in columns.items():
        leaves[name][[*chain(*groups)]] = values.repeat([len(group) for group in groups])
    if len(holders) > 1:
        columns = _score_one(nodes, mean, config, for_cohorts=False)
    return Evaluation(leaves, _first(columns))


def _score_one(
    nodes: Nodes, arrays: ArrayRecord, config: ConfigRecord, for_cohorts: bool
) -> Columns:
    """One model's scores: once, or for each leaf."""
    asked = [node for node, cohort in nodes.cohorts.items() if cohort][: None if for_cohorts else 1]
    config = ConfigRecord({**config, "for-cohort": for_cohorts})
    content = RecordDict({"arrays": arrays, "config": config})
    messages = [Message(content, node, MessageType.EVALUATE) for node in asked]
    return joined(map(metrics_of, nodes.ask(messages)))


def _first(columns: Columns) -> dict[str, float]:
    return {name: float(values[0]) for name, values in columns.items() if "held_out" not in name}
