"""Advice for projects that are still on Flower's older `server_fn` API."""

from collections.abc import Iterable
from typing import NoReturn

from tgl_flower.errors import SettingError

_KEYWORDS = {
    "accept_failures",
    "evaluate_fn",
    "evaluate_metrics_aggregation_fn",
    "fit_metrics_aggregation_fn",
    "fraction_fit",
    "initial_parameters",
    "inplace",
    "min_available_clients",
    "min_evaluate_clients",
    "min_fit_clients",
    "on_evaluate_config_fn",
    "on_fit_config_fn",
}


def refuse_server_fn(what: str) -> NoReturn:
    """Stop, and point to the upgrade."""
    raise SettingError(
        f"{what} belongs to Flower's older server_fn API, and this strategy runs from "
        "@app.main(). The ClientApp can stay as it is: see 'From server_fn' in tgl-flower's "
        "docs/from-fedavg.md."
    )


def refuse_old_keywords(keywords: Iterable[str]) -> None:
    """Stop at any keyword that only the older FedAvg takes."""
    if old := sorted(_KEYWORDS.intersection(keywords)):
        refuse_server_fn(f"The keyword {old[0]}")
