"""The server's side of talking to the built-in ClientApp's nodes."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from logging import getLogger
from math import inf
from typing import Any, Self

from flwr.app import ConfigRecord, Message, MessageType, RecordDict
from flwr.serverapp import Grid

from tgl_flower.app.workers import DIVERGED, LOST, START_SECONDS, Workers
from tgl_flower.app.workload import Workload
from tgl_flower.errors import Diverged, RunError
from tgl_flower.strategy.flower_private import is_simulation
from tgl_flower.strategy.hosting import wait_for_engine
from tgl_flower.strategy.membership import settled_nodes
from tgl_flower.strategy.replies import in_node_order

log = getLogger("flwr")

_TRIES = 3  # of one message


@dataclass(frozen=True)
class Nodes:
    """A grid's nodes in `partition-id` order, and the leaves that each hosts."""

    grid: Grid
    cohorts: dict[int, range]
    timeout: float = inf  # seconds
    workers: Workers | None = None  # those that run the nodes, if they can be replaced

    @classmethod
    def find(cls, grid: Grid, config: ConfigRecord, timeout: float = inf) -> Self:
        """Have every node load its data and introduce itself."""
        wait_for_engine(grid)
        workers, expected = _workers_of(grid, str(config["workload"])), 1
        while True:
            unknown = dict.fromkeys(settled_nodes(grid, expected), range(0))
            nodes = cls(grid, unknown, max(timeout, START_SECONDS), workers)
            content = RecordDict({"config": config})
            replies = nodes.ask(Message(content, n, MessageType.QUERY) for n in nodes.cohorts)
            answers = {reply.metadata.src_node_id: metrics_of(reply) for reply in replies}
            expected = metrics_of(replies[0])["num-partitions"]
            if len(answers) >= expected:
                break
        in_order = sorted(answers.items(), key=lambda item: item[1]["partition-id"])
        cohorts = {n: range(a["first"], a["first"] + a["count"]) for n, a in in_order}
        return replace(nodes, cohorts=cohorts, timeout=timeout)

    def ask(self, messages: Iterable[Message]) -> list[Message]:
        """Every reply, in node order.

        A lost worker is replaced and its message sent again. That changes no result: it draws the
        same batches, and relays ignore a repeated push. Any other failure stops the run, since an
        experiment that silently lost a cohort would be another one.
        """
        if self.workers is None:
            return self._checked(self.grid.send_and_receive(messages))
        unanswered = list(messages)
        answers: list[Message] = []
        for tries in range(1, _TRIES + 1):
            replies = self.workers.exchange(unanswered, self.timeout)
            lost = {r.metadata.reply_to_message_id: r.error.reason for r in filter(_lost, replies)}
            answers = self._checked([*answers, *(reply for reply in replies if not _lost(reply))])
            if not lost:
                return answers
            reason = next(iter(lost.values()))
            unanswered = [_again(each) for each in unanswered if each.metadata.message_id in lost]
            if tries < _TRIES:
                log.warning("A worker of the leaves %s. It is being replaced.", reason)
                self.workers.mend()
        raise RunError(
            f"The leaves' workers were lost {_TRIES} times over one message. The last one "
            f"{reason}. If they die, check the nodes' memory, and lower batch_size or use fewer "
            "workers. If they are only slow, raise timeout."
        )

    def _checked(self, replies: Iterable[Message]) -> list[Message]:
        in_order = in_node_order(replies, self.cohorts)
        for reply in in_order:
            if reply.has_error():
                kind = Diverged if reply.error.code == DIVERGED else RunError
                raise kind(str(reply.error.reason))
        return in_order


def metrics_of(reply: Message) -> dict[str, Any]:
    """The numbers in a reply of the built-in ClientApp."""
    return dict(reply.content.metric_records["metrics"])


def _workers_of(grid: Grid, description: str) -> Workers | None:
    if not is_simulation(grid):
        return grid if isinstance(grid, Workers) else None
    from tgl_flower.app.flower_pool import FlowerPool

    return FlowerPool(grid, partial(_load, description))


def _load(description: str) -> None:
    Workload.build(description)  # Ray would pickle the method itself by value, with its cache


def _lost(reply: Message) -> bool:
    return reply.has_error() and reply.error.code == LOST


def _again(message: Message) -> Message:
    its = message.metadata
    return Message(message.content, its.dst_node_id, its.message_type, group_id=its.group_id)
