"""How often the other schools' commonest wrong option is the one that a student chose.

    python -m benchmarks.wrong_options DATA

The 180 real schools of `timss2019` sync once, with the default noise. Each then reads the shares
from `School.questions`, without its own part. The figure is over the wrong answers to questions of
four options. Where a school is shown no share, its guess counts as a blind one.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from fedtutor import School
from fedtutor.simulation.nightly import NightlySyncs
from fedtutor.simulation.protected import arrivals_of
from fedtutor_client.data.exports.partition import into_sites
from fedtutor_client.data.split import Split
from fedtutor_server.training import syncing
from fedtutor_server.training.ledger import Ledger


def guesses(report):
    """For each wrong response: its students, and the chance that each source names it."""
    wrong = [each for each in report.responses if not each.is_right]
    known = [each for each in wrong if each.federation is not None]
    best = max(known, key=lambda each: each.federation, default=None)
    for each in wrong:
        classmates = [other.students - (other is each) for other in wrong]
        is_top = max(classmates) == each.students - 1
        own = is_top / classmates.count(max(classmates)) if any(classmates) else 1 / 3
        yield each.students, (each is best) if best else 1 / 3, own, best is not None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data / "timss2019"
    listed = pd.read_csv(data / "questions.csv")
    of_four = {*listed["problem_id"][listed["options"] == 4]}
    sites, _ = into_sites([data / "answers.csv.gz"], site_column="school")
    arrivals, ledger, rows = arrivals_of(sites, 0), Ledger(), []
    nights = NightlySyncs(sites, Split(), arrivals)
    nights.sync_everything(ledger, None)
    syncing.publish(nights, ledger, nights.online())
    for site, attempts in sites.items():
        with tempfile.TemporaryDirectory() as folder:
            arrivals[site].evidence.save(Path(folder))
            with School(None, attempts, folder=Path(folder), name=site) as school:
                reports = (each for each in school.questions() if each.problem in of_four)
                rows += [row for report in reports for row in guesses(report)]
    students, *figures = np.array(rows, float).T
    for title, each in zip(("Other schools", "Own school", "Shown"), figures, strict=True):
        print(f"{title}: {np.average(each, weights=students):.1%}")


if __name__ == "__main__":
    main()
