"""Waits until pytest or unittest is imported, and then has `reporters.py` watch that runner."""

from __future__ import annotations

import os
import sys

# Importing `typing` would slow down the start of every Python process in a check.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    # `sitecustomize.py` provides this.
    DIRECTORY = ""

reporters: dict[str, Any] = {"__name__": "checkrein"}


def watch(module: ModuleType) -> None:
    """Attaches a reporter to a runner's module that has just been imported."""
    if "WATCHERS" not in reporters:
        with open(os.path.join(DIRECTORY, "reporters.py"), "rb") as source:
            exec(compile(source.read(), "<checkrein>", "exec"), reporters)  # noqa: S102
    reporters["WATCHERS"][module.__name__](module)


class RunnerFinder:
    """An import hook that finds a runner's module as Python would, and calls `watch` once it has loaded."""

    def find_spec(
        self, name: str, path: Any = None, target: Any = None
    ) -> ModuleSpec | None:
        if name not in ("_pytest.config", "unittest.runner"):
            return None
        from importlib.machinery import PathFinder

        spec = PathFinder.find_spec(name, path, target)
        loader: Any = spec and spec.loader
        # A loader without a path of its own, such as that of a zip file, also loads other modules.
        if not hasattr(loader, "path"):
            return None
        load = loader.exec_module

        def load_and_watch(module: ModuleType) -> None:
            load(module)
            watch(module)

        loader.exec_module = load_and_watch
        return spec


sys.meta_path.insert(0, RunnerFinder())
