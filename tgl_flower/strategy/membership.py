"""Which nodes take part, and in what order."""

import time
from logging import getLogger

from flwr.serverapp import Grid

log = getLogger("flwr")

_SETTLE_SECONDS = 0.2


def settled_nodes(grid: Grid, minimum: int) -> list[int]:
    """Node ids, once there are `minimum` and they have stopped arriving, oldest first.

    Node ids are random, but Flower's simulation registers nodes in `partition-id` order. So this
    order gives a seed the same leaves in every run.
    """
    previous, logged = -1, time.monotonic()
    while (count := len(list(grid.get_node_ids()))) != previous or count < minimum:
        if time.monotonic() - logged > 5:
            logged = time.monotonic()
            log.info("Waiting for nodes: %d connected, of at least %d.", count, minimum)
        previous = count
        time.sleep(_SETTLE_SECONDS)
    nodes = sorted(grid.get_nodes(), key=lambda node: (node.registered_at, node.node_id))
    return [node.node_id for node in nodes]
