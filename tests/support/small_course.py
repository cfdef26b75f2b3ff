"""Settings under which every built-in model trains on the small generated course in a moment."""

from importlib.util import find_spec

from fedtutor.testing.course import QUICK
from fedtutor_common.schema import overlay
from fedtutor_common.settings.loading import load_settings


def quick_keywords(model):
    return QUICK | {
        "pretrain_rounds": 1 if model == "sann-dkt" else 0,
        "recommender": {"min_student_answers": 1, "min_skill_answers": 1},
        "tracing": {
            "hidden_size": 8,
            "code_size": 4,
            "max_pieces": 30,
            "parser": "srcml" if find_spec("srcml_caller") else "tree-sitter",
        },
    }


def quick_settings(model, **changes):
    return load_settings(model=model, **overlay(quick_keywords(model), changes))
