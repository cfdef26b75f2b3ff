"""What federating gains when schools share questions, only skills, or nothing.

    python -m benchmarks.in_common DATA/assist2009/corrected.csv.gz \\
        --split DATA/assist2009/split.csv

Ids are made a site's own by putting its name in front. Each line is the test AUC of `simulate` with
default settings. Training alone does not depend on what is shared, so `compare` gives that once.
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd

import fedtutor
from fedtutor_client.data.exports.partition import into_sites
from fedtutor_client.data.table import SKILL_SEPARATOR

OWN_COLUMNS = {
    "questions and skills": (),
    "only skills": ("problem",),
    "nothing": ("problem", "skills"),
}


def export(site, attempts, own):
    frame = attempts.frame[["student", "problem", "skills", "correct"]].astype(object)
    for column in own:
        ids = frame[column].str.replace(SKILL_SEPARATOR, f"{SKILL_SEPARATOR}{site}-")
        frame[column] = f"{site}-" + ids
    frame["skills"] = frame["skills"].str.replace(SKILL_SEPARATOR, ";")
    return frame.rename(columns={"student": "student_id", "problem": "problem_id"})


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data")
    parser.add_argument("--split", required=True)
    parser.add_argument("--only", nargs="+", default=OWN_COLUMNS)
    given = parser.parse_args()
    sites, _ = into_sites([given.data], split_file=Path(given.split))
    for shared in given.only:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "answers.csv")
            tables = (export(*site, OWN_COLUMNS[shared]) for site in sites.items())
            pd.concat(tables).to_csv(path, index=False)
            test = fedtutor.simulate(path, split=given.split).result.test
        print(f"Sharing {shared}: AUC {test.auc:.4f}", flush=True)


if __name__ == "__main__":
    main()
