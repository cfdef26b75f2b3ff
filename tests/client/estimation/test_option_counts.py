"""Counts of options that schools list in different orders, with the default noise."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fedtutor import School, simulate
from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.records import encode
from fedtutor_client.data.split import Role, Split
from fedtutor_client.data.table import OPTION_SEPARATOR
from fedtutor_client.estimation.option_counts import OptionCounts, option_shares
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.syncs import OPTIONS
from tests.support.classes import attempts_of, quizzes, with_options


def row(options, responses):
    """One school's exact part, for one question."""
    students = [f"s{n}" for n in range(len(responses))]
    frame = pd.DataFrame({"student": students, "problem": "p", "response": responses})
    wording = {"p": OPTION_SEPARATOR.join(["Which?", *options])}
    attempts = replace(attempts_of(frame.assign(correct=False)), wording=wording)
    records = encode(attempts, catalogue := Catalogue(problems={"p": ()}), "site")
    cohort = Cohort(records, Split(fixed=dict.fromkeys(students, Role.TRAIN)))
    return OptionCounts(catalogue, attempts, records).count(cohort, {})[OPTIONS][1]


def test_options_are_matched_by_their_text_and_other_responses_have_no_cell():
    total = row(["red", "blue", "green"], ["red", "B", "blue; red", "my own words", None])
    total += row(["Green", "Blue", "Red"], ["red", "C", "A"])
    total += row(["red", "blue", "black"], ["black", "blue"])
    assert (total[0], total[1:].sum()) == (10, 8)
    assert option_shares(total, ("blue", "green", "red"), []) == {
        (0,): 2 / 8,
        (1,): 1 / 8,
        (2,): 3 / 8,
        (0, 2): 1 / 8,
    }


def test_another_response_moves_at_most_two_cells_by_one_and_never_the_students():
    rows = [row(["x", "y", "z"], [each]) for each in ("x", "y", "x; z", "other", None)]
    assert max(((one - other) ** 2).sum() for one in rows for other in rows) == 2
    assert {each[0] for each in rows} == {1}


def test_no_share_is_given_that_is_mostly_noise():
    total = row(["x", "y"], ["x"] * 100)
    total[1] = 1
    assert option_shares(total, ("x", "y"), [(0,)]) == {}


@pytest.mark.slow
def test_a_simulations_model_has_the_shares(tmp_path):
    frame = with_options(quizzes(900, 1)).drop(columns="assignment")
    frame.to_csv(tmp_path / "all.csv", index=False)
    frame[:30].to_csv(tmp_path / "few.csv", index=False)
    simulate(tmp_path / "all.csv", sites=3, rounds=1, out=tmp_path / "out")
    with School.open(tmp_path / "out" / "model.safetensors", tmp_path / "few.csv") as school:
        for each in school.questions():
            true = frame["response"][frame["problem"] == each.problem].value_counts(normalize=True)
            errors = [given.federation - true[given.response] for given in each.responses]
            assert len(errors) >= 3 and 0 < np.abs(errors).max() < 0.08
