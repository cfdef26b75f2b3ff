"""How well one school predicts the rest of a term through `School`, beside Elo ratings.

    python -m benchmarks.mid_term DATA

The model is trained on the first 40% of the school's answers by time. For each later answer,
`problem_chances` is asked, and then the answer is recorded.
"""

import argparse
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.early_warning import is_early, sets
from fedtutor import Answer, School
from fedtutor.simulation.elo import elo_chances
from fedtutor.simulation.training import in_process, train
from fedtutor_client.answers.rows import RowsByStudent
from fedtutor_client.data.table import SKILL_SEPARATOR
from fedtutor_common.settings.loading import load_settings


def later_chances(school, rows):
    for number, row in enumerate(rows):
        asked = {"time": datetime.fromtimestamp(row.time, UTC)}
        asked["skills"] = row.skills.split(SKILL_SEPARATOR) if row.skills else ()
        yield school.problem_chances(row.student, [row.problem], **asked)[0].chance
        result = {"correct": row.correct, "score": row.score}
        given = {"id": f"later-{number}", "student": row.student, "problem": row.problem}
        school.record(Answer(**given, **asked, **result))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    for name, attempts in islice(sets(parser.parse_args().data), 3):
        frame, early = attempts.frame, is_early(attempts.frame).to_numpy()
        later = np.flatnonzero(~early)
        later = later[frame["time"].to_numpy()[later].argsort(kind="stable")]
        rows = RowsByStudent(attempts).rows_in(slice(0, len(frame)))
        train(backend := in_process({"school": attempts.where(early)}), load_settings())
        found = {"Elo": elo_chances(attempts)[later]}
        for title, model in ("no model", None), ("tutor", backend.sites["school"].store.model):
            with School(model, attempts.where(early)) as school:
                found[title] = list(later_chances(school, [rows[row] for row in later]))
        right = frame["correct"].to_numpy()[later]
        aucs = (f"{title} {roc_auc_score(right, chances):.4f}" for title, chances in found.items())
        print(f"{name}: {', '.join(aucs)}", flush=True)


if __name__ == "__main__":
    main()
