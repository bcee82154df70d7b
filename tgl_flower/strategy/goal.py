"""What ends a run before its last round: an accuracy that it reaches, or a budget of bytes."""

from collections.abc import Callable
from dataclasses import dataclass

from tgl_flower.errors import SettingError, require_fraction, require_number


@dataclass(frozen=True)
class Reached:
    """What a run took to reach its target accuracy."""

    rounds: int
    bytes_sent: int
    seconds: float
    estimated_seconds: float  # on the modelled network, with the leaves at their given speeds


@dataclass(frozen=True)
class Goal:
    """Either may be None."""

    target_accuracy: float | None = None
    max_bytes: float | None = None

    def __post_init__(self) -> None:
        if self.target_accuracy is not None:
            require_fraction("target_accuracy", self.target_accuracy)
        if self.max_bytes is not None:
            require_number("max_bytes", self.max_bytes)

    def is_reached(self, accuracy: float | None) -> bool:
        """Whether a round's accuracy, if it has one, ends the run."""
        target = self.target_accuracy
        return accuracy is not None and target is not None and accuracy >= target

    def affords(self, total_after: Callable[[int], int], round_number: int) -> bool:
        """Whether the run stays within its bytes, if this round is its last."""
        return self.max_bytes is None or total_after(round_number) <= self.max_bytes

    def require_affordable(self, total_after: Callable[[int], int], round_number: int) -> None:
        """Refuse a budget that does not even cover the run's next round."""
        if not self.affords(total_after, round_number):
            raise SettingError(
                f"max_bytes={self.max_bytes:,.0f} is too little for round {round_number}, which "
                f"takes the run to {total_after(round_number):,} bytes. Raise it."
            )
