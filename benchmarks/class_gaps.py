"""Whether a gap that is planted in one class is found, and other skills are not called one.

    python -m benchmarks.class_gaps DATA

Half of the students are the other schools, and train with the default noise. The rest are classes:
the real ones of `timss`, and otherwise 25 students at random. In each class, each right answer on
one skill is made wrong with a chance of `LOST`. The skill is one on which the class has given at
least `FEWEST_ANSWERS` first answers.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fedtutor import School
from fedtutor.simulation.trial import SimulatedTrial
from fedtutor_client.data import read
from fedtutor_client.data.split import Split
from fedtutor_client.data.table import SKILL_SEPARATOR
from fedtutor_client.tutoring.questions.other_schools import SkillAssessment
from fedtutor_common.settings.loading import load_settings

LOST = (0.3, 0.5)
STUDENTS, MOST_CLASSES, FEWEST_ANSWERS = 25, 40, 50


def noised_model(attempts, **settings):
    """What these students would train as three schools, with the default noise."""
    site = attempts.frame["student"].cat.codes.to_numpy() % 3
    sites = {f"site-{number}": attempts.where(site == number) for number in range(3)}
    return SimulatedTrial.run(sites, Split(), load_settings(**settings)).training.model


def class_of_rows(attempts, rng):
    if "class" in attempts.frame:
        return attempts.frame["class"].cat.codes.to_numpy()
    student = attempts.frame["student"].cat.codes.to_numpy()
    return (rng.permutation(student.max() + 1) // STUDENTS)[student]


def verdicts(model, attempts):
    with School(model, attempts) as school:
        return {skill: each.verdict for skill, each in school.other_schools().items()}


def trials(model, own, rng):
    yield from (("untouched skills called a gap", each) for each in verdicts(model, own).values())
    skills = own.frame["skills"].astype(str).str.split(SKILL_SEPARATOR).explode()
    sizes = skills[~own.frame.duplicated(["student", "problem"])[skills.index]].value_counts()
    for skill in rng.permutation(sizes.index[sizes >= FEWEST_ANSWERS])[:3]:
        is_on = own.frame.index.isin(skills.index[skills == skill])
        # A skill that shares its questions with this one has a gap too.
        touched = {*skills[own.frame.index[is_on]]}
        for lost in LOST:
            correct = own.frame["correct"] & ~(is_on & (rng.random(len(is_on)) < lost))
            found = verdicts(model, replace(own, frame=own.frame.assign(correct=correct)))
            yield f"found, with {lost:.0%} lost", found.get(skill)
            yield from (("other skills called a gap", found[s]) for s in found.keys() - touched)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data, rng = parser.parse_args().data, np.random.default_rng(0)
    for name in "forget_se", "dbe_kt22", "timss":
        attempts = read(data / name / "answers.csv.gz")
        classes = class_of_rows(attempts, rng)
        model, rows = noised_model(attempts.where(classes % 2 == 0), rounds=1), []
        for number in np.unique(classes[classes % 2 == 1])[:MOST_CLASSES]:
            rows += trials(model, attempts.where(classes == number), rng)
        found = pd.DataFrame(rows, columns=["case", "verdict"])
        is_gap = (found["verdict"] == SkillAssessment.GAP).groupby(found["case"])
        print(name, is_gap.agg(["mean", "size"]).round(3), sep="\n", flush=True)


if __name__ == "__main__":
    main()
