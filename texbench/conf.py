"""Import a clone's `conf/` as `texbench.conf`. A wheel contains the directory itself."""

import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

_spec = PathFinder.find_spec(__name__, [str(Path(__file__).parents[1])])
if _spec is None:
    raise ModuleNotFoundError(f"no conf/ directory in {Path(__file__).parents[1]}", name=__name__)
sys.modules[__name__] = module_from_spec(_spec)
