"""Python imports this file at startup, because checkrein puts its directory on PYTHONPATH for a check.

It runs `runner_finder.py`, takes its own directory off `sys.path` again, and loads the `sitecustomize` that Python would
have loaded without it.
"""

import os
import sys

DIRECTORY = os.path.dirname(__file__)

# Code that has no file name is left out of a measurement of coverage, where it could make a threshold fail.
with open(os.path.join(DIRECTORY, "runner_finder.py"), "rb") as source:
    exec(compile(source.read(), "<checkrein>", "exec"), {"DIRECTORY": DIRECTORY})  # noqa: S102

sys.path[:] = [entry for entry in sys.path if entry != DIRECTORY]
this_module = sys.modules.pop(__name__)
try:
    __import__(__name__)
except ModuleNotFoundError as error:
    if error.name != __name__:
        raise
finally:
    sys.modules.setdefault(__name__, this_module)
