"""The counts that the real data sets are known to have."""

from pathlib import Path

import pytest

from fedtutor_client.data.exports import partition
from fedtutor_client.data.exports.reading import check, read

DATA = Path(__file__).parents[4] / "shared" / "data"
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not DATA.is_dir(), reason="needs real data")]

KNOWN = {
    "assist2009/uncorrected.csv.gz": {
        "rows": 525_534,
        "students": 4_163,
        "students_dropped": 54,
        "dropped": {"no problem or skill": 66_326},
    },
    "assist2009/corrected.csv.gz": {
        "rows": 337_981,
        "attempts": 283_070,
        "students": 4_160,
        "skills": 123,
        "problems": 17_751,
    },
    "cpack": {"attempts": 5_705, "problems": 25, "language": "c"},
    "codeworkout/s19-38-students": {
        "attempts": 5_000,
        "students": 38,
        "problems": 50,
        "not_compiling": 2_160,
        "ordered_by": "time",
    },
    "codeworkout/s19-17-problems": {"attempts": 9_272, "students": 246, "language": "java"},
    "exports/assistments_all_columns.csv": {"students": 15, "format": "assistments"},
    "exports/kddcup_steps.tsv": {"attempts": 4_000, "format": "datashop-steps"},
}


@pytest.mark.parametrize("name", KNOWN)
def test_counts(name):
    summary = check(DATA / name)
    assert summary.model_dump(include=set(KNOWN[name])) == KNOWN[name]


def test_the_recommender_papers_cohort():
    frame = read(DATA / "assist2009/uncorrected.csv.gz").frame
    student, skill = (
        frame.groupby(by)["correct"].transform("size") for by in ("student", "skills")
    )
    pairs = frame.loc[(student >= 50) & (skill >= 100), ["student", "skills"]].drop_duplicates()
    assert (*pairs.nunique(), len(pairs)) == (1_365, 107, 32_499)


def test_twelve_real_schools():
    path = DATA / "assist2009/corrected.csv.gz"
    assert len(partition.into_sites([path], site_column="school_id")[0]) == 12
