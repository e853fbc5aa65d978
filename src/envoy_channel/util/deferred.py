"""Importing a module without what it seldom uses.

`http.client` brings in TLS, calendars, random numbers and mail encodings, which a plain request
never touches and which take longer to load than all the rest of a hook. `importlib`'s LazyLoader
does not help: before Python 3.12 the `import` statement itself sets it off.
"""

from __future__ import annotations

import sys
from types import ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Placeholder(ModuleType):
    """Stands for a module, and imports it when any of its attributes is wanted."""

    def __getattr__(self, name: str) -> Any:
        _withdraw(self)
        __import__(self.__name__)
        return getattr(sys.modules[self.__name__], name)

    def _defer_function(self, name: str) -> None:
        def call(*given: object, **named: object) -> object:
            return self.__getattr__(name)(*given, **named)

        vars(self).update({name: call, "__path__": []})  # `from … import` looks at both.


def import_deferring(module: str, *dependencies: str) -> None:
    """Import `module`, leaving each of `dependencies` until it is first used.

    Write `name:function` for one from which a function is imported, and it is left until that is
    called. Later imports of a dependency get the real module.
    """
    placeholders = list(map(_stand_in, dependencies))
    try:
        __import__(module)
        for placeholder in placeholders:
            package, _, submodule = placeholder.__name__.rpartition(".")
            if package == module:  # Its code may say `package.submodule.name`.
                vars(sys.modules[package]).setdefault(submodule, placeholder)
    finally:
        for placeholder in placeholders:
            _withdraw(placeholder)


def import_without(module: str, optional: str, *, deferring: tuple[str, ...] = ()) -> None:
    """Import `module` as if `optional`, which it can do without, were not installed."""
    is_hidden = sys.modules.setdefault(optional, None) is None  # type: ignore[arg-type]
    try:
        import_deferring(module, *deferring)
    finally:
        if is_hidden:
            del sys.modules[optional]


def open_package(name: str, **homes: str) -> None:
    """Let a package's modules be imported singly. Its `__init__` runs when a name is missed.

    `homes` spares it that for some names, by giving the module that defines each.
    """
    from importlib import import_module
    from importlib.util import find_spec, module_from_spec

    spec = None if name in sys.modules else find_spec(name)
    if spec is None or (loader := spec.loader) is None:
        return
    package = module_from_spec(spec)

    def finish_loading(attribute: str) -> object:
        if attribute in homes:
            return getattr(import_module(homes[attribute]), attribute)
        del vars(package)["__getattr__"]
        loader.exec_module(package)
        return getattr(package, attribute)

    vars(package)["__getattr__"] = finish_loading
    sys.modules[name] = package
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, package)


def _stand_in(dependency: str) -> ModuleType:
    """A placeholder in `sys.modules`, unless the module is there already."""
    name, _, function = dependency.partition(":")
    module = sys.modules.setdefault(name, _Placeholder(name))
    if function and isinstance(module, _Placeholder):
        module._defer_function(function)
    return module


def _withdraw(module: ModuleType) -> None:
    if isinstance(sys.modules.get(module.__name__), _Placeholder):
        sys.modules.pop(module.__name__, None)
