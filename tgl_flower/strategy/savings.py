"""The ways to learn as much from less traffic, fitted to a run's arrays."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from tgl_flower.errors import require_choice, require_number
from tgl_flower.protocols.ledger import Ledger
from tgl_flower.protocols.timing import Links
from tgl_flower.relays.momentum import Momentum
from tgl_flower.relays.wire import FORMATS, Wire
from tgl_flower.strategy.layout import Layout


@dataclass(frozen=True)
class Savings:
    """The keywords of `Gossip` with these names."""

    relay_momentum: float = 0.0
    pull_on_demand: bool = False
    wire: str = "fp32"
    buffers: Collection[str] | None = None

    def __post_init__(self) -> None:
        require_number("relay_momentum", self.relay_momentum, zero=True, below=1)
        require_choice("wire", self.wire, FORMATS)

    def momentum_for(self, layout: Layout) -> Momentum | None:
        """The relays' momentum, if they have any."""
        buffers = layout.buffers(self.buffers or ())
        others = {name for name, _, _ in layout.arrays} - buffers
        spans = layout.spans(buffers), layout.spans(others if self.buffers is None else ())
        return Momentum(self.relay_momentum, *spans) if self.relay_momentum else None

    def wire_for(self, layout: Layout, seed: int) -> Wire | None:
        """The compression, if there is any."""
        spans = layout.spans(self._compressed(layout))
        return Wire(self.wire, spans, seed) if spans else None

    def ledger_for(self, layout: Layout, links: Links) -> Ledger:
        """An empty ledger for models of this layout."""
        compressed, wire = self._compressed(layout), self.wire_for(layout, seed=0)
        whole = Layout([each for each in layout.arrays if each[0] not in compressed], layout.dtype)
        return Ledger(whole.num_bytes + (wire.num_bytes if wire else 0), links, self.pull_on_demand)

    def _compressed(self, layout: Layout) -> set[str]:
        """Buffers stay exact: a counter or a small variance would not survive rounding."""
        size = FORMATS[self.wire] if self.wire != "fp32" else np.inf
        larger = {name for name, _, dtype in layout.arrays if np.dtype(dtype).itemsize > size}
        return larger - layout.buffers(self.buffers or ())
