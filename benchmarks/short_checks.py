"""How well a short check predicts a student's other answers.

    python -m benchmarks.short_checks DATA [--students N]

On `medical`, a school has the answers of 30 students, and three other schools those of 1,500. Each
further student answers what `School.next_problems` chooses, one question at a time, or questions at
random. The figure is the AUC of `School.problem_chances` on 30 questions that are set aside for
that student, so that every way of choosing is scored on the same answers.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
from sklearn.metrics import log_loss, roc_auc_score

from benchmarks.class_gaps import noised_model
from fedtutor import Answer, School
from fedtutor_client.data import read

OWN, OTHERS, SET_ASIDE = 30, 1500, 30


def replayed(school, answers, count, *, chosen):
    """Each student's answers are taken out again, so the school's calibration stays that of 30."""
    rng, outcomes, chances, asked = np.random.default_rng(0), [], [], Counter()
    for student, own in answers.items():
        rest, pool = np.split(rng.permutation([*own]), [SET_ASIDE])
        for turn in range(count):
            problem = pool[turn]
            if chosen:
                problem = school.next_problems(student, 1, purpose="check", among=pool)[0].problem
            given = {"student": student, "problem": problem, "correct": own[problem]}
            school.record(Answer(id=f"{student}-{turn}", **given))
            asked[problem] += 1
        chances += [each.chance for each in school.problem_chances(student, [*rest])]
        outcomes += [own[problem] for problem in rest]
        for turn in range(count):
            school.delete_answer(student, f"{student}-{turn}")
    return (
        f"AUC {roc_auc_score(outcomes, chances):.4f}, log loss {log_loss(outcomes, chances):.4f}, "
        f"{len(asked)} questions, the commonest for {max(asked.values()) / len(answers):.0%}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--students", type=int, default=862)
    given = parser.parse_args()
    attempts = read(given.data / "medical/answers.csv.gz")
    student = attempts.frame["student"].cat.codes.to_numpy()
    place = np.random.default_rng(0).permutation(student.max() + 1)[student] - OWN
    federation = noised_model(attempts.where((place >= 0) & (place < OTHERS)))
    new = attempts.frame[(place >= OTHERS) & (place < OTHERS + given.students)]
    answers = {
        name: dict(zip(own["problem"], own["correct"], strict=True))
        for name, own in new.groupby("student", observed=True)
        if len(own) >= SET_ASIDE + 20
    }
    for title, model in ("With the federation", federation), ("Alone", None):
        for count, chosen in (10, True), (20, False):
            with School(model, attempts.where(place < 0)) as school:
                found = replayed(school, answers, count, chosen=chosen)
            print(f"{title}, {count} {'chosen' if chosen else 'at random'}: {found}", flush=True)


if __name__ == "__main__":
    main()
