"""`tgl plan`: the planner's list, and the lines that run its first choice."""

import argparse
import json
import re
from dataclasses import asdict
from typing import TYPE_CHECKING

from tgl_flower.errors import SettingError

if TYPE_CHECKING:
    from tgl_flower.protocols import Configuration

_LIMITS = {
    "max_relay_load": "models in plus out at any relay, in a round",
    "max_leaf_load": "models in plus out at any leaf, in a round",
    "max_edges": "models sent in a round, in all",
}
_KEYWORDS = *_LIMITS, "relay_failures", "sampling", "top"
_SETTINGS = "num_relays", "push_budget", "gossip_budget", "pull_budget", "sampling"
_HEADINGS = {
    "num_relays": "Relays",
    "push_budget": "Push",
    "gossip_budget": "Gossip",
    "pull_budget": "Pull",
    "sampling": "Sampling",
    "edges": "Edges",
    "relay_load": "Relay load",
    "leaf_load": "Leaf load",
    "contraction": "Contraction",
    "drift": "Drift",
    "error": "Error",
}
_POOR_ERROR = 0.5


def declare(parser: argparse.ArgumentParser) -> None:
    """Add the command's flags."""
    parser.description = (
        "List the TGL configurations that mix best within limits. After the first, each is the\n"
        "best with a tenth fewer edges. A limit left out is no limit."
    )
    parser.epilog = (
        "examples:\n  tgl plan --leaves 100 --max-relay-load 40\n"
        "  tgl plan --leaves 1000000 --max-relay-load 5000 --relay-failures 1 --json"
    )
    add = parser.add_argument
    add("--leaves", type=int, required=True, metavar="N", help="the number of leaves")
    for name, meaning in _LIMITS.items():
        add(_flag(name), type=int, metavar="N", help=meaning)
    add(
        "--relay-failures",
        type=int,
        metavar="N",
        help="with any N relays down, every leaf still pulls from a live one (default 0)",
    )
    add("--sampling", metavar="KIND", help="random, the paper's, or balanced (default both)")
    add("--top", type=int, metavar="N", help="the most configurations to list (default 5)")
    add("--json", action="store_true", help="print the list as JSON, best first")


def carry_out(arguments: argparse.Namespace) -> None:
    """Print the list."""
    # SciPy loads only now, so that --help answers at once.
    from tgl_flower.protocols import best_configurations

    given = {name: value for name in _KEYWORDS if (value := getattr(arguments, name)) is not None}
    try:
        found = best_configurations(arguments.leaves, **given)
    except SettingError as error:
        raise SettingError(_with_flags(str(error))) from None
    if arguments.json:
        print(json.dumps([asdict(each) for each in found], indent=2))
        return
    best = found[0]
    keywords = ", ".join(f"{name}={json.dumps(getattr(best, name))}" for name in _SETTINGS)
    print(_table(found), end="\n\n")
    if any(each.sampling == "random" for each in found):
        print("Under random sampling, at least 99 rounds in 100 keep to these loads.")
    if best.error > _POOR_ERROR:
        print("Even the first mixes poorly, and will learn slowly. Relax a limit if you can.")
    print("To run the first:")
    print(f"  tgl run {' '.join(run_overrides(best, arguments.leaves))}")
    print(f"  strategy = TGL({keywords})")


def run_overrides(configuration: Configuration, num_leaves: int) -> list[str]:
    """The settings with which `tgl run` runs a configuration."""
    own = (f"protocol.{name}={getattr(configuration, name)}" for name in _SETTINGS)
    return ["protocol=tgl", f"num_leaves={num_leaves}", *own]


def _table(found: list[Configuration]) -> str:
    columns = [
        [heading, *(_cell(getattr(each, name)) for each in found)]
        for name, heading in _HEADINGS.items()
    ]
    padded = ([cell.rjust(max(map(len, column))) for cell in column] for column in columns)
    return "\n".join("  ".join(row) for row in zip(*padded, strict=True))


def _cell(value: float | str) -> str:
    return format(value, {int: ",", float: ".3g"}.get(type(value), ""))


def _flag(keyword: str) -> str:
    return f"--{keyword.removeprefix('num_').replace('_', '-')}"


def _with_flags(message: str) -> str:
    """The planner's message, with this command's flags in place of its keywords."""
    keywords = rf"\b({'|'.join(('num_leaves', *_KEYWORDS))})(?==| to )"
    return re.sub(keywords, lambda match: _flag(match[1]), message)
