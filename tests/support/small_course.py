"""A small generated course, and settings under which every model trains on it in a moment."""

from dataclasses import replace
from functools import cache
from importlib.util import find_spec

from fedtutor_client.data import generate
from fedtutor_client.data.table import typed
from fedtutor_common.settings import load_settings


@cache
def semesters():
    """Two sites of 24 students, each with their first 20 attempts."""
    sites = generate.course(2, students=24).sites
    return {
        name: site.where((site.frame.groupby("student").cumcount() < 20).to_numpy())
        for name, site in sites.items()
    }


def quick_settings(model, **changes):
    base = load_settings(
        model=model,
        rounds=2,
        patience=0,
        local_epochs=1,
        batch_size=128,
        pretrain_rounds=1 if model == "sann-dkt" else 0,
        personalize="none",
        recommender={"min_student_answers": 1, "min_skill_answers": 1},
        tracing={
            "hidden_size": 8,
            "code_size": 4,
            "max_pieces": 30,
            "parser": "srcml" if find_spec("srcml_caller") else "tree-sitter",
        },
    )
    return base.changed(**changes)


def edited(attempts, rows, **cells):
    """`attempts` with new `cells` in `rows`. Each is a value or a function of the old column."""
    frame = attempts.frame.astype(dict.fromkeys(cells, object))
    for column, value in cells.items():
        frame.loc[rows, column] = value(attempts.frame[column])[rows] if callable(value) else value
    return replace(attempts, frame=typed(frame))
