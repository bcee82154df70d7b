"""Grids that run a ClientApp with no SuperLink, and none of its polling."""

import traceback
from abc import abstractmethod
from collections.abc import Iterable
from copy import deepcopy
from typing import Any
from uuid import uuid4

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid

from tgl_flower.strategy.flower_private import Run, allow_messages, detached_reply, set_message_id

_FIRST_NODE_ID = 2  # 1 is the server's


class Node:
    """A ClientApp and the context that it keeps between messages."""

    def __init__(self, app: ClientApp, partition_id: int, num_partitions: int) -> None:
        self._app = app
        config: Any = {"partition-id": partition_id, "num-partitions": num_partitions}
        self._context = Context(1, _FIRST_NODE_ID + partition_id, config, RecordDict(), {})

    def answer(self, message: Message) -> Message:
        """The app's reply. An exception becomes an error reply, as under Flower's runtime."""
        try:
            return self._app(message, self._context)
        except Exception:
            return Message(Error(code=0, reason=traceback.format_exc()), reply_to=message)


class DirectGrid(Grid):
    """What the grid in this process and the one on Ray share."""

    def __init__(self, num_nodes: int) -> None:
        allow_messages()
        self._num_nodes = num_nodes
        self._run = Run.create_empty(run_id=1)
        self._pending: dict[str, Any] = {}

    @abstractmethod
    def _send(self, partition_id: int, message: Message) -> Any:
        """Start a node on a message. Return what `_ready` needs in order to get the reply."""

    @abstractmethod
    def _ready(self, pending: dict[str, Any], timeout: float | None) -> dict[str, Message]:
        """The replies that are there once all are, or once the timeout has passed."""

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> Iterable[int]:
        return range(_FIRST_NODE_ID, _FIRST_NODE_ID + self._num_nodes)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        ids = []
        for message in messages:
            ids.append(uuid4().hex)
            set_message_id(message, ids[-1])
            node = message.metadata.dst_node_id - _FIRST_NODE_ID
            self._pending[ids[-1]] = self._send(node, message)
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return self._collect(list(message_ids), timeout=0)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        return self._collect(list(self.push_messages(messages)), timeout)

    def _collect(self, ids: list[str], timeout: float | None) -> list[Message]:
        gone = Error(code=0, reason="This message is unknown, or its reply was already taken.")
        replies = {i: detached_reply(gone, message_id=i) for i in ids if i not in self._pending}
        replies |= self._ready({i: self._pending[i] for i in ids if i in self._pending}, timeout)
        for message_id in replies:
            self._pending.pop(message_id, None)
        return [replies[i] for i in ids if i in replies]


class LocalGrid(DirectGrid):
    """Nodes that run one after another in this process."""

    def __init__(self, app: ClientApp, num_nodes: int) -> None:
        super().__init__(num_nodes)
        self._nodes = [Node(app, index, num_nodes) for index in range(num_nodes)]

    def _send(self, partition_id: int, message: Message) -> Message:
        # Nodes must not see each other's edits to a shared record. Arrays hold immutable bytes,
        # which a deep copy shares.
        return self._nodes[partition_id].answer(deepcopy(message))

    def _ready(self, pending: dict[str, Any], timeout: float | None) -> dict[str, Message]:
        return pending
