"""pyKT's models, for the benchmarks that measure against them.

    pip install --no-deps pykt-toolkit==0.0.38

Only the one model's file is run. It needs torch and numpy alone, whereas importing the package
needs dozens of libraries.
"""

import importlib.util
from importlib import metadata
from types import ModuleType


def model_file(name: str) -> ModuleType:
    """Such as `model_file("akt").AKT`."""
    try:
        path = metadata.distribution("pykt-toolkit").locate_file(f"pykt/models/{name}.py")
    except metadata.PackageNotFoundError:
        raise SystemExit("First: pip install --no-deps pykt-toolkit==0.0.38") from None
    spec = importlib.util.spec_from_file_location(f"pykt_{name}", str(path))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
