"""The worker pool of Flower's simulation engine, of which the public API shows nothing.

Flower neither restarts a worker nor ends one that hangs, and it keeps using a dead one. The
engine runs in the ServerApp's process, so its pool is found on another thread's stack.
"""

import sys
import time
import traceback
from collections.abc import Callable
from typing import Any

from flwr.app import Message
from flwr.server.superlink.fleet.vce import vce_api

from tgl_flower.errors import RunError

_BUILD_SECONDS = 60


class ActorPool:
    """The engine's Ray actors, any of which may run any node."""

    def __init__(self) -> None:
        deadline = time.monotonic() + _BUILD_SECONDS
        # The backend gets its app just after its pool has been filled.
        while not getattr(backend := _backend(), "app_fn", None):
            if time.monotonic() > deadline:
                raise RunError("Flower's simulation engine has no workers. Its error is above.")
            time.sleep(0.05)
        self._pool = backend.pool

    @property
    def claims(self) -> tuple[float, float]:
        """The CPUs and the GPU fraction of each actor."""
        resources = self._pool.client_resources
        return resources["num_cpus"], resources.get("num_gpus", 0.0)

    @property
    def idle(self) -> list[Any]:
        """The list from which the engine takes an actor for a message."""
        return self._pool.pool  # type: ignore[no-any-return]

    @property
    def busy(self) -> dict[Any, Any]:
        """The actor of each call that is under way."""
        return dict(self._pool._future_to_actor)

    def new_actor(self) -> Any:
        """Start one like the others."""
        return self._pool.create_actor_fn()


def call_on(actor: Any, function: Callable[[], object]) -> Any:
    """Have one of the actors call a function, in the guise of a ClientApp."""
    return actor.run.remote(lambda: lambda message, context: function(), None, "", None)


def ray_failure(reply: Message) -> str | None:
    """What Ray said, if this is the engine's reply for an actor that it could not reach."""
    if reply.has_error() and reply.error.code == 0:
        kind, _, said = str(reply.error.reason).partition(":<'")
        if kind.startswith("<class 'ray.exceptions.") and "RayTaskError" not in kind:
            return said.removesuffix("'>")
    return None


def _backend() -> Any:
    for top in sys._current_frames().values():
        for frame, _ in traceback.walk_stack(top):
            if frame.f_code is vce_api.run_api.__code__:
                return frame.f_locals.get("backend")
    return None
