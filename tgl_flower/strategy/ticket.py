"""The ticket: what a node needs in order to pull from and push to the relays by itself."""

import json
from dataclasses import dataclass
from typing import Self

from flwr.app import Message

from tgl_flower import __version__
from tgl_flower.errors import SettingError
from tgl_flower.relays.network import Network
from tgl_flower.relays.push import Errand, Outbox
from tgl_flower.relays.recipes import recipe_from
from tgl_flower.relays.wire import Wire
from tgl_flower.strategy.hosting import Address
from tgl_flower.strategy.layout import Layout

_MARK = "tgl-flower "


@dataclass(frozen=True)
class Ticket:
    """One node's errands in one round, and where the relays are.

    It travels as the message's `group_id`. An extra record would change what an untouched
    ClientApp sees, and Flower's own clipping mods refuse a second ConfigRecord.
    """

    address: Address
    layout: Layout
    arrays_key: str  # where the ClientApp expects its model
    weight_key: str | None  # the metric that weighs a model; None for equal weights
    alone: bool  # push each leaf's model by itself
    wire: Wire | None  # how a leaf compresses its model
    version: int
    sender: int
    errands: list[Errand]

    def write(self) -> str:
        """The `group_id` of a message that carries this ticket."""
        return f"{_MARK}{__version__} {json.dumps(self, default=vars)}"

    @classmethod
    def read(cls, message: Message) -> Self | None:
        """The ticket of a message, if it has one."""
        if not message.metadata.group_id.startswith(_MARK):
            return None
        version, _, text = message.metadata.group_id.removeprefix(_MARK).partition(" ")
        if version != __version__:
            raise SettingError(
                f"This node has tgl-flower {__version__} and the ServerApp has {version}. "
                "Install the same version everywhere."
            )
        fields = json.loads(text)
        for errand in fields["errands"]:
            errand["recipe"] = recipe_from(errand["recipe"])
        fields["errands"] = [Errand(**errand) for errand in fields["errands"]]
        fields["address"] = Address(**fields["address"])
        fields["layout"] = Layout(**fields["layout"])
        fields["wire"] = fields["wire"] and Wire(**fields["wire"])
        return cls(**fields)

    def deliver(self, network: Network, outbox: Outbox) -> None:
        """Push what this node trained to the relays that drew its leaves."""
        relays = {relay for errand in self.errands for relay, _ in errand.targets}
        # Leaves that push to no relay still have their moments to report.
        network.deliver(self.version, self.sender, relays or {0}, outbox)
