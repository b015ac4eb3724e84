"""Loads a runner's hook when the runner is imported, so that other programs pay next to nothing."""

import os
import sys

TYPE_CHECKING = False  # importing `typing` would slow every process
if TYPE_CHECKING:
    from typing import Any

PACKAGE = "relay_test_hooks"
HOOKS = {"_pytest.config": "pytest_hook", "unittest": "unittest_hook"}


def watch(folder: str) -> None:
    watcher = Watcher(folder)
    sys.meta_path.insert(0, watcher)
    for name in HOOKS.keys() & sys.modules.keys():
        watcher.install(name)


class Watcher:
    """An import finder that finds nothing itself."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.searching = False

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in HOOKS or self.searching:
            return None
        from importlib.util import find_spec

        self.searching = True
        try:
            spec: Any = find_spec(name)
            loader, execute = spec.loader, spec.loader.exec_module

            def execute_and_install(module: "Any") -> None:
                loader.exec_module = execute
                execute(module)
                self.install(name)

            loader.exec_module = execute_and_install
        except Exception:  # noqa: BLE001 - the other finders then import it as usual
            return None
        finally:
            self.searching = False
        return spec

    def invalidate_caches(self) -> None:
        pass

    def install(self, name: str) -> None:
        try:
            sys.modules.setdefault(PACKAGE, type(sys)(PACKAGE))
            self.load("journal").FOLDER = os.path.dirname(self.folder)
            self.load(HOOKS[name]).install(sys.modules[name])
        except Exception:  # noqa: BLE001 - a hook's fault must not become the check's
            pass

    def load(self, name: str) -> "Any":
        """Import a file of this folder under a name that coverage tools pass over."""
        qualified = f"{PACKAGE}.{name}"
        if qualified not in sys.modules:
            module = sys.modules[qualified] = type(sys)(qualified)
            module.__package__ = PACKAGE
            with open(os.path.join(self.folder, f"{name}.py"), "rb") as source:
                exec(compile(source.read(), f"<relay {name}>", "exec"), vars(module))
        return sys.modules[qualified]
