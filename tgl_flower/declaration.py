"""How a setting is declared: once, as a dataclass field that every front door reads."""

from dataclasses import field
from typing import Any


def setting(default: Any, meaning: str) -> Any:
    """A field that users may override. `meaning` is its line in `tgl run --help`."""
    return field(default=default, metadata={"meaning": meaning})
