"""Flower's simulation grid, fed a few messages at a time, with its replies taken as they come."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from math import inf
from typing import Any

from flwr.app import Message
from flwr.serverapp import Grid

from tgl_flower.strategy.session import Session

_POLL_SECONDS = 0.02
_SCOUT_SECONDS = 30
# The engine hands out messages every 0.1 s. This many keep it busy until the next time.
_BACKLOG = 32


class Dispatch:
    """Messages on their way through the simulation engine.

    Flower's own `send_and_receive` looks for replies only every 0.1 s, which is much of a small
    round. It also stores all messages at once, and the engine searches the whole store once for
    each node, which is most of a large round.
    """

    def __init__(self, grid: Grid) -> None:
        import ray

        self._grid = grid
        self._most = _BACKLOG + int(ray.cluster_resources().get("CPU", 0))
        self._waiting: set[str] = set()

    def replies(self, messages: Iterable[Message], seconds: float = inf) -> Iterator[Message]:
        """Send these too, and yield the replies that come before the time is up."""
        unsent, deadline = deque(messages), time.monotonic() + seconds
        while (unsent or self._waiting) and time.monotonic() < deadline:
            room = min(len(unsent), self._most - len(self._waiting))
            self._waiting.update(self._grid.push_messages(unsent.popleft() for _ in range(room)))
            time.sleep(_POLL_SECONDS)
            for reply in self._grid.pull_messages(self._waiting):
                self._waiting.discard(reply.metadata.reply_to_message_id)
                yield reply


class PromptGrid:
    """Stands in for the grid in `Strategy.start`, so that the ServerApp holds few models."""

    def __init__(self, grid: Grid, session: Session, take_early: bool) -> None:
        """With `take_early`, a reply's model is summed and dropped before `aggregate_train`."""
        self._grid = grid
        self._session = session
        self._take_early = take_early

    def __getattr__(self, name: str) -> Any:
        return getattr(self._grid, name)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        """As `Grid.send_and_receive`."""
        unsent, seconds = list(messages), inf if timeout is None else timeout
        dispatch, replies = Dispatch(self._grid), []
        if self._session.undecided and unsent:
            # One node goes ahead. If it has relay_mod, the others need not be sent a model.
            scout = dispatch.replies([unsent.pop(0)], min(seconds / 10, _SCOUT_SECONDS))
            replies = [self._taken(reply) for reply in scout]
            self._session.lighten(unsent, replies)
        return replies + [self._taken(reply) for reply in dispatch.replies(unsent, seconds)]

    def _taken(self, reply: Message) -> Message:
        if self._take_early and self._session.collector:
            self._session.collector.take_early(reply)
        return reply


Grid.register(PromptGrid)
