"""A grid whose nodes are Ray actors."""

from typing import Any

import ray
from flwr.app import Error, Message
from flwr.clientapp import ClientApp

from tgl_flower.app.grids import DirectGrid, Node
from tgl_flower.strategy.flower_private import detached_reply


class RayGrid(DirectGrid):
    """One actor for each node, with `num_cpus` cores. They end with `close`."""

    def __init__(self, app: ClientApp, num_nodes: int, num_cpus: float) -> None:
        super().__init__(num_nodes)
        node: Any = ray.remote(num_cpus=num_cpus)(Node)
        self._nodes = [node.remote(app, index, num_nodes) for index in range(num_nodes)]

    def close(self) -> None:
        """End the actors."""
        while self._nodes:
            ray.kill(self._nodes.pop())

    def _send(self, partition_id: int, message: Message) -> tuple[int, Any]:
        return message.metadata.dst_node_id, self._nodes[partition_id].answer.remote(message)

    def _ready(self, pending: dict[str, Any], timeout: float | None) -> dict[str, Message]:
        calls = {call: (message_id, node) for message_id, (node, call) in pending.items()}
        replies = {}
        for call in ray.wait(list(calls), num_returns=len(calls), timeout=timeout)[0]:
            message_id, node = calls[call]
            try:
                replies[message_id] = ray.get(call)
            except ray.exceptions.RayError as error:
                died = Error(code=0, reason=f"A worker of the leaves died. Ray says: {error}")
                replies[message_id] = detached_reply(died, node, message_id)
        return replies
