"""Python imports this file at startup, because checkrein puts its directory on PYTHONPATH for a check.

It waits until pytest or unittest is imported, and then has `checkrein_reporters` watch that runner. It also takes its
own directory off `sys.path` again, and loads the `sitecustomize` that Python would have loaded without it.
"""

from __future__ import annotations

import os
import sys

# Importing `typing` would slow down the start of every Python process in a check.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

DIRECTORY = os.path.dirname(__file__)


def watch(module: ModuleType) -> None:
    """Attaches a reporter to a runner's module that has just been imported."""
    sys.path.append(DIRECTORY)
    try:
        import checkrein_reporters
    finally:
        sys.path.remove(DIRECTORY)
    checkrein_reporters.WATCHERS[module.__name__](module)


class RunnerFinder:
    """An import hook that lets the other finders find a runner's module, and calls `watch` once it has loaded."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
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


def load_other_sitecustomize() -> None:
    this_module = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this_module)


sys.path[:] = [entry for entry in sys.path if entry != DIRECTORY]
sys.meta_path.insert(0, RunnerFinder())
load_other_sitecustomize()
