"""A user's own modules, carried to a worker that cannot read the user's files."""

import sys
from collections.abc import Sequence
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_loader
from pathlib import Path
from types import ModuleType


class OwnModules(SourceLoader, MetaPathFinder):  # type: ignore[misc]
    """The source of each module that this process has imported from a directory."""

    def __init__(self, directory: Path) -> None:
        self._files: dict[str, str] = {}
        self._sources: dict[str, bytes] = {}
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] != "tgl_flower" and (file := _file(name, module, directory)):
                self._files[name] = str(file)
                self._sources[str(file)] = file.read_bytes() if file.exists() else b""

    def install(self) -> None:
        """Have this process import these sources, and no longer those of an earlier job."""
        sys.meta_path[:] = [self, *(f for f in sys.meta_path if not isinstance(f, OwnModules))]

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return spec_from_loader(fullname, self) if fullname in self._files else None

    def get_filename(self, fullname: str) -> str:
        return self._files[fullname]

    def get_data(self, path: str) -> bytes:
        return self._sources[path] if path in self._sources else Path(path).read_bytes()


def _file(name: str, module: ModuleType, directory: Path) -> Path | None:
    # Not `getattr`: a lazy module would answer it by importing things.
    spec, stem = getattr(module, "__dict__", {}).get("__spec__"), directory / name.replace(".", "/")
    if not isinstance(spec, ModuleSpec):
        return None
    if spec.origin == f"{stem}.py":
        return Path(spec.origin)
    return stem / "__init__.py" if str(stem) in (spec.submodule_search_locations or ()) else None
