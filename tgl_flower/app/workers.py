"""The processes that run the built-in ClientApp, under either engine, and how they get lost."""

import typing
from collections.abc import Sequence
from textwrap import shorten

from flwr.app import Message

from tgl_flower.errors import RunError

LOST = 5  # Flower's error code for a node that is unavailable
DIVERGED = 1000  # the built-in ClientApp's own, well clear of Flower's
START_SECONDS = 300  # for a worker to be placed, import PyTorch and load its data


@typing.runtime_checkable
class Workers(typing.Protocol):
    """Processes that may die or hang, and can be replaced."""

    def exchange(self, messages: Sequence[Message], timeout: float) -> list[Message]:
        """A reply to each message. That of a worker that died or hung is a `LOST` error."""

    def mend(self) -> None:
        """Replace the workers that were lost."""


def died(error: object) -> str:
    """The reason in the reply of a worker that died."""
    sentences = [line for line in str(error).splitlines() if not line.startswith("\t")]
    return f"died (Ray says: {shorten(' '.join(sentences), 300, placeholder=' ...')})"


def hung(timeout: float) -> str:
    """The reason in the reply of a worker that did not answer."""
    return f"hung (no reply within timeout={timeout:g} s)"


def not_started(free: dict[str, float]) -> RunError:
    """The error for workers that Ray never placed."""
    return RunError(
        f"The leaves' workers did not start within {START_SECONDS} s. Ray has "
        f"{free.get('CPU', 0):g} CPUs and {free.get('GPU', 0):g} GPUs free. Check whether other "
        "jobs have taken its nodes."
    )
