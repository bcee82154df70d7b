"""The workers of `flwr run`: checked before a run, and watched and replaced during it."""

import time
from collections.abc import Callable, Sequence
from itertools import cycle
from threading import Event, Thread
from typing import Any

import ray
from flwr.app import Error, Message
from flwr.serverapp import Grid

from tgl_flower.app.flower_private import ActorPool, call_on, ray_failure
from tgl_flower.app.workers import LOST, START_SECONDS, died, hung, not_started
from tgl_flower.errors import RunError, SettingError
from tgl_flower.strategy.flower_private import detached_reply
from tgl_flower.strategy.placement import RayNode, ray_nodes, shares_in
from tgl_flower.strategy.prompt_grid import Dispatch

_WATCH_SECONDS = 0.25


class FlowerPool:
    """Flower's pool as `Workers`. A new worker calls `warm_up` before its time starts to count."""

    def __init__(self, grid: Grid, warm_up: Callable[[], object]) -> None:
        self._grid = grid
        self._warm_up = warm_up
        self._pool = ActorPool()

    def exchange(self, messages: Sequence[Message], timeout: float) -> list[Message]:
        """A reply to each message. That of a worker that died or hung is a `LOST` error."""
        done, ended = Event(), Event()
        Thread(target=self._end_hung, args=(timeout, done, ended), daemon=True).start()
        try:
            replies = list(Dispatch(self._grid).replies(messages))
        finally:
            done.set()
        for place, reply in enumerate(replies):
            if said := ray_failure(reply):
                error, its = (
                    Error(LOST, hung(timeout) if ended.is_set() else died(said)),
                    reply.metadata,
                )
                replies[place] = detached_reply(error, its.src_node_id, its.reply_to_message_id)
        return replies

    def mend(self) -> None:
        """Replace the workers that were lost. Where there is no room, others stand in."""
        idle, room = self._pool.idle, None
        alive = self._surviving({actor: call_on(actor, int) for actor in idle})
        # Ray may not know yet that a node is gone, so the room is counted while waiting too.
        while room != (room := self._room()):
            fresh = [self._pool.new_actor() for _ in range(min(room, len(idle)) - len(alive))]
            calls = {actor: call_on(actor, self._warm_up) for actor in fresh}
            alive += self._surviving(calls, lambda: self._room() < room)
        if not room:
            raise RunError(
                "No Ray node is left that has room for a worker. Add one, and run again."
            )
        # The engine has a thread for each place in this list, and none may find it empty.
        idle[:] = [actor for actor, _ in zip(cycle(alive or idle), idle, strict=False)]

    def _room(self) -> int:
        return sum(_workers_on(node, *self._pool.claims)[1] for node in ray_nodes())

    def _surviving(self, calls: dict[Any, Any], in_vain: Callable[[], bool] = bool) -> list[Any]:
        """The actors whose calls succeed. The others are ended."""
        deadline, alive = time.monotonic() + START_SECONDS, []
        while ray.wait([*calls.values()], num_returns=len(calls), timeout=1)[1] and not in_vain():
            if time.monotonic() > deadline:
                raise not_started(ray.available_resources())
        for actor, call in calls.items():
            try:
                ray.get(call, timeout=_WATCH_SECONDS)
                alive.append(actor)
            except ray.exceptions.RayError:
                ray.kill(actor)
        return alive

    def _end_hung(self, timeout: float, done: Event, ended: Event) -> None:
        """Flower then replies with an error. It would otherwise wait for ever, even to exit."""
        since: dict[Any, float] = {}
        while not done.wait(_WATCH_SECONDS):
            now = time.monotonic()
            for call, actor in self._pool.busy.items():
                if now - since.setdefault(call, now) > timeout:
                    ended.set()
                    ray.kill(actor)


def require_placeable(nodes: Sequence[RayNode], cpus: float, gpus: float) -> None:
    """Refuse a pool of which Ray could not place every worker. Flower would wait for it."""
    for node in nodes:
        made, placed = _workers_on(node, cpus, gpus)
        if made > placed:
            raise SettingError(
                f"With client-resources-num-gpus={gpus:g}, Flower makes {made} workers for the "
                f"{node.gpus} GPUs of {node.address}. A GPU holds {shares_in(1, gpus)} of them, so "
                f"only {placed} can start. Give a fraction that divides 1, such as 0.5."
            )


def _workers_on(node: RayNode, cpus: float, gpus: float) -> tuple[int, int]:
    """How many Flower makes for a node, and how many fit: it adds up pieces of different GPUs."""
    made = min(int(node.cpus / cpus), int(node.gpus / gpus)) if gpus else int(node.cpus / cpus)
    return made, min(made, node.gpus * shares_in(1, gpus)) if 0 < gpus < 1 else made
