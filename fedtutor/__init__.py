"""The front door: command line, Python API, demo, simulation and studies.

The names below are the Python API. Each is imported on first use, so that the command line starts
at once and a coordinator needs no torch.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fedtutor.api import compare, simulate
    from fedtutor.comparison import Comparison
    from fedtutor.summary import Summary
    from fedtutor_client.tutoring.school import School
    from fedtutor_client.tutoring.types import Answer
    from fedtutor_common.errors import FedtutorError, InputError

_MODULES = {
    "simulate": "fedtutor.api",
    "compare": "fedtutor.api",
    "Comparison": "fedtutor.comparison",
    "School": "fedtutor_client.tutoring.school",
    "Answer": "fedtutor_client.tutoring.types",
    "Summary": "fedtutor.summary",
    "FedtutorError": "fedtutor_common.errors",
    "InputError": "fedtutor_common.errors",
}
__all__ = [
    "Answer",
    "Comparison",
    "FedtutorError",
    "InputError",
    "School",
    "Summary",
    "compare",
    "simulate",
]


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'fedtutor' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
