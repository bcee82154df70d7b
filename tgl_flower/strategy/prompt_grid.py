"""A grid that takes replies as they come, and does not wait twice for a node that is stuck."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from math import inf
from typing import Any

from flwr.app import Error, Message
from flwr.serverapp import Grid

from tgl_flower.strategy.flower_private import detached_reply, is_simulation
from tgl_flower.strategy.session import Session

_POLL_SECONDS = 0.02
_SCOUT_SECONDS = 30
# The engine hands out messages every 0.1 s. This many keep it busy until the next time.
_BACKLOG = 32
_BUSY = Error(code=0, reason="it is still busy with an earlier message")


class Dispatch:
    """Messages on their way through a grid.

    In simulation, Flower's own `send_and_receive` looks for replies only every 0.1 s, which is
    much of a small round. It also stores all messages at once, and the engine searches the whole
    store once for each node, which is most of a large round.
    """

    def __init__(self, grid: Grid) -> None:
        self.unsent: deque[Message] = deque()
        self.waiting: dict[str, int] = {}  # the node of each message that is out, by its id
        self._grid = grid
        self._most = inf
        if is_simulation(grid):
            import ray

            self._most = _BACKLOG + int(ray.cluster_resources().get("CPU", 0))

    @property
    def nodes(self) -> set[int]:
        """Those that have yet to answer."""
        return {*self.waiting.values(), *(m.metadata.dst_node_id for m in self.unsent)}

    def replies(self, messages: Iterable[Message], seconds: float = inf) -> Iterator[Message]:
        """Send these too, and yield the replies that come before the time is up."""
        deadline = time.monotonic() + seconds
        self.unsent.extend(messages)
        while (self.unsent or self.waiting) and time.monotonic() < deadline:
            yield from self.step()

    def step(self) -> list[Message]:
        """Send what there is room for, wait a moment, and take the replies that are there."""
        room = int(max(0, min(len(self.unsent), self._most - len(self.waiting))))
        if sending := [self.unsent.popleft() for _ in range(room)]:
            self._grid.push_messages(sending)
            self.expect(sending)
        time.sleep(_POLL_SECONDS)
        return self.pull(self.waiting)

    def expect(self, messages: Iterable[Message]) -> None:
        """Note messages that are out."""
        self.waiting |= {m.metadata.message_id: m.metadata.dst_node_id for m in messages}

    def pull(self, message_ids: Iterable[str]) -> list[Message]:
        """The replies that have come to these messages."""
        replies = list(self._grid.pull_messages(ids)) if (ids := list(message_ids)) else []
        for reply in replies:
            self.waiting.pop(reply.metadata.reply_to_message_id, None)
        return replies


class PromptGrid:
    """Stands in for the grid in a strategy's `start`, so that the ServerApp holds few models.

    A node that has not answered gets no other message until it does.
    """

    def __init__(self, grid: Grid, session: Session, take_early: bool) -> None:
        """With `take_early`, a reply's model is summed and dropped before `aggregate_train`."""
        self._grid = grid
        self._session = session
        self._take_early = take_early
        self._dispatch = Dispatch(grid)
        self._late: list[Message] = []  # replies that belong in the next push stage

    def __getattr__(self, name: str) -> Any:
        return getattr(self._grid, name)

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        """As `Grid.pull_messages`."""
        return self._dispatch.pull(message_ids)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        """As `Grid.send_and_receive`, or in asynchronous rounds only until enough have replied."""
        asked, seconds = list(messages), inf if timeout is None else timeout
        self._set_aside(self._dispatch.pull(self._dispatch.waiting))
        busy = self._dispatch.nodes
        free = [message for message in asked if message.metadata.dst_node_id not in busy]
        refused = [detached_reply(_BUSY, node) for node in sorted(busy & _nodes(asked))]
        if self._session.pace.in_real_time:
            return [*self._enough_replies(free, seconds), *refused]
        if not free:  # then there is nobody else to go on with
            free, refused = asked, []
        return [*self._all_replies(free, timeout), *refused]

    def _all_replies(self, messages: list[Message], timeout: float | None) -> list[Message]:
        if not is_simulation(self._grid):
            replies = list(self._grid.send_and_receive(messages, timeout=timeout))
            answered = {reply.metadata.reply_to_message_id for reply in replies}
            self._dispatch.expect(m for m in messages if m.metadata.message_id not in answered)
            return replies
        dispatch, seconds, replies = Dispatch(self._grid), inf if timeout is None else timeout, []
        if self._session.undecided and messages:
            # One node goes ahead. If it has relay_mod, the others need not be sent a model.
            scout = dispatch.replies([messages.pop(0)], min(seconds / 10, _SCOUT_SECONDS))
            replies = [self._taken(reply) for reply in scout]
            self._session.lighten(messages, replies)
        replies += [self._taken(reply) for reply in dispatch.replies(messages, seconds)]
        self._dispatch.waiting |= dispatch.waiting
        return replies

    def _enough_replies(self, messages: list[Message], seconds: float) -> list[Message]:
        training, began = self._session.collector is not None, time.monotonic()
        wait = self._session.wait_for(_nodes(messages))
        new, self._late = (self._late, []) if training else ([], self._late)
        self._dispatch.unsent.extend(messages)
        replies, seconds = [], seconds if messages or training else 0
        while True:
            now, ids = time.monotonic() - began, {m.metadata.message_id for m in messages}
            for reply in new:
                answers = reply.metadata.reply_to_message_id in ids
                if self._session.awaits(reply) if training else answers:
                    replies.append(reply)
                    wait.arrive(reply.metadata.src_node_id, now)
                else:
                    self._set_aside([reply])
            if now >= min(wait.end, seconds) or not self._dispatch.nodes:
                break
            new = self._dispatch.step()
        # After a whole timeout without one reply, they count as failed, and the run stops.
        self._session.busy = self._dispatch.nodes if replies or not training else ()
        return replies

    def _set_aside(self, replies: Iterable[Message]) -> None:
        """Only an asynchronous round has any use for a late reply."""
        self._late.extend(filter(self._session.awaits, replies))

    def _taken(self, reply: Message) -> Message:
        if self._take_early and self._session.collector:
            self._session.collector.take_early(reply)
        return reply


def _nodes(messages: Iterable[Message]) -> set[int]:
    return {message.metadata.dst_node_id for message in messages}


Grid.register(PromptGrid)
