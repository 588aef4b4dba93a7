"""Deal with a user's Numba code, without importing Numba for those who have none."""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any


def is_jitted(function: object) -> bool:
    """Whether this is an ``@njit`` function."""
    return isinstance(function, _loaded("numba.core.dispatcher", "Dispatcher"))


def python_original(function: Any) -> Any:
    """Return what ``@njit`` or ``@vectorize`` was given, or None for any other function."""
    if isinstance(function, _loaded("numba.np.ufunc.dufunc", "DUFunc")):
        return function._dispatcher.py_func
    return function.py_func if is_jitted(function) else None


def _loaded(module: str, name: str) -> Any:
    return getattr(sys.modules.get(module), name, ())


def once_numba_is_imported(register: Callable[[], None]) -> None:
    """Call `register` now, or as soon as anyone has imported Numba."""
    if "numba" in sys.modules:
        import_module("numba")  # Waits, if another thread is still importing it.
        register()
    else:
        sys.meta_path.insert(0, _Watch(register))


class _Watch:
    """A post-import hook. It finds Numba as the other finders do, and follows its loader."""

    def __init__(self, register: Callable[[], None]) -> None:
        self._register = register
        self._is_idle = False  # It stays in `sys.meta_path`, which other threads may be reading.

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "numba" or self._is_idle:
            return None
        self._is_idle = True
        try:
            spec = find_spec(name)
        finally:
            self._is_idle = False
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_register(module: ModuleType) -> None:
                load(module)
                if module.__name__ == name:  # An archive has one loader for all its modules.
                    self._is_idle = True
                    self._register()

            vars(spec.loader)["exec_module"] = load_and_register
        return spec
