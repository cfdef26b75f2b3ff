"""How often a planted wrong key is flagged, and the true key named.

    python -m benchmarks.wrong_keys DATA

A twentieth of the questions at a time get one of their wrong options as the key, and are marked
again. Half of the time that is the commonest wrong option. A false flag is "miskeyed" on a question
whose key was left alone.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fedtutor import School
from fedtutor_client.data import read
from fedtutor_client.tutoring.questions.flags import FEWEST_STUDENTS_TO_FLAG
from fedtutor_client.tutoring.types import Flag

SHARE = 0.05
STUDENTS = {"medical": (25, 100, None), "timss2019": (175, 700, None)}
"""A student of `timss2019` answered a seventh of its questions."""
TRIALS = 20


def with_wrong_keys(attempts, rng):
    """Also returns the true key of each changed question."""
    frame, true = attempts.frame.astype({"key": object}), {}
    by_problem = frame.groupby("problem", observed=True).indices
    common = [each for each, rows in by_problem.items() if len(rows) >= FEWEST_STUDENTS_TO_FLAG]
    for problem in rng.choice(common, round(SHARE * len(common)), replace=False):
        own = frame.iloc[by_problem[problem]]
        true[problem] = key = own["key"].iloc[0]
        counts = own["response"].value_counts().drop(key, errors="ignore")
        others = [each for each in counts.index if len(each) == 1 or counts[each]]
        others = [each for each in others if counts[each]] or others
        wrong = others[0] if rng.random() < 0.5 else rng.choice(others)
        frame.loc[own.index, "key"] = wrong
        frame.loc[own.index, "correct"] = own["response"] == wrong
    return replace(attempts, frame=frame.astype({"key": "category"})), true


def trial(attempts, students, rng):
    student = attempts.frame["student"].cat.codes.to_numpy()
    if students:
        attempts = attempts.where(np.isin(student, rng.permutation(student.max() + 1)[:students]))
    changed, true = with_wrong_keys(attempts, rng)
    with School(None, changed) as school:
        for each in school.questions():
            is_planted = each.problem in true
            is_named = is_planted and each.likely_key == true[each.problem]
            yield is_planted, bool(each.flags), Flag.MISKEYED in each.flags, is_named


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data, rng = parser.parse_args().data, np.random.default_rng(0)
    for name, sizes in STUDENTS.items():
        attempts = read(data / name / "answers.csv.gz")
        for students in sizes:
            rows = np.array([row for _ in range(TRIALS) for row in trial(attempts, students, rng)])
            planted, flagged, miskeyed, named = rows.T
            figures = {
                "planted": planted.sum(),
                "flagged": flagged[planted].mean(),
                "of those, named": named[planted & flagged].mean(),
                "false flags": miskeyed[~planted].mean(),
            }
            print(name, students or "all", pd.Series(figures).round(3).to_dict(), flush=True)


if __name__ == "__main__":
    main()
