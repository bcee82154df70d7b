"""How leaves, relays and the round's driver reach the relay hosts."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tgl_flower.errors import RunError
from tgl_flower.relays.memory import to_numpy, to_travel
from tgl_flower.relays.moments import Moments
from tgl_flower.relays.push import Outbox, Push
from tgl_flower.relays.recipes import START, Key
from tgl_flower.relays.sums import mean_of
from tgl_flower.vectors import Vector


class Network(ABC):
    """Some `RelayHost`s, wherever they run."""

    def __init__(self, num_hosts: int) -> None:
        self.num_hosts = num_hosts

    @abstractmethod
    def call(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> list[Any]:
        """Call a method on the hosts named, each with its own arguments, and wait for all.

        A host that dies comes back empty. The round's driver then asks it again, and any other
        caller goes on without its result.
        """

    @abstractmethod
    def stop(self, keep: Iterable[Key]) -> Callable[[Key], Vector]:
        """End the hosts. Return a way to read the models in `keep` afterwards."""

    def host_of(self, relay: int) -> int:
        """The host that a relay lives on."""
        return relay % self.num_hosts

    def call_all(self, method: str, *arguments: Any) -> list[Any]:
        """Call a method on every host, with the same arguments."""
        return self.call(method, dict.fromkeys(range(self.num_hosts), arguments))

    def fetch(self, keys: Iterable[Key]) -> dict[Key, Vector]:
        """Stored models, from the hosts that own them. Any that went with a host is left out."""
        wanted = defaultdict(list)
        for key in keys:
            wanted[self.host_of(key.relay)].append(key)
        found = self.call("fetch", {host: (its_keys,) for host, its_keys in wanted.items()})
        return {key: to_numpy(model) for models in found for key, model in models.items()}

    def pull(self, keys: set[Key]) -> dict[Key, Vector]:
        """`fetch`, with the live relays' model in the place of any that is lost."""
        return self.completed(self.fetch(keys), keys)

    def completed(self, found: dict[Key, Vector], keys: set[Key]) -> dict[Key, Vector]:
        """`found`, and for any other of `keys` the mean of the hosts' newest models."""
        if not (lost := keys - found.keys()):
            return found
        offers = [offer for offer in self.call_all("newest") if offer[1] is not None]
        latest = max((version for version, _ in offers), default=None)
        # A host without relays has only the start model, which would undo the whole run.
        if latest is None or (latest == START.version and lost != {START}):
            raise RunError(
                "Every relay actor was lost at once, and the models with them. Resume the run "
                "from its checkpoint."
            )
        spare = mean_of(model for version, model in offers if version == latest)
        return found | dict.fromkeys(lost, spare)

    def borrow(self, keys: set[Key]) -> dict[Key, Vector]:
        """`pull`, for leaves that also take tensors: from this process's GPU, they stay on it."""
        return self.pull(keys)

    def packed(self, vector: Vector) -> Vector:
        """A vector in a form that can reach the hosts."""
        return to_travel(vector)

    def deliver(
        self, version: int, sender: int, relays: Iterable[int], outbox: Outbox, early: bool = False
    ) -> None:
        """Push an outbox. Every host of `relays` hears, even of nothing, so that none waits."""
        sums: dict[int, list[Any]] = {self.host_of(relay): [] for relay in relays}
        for relay, its in outbox.sums.items():
            for part in its:
                part.total = self.packed(part.total)
                sums[self.host_of(relay)].append((relay, part))
        kept: dict[int, dict[Key, Any]] = defaultdict(dict)
        for key, (model, weight) in outbox.kept.items():
            kept[self.host_of(key.relay)][key] = self.packed(model), weight
            sums.setdefault(self.host_of(key.relay), [])
        pushes = {}
        for host, its_sums in sums.items():
            moments = outbox.moments.moved(self.packed) if host == min(sums) else Moments()
            gradients = {
                relay: {leaf: self.packed(gradient) for leaf, gradient in its.items()}
                for relay, its in outbox.gradients.items()
                if self.host_of(relay) == host
            }
            parts = its_sums, moments, early, gradients, kept[host]
            pushes[host] = (Push(version, sender, outbox.leaves, *parts),)
        self.call("receive", pushes)
