"""Simulated faults. They turn a round's plan into the plan of what really arrives."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.sparse import csr_array

from tgl_flower.declaration import setting
from tgl_flower.errors import SettingError, require_fraction, require_number
from tgl_flower.protocols.churn import Churn, spread_out
from tgl_flower.protocols.graph import Graph
from tgl_flower.protocols.hierarchical import Hierarchical
from tgl_flower.protocols.plan import Protocol, RoundPlan, draw_plan
from tgl_flower.protocols.traffic import Fate, Flow
from tgl_flower.randomness import Purpose, stream

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Outcome:
    """A round as it goes. A receiver averages whatever arrives."""

    plan: RoundPlan  # only the messages that arrive
    flows: list[Flow]  # every message that is attempted
    absent: set[int] = field(default_factory=set)  # leaves that are not in the run
    resting: set[int] = field(default_factory=set)  # leaves that are absent, new or offline
    stranded: set[int] = field(default_factory=set)  # leaves that train, and then hear nothing
    down: set[int] = field(default_factory=set)  # relays


@dataclass
class Faults:
    """What goes wrong in a run. A node that is down neither sends nor receives."""

    relay_drop: float = setting(0.0, "the share of the relays that is down, drawn in each round")
    leaf_drop: float = setting(0.0, "the share of the leaves that is offline, likewise")
    message_loss: float = setting(0.0, "the chance that a model is lost on its way")
    retry: bool = setting(True, "a leaf whose relay is down asks another; false is the paper's")
    join: str | None = setting(None, "leaves that join late: 80-99@10 is those, in round 10")
    leave: str | None = setting(None, "leaves that leave, likewise")
    stragglers: float = setting(0.0, "the share of the leaves that is slow, in simulated time")
    slowdown: float = setting(10.0, "how many times as long a straggler trains")

    def __post_init__(self) -> None:
        for name in ("relay_drop", "leaf_drop", "message_loss", "stragglers"):
            require_fraction(name, getattr(self, name))
        require_number("slowdown", self.slowdown)
        if self.slowdown != Faults.slowdown and not self.stragglers:
            raise SettingError("slowdown is for stragglers, and there are none. Set their share.")
        Churn.read(self.join, self.leave)

    @property
    def change_plans(self) -> bool:
        """Whether there is any fault but slowness."""
        return any([self.relay_drop, self.leaf_drop, self.message_loss, self.join, self.leave])

    def paces(self, num_leaves: int, seed: int) -> NDArray[np.float64]:
        """Each leaf's training time, as a multiple of the usual one."""
        slow = _share(self.stragglers, np.ones(num_leaves, bool), stream(seed, Purpose.STRAGGLERS))
        return np.where(slow, self.slowdown, 1.0)

    def retries(self, protocol: Protocol, plan: RoundPlan) -> bool:
        """Whether a leaf asks another relay. In hierarchical FL it belongs to one for good."""
        return self.retry and plan.tiered and not isinstance(protocol, Hierarchical)

    def telling_rounds(self) -> list[int]:
        """The first round with each set of members."""
        events = Churn.read(self.join, self.leave).events
        return sorted({1, *(event.round_number + event.joins for event in events)})

    def outcome(
        self, protocol_for: Callable[[int], Protocol], num_leaves: int, number: int, seed: int
    ) -> Outcome:
        """Round `number`, under the protocol that suits its number of members."""
        if not self.change_plans:
            plan = draw_plan(protocol_for(num_leaves), num_leaves, number, seed)
            return Outcome(plan, plan.flows)
        rng, churn = stream(seed, Purpose.FAULTS, number), Churn.read(self.join, self.leave)
        present = churn.present(num_leaves, number)
        members = present & churn.present(num_leaves, number - 1)
        if not members.any():
            raise SettingError(f"join and leave keep no leaf to train in round {number}.")
        count = int(members.sum())
        protocol = protocol_for(count)
        if isinstance(protocol, Graph):  # it has no smaller form, so the absent are as if offline
            plan = draw_plan(protocol, num_leaves, number, seed)
            plan = replace(plan, push=plan.push.multiply(members))
        else:
            plan = draw_plan(protocol, count, number, seed)
            if count < num_leaves:
                plan = spread_out(plan, members, present & ~members, rng)
        offline = _share(self.leaf_drop, present, rng) | ~present
        down = _share(self.relay_drop, np.ones(plan.push.shape[0], bool), rng)
        if not plan.tiered:
            down = offline = down | offline
        retry = self.retries(protocol, plan)
        arriving, flows = _struck(plan, offline, down, self.message_loss, retry, rng)
        drawn, deaf = plan.push.sum(axis=0) > 0, np.diff(arriving.pull.indptr) == 0
        marked = ~present, offline | ~members, drawn & deaf & ~offline, down
        return Outcome(arriving, flows, *(set(np.flatnonzero(mask).tolist()) for mask in marked))


def _struck(
    plan: RoundPlan, offline: Mask, down: Mask, loss: float, retry: bool, rng: Generator
) -> tuple[RoundPlan, list[Flow]]:
    flows: list[Flow] = []

    def arriving(name: str, stage: csr_array, senders: Mask, receivers: Mask) -> csr_array:
        links = stage.tocoo()
        ends = plan.ends(name, links)
        travels = ends[0] != ends[1]
        fates = np.where(travels & (rng.random(links.nnz) < loss), Fate.LOST, Fate.DELIVERED)
        fates[senders[links.col] | receivers[links.row]] = Fate.UNSENT
        flows.append(Flow(name, *ends, fates).where(travels))
        weights = links.data * (fates == Fate.DELIVERED)
        return csr_array((weights, (links.row, links.col)), shape=stage.shape)

    push = arriving("push", plan.push, offline, down)
    hops = [arriving("gossip", hop, down, down) for hop in plan.gossip]
    pull = arriving("pull", plan.pull, down, offline)
    if retry:
        pull += arriving("pull", _second_tries(plan, offline, down, rng), down, offline)
    return RoundPlan(push, hops, pull, plan.tiered), flows


def _second_tries(plan: RoundPlan, offline: Mask, down: Mask, rng: Generator) -> csr_array:
    """For each of its relays that is down, a leaf draws a live one that it has not asked."""
    links, live = plan.pull.tocoo(), np.flatnonzero(~down & (np.diff(plan.push.indptr) > 0))
    failed = down[links.col] & ~offline[links.row]
    leaves, weights = links.row[failed].astype(np.int64), links.data[failed]
    tries: Any = csr_array(plan.pull.shape)
    while True:
        asked = plan.pull + tries
        hopeful = np.diff(asked[:, live].indptr)[leaves] < len(live)
        leaves, weights = leaves[hopeful], weights[hopeful]
        if not len(leaves):
            return tries
        picks = rng.choice(live, len(leaves))
        new = np.zeros(len(leaves), dtype=bool)
        new[np.unique(leaves * len(down) + picks, return_index=True)[1]] = True
        new &= asked[leaves, picks] == 0
        tries += csr_array((weights[new], (leaves[new], picks[new])), shape=tries.shape)
        leaves, weights = leaves[~new], weights[~new]


def _share(share: float, among: Mask, rng: Generator) -> Mask:
    """A random `share` of some nodes. A fraction of a node is that node's chance."""
    chosen = np.zeros(len(among), dtype=bool)
    count = int(round(share * among.sum(), 9) + rng.random())
    chosen[rng.choice(np.flatnonzero(among), count, replace=False)] = True
    return chosen
