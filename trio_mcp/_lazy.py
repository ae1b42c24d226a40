"""A package's public names, each imported on first use.

The package also imports them under `TYPE_CHECKING`, for type checkers and for freezers such as
PyInstaller. A test holds the two lists together.
"""

import sys
from collections.abc import Callable, Collection
from importlib import import_module


def exports(
    package: str, by_module: dict[str, str], submodules: Collection[str] = ()
) -> tuple[Callable[[str], object], Callable[[], list[str]], list[str]]:
    """The package's `__getattr__`, `__dir__` and `__all__`."""
    homes = {name: module for module, names in by_module.items() for name in names.split()}

    def load(name: str) -> object:
        if name in submodules:
            return import_module(f".{name}", package)
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(import_module(f".{homes[name]}", package), name)
        setattr(sys.modules[package], name, value)
        return value

    return load, lambda: sorted(homes), sorted(homes)
