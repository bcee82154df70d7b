"""The terms of a run: what a strategy's keywords say of it, apart from the protocol."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from zlib import crc32

import numpy as np
from flwr.serverapp.strategy import FedAvg

from tgl_flower.errors import SettingError, require_count
from tgl_flower.protocols.asynchrony import Patience
from tgl_flower.protocols.faults import Faults
from tgl_flower.protocols.plan import Protocol, RoundPlan
from tgl_flower.protocols.timing import Links
from tgl_flower.strategy.hosting import Hosting
from tgl_flower.strategy.layout import Layout
from tgl_flower.strategy.pace import LeafSpeeds, Pace
from tgl_flower.strategy.savings import Savings


@dataclass(frozen=True)
class Terms:
    """See `Gossip` for each."""

    seed: int
    weighted_by_key: str | None
    relay_strategy: FedAvg | None
    savings: Savings
    network: Links
    faults: Faults
    asynchronous: bool
    patience: Patience
    leaf_seconds: Sequence[float] | None
    hosting: Hosting

    def __post_init__(self) -> None:
        require_count("seed", self.seed, least=0)
        for name, kind in (("network", Links), ("faults", Faults)):
            if not isinstance(getattr(self, name), kind):
                raise SettingError(f"{name} must be a tgl_flower.strategy.{kind.__name__}(...).")
        if self.patience != Patience() and not self.asynchronous:
            raise SettingError(
                "quorum and deadline are for asynchronous rounds. Set asynchronous as well (in "
                "`tgl run`, protocol.asynchronous=true), or leave them out."
            )

    @property
    def speeds(self) -> LeafSpeeds:
        """The leaves' training times."""
        return LeafSpeeds(self.leaf_seconds, self.network, self.faults, self.seed)

    def pace(self, built_in: bool) -> Pace:
        """A run's pace. The built-in app trains many leaves at once, so its time is simulated."""
        patience, speeds = self.patience if self.asynchronous else None, self.speeds
        return Pace(patience, speeds, built_in or speeds.are_given, self.relay_strategy is not None)

    def identity(
        self, protocol: Protocol, first: RoundPlan, layout: Layout, config: Mapping[str, Any]
    ) -> dict[str, Any]:
        """What a checkpoint must agree with. The first plan stands for a graph's links."""
        rule = vars(self.relay_strategy) if self.relay_strategy else {}
        stages = [stage.tocoo() for stage in (first.push, *first.gossip, first.pull)]
        entries = np.concatenate([(s.row, s.col, s.data.round(9)) for s in stages], axis=1)
        return {
            # The default repr holds an address, which no two processes share.
            "protocol": type(protocol).__name__ if " at 0x" in repr(protocol) else repr(protocol),
            "seed": self.seed,
            "weighted_by_key": self.weighted_by_key,
            "relay_strategy": type(self.relay_strategy).__name__,
            **{f"relay_strategy.{k}": v for k, v in rule.items() if isinstance(v, int | float)},
            **vars(self.savings) | {"buffers": sorted(self.savings.buffers or ())},
            "faults": vars(self.faults),
            "asynchronous": self.asynchronous,
            **vars(self.patience),
            "leaf_seconds": self.leaf_seconds,
            "arrays": len(layout.arrays),
            **{f"array {place}": each for place, each in enumerate(layout.arrays)},
            **{f"train_config[{k!r}]": value for k, value in config.items() if k != "server-round"},
            f"plan_checksum_for_{first.push.shape[1]}_leaves": crc32(entries.tobytes()),
        }
