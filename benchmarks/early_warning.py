"""On held-out students: does the flag foresee "does not get three in a row within ten attempts"?

    python -m benchmarks.early_warning DATA/assist2009/corrected.csv.gz DATA/assist2009/split.csv

A case is a student on a skill after their 3rd, 5th or 7th answer, still without three in a row.
The flag's constants were set on validation students, where precision and recall about meet. The
running average gets two limits from them: its best F1, and the recall nearest the flag's.
Also prints the ten strongest inferred prerequisites.
"""

import argparse
from collections import defaultdict
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.metrics import precision_recall_fscore_support, roc_auc_score

from fedtutor.simulation.training import in_process, train
from fedtutor_client.answers.rows import Row
from fedtutor_client.data.exports.partition import into_sites
from fedtutor_client.data.records import look_up
from fedtutor_client.data.split import Role
from fedtutor_client.folder.export_files import no_answers
from fedtutor_client.tutoring.course import Course
from fedtutor_client.tutoring.live_model import LiveModel
from fedtutor_client.tutoring.progress import Practice, Progress
from fedtutor_client.tutoring.school import School
from fedtutor_client.tutoring.types import Level
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.settings.loading import load_settings

CHECKS = (3, 5, 7)
WITHIN = 10


class Case(NamedTuple):
    practice: Practice
    chance: float
    stuck: bool | None
    """None where the student stopped short of ten answers without three in a row."""


def cases_of(rows: list[Row], course: Course) -> list[Case]:
    """Each chance is the model's, from the student's answers up to that moment."""
    progress, live = Progress(), LiveModel(course.model, "", no_answers())
    moments = defaultdict(list)
    for row in rows:
        live.add([row])
        goals = course.goals(row.problem, row.skills)
        progress.add(row, goals)
        for skill, _ in goals:
            practice = progress.skills[skill]
            if len(practice.outcomes) in CHECKS and not practice.reached:
                asked = look_up([(None, (skill,))], course.model.catalogue)
                chance = live.chances([row.student], asked)[0, 0]
                moments[skill].append((deepcopy(practice), float(chance)))
    cases = []
    for skill, checks in moments.items():
        first = progress.skills[skill].outcomes[:WITHIN]
        stuck = False if b"\1\1\1" in first else len(first) == WITHIN or None
        cases += [Case(practice, chance, stuck) for practice, chance in checks]
    return cases


def gather(
    data: Path, split_file: Path, model: Path | None
) -> tuple[dict[Role, list[Case]], School]:
    sites, split = into_sites([data], split_file=split_file)
    stored = (
        ModelFile.load(model) if model else train(in_process(sites, split), load_settings()).model
    )
    cases = defaultdict(list)
    for attempts in sites.values():
        school = School(stored, attempts)
        students = list(school.students())
        for student, role in zip(students, split.of_students(students), strict=True):
            if role != Role.TRAIN:
                cases[Role(role)] += cases_of(school.history(student), school.course)
    return cases, school


def scores(stuck: list[bool], flagged: object) -> tuple[float, float, float]:
    return precision_recall_fscore_support(stuck, flagged, average="binary", zero_division=0)[:3]


def averages(cases: list[Case]) -> np.ndarray:
    return np.array([case.practice.right / len(case.practice.outcomes) for case in cases])


def flags(cases: list[Case]) -> list[bool]:
    return [case.practice.level(case.chance) == Level.STRUGGLING for case in cases]


def show(title: str, cases: list[Case], limits: list[float]) -> None:
    stuck, rates = [case.stuck is not False for case in cases], averages(cases)
    print(f"{title}: {len(cases):,} cases, {np.mean(stuck):.0%} stuck")
    rules = {"flag": (flags(cases), [case.practice.risk(case.chance) for case in cases])}
    rules |= {f"running average under {limit:.2f}": (rates < limit, -rates) for limit in limits}
    for rule, (flagged, rank) in rules.items():
        precision, recall, f1 = scores(stuck, flagged)
        auc = roc_auc_score(stuck, rank)
        print(
            f"  {rule:27} precision {precision:.2f}, recall {recall:.2f}, "
            f"F1 {f1:.2f}, AUC {auc:.2f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("split", type=Path)
    parser.add_argument("--model", type=Path, help="Trained with this split; saves training one.")
    given = parser.parse_args()
    cases, school = gather(given.data, given.split, given.model)

    tuning = [case for case in cases[Role.VALIDATION] if case.stuck is not None]
    stuck, rates = [bool(case.stuck) for case in tuning], averages(tuning)
    tried = {limit: scores(stuck, rates < limit) for limit in np.unique(rates)}
    recall = scores(stuck, flags(tuning))[1]
    limits = [
        max(tried, key=lambda limit: tried[limit][2]),
        min(tried, key=lambda limit: abs(tried[limit][1] - recall)),
    ]
    known = [case for case in cases[Role.TEST] if case.stuck is not None]
    show("Test students", known, limits)
    for answers in CHECKS:
        after = [case for case in known if len(case.practice.outcomes) == answers]
        show(f"After {answers} answers", after, limits)
    show("With those who left early counted as stuck", cases[Role.TEST], limits)

    print("\nThe strongest inferred prerequisites:")
    name = school.course.name
    for link in school.hypotheses()[:10]:
        names = f"{name(link.prerequisite)} -> {name(link.skill)}"
        print(f"{link.strength:5.1f} {link.students:5}  {names}")


if __name__ == "__main__":
    main()
