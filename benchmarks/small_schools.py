"""What the federation's model changes on a teacher's pages, at schools of about 25 students.

    python -m benchmarks.small_schools DATA [--cohort 2021]

One cohort of `dbe_kt22` is cut into schools at random. The earlier cohorts train the model, as
three sites with the default noise. The constants of the flags were chosen with --cohort 2020.

- A flag is false if its question has none among all the students of the cohort.
- Each question with 20 of a school's students gets a wrong key in turn, a twentieth at a time.
- The grid's chances are read after 40% of the cohort's answers, and predict later first tries.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score

from benchmarks.early_warning import flagged, is_early, later_answers, planted_keys, three_sites
from fedtutor import School
from fedtutor_client.data import read
from fedtutor_client.data.options import ReadOptions

STUDENTS = 25
CUTS_INTO_SCHOOLS = 3


def schools(cohort):
    student = cohort.frame["student"].cat.codes.to_numpy()
    for seed in range(CUTS_INTO_SCHOOLS):
        shuffled = np.random.default_rng(seed).permutation(np.unique(student))
        for own in np.array_split(shuffled, round(len(shuffled) / STUDENTS)):
            yield np.isin(student, own)


def measured(cohort, model, doubtful):
    early, flags, planted, cases = is_early(cohort.frame).to_numpy(), [], [], []
    for own in schools(cohort):
        flags.append(flagged(cohort.where(own), model))
        planted.append(planted_keys(cohort.where(own), model, seeds=1))
        with School(model, cohort.where(own & early)) as school:
            cases.append(later_answers(cohort.frame[own], early[own], school))
    caught = pd.concat(planted).query("is_planted").groupby("kind")["is_flagged"].mean()
    scored = pd.concat(cases)["correct"], pd.concat(cases)["chance"]
    return {
        "Flags at a school": np.mean([len(each) for each in flags]),
        "False flags at a school": np.mean([len(each - doubtful) for each in flags]),
        **{f"Wrong keys flagged, {kind}": share for kind, share in caught.items()},
        "The grid's AUC": roc_auc_score(*scored),
        "The grid's log loss": log_loss(*scored),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cohort", default="2021")
    given = parser.parse_args()
    whole = read(given.data / "dbe_kt22/answers.csv.gz", ReadOptions(columns={"class": "cohort"}))
    year = whole.frame["class"].astype(str).to_numpy()
    models = {"No model": None, "Model": three_sites(whole.where(year < given.cohort))}
    doubtful = flagged(cohort := whole.where(year == given.cohort), None)
    found = {title: measured(cohort, model, doubtful) for title, model in models.items()}
    print(pd.DataFrame(found).round(3))


if __name__ == "__main__":
    main()
