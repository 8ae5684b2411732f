"""Python imports this at start-up in every process under `crawlkit run`."""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec


def _run_shadowed_sitecustomize() -> None:
    here = os.path.dirname(__file__)
    spec = PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if entry != here])
    if spec is not None and spec.loader is not None:
        sys.modules["sitecustomize"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


# A child may be another Python, one without crawlkit.
if find_spec("crawlkit") is not None:
    import crawlkit.compat

    crawlkit.compat.install()
_run_shadowed_sitecustomize()
