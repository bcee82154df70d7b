"""Relay hosts as Ray actors, which come back empty when they die or hang."""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, ObjectLostError, RayActorError, RayTaskError

from tgl_flower import __version__
from tgl_flower.errors import RunError, SettingError, TGLError
from tgl_flower.relays.host import RelayHost
from tgl_flower.relays.memory import to_numpy
from tgl_flower.relays.network import Network
from tgl_flower.relays.push import Rule
from tgl_flower.relays.recipes import Key
from tgl_flower.strategy.placement import relay_options
from tgl_flower.strategy.ray_private import free_now
from tgl_flower.vectors import Vector

_START_SECONDS = 120
_CHECK_SECONDS = 1.0  # of waiting, before a host is asked whether it is still there
_ATTEMPTS = 4  # of one call by the driver
_CACHE_BYTES = 64_000_000
_LOST = object()


class RelayActor(RelayHost):
    """A relay host whose set-up Ray repeats after a restart."""

    def __init__(self, version: str, *arguments: Any) -> None:
        self._refusal: TGLError | None = None  # raised here, it would reach nobody whole
        try:
            if version != __version__:
                raise SettingError(
                    f"A relay has tgl-flower {__version__} and the ServerApp has {version}. "
                    "Install the same version on every Ray node."
                )
            super().__init__(*arguments)
        except TGLError as error:
            self._refusal = error

    @ray.method(concurrency_group="pings")
    def ping(self) -> None:
        """Answer, however busy the other threads are."""
        if self._refusal:
            raise self._refusal


class RayNetwork(Network):
    """Relay actors, found by name, so that messages need not carry Ray's handles."""

    def __init__(self, name: str, num_hosts: int, timeout: float) -> None:
        super().__init__(num_hosts)
        self._name = name
        self._timeout = timeout
        self._drives = False
        self._actors: dict[int, Any] = {}
        self._fetched: dict[Key, Vector] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return RayNetwork, (self._name, self.num_hosts, self._timeout)

    def start(self, num_gpus: float, rule: Rule | None) -> None:
        """Create the actors. They end with `stop`, or when this object is collected."""
        # It needs threads because two hosts fetch from each other while both are gossiping.
        threads: Any = {"max_concurrency": 8, "concurrency_groups": {"pings": 1}}
        # By default glibc gives each thread a heap, and each heap would keep a round's models.
        one_heap = {"env_vars": {"MALLOC_ARENA_MAX": "1"}}
        actor: Any = ray.remote(runtime_env=one_heap, max_restarts=-1, **threads)(RelayActor)
        self._drives, device = True, "cuda" if num_gpus else None
        # Ray keeps these for restarts. With this object in them, it would keep the actors too.
        peers = RayNetwork(self._name, self.num_hosts, self._timeout)
        for host, options in enumerate(relay_options(self.num_hosts, num_gpus)):
            named = actor.options(name=f"{self._name}-{host}", **options)
            self._actors[host] = named.remote(__version__, host, peers, device, rule)
        try:
            for host in range(self.num_hosts):
                self._await_start(host)
        except BaseException:
            self.stop(keep=())
            raise

    def call(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> list[Any]:
        results = self._attempt(method, arguments)
        for _ in range(_ATTEMPTS if self._drives else 0):
            if not (lost := {h: arguments[h] for h, its in results.items() if its is _LOST}):
                return list(results.values())
            for host in lost:
                self._await_start(host)
            results |= self._attempt(method, lost)
        if self._drives and any(its is _LOST for its in results.values()):
            raise RunError("A relay actor keeps dying. Check that its node has memory to spare.")
        return [its for its in results.values() if its is not _LOST]

    def pull(self, keys: set[Key]) -> dict[Key, Vector]:
        """Stored models never change, so a worker's next leaves reuse the last ones fetched."""
        if self._drives:
            return super().pull(keys)
        known = {key: self._fetched[key] for key in keys & self._fetched.keys()}
        new = self.fetch(keys - known.keys())
        if new:
            current = {key.version for key in keys}
            kept = {key: model for key, model in self._fetched.items() if key.version in current}
            if sum(model.nbytes for model in (kept | new).values()) <= _CACHE_BYTES:
                self._fetched = kept | new
        return self.completed(known | new, keys)

    def actor(self, host: int) -> Any:
        """A host's actor. Raises ValueError if this Ray has none of that name."""
        if host not in self._actors:
            self._actors[host] = ray.get_actor(f"{self._name}-{host}")
        return self._actors[host]

    def stop(self, keep: Iterable[Key]) -> Callable[[Key], Vector]:
        """End the actors. The models in `keep` wait in Ray's object store until asked for."""
        kept: dict[Key, Any] = {}
        if ray.is_initialized():
            try:
                if keep := set(keep):
                    self.call_all("recover", keep)
                kept = {k: self.actor(self.host_of(k.relay)).fetch.remote([k]) for k in keep}
                calls = list(kept.values())
                ray.wait(calls, num_returns=len(calls), fetch_local=False, timeout=_START_SECONDS)
            finally:
                for actor in self._actors.values():
                    ray.kill(actor)
        self._actors.clear()

        def read(key: Key) -> Vector:
            if not ray.is_initialized():
                raise RunError("The leaves' models went with Ray. Read them inside the ServerApp.")
            return to_numpy(ray.get(kept[key])[key])

        return read

    def _attempt(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        # Most models travel as results. A push is put by hand, so that it can be freed too.
        parcels = (
            {h: ray.put(push) for h, (push,) in arguments.items()} if method == "receive" else {}
        )
        calls = {
            host: getattr(self.actor(host), method).remote(*([parcels[host]] if parcels else args))
            for host, args in arguments.items()
        }
        results = {host: self._result(host, call) for host, call in calls.items()}
        if calls and method in {"receive", "fetch", "observe", "survey"}:
            free_now([*(parcels or calls).values()])
        return results

    def _result(self, host: int, call: Any) -> Any:
        """A stage may take long, so a host counts as hung only if it does not answer a ping."""
        while True:
            try:
                return _get(call, min(_CHECK_SECONDS, self._timeout))
            except GetTimeoutError:
                ping = self.actor(host).ping.remote()
                if not ray.wait([call, ping], timeout=self._timeout, fetch_local=False)[0]:
                    ray.kill(self.actor(host), no_restart=False)
                    return _LOST
            except RayActorError, ObjectLostError:
                return _LOST

    def _await_start(self, host: int) -> None:
        deadline, cause = time.monotonic() + _START_SECONDS, "nothing"
        while (left := deadline - time.monotonic()) > 0:
            try:
                _get(self.actor(host).ping.remote(), left)
            except ray.exceptions.ActorDiedError as error:
                if error.actor_init_failed:
                    raise RunError(
                        "A relay actor could not start. Check that every Ray node has tgl-flower "
                        f"installed. Ray says: {error}"
                    ) from None
                cause = str(error)
            except (RayActorError, GetTimeoutError) as error:
                cause = str(error)
            else:
                return
            time.sleep(0.1)
        raise RunError(
            f"Ray did not start a relay actor within {_START_SECONDS} s. Its free resources are "
            f"{ray.available_resources()}. Lower relay_num_gpus or relay_actors. Ray says: {cause}"
        )


def _get(call: Any, seconds: float) -> Any:
    try:
        return ray.get(call, timeout=seconds)
    except RayTaskError as error:
        if isinstance(error.cause, TGLError):
            raise error.cause from None
        raise
