"""A user's own class or function, named by its import path."""

import sys
from annotationlib import Format
from collections.abc import Callable
from inspect import Signature, signature
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from tgl_flower.errors import SettingError


def is_import_path(name: str) -> bool:
    """Whether a name has the form `module.Name` or `module:Name`."""
    return "." in name or ":" in name


def import_named(setting: str, path: str) -> Any:
    """The callable at `path`, from the working directory or an installed package."""
    search_in(str(Path.cwd()))
    try:
        found = resolve_name(path)
    except Exception as error:  # importing runs the user's own code
        raise SettingError(
            f"{setting}={path} cannot be imported ({type(error).__name__}: {error}). Write "
            f"module.Name, for a module that is installed or lies in {Path.cwd()}."
        ) from error
    if not callable(found):
        raise SettingError(
            f"{setting}={path} is a {type(found).__name__}. Name a class or a function."
        )
    return found


def signature_of(function: Callable[..., Any]) -> Signature:
    """Its signature, even if its annotations name what only a type checker imports."""
    return signature(function, annotation_format=Format.FORWARDREF)


def search_in(directory: str) -> None:
    """Let this process import the user's modules in `directory` before any installed one."""
    if directory not in sys.path:
        sys.path.insert(0, directory)
