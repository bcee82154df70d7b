"""What messages, grids and mods need of Flower, and its public API lacks."""

import inspect
import time
from typing import Any

from flwr.app import DEFAULT_TTL, Error, Message, MessageType, Metadata, RecordDict
from flwr.app.message.message import make_message
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

__all__ = [
    "Run",
    "allow_messages",
    "detached_reply",
    "is_simulation",
    "running_mods",
    "set_message_id",
]


def is_simulation(grid: Grid) -> bool:
    """Whether this is the grid of Flower's simulation engine, which starts a Ray."""
    # By name, because importing the class would load the whole SuperLink.
    return any(kind.__name__ == "InMemoryGrid" for kind in type(grid).__mro__)


def allow_messages() -> None:
    """Let strategies build messages in a process that Flower's runtime did not start."""
    try:
        _ = TaskIdentity.run_id
    except RuntimeError:
        TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1


def set_message_id(message: Message, message_id: str) -> None:
    """Name a message, as a grid does when it takes one."""
    message.metadata.__dict__["_message_id"] = message_id


def detached_reply(body: RecordDict | Error, node_id: int = 0, message_id: str = "") -> Message:
    """A reply from a node, made without the message that it answers."""
    metadata = Metadata(
        0, "", node_id, 0, message_id, "", time.time(), DEFAULT_TTL, MessageType.TRAIN
    )
    if isinstance(body, Error):
        return make_message(metadata, error=body)
    return make_message(metadata, content=body)


def running_mods() -> tuple[list[Any], list[list[Any]]]:
    """The mods that the caller is running inside, and the app-wide mods of each ClientApp it is in.

    A mod is told only what comes after it, so the ones before it are read off the stack.
    """
    entered, apps = [], []
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code is ClientApp.__call__.__code__:
            apps.append(list(frame.f_locals["self"]._mods))
        elif frame.f_code.co_name == "new_ffn":
            entered.append(frame.f_locals["_mod"])
        frame = frame.f_back
    return entered, apps
