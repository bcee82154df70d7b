"""A model of the network: how long each stage of a round would take on given links."""

from collections.abc import Iterable
from dataclasses import dataclass

from tgl_flower.declaration import setting
from tgl_flower.errors import require_number
from tgl_flower.protocols.traffic import STAGES, Flow, peak_loads


@dataclass
class Links:
    """Each node has one full-duplex link, shared by all that it sends or receives at once.

    >>> from tgl_flower.protocols import Tiered, draw_plan
    >>> fedavg = draw_plan(Tiered(1, 100, 0, 1), num_leaves=100, round_number=1, seed=0)
    >>> Links(relay_mbps=1000, leaf_latency_ms=0).seconds(fedavg.flows, model_bytes=10**6)
    {'push': 0.8, 'gossip': 0.0, 'pull': 0.8}
    """

    leaf_mbps: float = setting(50.0, "a leaf's bandwidth each way, in Mbit/s, for estimated times")
    relay_mbps: float = setting(1000.0, "a relay's or a server's")
    leaf_latency_ms: float = setting(30.0, "the delay of a message from or to a leaf")
    relay_latency_ms: float = setting(10.0, "the delay of a message between relays")
    train_seconds: float = setting(1.0, "the time of a leaf's local training")

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            require_number(name, value, zero="latency" in name)

    def seconds(self, flows: Iterable[Flow], model_bytes: int) -> dict[str, float]:
        """Each stage's time. A flow takes one latency, and until its fullest link is through."""
        stages, megabits = dict.fromkeys(STAGES, 0.0), model_bytes * 8 / 1e6
        for flow in flows:
            out, into = peak_loads(flow.sent.senders), peak_loads(flow.sent.receivers)
            leaf, relay = map(max, out, into, strict=True)
            if leaf or relay:
                latency = self.leaf_latency_ms if leaf else self.relay_latency_ms
                queue = max(leaf / self.leaf_mbps, relay / self.relay_mbps)
                stages[flow.stage] += latency / 1000 + megabits * queue
        return stages
