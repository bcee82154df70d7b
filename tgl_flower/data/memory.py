"""Refusing data that cannot fit, before the machine starts to swap."""

import psutil

from tgl_flower.errors import SettingError


def require_memory(size: int, what: str, way_out: str) -> None:
    """Refuse to hold `size` more bytes than are free."""
    free = psutil.virtual_memory().available
    if size > free:
        raise SettingError(
            f"{what} would take about {size / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is "
            f"free. {way_out}"
        )
