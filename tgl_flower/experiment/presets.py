"""Presets: YAML files with the keys of `tgl run`, in which a list is a sweep.

Settings that vary together go under `cases`, a list of which each entry is a sweep of its own.
"""

from itertools import product
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from tgl_flower.errors import SettingError

Case = dict[str, list[Any]]  # each key's values

# A case's other settings are made for these, so giving one picks the cases that have it.
_CHOOSING = "protocol", "num_leaves"


def read_preset(path: str) -> list[Case]:
    """Each case, with the settings that all share. A preset without `cases` is one."""
    try:
        file = Path(path).expanduser().absolute()
        content = OmegaConf.to_container(OmegaConf.load(file))
    except Exception as error:  # of the file system, of the text's encoding, or of YAML
        raise SettingError(
            f"Cannot read the preset {path} ({' '.join(str(error).split())}). Give the path of a "
            "YAML file of settings, such as one in simulations/."
        ) from error
    shared: dict[Any, Any] = content if isinstance(content, dict) else {"its top level": {}}
    cases = shared.pop("cases", [{}])
    if not (isinstance(cases, list) and cases and all(isinstance(case, dict) for case in cases)):
        raise SettingError(
            f"The cases of the preset {path} are not a list of settings. Write a line for each: "
            "`- {protocol: ell, protocol.degree: [2, 4]}`."
        )
    return [_values(shared | case, path) for case in cases]


def chosen_cases(cases: list[Case], given: Case) -> list[Case]:
    """The cases with the given values over their own, but for those meant for other choices."""
    for key, options in given.items():
        meant = {x for case in cases for x in case.get(key, [])} if key in _CHOOSING else set()
        kept = [[x for x in options if x not in meant or x in case.get(key, [x])] for case in cases]
        cases = [case | {key: its} for case, its in zip(cases, kept, strict=True) if its]
    return cases


def combinations_of(case: Case) -> list[dict[str, Any]]:
    """Every way to take one value of each key."""
    return [dict(zip(case, choice, strict=True)) for choice in product(*case.values())]


def _values(entries: dict[Any, Any], path: str) -> Case:
    values = {str(key): each if isinstance(each, list) else [each] for key, each in entries.items()}
    for key, options in values.items():
        if any(isinstance(option, dict | list) for option in options):
            raise SettingError(
                f"The preset {path} is nested at {key}. Write a line for each setting, with its "
                "whole key and a value or a list: `task.lr: [0.1, 0.01]`."
            )
    return values
