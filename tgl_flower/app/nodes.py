"""The server's side of talking to the built-in ClientApp's nodes."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf
from typing import Any, Self

from flwr.app import ConfigRecord, Message, MessageType, RecordDict
from flwr.serverapp import Grid

from tgl_flower.errors import RunError
from tgl_flower.strategy.flower_private import is_simulation
from tgl_flower.strategy.hosting import wait_for_engine
from tgl_flower.strategy.membership import settled_nodes
from tgl_flower.strategy.prompt_grid import Dispatch
from tgl_flower.strategy.replies import in_node_order


@dataclass(frozen=True)
class Nodes:
    """A grid's nodes in `partition-id` order, and the leaves that each hosts."""

    grid: Grid
    cohorts: dict[int, range]
    timeout: float = inf  # seconds

    @classmethod
    def find(cls, grid: Grid, config: ConfigRecord, timeout: float = inf) -> Self:
        """Have every node load its data and introduce itself."""
        wait_for_engine(grid)
        expected = 1
        while True:
            nodes = cls(grid, dict.fromkeys(settled_nodes(grid, expected), range(0)), timeout)
            content = RecordDict({"config": config})
            replies = nodes.ask(Message(content, n, MessageType.QUERY) for n in nodes.cohorts)
            answers = {reply.metadata.src_node_id: metrics_of(reply) for reply in replies}
            expected = metrics_of(replies[0])["num-partitions"]
            if len(answers) >= expected:
                break
        in_order = sorted(answers.items(), key=lambda item: item[1]["partition-id"])
        cohorts = {n: range(a["first"], a["first"] + a["count"]) for n, a in in_order}
        return cls(grid, cohorts, timeout)

    def ask(self, messages: Iterable[Message]) -> list[Message]:
        """Every reply, in node order.

        Any failure stops the run. An experiment that silently lost a cohort would be another one.
        """
        replies = in_node_order(self._exchange(messages), self.cohorts)
        for reply in replies:
            if reply.has_error():
                raise RunError(str(reply.error.reason))
        return replies

    def _exchange(self, messages: Iterable[Message]) -> list[Message]:
        if is_simulation(self.grid):
            return list(Dispatch(self.grid).replies(messages))
        return list(self.grid.send_and_receive(messages))


def metrics_of(reply: Message) -> dict[str, Any]:
    """The numbers in a reply of the built-in ClientApp."""
    return dict(reply.content.metric_records["metrics"])
