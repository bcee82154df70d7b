"""Relay hosts as Ray actors."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import ray

from tgl_flower import __version__
from tgl_flower.errors import RunError, SettingError, TGLError
from tgl_flower.relays.host import RelayHost
from tgl_flower.relays.network import Network
from tgl_flower.relays.push import Rule
from tgl_flower.relays.recipes import Key
from tgl_flower.relays.vectors import Vector
from tgl_flower.strategy.placement import relay_options
from tgl_flower.strategy.ray_private import free_now

_START_SECONDS = 120
_CACHE_BYTES = 64_000_000


class RelayActor(RelayHost):
    """A relay host that is set up by a call, so that its errors reach the caller whole."""

    def __init__(self) -> None:
        pass

    def set_up(self, version: str, *arguments: Any) -> None:
        """Become a `RelayHost(*arguments)`."""
        if version != __version__:
            raise SettingError(
                f"A relay has tgl-flower {__version__} and the ServerApp has {version}. "
                "Install the same version on every Ray node."
            )
        super().__init__(*arguments)


class RayNetwork(Network):
    """Relay actors, found by name, so that messages need not carry Ray's handles."""

    def __init__(self, name: str, num_hosts: int) -> None:
        super().__init__(num_hosts)
        self._name = name
        self._actors: dict[int, Any] = {}
        self._fetched: dict[Key, Vector] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return RayNetwork, (self._name, self.num_hosts)

    def start(self, num_gpus: float, rule: Rule | None) -> None:
        """Create the actors. They end with `stop`, or when this object is collected."""
        # It needs threads because two hosts fetch from each other while both are gossiping.
        # By default glibc gives each thread a heap, and each heap would keep a round's models.
        one_heap = {"env_vars": {"MALLOC_ARENA_MAX": "1"}}
        actor: Any = ray.remote(runtime_env=one_heap)(RelayActor)
        device = "cuda" if num_gpus else None
        calls = []
        for host, options in enumerate(relay_options(self.num_hosts, num_gpus)):
            name = f"{self._name}-{host}"
            self._actors[host] = actor.options(name=name, max_concurrency=8, **options).remote()
            calls.append(self._actors[host].set_up.remote(__version__, host, self, device, rule))
        try:
            _wait(calls, _START_SECONDS)
        except BaseException:
            self.stop(keep=())
            raise

    def call(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> list[Any]:
        # Most models travel as results. A push is put by hand, so that it can be freed too.
        parcels = (
            {h: ray.put(push) for h, (push,) in arguments.items()} if method == "receive" else {}
        )
        calls = [
            getattr(self.actor(host), method).remote(*([parcels[host]] if parcels else args))
            for host, args in arguments.items()
        ]
        results = _wait(calls)
        if calls and method in {"receive", "fetch", "observe", "survey"}:
            free_now([*parcels.values()] or calls)
        return results

    def pull(self, keys: set[Key]) -> dict[Key, Vector]:
        """Stored models never change, so a worker's next leaves reuse the last ones fetched."""
        known = {key: self._fetched[key] for key in keys & self._fetched.keys()}
        new = self.fetch(keys - known.keys())
        if new:
            current = {key.version for key in keys}
            kept = {key: model for key, model in self._fetched.items() if key.version in current}
            if sum(model.nbytes for model in (kept | new).values()) <= _CACHE_BYTES:
                self._fetched = kept | new
        return known | new

    def actor(self, host: int) -> Any:
        """A host's actor. Raises ValueError if this Ray has none of that name."""
        if host not in self._actors:
            self._actors[host] = ray.get_actor(f"{self._name}-{host}")
        return self._actors[host]

    def stop(self, keep: Iterable[Key]) -> Callable[[Key], Vector]:
        """End the actors. The models in `keep` wait in Ray's object store until asked for."""
        kept: dict[Key, Any] = {}
        if ray.is_initialized():
            kept = {key: self.actor(self.host_of(key.relay)).fetch.remote([key]) for key in keep}
            ray.wait(list(kept.values()), num_returns=len(kept), fetch_local=False)
            for actor in self._actors.values():
                ray.kill(actor)
        self._actors.clear()

        def read(key: Key) -> Vector:
            if not ray.is_initialized():
                raise RunError("The leaves' models went with Ray. Read them inside the ServerApp.")
            return _wait([kept[key]])[0][key]

        return read


def _wait(calls: list[Any], seconds: float | None = None) -> list[Any]:
    try:
        return list(ray.get(calls, timeout=seconds))
    except ray.exceptions.GetTimeoutError:
        raise RunError(
            f"Ray did not start the relay actors within {seconds} s. Its free resources are "
            f"{ray.available_resources()}. Lower relay_num_gpus or relay_actors."
        ) from None
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, TGLError):
            raise error.cause from None
        raise
    except ray.exceptions.RayActorError as error:
        raise RunError(
            "A relay actor died or could not start. Check that every Ray node has tgl-flower "
            f"installed and memory to spare. Ray says: {error}"
        ) from None
