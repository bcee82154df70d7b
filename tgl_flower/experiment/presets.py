"""Presets: YAML files with the keys of `tgl run`, in which a list is a sweep."""

from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from tgl_flower.errors import SettingError


def read_preset(path: str) -> dict[str, list[Any]]:
    """Each key's values."""
    try:
        file = Path(path).expanduser().absolute()
        content = OmegaConf.to_container(OmegaConf.load(file))
    except Exception as error:  # of the file system, of the text's encoding, or of YAML
        raise SettingError(
            f"Cannot read the preset {path} ({' '.join(str(error).split())}). Give the path of a "
            "YAML file of settings, such as one in simulations/."
        ) from error
    entries: Any = content.items() if isinstance(content, dict) else [("its top level", {})]
    values = {str(key): given if isinstance(given, list) else [given] for key, given in entries}
    for key, options in values.items():
        if any(isinstance(option, dict | list) for option in options):
            raise SettingError(
                f"The preset {path} is nested at {key}. Write a line for each setting, with its "
                "whole key and a value or a list: `task.lr: [0.1, 0.01]`."
            )
    return values
