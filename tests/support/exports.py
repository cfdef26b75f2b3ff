"""Small exports in, plain rows out."""

from pathlib import Path

import pandas as pd

from fedtutor_client.data.exports.reading import check, read
from fedtutor_client.data.exports.summary import summarise
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.table import LOCAL_PREFIX, SKILL_SEPARATOR

SAMPLES = Path(__file__).parents[1] / "client" / "data" / "samples"
GRADEBOOKS = SAMPLES.parent / "gradebooks"


def saved(folder, content, name="export.csv"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read_text(folder, content, name="export.csv", **options):
    given = saved(folder, content, name), ReadOptions(**options)
    attempts = read(*given)
    assert check(*given) == summarise(attempts)
    return attempts


def cells(attempts, *columns):
    """A tuple or a value for each row. Skills are joined by +, and a local id starts with @."""

    def plain(value):
        if isinstance(value, str):
            return value.replace(SKILL_SEPARATOR, "+").replace(LOCAL_PREFIX, "@")
        return None if pd.isna(value) else value

    values = [[plain(value) for value in attempts.frame[name].tolist()] for name in columns]
    return values[0] if len(columns) == 1 else list(zip(*values, strict=True))


def moment(text):
    return pd.Timestamp(text, tz="UTC").timestamp()


def assert_same(one, other):
    pd.testing.assert_frame_equal(one.frame, other.frame, check_exact=True)
    assert (one.skill_names, one.language) == (other.skill_names, other.language)
    assert one.student_names == other.student_names
