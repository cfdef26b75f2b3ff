import numpy as np
import pandas as pd
import pytest

from fedtutor_client.data.parsing.ids import hashed_text_id
from fedtutor_client.data.table import typed
from fedtutor_client.scoring import scorer
from fedtutor_client.scoring.predictions import Predictions
from fedtutor_client.scoring.scorer import Scorer
from fedtutor_common.protocol.messages import SiteReport

COLUMNS = ["student", "problem", "assignment", "correct", "chance"]
ROWS = pd.DataFrame(
    [
        ("a", "p", "one", False, None),
        ("a", "p", "one", True, 0.9),
        ("a", "q", "one", False, 0.6),
        ("a", "r", "two", True, 0.7),
        ("a", "q", "one", True, 0.4),
        ("b", "r", "two", True, None),
        ("b", "q", "one", True, 0.8),
        ("b", "s", None, False, 0.1),
    ],
    columns=COLUMNS,
)
SCORED = ROWS.dropna(subset="chance")[::-1]
PREDICTIONS = Predictions(*(x.to_numpy() for x in (SCORED.index, SCORED.chance, SCORED.correct)))


def summary(figure):
    return figure.students, figure.metrics.predictions, figure.metrics.auc


def test_figures_by_assignment_by_hand():
    found = Scorer(typed(ROWS)).by_assignment(PREDICTIONS)
    assert found.keys() == {"one", "two"}
    assert summary(found["one"].all_attempts) == (2, 4, 2 / 3)
    assert summary(found["one"].first_attempts) == (2, 2, 1)  # A return to q is not a first.
    assert summary(found["two"].first_attempts) == (1, 1, None)


def test_skills_tell_first_attempts_only_where_there_is_no_problem():
    frame = pd.DataFrame(
        {"student": "a", "problem": ["p", "p", None, None, None], "skills": list("xyxyx")}
    )
    assert Scorer(typed(frame)).is_first.tolist() == [True, False, True, True, False]


@pytest.mark.parametrize("name", ["x" * 600, "Catch-up for mia@example.org"])
def test_a_report_holds_the_largest_assignments_under_names_that_may_leave(monkeypatch, name):
    monkeypatch.setattr(scorer, "MAX_ASSIGNMENTS", 1)
    frame = typed(ROWS.replace({"one": name}))
    report = SiteReport(assignments=Scorer(frame).by_assignment(PREDICTIONS))
    assert list(report.assignments) == [hashed_text_id(name)]


def test_nothing_to_score_gives_no_figure():
    nothing = Predictions(np.empty(0, int), np.empty(0), np.empty(0))
    assert Scorer(typed(ROWS)).by_assignment(nothing) == {}
    assert Scorer(typed(ROWS)).site_score(nothing) is None
