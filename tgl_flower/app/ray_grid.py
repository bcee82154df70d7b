"""A grid whose nodes are Ray actors."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from threading import Lock
from typing import Any

import ray
from flwr.app import Error, Message
from flwr.clientapp import ClientApp

from tgl_flower.app.grids import DirectGrid, Node
from tgl_flower.app.seats import Seat, seated_again
from tgl_flower.app.workers import LOST, START_SECONDS, died, hung, not_started
from tgl_flower.errors import TGLError
from tgl_flower.strategy.flower_private import detached_reply
from tgl_flower.strategy.placement import on_node

# From a node's `partition-id` to what its worker must run before its first message.
SetUp = Callable[[int], Callable[[], object]]


class Worker(Node):
    """A node in a process of its own."""

    def run(self, function: Callable[[], object]) -> object:
        """The function's result, or the `TGLError` that it raised."""
        try:
            return function()
        except TGLError as error:
            return error


class RayGrid(DirectGrid):
    """One actor for each node. They end with `close`."""

    def __init__(
        self, app: ClientApp, num_nodes: int, num_cpus: float = 1, seats: Sequence[Seat] = ()
    ) -> None:
        """Without `seats`, each actor goes to any Ray node that has `num_cpus` free."""
        super().__init__(num_nodes)
        self.seats = list(seats) or [Seat(None, num_cpus)] * num_nodes
        self._app = app
        self._class: Any = ray.remote(Worker)
        self._set_up: SetUp = lambda _: int
        self._lost: set[int] = set()
        self._closed, self._closing = False, Lock()
        self._nodes = [self._start(index) for index in range(len(self.seats))]

    def set_up(self, set_up: SetUp) -> None:
        """Set up every worker, and any that takes the place of one."""
        self._set_up = set_up
        self._restart_lost()  # by a job that failed
        self._wait_until_set_up(range(len(self._nodes)))
        self.mend()

    def exchange(self, messages: Sequence[Message], timeout: float) -> list[Message]:
        """A reply to each message. That of a worker that died or hung is a `LOST` error."""
        ids = list(self.push_messages(messages))
        replies = self._collect(ids, timeout if timeout < 1e9 else None)
        for message_id in self._pending.keys() & ids:
            index, node, _ = self._pending.pop(message_id)
            self._lost.add(index)
            replies.append(detached_reply(Error(LOST, hung(timeout)), node, message_id))
        return replies

    def mend(self) -> None:
        """Replace the workers that were lost."""
        # A second try, because Ray may learn that a node is gone only by sending a worker there.
        for _ in range(2):
            self._wait_until_set_up(self._restart_lost())

    def close(self) -> None:
        """End the actors. A job that another thread is running on them is interrupted."""
        with self._closing:
            self._closed = True
            for actor in self._nodes:
                ray.kill(actor)

    def _restart_lost(self) -> list[int]:
        with self._closing:
            if self._closed:
                raise KeyboardInterrupt
            for index in (lost := sorted(self._lost)):
                ray.kill(self._nodes[index])
            self.seats = seated_again(self.seats, lost) if lost else self.seats
            for index in lost:
                self._nodes[index] = self._start(index)
                self._lost.remove(index)
        return lost

    def _start(self, index: int) -> Any:
        seat = self.seats[index]
        claims = {"num_cpus": seat.cpus, "num_gpus": seat.gpus}
        placed = self._class.options(scheduling_strategy=on_node(seat.node), **claims)
        return placed.remote(self._app, index, len(self.seats))

    def _wait_until_set_up(self, indices: Iterable[int]) -> None:
        calls = {index: self._nodes[index].run.remote(self._set_up(index)) for index in indices}
        if ray.wait(list(calls.values()), num_returns=len(calls), timeout=START_SECONDS)[1]:
            raise not_started(ray.available_resources())
        for index, call in calls.items():
            with suppress(_LostError):
                if isinstance(result := self._result(index, call), TGLError):
                    raise result

    def _result(self, index: int, call: Any) -> Any:
        try:
            return ray.get(call)
        except ray.exceptions.RayTaskError:
            raise
        except ray.exceptions.RayError as error:
            self._lost.add(index)
            raise _LostError(died(error)) from None

    def _send(self, partition_id: int, message: Message) -> tuple[int, int, Any]:
        call = self._nodes[partition_id].answer.remote(message)
        return partition_id, message.metadata.dst_node_id, call

    def _ready(self, pending: dict[str, Any], timeout: float | None) -> dict[str, Message]:
        ids = {call: message_id for message_id, (_, _, call) in pending.items()}
        replies = {}
        for call in ray.wait(list(ids), num_returns=len(ids), timeout=timeout)[0]:
            index, node, _ = pending[ids[call]]
            try:
                replies[ids[call]] = self._result(index, call)
            except _LostError as error:
                replies[ids[call]] = detached_reply(Error(LOST, str(error)), node, ids[call])
        if self._closed:
            raise KeyboardInterrupt
        return replies


class _LostError(Exception):
    pass
