"""The command line, Python API, demo, simulation and studies.

The names below are the Python API. Each is imported on first use, so that the command line starts
at once and a coordinator needs no torch.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fedtutor.api import compare as compare
    from fedtutor.api import evaluate as evaluate
    from fedtutor.api import simulate as simulate
    from fedtutor.comparison import Comparison as Comparison
    from fedtutor.reporting.summary import Summary as Summary
    from fedtutor.simulation.evaluation import Evaluation as Evaluation
    from fedtutor_client.answers.erasure import ErasureUnfinished as ErasureUnfinished
    from fedtutor_client.answers.types import Answer as Answer
    from fedtutor_client.answers.types import Refused as Refused
    from fedtutor_client.models.contract import Model as Model
    from fedtutor_client.models.rows import RowExamples as RowExamples
    from fedtutor_client.models.tracking import Tracker as Tracker
    from fedtutor_client.statistics.contract import Statistic as Statistic
    from fedtutor_client.tutoring.school import School as School
    from fedtutor_common.aggregation.statistics import Table as Table
    from fedtutor_common.errors import FedtutorError as FedtutorError
    from fedtutor_common.errors import InputError as InputError
    from fedtutor_common.settings.models import ModelSpec as ModelSpec
    from fedtutor_common.settings.models import Options as Options
    from fedtutor_common.settings.models import PrivacyRecipe as PrivacyRecipe
    from fedtutor_common.settings.strategies import Strategy as Strategy

_MODULES = {
    "simulate": "fedtutor.api",
    "compare": "fedtutor.api",
    "evaluate": "fedtutor.api",
    "Comparison": "fedtutor.comparison",
    "Summary": "fedtutor.reporting.summary",
    "Evaluation": "fedtutor.simulation.evaluation",
    "School": "fedtutor_client.tutoring.school",
    "Answer": "fedtutor_client.answers.types",
    "Refused": "fedtutor_client.answers.types",
    "ErasureUnfinished": "fedtutor_client.answers.erasure",
    "FedtutorError": "fedtutor_common.errors",
    "InputError": "fedtutor_common.errors",
    "Model": "fedtutor_client.models.contract",
    "RowExamples": "fedtutor_client.models.rows",
    "Tracker": "fedtutor_client.models.tracking",
    "Statistic": "fedtutor_client.statistics.contract",
    "Table": "fedtutor_common.aggregation.statistics",
    "ModelSpec": "fedtutor_common.settings.models",
    "Options": "fedtutor_common.settings.models",
    "PrivacyRecipe": "fedtutor_common.settings.models",
    "Strategy": "fedtutor_common.settings.strategies",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'fedtutor' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
