"""The keys that users may set, at both front doors, and which protocols have each."""

from collections.abc import Mapping
from dataclasses import fields
from difflib import get_close_matches
from typing import Any

from tgl_flower.app.protocol_settings import (
    PROTOCOLS,
    OwnSettings,
    ProtocolSettings,
    settings_class,
)
from tgl_flower.app.settings import INCIDENTAL, RAY_ONLY, Settings, Theory
from tgl_flower.app.tasks import TASKS, Task
from tgl_flower.errors import SettingError, require_choice
from tgl_flower.imports import import_named, is_import_path, signature_of
from tgl_flower.protocols.faults import Faults
from tgl_flower.protocols.timing import Links

GROUPS: dict[str, Mapping[str, Any]] = {"task": TASKS, "protocol": PROTOCOLS}
# Under `flwr run`, Flower's own federation config says where the nodes run.
_TGL_RUN_ONLY = "engine", *RAY_ONLY
# What a resumed run may change: when it ends, what it records, and where it runs.
MAY_CHANGE = ["num_rounds", "target_accuracy", "max_bytes", "eval_every", *INCIDENTAL]
# The keys of `flwr run` are fixed, so this one carries all of such a class's: "spokes=3 hub=0".
ARGUMENTS = "protocol.arguments"


def declared(prefix: str, kind: Any) -> dict[str, Any]:
    """The settings that a dataclass declares, by key."""
    return {prefix + field.name: field for field in fields(kind) if field.metadata}


# Every key that can be overridden, with the dataclass field that declares it.
FIELDS = declared("", Settings) | declared("task.", Task) | declared("theory.", Theory)
FIELDS |= declared("faults.", Faults) | declared("network.", Links)
for _kind in PROTOCOLS.values():
    FIELDS |= declared("protocol.", _kind)

# `flwr run` has the same keys, without their group: TOML cannot hold both `task` and `task.lr`.
RUN_CONFIG_KEYS = {
    key.rpartition(".")[2].replace("_", "-"): key
    for key in [*GROUPS, *FIELDS, ARGUMENTS, "preset", "resume"]
    if key not in _TGL_RUN_ONLY
}


def protocol_in(overrides: Mapping[str, str]) -> str:
    """The name of the protocol that these overrides choose."""
    # Hydra keeps a value's quotes, and escapes the colon of module:Class.
    return overrides.get("protocol", Settings().protocol.name).replace("\\", "").strip("'\"")


def groups_in(overrides: Mapping[str, str]) -> tuple[Task | type[Task], type[ProtocolSettings]]:
    """The task that these overrides choose, and the class of their protocol's settings."""
    require_choice("task", task := overrides.get("task", Task.name), TASKS)
    return TASKS[task], settings_class(protocol_in(overrides))


def applies(key: str, overrides: Mapping[str, str]) -> bool:
    """Whether the protocol that these overrides choose has this key."""
    name = protocol_in(overrides)
    if not key.startswith("protocol."):
        return True
    if name in PROTOCOLS:
        return key in declared("protocol.", PROTOCOLS[name])
    if key in declared("protocol.", OwnSettings):
        return True
    arguments = _arguments_of(name) if is_import_path(name) else None
    return arguments is None or key.removeprefix("protocol.") in arguments


def unknown(key: str) -> SettingError:
    """The refusal of a key that nothing has."""
    if key == "resume":
        return SettingError("resume is not a setting of `tgl run`. Use `tgl resume DIR`.")
    short = RUN_CONFIG_KEYS.get(key.lower().rpartition(".")[2].replace("_", "-"))
    known = [*GROUPS, *FIELDS]
    close = [short] if short in known else get_close_matches(key.lower(), known, n=1)
    hint = f"Did you mean {close[0]}? " if close else ""
    return SettingError(f"{key} is not a setting. {hint}`tgl run --help` lists them all.")


def not_its_setting(key: str, protocol: str) -> SettingError:
    """The refusal of a key that this protocol does not have."""
    if protocol in PROTOCOLS:
        owners = [name for name in PROTOCOLS if applies(key, {"protocol": name})]
        way_out = f"Leave it out, or use protocol={owners[0]}." if owners else "Leave it out."
    else:
        way_out = f"Its arguments are: {', '.join(_arguments_of(protocol) or ['none'])}."
    return SettingError(f"{key} is not a setting of protocol={protocol}. {way_out}")


def _arguments_of(path: str) -> list[str] | None:
    """The keywords of a user's class. None if it takes any, or if its job will fail anyway."""
    try:
        parameters = signature_of(import_named("protocol", path)).parameters.values()
    except ValueError:
        return None
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return None
    return [parameter.name for parameter in parameters]
