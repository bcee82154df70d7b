"""Everything that this package needs of Ray and that Ray's public API lacks."""

import warnings
from typing import Any

from ray._private.internal_api import free
from ray._private.state import available_resources_per_node

warnings.filterwarnings("ignore", "`free` is a deprecated API", DeprecationWarning)


def free_now(objects: list[Any]) -> None:
    """Give back the objects' room in the object store as soon as nobody is reading them.

    Left alone, Ray frees in batches a second apart. A second of model traffic is gigabytes, each
    page of which is slow to touch for the first time and is never returned to the system.
    """
    free(objects)


def free_by_node() -> dict[str, dict[str, float]]:
    """What is free on each node, by its id. The public API gives only the cluster's sum."""
    return dict(available_resources_per_node())
