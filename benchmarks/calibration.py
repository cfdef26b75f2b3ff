"""The estimator's calibration of questions, beside girth's two-parameter model.

    python -m benchmarks.calibration [EXPORT...]

Both calibrate on the first tries of four fifths of the students. For each other student, both then
see a random half of their answers, and predict the rest. The time is the CPU time of calibrating,
after compiling. Without an export, the answers are generated.
"""

import sys

import girth
import numpy as np
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

from benchmarks.timing import cpu_seconds
from fedtutor_client.data import generate, read
from fedtutor_client.data.records import NONE, encode, site_catalogue
from fedtutor_client.estimation.evidence import Answers, Evidence, answers_in
from fedtutor_client.estimation.filter import add_evidence, estimate


def compare(name, attempts):
    records = encode(attempts, site_catalogue(attempts, ""), "")
    every = answers_in(records)
    every.rows["mark"], student = records.correct, records.student
    question, is_first = every.rows["question"], every.rows["retry"] == NONE
    is_tested = is_first & (student % 5 == 0)
    is_hidden = is_tested & (np.random.default_rng(0).random(len(student)) < 0.5)

    def answers(chosen):
        """Each student's hidden answers come last, and have no mark."""
        rows = np.flatnonzero(chosen)
        rows = rows[np.lexsort([is_hidden[rows], student[rows]])]
        taken = every.rows[rows]
        taken["mark"][is_hidden[rows]] = np.nan
        starts = student[rows].searchsorted(np.arange(len(every.starts)))
        return rows, Answers(taken, starts, every.skill_sets)

    def matrix(chosen):
        """[questions, students] as girth takes it."""
        students, column = np.unique(student[chosen], return_inverse=True)
        cells = np.full((question.max(), len(students)), girth.INVALID_RESPONSE)
        cells[question[chosen] - 1, column] = records.correct[chosen]
        return students, cells

    _, training = answers(is_first & ~is_tested)
    _, training_matrix = matrix(is_first & ~is_tested)
    fitted = {}

    def ours():
        fitted["evidence"] = Evidence.empty().with_room_for(every)
        add_evidence(fitted["evidence"], training)

    ours()
    ours_seconds = cpu_seconds(ours, 5)
    their_seconds = cpu_seconds(lambda: fitted.update(girth.twopl_mml(training_matrix)))

    rows, tested = answers(is_tested)
    nothing = Evidence.empty().with_room_for(every)
    found = estimate(tested, fitted["evidence"], nothing).predictions["mark"][is_hidden[rows]]
    rows = rows[is_hidden[rows]]
    students, shown = matrix(is_tested & ~is_hidden)
    slope, difficulty = fitted["Discrimination"], fitted["Difficulty"]
    ability = np.zeros(student.max() + 1)
    ability[students] = girth.ability_eap(shown, difficulty, slope)
    item = question[rows] - 1
    theirs = np.nan_to_num(
        expit(slope[item] * (ability[student[rows]] - difficulty[item])), nan=0.5
    )

    print(
        f"{name}: {len(training.rows):,} answers, {their_seconds / ours_seconds:,.0f} times faster"
    )
    for side, seconds, chances in (
        ("fedtutor", ours_seconds, found),
        ("girth", their_seconds, theirs),
    ):
        auc, loss = (score(records.correct[rows], chances) for score in (roc_auc_score, log_loss))
        print(f"  {side}: {seconds:.4f} s, AUC {auc:.4f}, log loss {loss:.4f}")


if __name__ == "__main__":
    for path in sys.argv[1:]:
        compare(path, read(path))
    if not sys.argv[1:]:
        compare("generated", generate.schools(1, students=1000).sites["alder"])
